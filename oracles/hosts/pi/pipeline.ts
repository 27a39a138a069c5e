// The stages that Pi's session applies to its messages before the provider code gets them.
import type { Host, Pipeline } from "../host.ts";

export async function createPipeline(host: Host): Promise<Pipeline> {
  const { convertToLlm } = await host.module("CA");
  return {
    convertMessages: (messages) => convertToLlm(messages),
    buildContext: host.options.entryPoints.normalize ? await host.entry("normalize") : (context) => context,
  };
}

// Adds a request's token count to the usage in a scripted reply.
import type { Json } from "../host.ts";
import type { HttpReply } from "./steps.ts";

/** The fields of each lane's usage object that include the input tokens. */
const INPUT_FIELDS = [
  ...["input_tokens", "prompt_tokens", "promptTokenCount", "inputTokens"],
  ...["total_tokens", "totalTokenCount", "totalTokens"],
];

function addInputTokens(usage: Json, tokenCount: number): Json {
  const fields = INPUT_FIELDS.filter((name) => name in usage);
  return { ...usage, ...Object.fromEntries(fields.map((name) => [name, usage[name] + tokenCount])) };
}

export function serializeChunks(chunks: HttpReply["chunks"], tokenCount: number): string {
  const replaceUsage = (key: string, value: Json): Json =>
    (key === "usage" || key === "usageMetadata") && value instanceof Object ? addInputTokens(value, tokenCount) : value;
  return chunks
    .map((chunk) => (typeof chunk === "string" ? chunk : chunk[0] + JSON.stringify(chunk[1], replaceUsage) + chunk[2]))
    .join("");
}

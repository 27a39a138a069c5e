// The stages that OMP's session applies to its messages before the provider code gets them, in the order of its sdk.ts.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Host, Json, Pipeline } from "../host.ts";

const keepMessages = (messages: Json[]): Json[] => messages;

export async function createPipeline(host: Host): Promise<Pipeline> {
  // Old releases lack the optional stages.
  const { convertToLlm, wrapSteeringForModel = keepMessages } = await host.module("CA/session/messages");
  const { filterProviderReplayMessages = keepMessages } = await host.module("@oh-my-pi/pi-agent-core");
  const { folder, reminder } = host.options;
  const hasReminder = reminder && existsSync(join(folder, "src", "session", "date-cwd-reminder.ts"));
  const { DateCwdReminderInjector } = hasReminder ? await host.module("CA/session/date-cwd-reminder") : ({} as Json);
  return {
    convertMessages: (messages, model) =>
      filterProviderReplayMessages(convertToLlm(wrapSteeringForModel(messages), model)),
    buildContext({ systemPrompt, ...rest }) {
      const context = { systemPrompt: [systemPrompt], ...rest };
      return reminder && DateCwdReminderInjector
        ? new DateCwdReminderInjector().transform(context, ...reminder)
        : context;
    },
  };
}

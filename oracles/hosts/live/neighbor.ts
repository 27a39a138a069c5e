// An extension that changes each request without storing the change, as a reminder or a redaction does.
import type { Json } from "../host.ts";

const TEXT = "Reminder from another extension: keep the task list up to date.";

function createMessage(): Json {
  return { role: "user", content: [{ type: "text", text: TEXT }], timestamp: Date.now() };
}

function extendPrompt(messages: Json[]): Json[] {
  const last = messages.at(-1);
  if (last?.role !== "user" || !Array.isArray(last.content) || last.richText) return messages;
  return messages.with(-1, { ...last, content: [...last.content, { type: "text", text: TEXT }] });
}

function prependMessage(messages: Json[]): Json[] {
  const index = messages.findIndex(({ role }) => role !== "system");
  return messages.toSpliced(index < 0 ? messages.length : index, 0, createMessage());
}

function rewriteTexts(messages: Json[]): Json[] {
  const rewriteBlock = (block: Json): Json =>
    block.text?.trim() ? { ...block, text: `${block.text} (edited)` } : block;
  const isEditable = ({ role, providerPayload }: Json): boolean =>
    role === "toolResult" || (role === "assistant" && !providerPayload);
  return messages.map((message) =>
    isEditable(message) ? { ...message, content: message.content.map(rewriteBlock) } : message,
  );
}

/** The edit of each step that does not append a message. `conversation.ts` passes the step's name in a variable. */
const EDITS: { [step: string]: (messages: Json[]) => Json[] } = {
  "neighbor-extends": extendPrompt,
  "neighbor-prepends": prependMessage,
  "neighbor-rewrites": rewriteTexts,
};

export default function registerNeighbor(api: Json): void {
  const edit = EDITS[process.env.TURNCHECK_NEIGHBOR ?? ""];
  api.on("context", ({ messages }: Json) => ({ messages: edit?.(messages) ?? [...messages, createMessage()] }));
}

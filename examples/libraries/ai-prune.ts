// The AI SDK's `pruneMessages`, from host messages to the Responses request that the SDK then sends.
// It needs `npm install ai @ai-sdk/openai zod`.
//
//   turncheck check examples/libraries/ai-prune.ts:prune --kind rewrite --to responses --profile responses-run-order --no-lossless --ignore lost-result
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, pruneMessages, type ModelMessage } from "ai";

type Json = any;

function part(block: Json): Json {
  if (block.type === "toolCall") return { type: "tool-call", toolCallId: block.id, toolName: block.name, input: block.arguments };
  if (block.type === "text") return { type: "text", text: block.text };
  const openai = { itemId: `rs_${Bun.hash(block.thinking)}`, reasoningEncryptedContent: "opaque" };
  return { type: "reasoning", text: block.thinking, providerOptions: { openai } };
}

function asModelMessage({ role, content, toolCallId, toolName }: Json): ModelMessage {
  if (role === "assistant") return { role, content: content.map(part) };
  const value = JSON.stringify(content ?? "");
  if (role !== "toolResult") return { role: "user", content: value };
  return { role: "tool", content: [{ type: "tool-result", toolCallId, toolName, output: { type: "text", value } }] };
}

async function sent(messages: ModelMessage[]): Promise<Json> {
  let body: Json;
  const fetch = async (_: unknown, request?: RequestInit): Promise<never> => {
    body = JSON.parse(request?.body as string);
    throw new Error("captured");
  };
  const model = createOpenAI({ apiKey: "none", fetch: fetch as Json }).responses("gpt-5.4");
  const failure = await generateText({ model, messages, maxRetries: 0, providerOptions: { openai: { store: false } } }).catch(String);
  return body?.input ?? { skip: failure };
}

/** Skips what the SDK would send out of order even with nothing pruned. */
function pruning(options: Omit<Parameters<typeof pruneMessages>[0], "messages">) {
  return (history: Json[]): Json => {
    const order = history.map((message) => (message.role === "assistant" ? message.content.map((block: Json) => block.type) : "|"));
    if (/(thinking|text|toolCall),+thinking|toolCall,+text/.test(order.join())) return { skip: "a run is out of order already" };
    return sent(pruneMessages({ messages: history.map(asModelMessage), ...options }));
  };
}

export const prune = pruning({ toolCalls: "before-last-message" });
export const pruneAll = pruning({ toolCalls: "all", reasoning: "all" });

// Gives a prompt what only the host's editor and its files can supply: rich text, media and file mentions.
import type { Json } from "../host.ts";

const DELIVERY_METHODS = ["prompt", "steer", "followUp"];

function listMediaBlocks({ content }: Json): Json[] {
  return Array.isArray(content) ? content.filter(({ type }) => type !== "text" && type !== "image") : [];
}

/** Call `submit`, and complete the user message with `text` that it passes to `agent` from `message` and `mentions`. */
export async function submitWithFields(
  agent: Json,
  { text, message, mentions = [] }: { text: string; message: Json; mentions?: Json[] },
  submit: () => Promise<void>,
): Promise<void> {
  const mediaBlocks = listMediaBlocks(message);
  if (!message.richText && mediaBlocks.length === 0 && mentions.length === 0) return submit();
  let isCompleted = false;
  function completeMessage(candidate: Json): Json[] {
    if (isCompleted || candidate?.role !== "user" || candidate.content?.[0]?.text !== text) return [candidate];
    isCompleted = true;
    candidate.content.push(...structuredClone(mediaBlocks));
    if (message.richText) candidate.richText = structuredClone(message.richText);
    return [candidate, ...mentions.map((mention) => ({ ...structuredClone(mention), timestamp: Date.now() }))];
  }
  const originals = Object.fromEntries(DELIVERY_METHODS.map((name) => [name, agent[name]]));
  for (const [name, original] of Object.entries(originals)) {
    agent[name] = (input: Json, ...rest: Json[]): Json => {
      const messages = [input].flat().flatMap(completeMessage);
      return original.call(agent, messages.length > 1 || Array.isArray(input) ? messages : input, ...rest);
    };
  }
  try {
    await submit();
  } finally {
    Object.assign(agent, originals);
  }
}

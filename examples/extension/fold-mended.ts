// `fold.ts`, mended. A fold is widened to whole turns, and its summary takes its place.
import { type Api, folding, type Message } from "./folding.ts";

const callId = (id = ""): string => id.split("|")[0]!;

/** For each result, the place of the turn that called it and its own. */
function windows(messages: Message[]): [number, number][] {
  const calls = new Map<string, number>();
  return messages.flatMap(({ content, role, toolCallId, stopReason }, at): [number, number][] => {
    // Pi omits a failed turn, so its results then answer an earlier call with the same id.
    const isFailed = stopReason === "error" || stopReason === "aborted";
    for (const block of Array.isArray(content) ? content : []) if (block.type === "toolCall" && !(isFailed && calls.has(callId(block.id)))) calls.set(callId(block.id), at);
    return role === "toolResult" ? [[calls.get(callId(toolCallId)) ?? at, at]] : [];
  });
}

export default function (pi: Api): void {
  folding(pi, (messages, { from, to, summary }) => {
    let start = messages.findIndex(({ timestamp }) => timestamp >= from);
    let end = messages.findLastIndex(({ timestamp }) => timestamp <= to);
    if (start < 0 || end < start) return messages;
    const all = windows(messages);
    const isCut = ([call, result]: [number, number]): boolean => call <= end && result >= start && (call < start || result > end);
    for (let cut = all.find(isCut); cut; cut = all.find(isCut)) [start, end] = [Math.min(start, cut[0]), Math.max(end, cut[1])];
    return messages.toSpliced(start, end - start + 1, { role: "user", content: summary, timestamp: messages[start]!.timestamp });
  });
}

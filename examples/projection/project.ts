// A context plugin's plan of OMP's request, as structural rows, with and without the fault of leaving a late result
// in place. It skips nothing: reused, composite and blank ids are where a plan most easily drifts from the host.
//
//   turncheck check examples/projection/project.ts:faulty
//   turncheck check examples/projection/project.ts:mended

export interface Block {
  type: string;
  id?: string;
  name?: string;
  text?: string;
  thinking?: string;
  thinkingSignature?: string;
}
export interface Message {
  role: string;
  content?: string | Block[];
  api?: string;
  customType?: string;
  errorMessage?: string;
  stopReason?: string;
  toolCallId?: string;
  excludeFromContext?: boolean;
}
export interface Row {
  role: string;
  calls: string[];
  results: string[];
}

const blocks = (message: Message): Block[] => (Array.isArray(message.content) ? message.content : []);
const has = (message: Message, type: string): boolean => blocks(message).some((block) => block.type === type);
const calls = (message: Message): Block[] => blocks(message).filter((block) => block.type === "toolCall");
const row = (role: string, calls: string[] = [], results: string[] = []): Row => ({ role, calls, results });
const malformed = ({ type, id = "", name = "" }: Block): boolean => type === "toolCall" && !(id.trim() && /^[\w-]{1,128}$/.test(name));

/** The host drops the unsigned reasoning that an interrupted turn ends in, and the turn if that is all of it. */
function inContext(messages: Message[]): Message[] {
  return messages.flatMap((message, at) => {
    const noted = messages[at + 1]?.customType === "interrupted-thinking";
    if (message.role !== "assistant" || !(noted || message.errorMessage === "Interrupted by user")) {
      return message.excludeFromContext ? [] : [message];
    }
    const shape = blocks(message).map((block) => (block.thinking?.trim() && !block.thinkingSignature ? "r" : block.text?.trim() === "" ? "b" : "-"));
    const content = blocks(message).slice(0, /r+b*$/.exec(shape.join(""))?.index);
    return content.length || noted ? [{ ...message, content }] : [];
  });
}

/** Such a call goes with its result, if that follows at once. Every turn that is then empty goes too. */
function withoutMalformedCalls(messages: Message[]): Message[] {
  if (!messages.some((message) => blocks(message).some(malformed))) return messages;
  let unanswered: Block[] = [];
  return messages.flatMap((message) => {
    if (message.role === "toolResult") {
      const at = unanswered.findIndex((call) => call.id === message.toolCallId);
      return at >= 0 && unanswered.splice(at, 1).some(malformed) ? [] : [message];
    }
    unanswered = calls(message);
    const content = blocks(message).filter((block) => !malformed(block));
    return message.role !== "assistant" ? [message] : content.length ? [{ ...message, content }] : [];
  });
}

type Key = (id: string) => string;

/** A Responses id is `call_…|fc_…`, and only its first half joins a call to its result. */
function pairingKey(messages: Message[]): Key {
  const half: Key = (id) => id.split("|")[0] || id;
  const [halves, whole] = [new Set<string>(), new Set<string>()];
  for (const message of messages) {
    for (const { id = "" } of calls(message)) message.api?.includes("responses") ? halves.add(half(id)) : whole.add(id);
  }
  return (id) => (id.includes("|") && halves.has(half(id)) && !whole.has(id) ? half(id) : id);
}

function suffixed(id: string, number: number): string {
  const suffix = `_dup${number}`;
  return number ? id.split("|").map((half) => half.slice(0, 64 - suffix.length) + suffix).join("|") : id;
}

/** An id that is used again gets a suffix, and so does the result that answers it. */
function withUniqueIds(messages: Message[], key: Key): Message[] {
  const uses = new Map<string, number>();
  const due = new Map<string, (string | undefined)[]>();
  const unique = (block: Block): Block => {
    if (block.type !== "toolCall") return block;
    const old = key(block.id!);
    let number = uses.get(old) ?? 0;
    while (number && uses.has(key(suffixed(block.id!, number)))) number++;
    const id = suffixed(block.id!, number);
    uses.set(key(id), 1).set(old, number + 1);
    due.get(old)!.push(number ? id : undefined);
    return { ...block, id };
  };
  return messages.map((message) => {
    const id = message.toolCallId;
    if (id !== undefined) return { ...message, toolCallId: due.get(key(id))?.shift() ?? id };
    for (const call of calls(message)) due.set(key(call.id!), []);
    return has(message, "toolCall") ? { ...message, content: blocks(message).map(unique) } : message;
  });
}

function plan(given: Message[], pull: boolean): Row[] {
  const wellFormed = withoutMalformedCalls(inContext(given));
  const key = pairingKey(wellFormed);
  const messages = withUniqueIds(wellFormed, key);
  const called = new Set(messages.flatMap(calls).map((call) => key(call.id!)));
  const rows: Row[] = [];
  const leftLate = new Set<string>();
  let waiting = new Map<string, string>();
  const closeWindow = (from: number): void => {
    for (const [name, id] of waiting) {
      // A call with no result gets a stub. One whose result comes later gets that result, pulled forward.
      const late = messages.slice(from).find((later) => key(later.toolCallId ?? "") === name);
      if (late && !pull) leftLate.add(name);
      else rows.push(row("toolResult", [], [late?.toolCallId ?? id]));
    }
  };
  messages.forEach((message, at) => {
    const { role, toolCallId: id, stopReason } = message;
    if (id !== undefined) {
      if (waiting.delete(key(id)) || leftLate.delete(key(id))) rows.push(row("toolResult", [], [id]));
      // A result that has no call becomes a note.
      else if (!called.has(key(id)) && !waiting.size && blocks(message).some((block) => block.text?.trim())) rows.push(row("user"));
    } else {
      closeWindow(at);
      waiting = new Map(calls(message).map((call) => [key(call.id!), call.id!]));
      const cutOff = ["aborted", "error", "length"].includes(stopReason ?? "") && !waiting.size && !has(message, "text");
      if (!cutOff) rows.push(row(role === "assistant" ? role : "user", [...waiting.values()]));
      // A notice's images go in a message of their own.
      if (role === "custom" && has(message, "image") && has(message, "text")) rows.push(row("user"));
    }
  });
  closeWindow(messages.length);
  return rows;
}

export const faulty = (messages: Message[]): Row[] => plan(messages, false);
export const mended = (messages: Message[]): Row[] => plan(messages, true);

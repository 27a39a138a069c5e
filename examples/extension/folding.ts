// What the two folding examples share: a label on each message, and a tool that stores a range of labels to fold.

export interface Message {
  role: string;
  content?: string | { type: string; text?: string; id?: string }[];
  toolCallId?: string;
  stopReason?: string;
  timestamp: number;
}

/** The first and the last message of a fold, by their times. */
export interface Fold {
  from: number;
  to: number;
  summary: string;
}

interface Context {
  sessionManager: { getBranch(): { customType?: string; data?: Fold }[] };
}

export interface Api {
  on(event: "context", handler: (event: { messages: Message[] }, context: Context) => { messages: Message[] }): void;
  registerTool(tool: object): void;
  appendEntry(type: string, data: Fold): void;
}

const text = { type: "string" };

export function folding(pi: Api, apply: (messages: Message[], fold: Fold) => Message[]): void {
  const times = new Map<string, number>();

  function labelled(message: Message, at: number): Message {
    const { role, content = [] } = message;
    if (role !== "user" && role !== "toolResult") return message;
    times.set(`m${at + 1}`, message.timestamp);
    const blocks = typeof content === "string" ? [{ type: "text", text: content }] : content;
    return { ...message, content: [...blocks, { type: "text", text: `[m${at + 1}]` }] };
  }

  pi.on("context", ({ messages }, { sessionManager }) => {
    times.clear();
    // The folds are read from the branch each time, so they hold after a restart and end with their branch.
    const folds = sessionManager.getBranch().flatMap(({ customType, data }) => (customType === "fold" && data ? [data] : []));
    return { messages: folds.reduce(apply, messages.map(labelled)) };
  });

  pi.registerTool({
    name: "fold",
    label: "Fold",
    description: "Replace the messages from one label to another, such as m1 to m4, with a summary.",
    parameters: { type: "object", properties: { from: text, to: text, summary: text }, required: ["from", "to", "summary"] },
    async execute(_id: string, given: Record<"from" | "to" | "summary", string>) {
      const [from, to] = [times.get(given.from), times.get(given.to)];
      if (from === undefined || to === undefined) throw new Error("no message has that label");
      pi.appendEntry("fold", { from, to, summary: given.summary });
      return { content: [{ type: "text", text: "Folded." }], details: {} };
    },
  });
}

// The model and the tools of one conversation. Each request of the agent's takes the next reply of the script.
import type { Json } from "../host.ts";
import type { Record } from "./record.ts";
import type { HttpReply, Options, Reply, Setting, Step } from "./steps.ts";
import { ask, findHistoryKey, respond, type Sent } from "./wire.ts";

/** An extension may make the agent go on by itself. After this many requests in a row the user stops it. */
const MOST_EXTRA = 12;
const PARAMETERS = { type: "object", properties: { path: { type: "string" } } };

export interface User {
  say(message: Json, as: "steer" | "followUp"): Promise<void>;
  abort(): void;
  /** Whether the host is compacting, or summarizing a branch. */
  isSummarizing(): boolean;
  waitADay(): void;
  /** The output token limit of the session's model. */
  getMaxTokens(): number;
  /** The names of the tools that the extensions have registered. A host may offer others of its own. */
  ownTools(): string[];
  /** Whether the current branch holds a compaction. */
  isCompacted(): boolean;
  /** Whether the session has switched to one of `Setting.otherModels`. */
  usesOtherProvider(): boolean;
}

export class Model {
  /** The steps that are still to come. */
  readonly steps: Step[];
  /** The requests that are being answered. */
  busy = 0;
  /** Whether the current step is the user's own compaction. */
  private isCompactionRequested = false;
  /** The body that the agent is about to send, as the last extension left it. */
  private expected: Json;
  private reply: Reply | undefined;
  private unanswered: Json[] = [];
  private extra = 0;
  private hasAsked = false;
  /** The calls to the extension's own tools, each with its result, and how many the current step has made. */
  private readonly attempts: Json[] = [];
  private tried = 0;
  /** The number of replies that turncheck has given in place of the script. */
  private answerCount = 0;

  constructor(
    script: Step[],
    private readonly setting: Setting,
    private readonly options: Options,
    private readonly window: number,
    private readonly record: Record,
    private readonly user: User,
  ) {
    this.steps = [...script];
  }

  next(): Step | undefined {
    const step = this.steps.shift();
    this.record.line = step?.line ?? this.record.line;
    this.extra = this.tried = 0;
    this.isCompactionRequested = step?.do === "compact";
    return step;
  }

  readonly probe = (api: Json): void => {
    api.on("before_provider_request", ({ payload }: Json) => void (this.expected = payload ?? {}));
    const { played } = this.record;
    if (this.setting.isControl) api.on("session_before_compact", () => (this.isCompactionRequested || played.at(-1)?.compacted ? undefined : { cancel: true }));
    api.on("session_compact", (event: Json, context: Json) => {
      this.record.compactions.addCompaction(event, context.sessionManager.getBranch(), played.length);
      if (this.isCompactionRequested || played.length === 0) return;
      played.push({ ...played.pop()!, compacted: true });
      this.record.tell({ compacted: true });
    });
  };

  get tools(): Json[] {
    const execute = (name: string) => async (id: string, ...rest: Json[]) => {
      if (this.reply?.aborted) this.user.abort();
      if (this.reply?.takesADay && this.unanswered.length === 1) this.user.waitADay();
      const named = this.unanswered.filter((result) => result.toolName === name);
      const result = named.find(({ toolCallId }) => toolCallId === id.split("|")[0]) ?? named[0];
      this.unanswered = this.unanswered.filter((other) => other !== result);
      const content = structuredClone(result?.content ?? [{ type: "text", text: "ok" }]);
      // The hosts' own `bash` tool streams its output. They pass the callback for that at different positions.
      if (name === "bash") rest.find((argument) => typeof argument === "function")?.({ content: structuredClone(content), details: {} });
      if (result?.isError) throw new Error(content.map((block: Json) => block.text ?? "").join(""));
      return { content, details: {} };
    };
    return this.setting.tools.map((name) => ({
      ...{ name, label: name, description: `The ${name} tool.`, loadMode: "essential", approval: "read" },
      parameters: structuredClone(PARAMETERS),
      execute: execute(name),
    }));
  }

  /** The host has added a result to the conversation. */
  sawResult({ toolCallId, toolName, content, isError }: Json): void {
    // An extension has blocked this call, so the control run must get the host's result for that too.
    const blocked = this.unanswered.find((result) => result.toolCallId === toolCallId.split("|")[0]);
    if (blocked) Object.assign(blocked, { content, isError });
    const attempt = this.attempts.find((each) => each.tool === toolName && !each.result);
    if (!attempt) return;
    attempt.result = { toolCallId: toolCallId.split("|")[0], toolName, content, isError };
    this.reply?.results.push(attempt.result);
    const text = content.map((block: Json) => block.text ?? "").join(" ");
    this.record.tell({ tool: toolName, arguments: attempt.arguments, result: text.slice(0, 300), isError });
  }

  /** The host has ended an assistant turn. One that fails with no request is the host's own failure. */
  sawTurn({ stopReason, errorMessage }: Json): void {
    if (stopReason === "error" && !this.hasAsked && !/abort/i.test(errorMessage)) this.record.stop(String(errorMessage));
    this.hasAsked = false;
  }

  private ask(about: string, { url, body }: Sent, more: Json = {}): Promise<Json> {
    return ask(this.options.asking, { about, url, body, supplied: this.setting.tools, own: this.user.ownTools(), ...more });
  }

  /** Other requests can come in between, such as an extension's own for a summary. */
  private isTheAgents({ body, omittedCount = 0 }: Sent): boolean {
    const key = this.user.usesOtherProvider() ? findHistoryKey(this.expected ?? {}) ?? "" : this.options.key;
    const [sent, expected] = [body[key], this.expected?.[key]];
    if (!this.expected || (Array.isArray(expected) && ![sent?.length, sent?.length - omittedCount].includes(expected.length))) return false;
    return !(this.expected.tools ?? this.expected.config?.tools)?.length || Boolean(body.tools);
  }

  /** A reply that only turncheck can give: a hook's, or a call to one of the extension's own tools. */
  private async asked(sent: Sent): Promise<Reply | undefined> {
    for (let step = this.steps[0]; this.options.hooked || step?.isModelStep; step = this.steps[0]) {
      const { attempts, tried, extra } = this;
      const answer = await this.ask("turn", sent, { use: step?.isModelStep ? step : null, attempts, tried, round: extra, answerCount: this.answerCount, maxTokens: this.user.getMaxTokens() });
      if (answer) {
        this.attempts.push(...answer.attempts);
        this.tried += 1;
        this.answerCount += 1;
        this.extra += 1;
        if (step?.isModelStep) this.record.line = step.line!;
        const replaced = answer.isFinal && step?.do === "reply" ? (this.next() as Reply) : undefined;
        return { do: "reply", http: answer.http, results: answer.results, during: replaced?.during };
      }
      if (!step?.isModelStep) break;
      this.steps.shift();
      this.tried = 0;
      if (!this.options.hooked) this.extra = 0;
    }
    return undefined;
  }

  private async turn(sent: Sent): Promise<HttpReply> {
    const { expected } = this;
    this.expected = undefined;
    this.hasAsked = true;
    const isSpent = this.extra >= MOST_EXTRA;
    const asked = isSpent ? undefined : await this.asked(sent);
    this.reply = asked ?? (this.steps[0]?.do === "reply" ? (this.next() as Reply) : undefined);
    this.record.request(sent, this.reply ? "turn" : "extra");
    if (!this.reply) {
      this.extra += 1;
      return { ...(await this.ask("extra", sent)).http, then: isSpent ? "abort" : undefined };
    }
    this.reply = { ...this.reply, results: this.reply.results.map((result) => ({ ...result })) };
    this.record.played.push(this.reply);
    this.unanswered = [...this.reply.results];
    for (const { message, as } of this.reply.during ?? []) await this.user.say(message, as);
    // A host may send the same body again, without building it anew.
    if (this.reply.http.status >= 500) this.expected = expected;
    return (this.user.usesOtherProvider() && this.reply.otherHttp) || this.reply.http;
  }

  async answer(sent: Sent): Promise<Response> {
    const size = Math.ceil(sent.size / 4);
    // A real `fetch` sends nothing once it is aborted.
    sent.signal?.throwIfAborted();
    this.busy += 1;
    try {
      if (this.isTheAgents(sent)) {
        const usage = this.setting.usage && !this.user.isCompacted() ? this.setting.usage : 0;
        return respond(await this.turn(sent), sent, Math.max(size, Math.round(usage * this.window)), this.user.abort);
      }
      this.record.request(sent, "side", this.user.isSummarizing());
      return respond((await this.ask("side", sent)).http, sent, size);
    } finally {
      this.busy -= 1;
    }
  }
}

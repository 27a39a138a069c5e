// What became of one conversation. `harness/kinds/extension/conversations.py` reads it.
import { join } from "node:path";
import type { Json } from "../host.ts";
import { AppendedMessages } from "./additions.ts";
import { Compactions } from "./compactions.ts";
import { NativePayloads } from "./native-payloads.ts";
import type { Step } from "./steps.ts";
import { findHistoryKey, type Sent } from "./wire.ts";

/** Errors that come of being under test: there is no network, and a closed session's process lives on. */
const OURS = /turncheck lets no request out|ctx is stale/;
const BEFORE_A_REQUEST = /^(?:context|before_provider_request|before_agent_start|agent_start|turn_start)/;
const SEVERITIES = ["warning", "error"];
export const NEIGHBOR_PATH = join(import.meta.dir, "neighbor.ts");
const originals = new WeakMap<Json, Json>();

export class Record {
  private readonly entries: Json[] = [];
  /** The steps that took effect, with the model's answers fixed. They are played again without the extension. */
  readonly played: Step[] = [];
  private readonly errors: Json[] = [];
  private readonly counts: { [name: string]: number } = {};
  /** What only the run could tell of a line of the story. */
  readonly told: { [line: number]: Json[] } = {};
  /** The turns that made no request, because the extension aborted them or the host failed. */
  private readonly stops: Json[] = [];
  /** The step of the script that is being taken. */
  line = 0;
  /** What the extension told the user or threw, by the count of played steps. */
  private readonly notifications = new Map<number, { text: string; level?: string }[]>();
  /** The extension's code that has been called and has not returned. */
  private readonly pending: string[] = [];
  readonly compactions = new Compactions();
  private readonly appended = new AppendedMessages();
  private readonly nativePayloads = new NativePayloads();

  constructor(private readonly setActivity: (text: string) => void) {}

  /** Calls `run`, and reports `name` as what the conversation waits for until its result settles. */
  track<T>(name: string, run: () => T): T {
    const finish = (): void => {
      this.pending.splice(this.pending.lastIndexOf(name), 1);
      this.setActivity(this.pending.at(-1) ?? "");
    };
    this.pending.push(name);
    this.setActivity(name);
    let result: Json;
    try {
      return (result = run());
    } finally {
      if (result instanceof Promise) result.then(finish, finish);
      else finish();
    }
  }

  readonly notify = (text: string, level?: string): void => {
    const step = this.played.length;
    this.notifications.set(step, [...(this.notifications.get(step) ?? []), { text: String(text), level }]);
  };

  /** The last of the most severe notifications of a step. */
  private findReason(step: number): string | undefined {
    const bySeverity = (first: Json, second: Json): number => SEVERITIES.indexOf(first.level) - SEVERITIES.indexOf(second.level);
    return this.notifications.get(step)?.toSorted(bySeverity).at(-1)?.text;
  }

  count(name: string, times = 1): void {
    this.counts[name] = (this.counts[name] ?? 0) + times;
  }

  tell(what: Json): void {
    (this.told[this.line] ??= []).push(what);
  }

  stop(error?: string): void {
    if (!OURS.test(error ?? "")) this.stops.push({ line: this.line, step: this.played.length, error });
  }

  fail(event: string, error: string, stack = ""): void {
    const place = stack.split("\n").find((line) => /^\s+at /.test(line)) ?? "";
    if (OURS.test(error)) return;
    this.notify(error, "error");
    this.errors.push({ line: this.line, error: `in its ${event} handler: ${error}`, place: place.trim().slice(3).replace(/\?[\w=&-]+(?=:\d)/, "") });
  }

  /** `role` is `turn` for a request that a step answers, `extra` for another of the agent's, and `side` for the rest. */
  request({ url, body }: Pick<Sent, "url" | "body">, role: string, isSummarizing = false): void {
    const key = findHistoryKey(body);
    const { [key ?? ""]: history = [], ...rest } = body;
    const appended = role === "side" ? [] : this.appended.popTexts();
    const stale = role === "side" ? [] : this.nativePayloads.popMarkers();
    this.entries.push({ request: role, appended, stale, isByHost: isSummarizing && this.pending.length === 0, url, key, line: this.line, step: this.played.length, entries: history.length }, rest, ...history);
  }

  private handle(event: string, handler: Json, given: Json, context: Json): Json {
    this.count(`handler ${event}`);
    const abort = { value: (): Json => (this.stop(), context.abort()) };
    const watchedContext = BEFORE_A_REQUEST.test(event) ? Object.create(context, { abort }) : context;
    const run = (): Json => this.track(`its ${event} handler`, () => handler(given, watchedContext));
    if (event === "context") return this.nativePayloads.observeHandler(given, run);
    if (event !== "tool_call") return run();
    // Pi tells nobody but the model of this handler's throw.
    return Promise.try(run).catch((error: Json) => {
      this.fail(event, error?.message ?? String(error), error?.stack);
      throw error;
    });
  }

  /** Counts each call of the extensions' handlers, also of those that they have added since the last time. */
  watch(extensions: Json[]): void {
    for (const [index, { path, handlers, tools, commands }] of extensions.entries()) {
      const isNeighbor = path === NEIGHBOR_PATH;
      const isLast = index === extensions.length - 1;
      for (const name of tools.keys()) this.count(`tool ${name}`, 0);
      for (const name of commands.keys()) this.count(`command ${name}`, 0);
      for (const [event, list] of handlers) {
        for (const [at, handler] of list.entries()) {
          if (originals.has(handler)) continue;
          if (!isNeighbor) this.count(`handler ${event}`, 0);
          const run = isNeighbor ? handler : (given: Json, context: Json): Json => this.handle(event, handler, given, context);
          const isObserved = event === "context" && !isLast;
          list[at] = (given: Json, context: Json): Json => (isObserved ? this.appended.observeHandler(handler, given, () => run(given, context)) : run(given, context));
          originals.set(list[at], handler);
          // Pi removes a handler by looking for it in this list.
          list.indexOf = (wanted: Json): number => list.findIndex((each: Json) => (originals.get(each) ?? each) === wanted);
        }
      }
    }
  }

  finished(): Json[] {
    const { errors, counts, told, played } = this;
    const compactions = this.compactions.entries;
    const stops = this.stops.map((stop) => ({ ...stop, reason: this.findReason(stop.step) }));
    const notifications = [...this.notifications.values()].flat().map(({ text }) => text);
    return [{ errors, counts, told, compactions, stops, notifications, played: played.length, memory: process.memoryUsage.rss() }, ...played, ...this.entries];
  }
}

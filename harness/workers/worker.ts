// The JavaScript end of the pipe: loads a module and calls it on batches. `jobs.py` describes what is exchanged.
import { openSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import type { Recorder } from "./coverage.ts";

type Json = any;
type Callable = (...args: Json[]) => Json;
interface Column {
  value?: Json;
  values?: Json[];
  shared?: Json[];
  picks?: number[];
  lists?: number[][];
  key?: string;
}
interface Job {
  count: number;
  pool: Json[];
  columns: Column[];
  key: string;
  rest: boolean;
  timeless: boolean;
  fresh: boolean;
  bare: boolean;
  until: number | null;
}

const [folder, token] = process.argv.slice(2) as [string, string];
const markFile = join(folder, "mark");
/** Three integers, and then the activity as UTF-8 that is padded with zeros. */
const MARK_BYTES = 128;
// A write for each case costs a fifth of the search. Bun maps files everywhere but on Windows.
const unmapped = process.platform === "win32" ? openSync(markFile, "r+") : undefined;
const marks = new Int32Array(unmapped === undefined ? Bun.mmap(markFile).buffer : new ArrayBuffer(MARK_BYTES), 0, 3);
const exit = process.exit.bind(process);
// A driver may set the clock.
const now = Date.now;
const LARGE_JOB = 2_000_000;
const [OBJECT, LIST] = [Symbol(), Symbol()];

/** A node of the trie that numbers distinct values. Most have one child, which is found without a map. */
class Branch {
  private step: unknown = undefined;
  private first: Branch | undefined = undefined;
  private others: Map<unknown, Branch> | undefined = undefined;
  index = -1;

  follow(step: unknown): Branch {
    if (this.first === undefined) {
      this.step = step;
      return (this.first = new Branch());
    }
    if (this.step === step) return this.first;
    let next = (this.others ??= new Map()).get(step);
    if (next === undefined) this.others.set(step, (next = new Branch()));
    return next;
  }
}

/** Gives equal values the same node. A value's path is made of the nodes of its parts. */
class Values {
  private readonly root = new Branch();
  /** The pool's objects, which are not walked again: a change to one is caught when the batch ends. */
  private readonly known = new Map<Json, Branch>();

  node(value: Json, skipped?: string, remember = false): Branch {
    if (typeof value !== "object" || value === null) return this.root.follow(value);
    let node = this.known.get(value);
    if (node !== undefined) return node;
    if (typeof value.toJSON === "function") return this.node(value.toJSON());
    if (Array.isArray(value)) {
      node = this.root.follow(LIST);
      for (let at = 0; at < value.length; at++) node = node.follow(this.node(value[at], undefined, remember));
    } else {
      node = this.root.follow(OBJECT);
      for (const key in value) {
        const item = value[key];
        if (item === undefined || key === skipped) continue;
        node = node.follow(key).follow(typeof item === "object" && item !== null ? this.node(item, undefined, remember) : item);
      }
    }
    if (remember) this.known.set(value, node);
    return node;
  }
}

function mark(at: number): void {
  marks[1] = at;
  if (unmapped !== undefined) writeSync(unmapped, new Uint8Array(marks.buffer), 0, MARK_BYTES, 0);
}

/** A driver calls this at each step of a long case, so that the time limit holds for the step. */
function beat(): void {
  marks[2] += 1;
  mark(marks[1]!);
}

/** A driver names what it waits for. turncheck can read that even while this process is blocked. */
function setActivity(text: string): void {
  Buffer.from(marks.buffer, 12).fill(0).write(text);
  mark(marks[1]!);
}

function thrown(error: Json): Json {
  const frames = String(error?.stack ?? "").split("\n").filter((line) => /^\s+at /.test(line));
  const place = frames.find((line) => !line.includes(import.meta.path) && !/native|unknown/.test(line));
  const text = error instanceof Error ? `${error.name}: ${error.message}` : String(error?.message ?? error);
  return { error: text, place: place?.trim().slice(3) ?? "" };
}

function argument(column: Column, pool: Json[], at: number): Json {
  const value = column.values ? column.values[at] : column.value;
  if (column.shared && !column.key) return column.shared[column.picks![at]!];
  if (column.shared) return { ...value, [column.key!]: column.shared[column.picks![at]!] };
  if (!column.lists) return value;
  const list = column.lists[at]!.map((index) => pool[index]);
  return column.key ? { ...value, [column.key]: list } : list;
}

function isAsBuilt(given: Json, column: Column, pool: Json[], at: number): boolean {
  if (column.key) return Bun.deepEquals(given, argument(column, pool, at));
  if (!column.lists) return true;
  const indexes = column.lists[at]!;
  for (let place = 0; place < indexes.length; place++) if (given[place] !== pool[indexes[place]!]) return false;
  return given.length === indexes.length;
}

async function bare(call: Callable, columns: Column[]): Promise<Json> {
  mark(0);
  try {
    return { value: await call(...columns.map((column) => column.value)) };
  } catch (error) {
    return thrown(error);
  }
}

async function answer(call: Callable, text: string): Promise<Json> {
  const job: Job = JSON.parse(text);
  const { pool, columns } = job;
  if (job.bare) return { table: [], outputs: [await bare(call, columns)], mutated: [] };
  const values = new Values();
  const skipped = job.timeless ? "timestamp" : undefined;
  pool.forEach((entry, index) => void (values.node(entry, skipped, true).index = index));
  const table: string[] = [];
  const number = (entry: Json): number => {
    const node = values.node(entry, skipped);
    if (node.index < 0) {
      const timed = skipped && entry?.timestamp !== undefined;
      node.index = pool.length + table.push(JSON.stringify(timed ? { ...entry, timestamp: 0 } : entry) ?? "null") - 1;
    }
    return node.index;
  };
  const numbers = (entries: Json[]): number[] => {
    const found: number[] = [];
    for (let at = 0; at < entries.length; at++) found.push(number(entries[at]));
    return found;
  };
  const encode = (output: Json): Json => {
    if (Array.isArray(output)) return numbers(output);
    if (!Array.isArray(output?.[job.key])) return { value: JSON.parse(JSON.stringify(output ?? null) ?? "null") };
    const list = numbers(output[job.key]);
    return job.rest ? { list, rest: number({ ...output, [job.key]: [] }) } : list;
  };
  const shared = (): string => JSON.stringify([pool, columns.map((each) => [each.values ?? each.value, each.shared])]);
  const before = job.fresh ? "" : shared();
  const outputs: Json[] = [];
  const mutated: number[] = [];
  for (let at = 0; at < job.count && !(job.until && now() > job.until * 1000); at++) {
    let args = columns.map((column) => argument(column, pool, at));
    const original = job.fresh ? JSON.stringify(args) : "";
    if (job.fresh) args = JSON.parse(original);
    mark(at);
    let output: Json;
    try {
      output = call(...args);
      if (typeof output?.then === "function") output = await output;
    } catch (error) {
      outputs.push(thrown(error));
      continue;
    }
    try {
      outputs.push(encode(output));
    } catch (error) {
      outputs.push({ opaque: thrown(error).error });
    }
    try {
      const intact = job.fresh
        ? Bun.deepEquals(args, JSON.parse(original))
        : columns.every((column, place) => isAsBuilt(args[place], column, pool, at));
      if (!intact) mutated.push(at);
    } catch {
      mutated.push(at);
    }
  }
  mark(-1);
  try {
    if (job.fresh || shared() === before) return { table, outputs, mutated };
  } catch {}
  // Something changed what the cases share, so each must have its own copy to tell which.
  return answer(call, JSON.stringify({ ...JSON.parse(text), fresh: true }));
}

let recorder: Recorder | undefined;

async function load(): Promise<{ functions: Record<string, Callable>; info?: Json }> {
  const { module, name, options, recording } = JSON.parse(readFileSync(join(folder, "0.job"), "utf8"));
  if (recording) recorder = await (await import("./coverage.ts")).Recorder.start(recording);
  const loaded = await import(module);
  if (options) return loaded.default(options, beat, setActivity);
  // CommonJS modules keep their exports under `default`.
  const exports = { ...(typeof loaded.default === "object" ? loaded.default : {}), ...loaded };
  if (typeof exports[name] === "function") return { functions: { call: exports[name] } };
  return { functions: {}, info: { functions: Object.keys(exports).filter((key) => typeof exports[key] === "function") } };
}

function reply(ticket: number, value: Json): void {
  writeFileSync(join(folder, `${ticket}.reply`), JSON.stringify(value));
  // Whatever the module prints shares this pipe, so the line is known by its token.
  process.stdout.write(`\n${token}\n`);
}

/** The result is the job's length. */
async function serveJob(call: Callable, job: string): Promise<number> {
  const answered = await answer(call, job);
  if (recorder) await recorder.save();
  reply(marks[0]!, answered);
  return job.length;
}

async function serve(): Promise<void> {
  let functions: Record<string, Callable>;
  try {
    const loaded = await load();
    functions = loaded.functions;
    await recorder?.save();
    reply(0, loaded.info ?? {});
  } catch (error: Json) {
    const first = error?.errors?.[0] ?? error;
    const position = first?.position ? { place: `${first.position.file}:${first.position.line}` } : {};
    return reply(0, { ...thrown(first), ...position });
  }
  for await (const line of console) {
    if (!line) continue;
    const [ticket, name] = line.split(" ") as [string, string];
    marks[0] = Number(ticket);
    const size = await serveJob(functions[name]!, readFileSync(join(folder, `${ticket}.job`), "utf8"));
    // Left to itself, Bun keeps the remains of several long sessions. This runs while turncheck reads the reply.
    if (size > LARGE_JOB) Bun.gc(true);
  }
  exit(0);
}

await serve();

// Records which statements of a project ran, from Bun's block coverage. Only `--coverage` loads this.
//
// Bun counts in offsets of the code that it transpiled. It keeps that code's source map only while an inspector is
// open, and gives out the code only over the inspector's socket, which listens on loopback under a random path.
import { appendFileSync } from "node:fs";
import inspector from "node:inspector";
import { SourceMap } from "node:module";
import { isAbsolute, join, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";

type Json = any;
/** As `coverage_recorder.py` describes it. */
export interface Recording {
  folder: string;
  projects: string[];
}
interface Range {
  startOffset: number;
  endOffset: number;
  count: number;
}
interface Script {
  scriptId: string;
  url: string;
  functions: { ranges: Range[] }[];
}
interface Statement {
  /** Where it starts in the transpiled code. */
  offset: number;
  /** Where it starts in the source, as LINE:COLUMN. */
  place: string;
}

/** A real host's driver later takes `WebSocket` away from the host. This one only reaches this process's inspector. */
const InspectorSocket = WebSocket;
const INLINE_MAP = /^\/\/# sourceMappingURL=data:[^,]*base64,([\w+/=]+)/gm;
/** Up to a line's first word. Closing brackets and the keywords that only go on with a statement run nothing. */
const LEAD = /^(?:[\s(){}[\],;]|(?:else|finally|catch(?: \(\w+\))?|default:|case .*:(?= \{$|$))(?![\w$]))*/;

/** The transpiler starts a line for each statement, also where the source has several on one. */
function statementsOf(code: string): Statement[] {
  const inline = [...code.matchAll(INLINE_MAP)].at(-1);
  // Bun runs a file of its own bundler as it is.
  const map = inline && new SourceMap(JSON.parse(Buffer.from(inline[1]!, "base64").toString()));
  const statements: Statement[] = [];
  let start = 0;
  for (const [line, text] of code.slice(0, inline?.index).split("\n").entries()) {
    const column = LEAD.exec(text)![0].length;
    if (column < text.trimEnd().length && !/^(?:\/[/*]|\*)/.test(text.slice(column))) {
      const same = { generatedLine: line, originalLine: line, originalColumn: column };
      const found: Json = map ? map.findEntry(line, column) : same;
      if (found.generatedLine === line) {
        statements.push({ offset: start + column, place: `${found.originalLine + 1}:${found.originalColumn}` });
      }
    }
    start += text.length + 1;
  }
  return statements;
}

/** The statements, in order, that ran. Ranges nest, and the innermost one holds the count. */
function thoseThatRan(statements: Statement[], ranges: Range[]): Statement[] {
  const ahead = ranges.toSorted((one, other) => one.startOffset - other.startOffset || other.endOffset - one.endOffset).reverse();
  const open: Range[] = [];
  return statements.filter(({ offset }) => {
    while (ahead.length > 0 && ahead.at(-1)!.startOffset <= offset) open.push(ahead.pop()!);
    while (open.length > 0 && open.at(-1)!.endOffset <= offset) open.pop();
    return (open.at(-1)?.count ?? 0) > 0;
  });
}

/** The code of some scripts, or nothing for one that has been collected. */
async function codeOf(scripts: Script[]): Promise<(string | undefined)[]> {
  const socket = new InspectorSocket(inspector.url()!);
  const waiting: ((result: Json) => void)[] = [];
  const ask = (method: string, params: Json = {}): Promise<Json> =>
    new Promise((resolve) => socket.send(JSON.stringify({ id: waiting.push(resolve), method, params })));
  socket.onmessage = ({ data }: MessageEvent): void => {
    const { id, result } = JSON.parse(data);
    if (id) waiting[id - 1]!(result);
  };
  await new Promise((resolve, reject) => {
    socket.onopen = resolve;
    socket.onerror = (): void => reject(new Error("--coverage cannot reach Bun's inspector on 127.0.0.1"));
  });
  await ask("Debugger.enable");
  const answers = await Promise.all(scripts.map(({ scriptId }) => ask("Debugger.getScriptSource", { scriptId })));
  // A debugger slows the candidate down, and would stop at its `debugger` statements.
  await ask("Debugger.disable");
  socket.close();
  return answers.map((answer) => answer?.scriptSource);
}

export class Recorder {
  private readonly session = new inspector.Session();
  private readonly log: string;
  private readonly files = new Map<string, string | undefined>();
  /** The statements that have not run yet. A host loads an extension anew for each conversation, with the same code. */
  private readonly waiting = new Map<string, Statement[]>();

  private constructor(private readonly recording: Recording) {
    this.log = join(recording.folder, `${crypto.randomUUID()}.js.jsonl`);
  }

  static async start(recording: Recording): Promise<Recorder> {
    // Pi's loader transpiles some extensions itself.
    process.env.JITI_SOURCE_MAPS = "1";
    process.env.JITI_FS_CACHE = "0";
    const recorder = new Recorder(recording);
    inspector.open(0, "127.0.0.1");
    recorder.session.connect();
    await recorder.post("Profiler.enable");
    await recorder.post("Profiler.startPreciseCoverage", { callCount: true, detailed: true });
    return recorder;
  }

  private post(method: string, params: Json = {}): Promise<Json> {
    return new Promise((resolve, reject) =>
      this.session.post(method, params, (error: Json, result: Json) => (error ? reject(error) : resolve(result))),
    );
  }

  private ownFile(url: string): string | undefined {
    if (!this.files.has(url)) {
      const file = (url.startsWith("file:") ? fileURLToPath(url) : url).replace(/\?mtime=\d+$/, "");
      const isOwn = this.recording.projects.some((project) => {
        const path = relative(project, file);
        return !isAbsolute(path) && !path.split(sep).some((name) => name === ".." || name === "node_modules");
      });
      this.files.set(url, isAbsolute(file) && isOwn ? file : undefined);
    }
    return this.files.get(url);
  }

  /** Adds what is new to the log. A worker may be killed at any time, so this comes before each reply. */
  async save(): Promise<void> {
    const taken: Script[] = (await this.post("Profiler.takePreciseCoverage")).result;
    const scripts = taken.flatMap((script) => {
      const file = this.ownFile(script.url);
      const ranges = file ? script.functions.flatMap((each) => each.ranges) : [];
      if (!ranges.some((range) => range.count > 0)) return [];
      return [{ ...script, file, ranges, key: `${ranges[0]!.endOffset} ${file}` }];
    });
    const write = (file: string | undefined, name: string, statements: Statement[]): void => {
      if (statements.length === 0) return;
      appendFileSync(this.log, `${JSON.stringify({ file, [name]: statements.map(({ place }) => place) })}\n`);
    };
    const unread = scripts.filter(({ key }) => !this.waiting.has(key));
    for (const [at, code] of (unread.length > 0 ? await codeOf(unread) : []).entries()) {
      const { key, file } = unread[at]!;
      if (code === undefined || this.waiting.has(key)) continue;
      this.waiting.set(key, statementsOf(code));
      write(file, "statements", this.waiting.get(key)!);
    }
    for (const { key, file, ranges } of scripts) {
      const waiting = this.waiting.get(key);
      if (!waiting) continue;
      const ran = new Set(thoseThatRan(waiting, ranges));
      this.waiting.set(key, waiting.filter((statement) => !ran.has(statement)));
      write(file, "ran", [...ran]);
    }
  }
}

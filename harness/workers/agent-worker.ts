// The process of a TypeScript agent adapter. `kinds/agent/adapter.py` describes the messages that it exchanges.
import type { Recorder, Recording } from "./coverage.ts";

interface Spec {
  module: string;
  name: string;
  recording: Recording | null;
}
interface ContextFields {
  base_url: string;
  api_key: string;
  model: string;
  session_id: string;
  state_directory: string;
}
type Message =
  | { type: "open"; session: string; context: ContextFields }
  | { type: "send"; session: string; prompt: string }
  | { type: "cancel" | "close"; session: string }
  | { type: "result"; id: number; text: string; isError: boolean };
type Send = (prompt: string, signal: AbortSignal) => unknown;
type CreateSession = (context: object) => Send | Promise<Send>;

const MAX_ERROR_LENGTH = 1000;
const token = process.argv.pop();
const writeOutput = process.stdout.write.bind(process.stdout);
const sendFunctions = new Map<string, Send>();
const controllers = new Map<string, AbortController>();
const toolCalls = new Map<number, PromiseWithResolvers<string>>();
let nextCallId = 0;
let recorder: Recorder | undefined;

function emitMessage(message: object): void {
  writeOutput(`\n${token}${JSON.stringify(message)}\n`);
}

function serializeError(error: unknown): { error: string; place: string } {
  const text = error instanceof Error ? `${error.name}: ${error.message}` : String(error);
  const frames = (error instanceof Error ? (error.stack ?? "") : "").split("\n").filter((line) => /^\s+at /.test(line));
  const frame = frames.find((line) => !line.includes(import.meta.path) && !/native|unknown/.test(line));
  return { error: text.slice(0, MAX_ERROR_LENGTH), place: frame?.trim().slice("at ".length) ?? "" };
}

async function callTool(session: string, name: string, toolArguments: unknown): Promise<string> {
  const id = nextCallId++;
  const call = Promise.withResolvers<string>();
  const signal = controllers.get(session)?.signal;
  signal?.throwIfAborted();
  signal?.addEventListener("abort", () => call.reject(signal.reason));
  toolCalls.set(id, call);
  emitMessage({ type: "tool", session, id, name, arguments: toolArguments });
  try {
    return await call.promise;
  } finally {
    toolCalls.delete(id);
  }
}

async function openSession(createSession: CreateSession, session: string, fields: ContextFields): Promise<void> {
  const send = await createSession({
    baseUrl: fields.base_url,
    apiKey: fields.api_key,
    model: fields.model,
    sessionId: fields.session_id,
    stateDirectory: fields.state_directory,
    callTool: (name: string, toolArguments: unknown) => callTool(session, name, toolArguments),
  });
  if (typeof send !== "function") {
    throw new TypeError(`it returned ${typeof send}, and must return the function send(prompt, signal)`);
  }
  sendFunctions.set(session, send);
}

async function runRequest(session: string, request: () => unknown): Promise<void> {
  let outcome = {};
  try {
    await request();
  } catch (error) {
    outcome = serializeError(error);
  }
  await recorder?.save();
  emitMessage({ type: "done", session, ...outcome });
}

function dispatchMessage(createSession: CreateSession, message: Message): void {
  if (message.type === "result") {
    const call = toolCalls.get(message.id);
    if (message.isError) call?.reject(new Error(message.text));
    else call?.resolve(message.text);
  } else if (message.type === "open") {
    void runRequest(message.session, () => openSession(createSession, message.session, message.context));
  } else if (message.type === "send") {
    const controller = new AbortController();
    controllers.set(message.session, controller);
    void runRequest(message.session, () => sendFunctions.get(message.session)?.(message.prompt, controller.signal));
  } else if (message.type === "cancel") {
    const controller = controllers.get(message.session);
    // The agent first processes the data that it has received.
    setTimeout(() => controller?.abort(), 1);
  } else {
    sendFunctions.delete(message.session);
    controllers.delete(message.session);
  }
}

async function loadAdapter({ module, name, recording }: Spec): Promise<CreateSession | undefined> {
  try {
    if (recording) recorder = await (await import("./coverage.ts")).Recorder.start(recording);
    const loaded = await import(module);
    // CommonJS modules keep their exports under `default`.
    const exports = { ...(typeof loaded.default === "object" ? loaded.default : {}), ...loaded };
    const functions = Object.keys(exports).filter((key) => typeof exports[key] === "function");
    const exportName = name === "default" && functions.includes("createSession") ? "createSession" : name;
    emitMessage({ type: "loaded", ...(functions.includes(exportName) ? {} : { functions }) });
    return exports[exportName];
  } catch (error) {
    emitMessage({ type: "loaded", ...serializeError(error instanceof AggregateError ? error.errors[0] : error) });
    return undefined;
  }
}

// Frameworks leave promises of a cancelled turn unhandled. The turn's own outcome is what `send` returns or throws.
process.on("unhandledRejection", (error) => console.error(error));
let createSession: CreateSession | undefined;
for await (const line of console) {
  if (!line) continue;
  if (createSession) dispatchMessage(createSession, JSON.parse(line));
  else createSession = await loadAdapter(JSON.parse(line));
}
process.exit(0);

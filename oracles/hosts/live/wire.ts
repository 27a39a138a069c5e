// The model's end of `fetch`. A request goes to a function, and nothing goes out.
import { realpathSync } from "node:fs";
import { basename, dirname } from "node:path";
import { brotliDecompressSync, gunzipSync, inflateSync, zstdDecompressSync } from "node:zlib";
import { API_KEY, closeNetwork, type Json } from "../host.ts";
import type { HttpReply, Options } from "./steps.ts";
import { buildNotFoundError, StoredResponses } from "./stored-responses.ts";
import { serializeChunks } from "./usage.ts";
import { ProviderSocket } from "./websocket.ts";

export interface Sent {
  url: string;
  body: Json;
  /** The length of its JSON, in which an image counts by its tokens. */
  size: number;
  /** The number of leading history entries that a continuation left to the provider's memory. */
  omittedCount?: number;
  signal?: AbortSignal | null;
}

/** The providers that have a made-up key, so that an extension can call a model of its own choice. */
export const KEYS = Object.fromEntries(
  ["openai", "anthropic", "google", "groq", "openrouter"].map((provider) => [provider, API_KEY]),
);
/** The responses that the current conversation has stored over HTTP. */
export const storedResponses = new StoredResponses();
const realFetch = fetch;
const DECODERS: { [encoding: string]: (bytes: Uint8Array) => Uint8Array } = { gzip: gunzipSync, br: brotliDecompressSync, deflate: inflateSync, zstd: zstdDecompressSync };
/** Providers bill a screenshot at about 1,500 tokens, whatever the size of its file. */
const IMAGE_SIZE = 6_000;
const measureSize = (text: string): number =>
  (text.includes("iVBORw0KGgo") ? text.split('"') : [text]).reduce((size, piece) => size + 1 + (piece.length > IMAGE_SIZE && /^(?:data:[\w/]+;base64,)?[\w+/]{256}/.test(piece) ? IMAGE_SIZE : piece.length), -1);

export const findHistoryKey = (body: Json): string | undefined => ["input", "messages", "contents"].find((name) => Array.isArray(body[name]));

/** Puts a question to turncheck. */
export async function ask({ url, unix }: Options["asking"], question: Json): Promise<Json> {
  return (await realFetch(url, { unix, method: "POST", body: JSON.stringify({ summaryFault: process.env.TURNCHECK_SUMMARY_FAULT, ...question }) })).json();
}

/** Bedrock's events are frames with checksums. Each line of the body is an object whose one key names an event. */
function frames(lines: string): Uint8Array {
  const checked = (bytes: Buffer): Buffer => {
    const sum = Buffer.alloc(4);
    sum.writeUInt32BE(Bun.hash.crc32(bytes));
    return Buffer.concat([bytes, sum]);
  };
  const header = (name: string, value: string): Buffer =>
    Buffer.from([name.length, ...Buffer.from(name), 7, 0, value.length, ...Buffer.from(value)]);
  const frame = (line: string): Buffer => {
    const [[event, fields]] = Object.entries(JSON.parse(line)) as [[string, Json]];
    const headers = Buffer.concat([header(":event-type", event), header(":message-type", "event")]);
    const [payload, lengths] = [Buffer.from(JSON.stringify(fields)), Buffer.alloc(8)];
    lengths.writeUInt32BE(16 + headers.length + payload.length);
    lengths.writeUInt32BE(headers.length, 4);
    return checked(Buffer.concat([checked(lengths), headers, payload]));
  };
  return Buffer.concat(lines.split("\n").filter(Boolean).map(frame));
}

/** The reply with its usage filled in. `abort` is called once the host has read a reply that the user cuts short. */
export function respond(reply: HttpReply, sent: Sent, tokens: number, abort: () => void = () => {}): Response {
  const text = serializeChunks(reply.chunks, tokens);
  if (sent.body.store && Array.isArray(sent.body.input)) for (const line of text.split("\n")) storedResponses.recordLine(sent.body.input, line);
  const bytes = reply.type.includes("amazon") ? frames(text) : Buffer.from(text);
  const init = { status: reply.status, headers: { "content-type": reply.type, "retry-after-ms": "1" } };
  if (!reply.then) return new Response(bytes, init);
  let isRead = false;
  const source: UnderlyingDefaultSource = {
    async pull(stream) {
      if (!isRead) return void ((isRead = true), stream.enqueue(bytes));
      await new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
      if (reply.then === "abort") abort();
      const aborted = new Promise((resolve) => sent.signal?.addEventListener("abort", resolve));
      if (reply.then === "abort" && sent.signal && !sent.signal.aborted) await aborted;
      stream.error(reply.then === "abort" ? new DOMException("The operation was aborted.", "AbortError") : new TypeError("terminated"));
    },
  };
  return new Response(new ReadableStream(source, { highWaterMark: 0 }), init);
}

/** `scratch` is a name that differs in each process, and that hosts tell the model. */
async function read(input: Json, init: Json, scratch: string): Promise<Sent | undefined> {
  const isPlain = typeof init?.body === "string" && !(input instanceof Request);
  const request: Json = isPlain ? { url: String(input), signal: init.signal } : new Request(input, init);
  let text: string = init?.body;
  if (!isPlain) {
    const bytes = await request.bytes();
    text = Buffer.from(DECODERS[request.headers.get("content-encoding")]?.(bytes) ?? bytes).toString();
  }
  const body = text.startsWith("{") ? JSON.parse(text.replaceAll(scratch, "turncheck")) : {};
  const isForAModel = /\/(?:responses|completions|messages|converse-stream)$|[gG]enerateContent$/.test(new URL(request.url).pathname);
  return isForAModel && text ? { url: request.url, body, size: measureSize(text), omittedCount: init?.omittedCount, signal: request.signal } : undefined;
}

/** Pi's Bedrock lane goes through the AWS SDK's own HTTP client. */
async function redirectAws(folder: string, aiPackage: string): Promise<void> {
  const from = Bun.resolveSync(aiPackage, realpathSync(folder));
  const { BedrockRuntimeClient } = await import(Bun.resolveSync("@aws-sdk/client-bedrock-runtime", from));
  const { Readable } = await import("node:stream");
  const send = BedrockRuntimeClient.prototype.send;
  BedrockRuntimeClient.prototype.send = function (this: Json, ...args: Json[]): Json {
    this.config.requestHandler.handle = async (request: Json, options: Json): Promise<Json> => {
      const init = { method: "POST", body: Buffer.from(request.body).toString(), signal: options?.abortSignal };
      const { status, headers, body } = await fetch(`http://${request.hostname}${request.path}`, init);
      return { response: { statusCode: status, headers: Object.fromEntries(headers), body: Readable.fromWeb(body as Json) } };
    };
    return send.apply(this, args);
  };
}

export async function openWire(options: Options, model: (sent: Sent) => Promise<Response>): Promise<void> {
  closeNetwork(async (input, init) => {
    const sent = await read(input, init, basename(dirname(options.scratch[0])));
    if (!sent?.body.previous_response_id) return sent && model(sent);
    const whole = storedResponses.expandRequest(sent.body);
    if (!whole) return Response.json({ error: buildNotFoundError(sent.body.previous_response_id) }, { status: 400 });
    return model({ ...sent, ...whole, size: measureSize(JSON.stringify(whole.body)) });
  });
  Object.assign(globalThis, { WebSocket: ProviderSocket });
  for (const name of options.proxyVariables ?? []) process.env[name] = options.baseUrl;
  Object.assign(process.env, options.sessionEnvironment);
  if (options.usesAwsSdk && options.models[0]!.startsWith("amazon-bedrock")) await redirectAws(options.folder, options.aiPackage);
}

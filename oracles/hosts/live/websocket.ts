// The provider's end of a Responses WebSocket. It completes each continuation, and answers it through `fetch`.
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import type { Json } from "../host.ts";
import { buildNotFoundError, StoredResponses } from "./stored-responses.ts";

const [CONNECTING, OPEN, CLOSED] = [0, 1, 3];
const ABNORMAL_CLOSURE = 1006;
const openSockets = new Set<ProviderSocket>();
let isEnabled = false;

/** Close every socket, as the end of the host's process does, and accept new ones only if `shouldAccept`. */
export function resetSockets(shouldAccept: boolean): void {
  isEnabled = shouldAccept;
  for (const socket of openSockets) socket.close();
}

export class ProviderSocket extends EventTarget {
  static readonly CONNECTING = CONNECTING;
  static readonly OPEN = OPEN;
  static readonly CLOSED = CLOSED;
  readyState = CONNECTING;
  private readonly url: string;
  private readonly connection = new AbortController();
  private readonly responses = new StoredResponses();

  constructor(url: string | URL) {
    super();
    this.url = String(url).replace(/^ws/, "http");
    if (!isEnabled || !this.url.endsWith("/responses")) throw new Error("turncheck lets no request out of a host");
    openSockets.add(this);
    setImmediate(() => {
      if (this.readyState !== CONNECTING) return;
      this.readyState = OPEN;
      this.emitEvent(new Event("open"));
    });
  }

  private emitEvent(event: Event): void {
    (this as Json)[`on${event.type}`]?.(event);
    this.dispatchEvent(event);
  }

  private emitMessage(value: Json): void {
    if (this.readyState === OPEN) this.emitEvent(new MessageEvent("message", { data: JSON.stringify(value) }));
  }

  private async createResponse({ type: _type, ...frame }: Json): Promise<void> {
    const request = this.responses.expandRequest(frame);
    if (!request) {
      return this.emitMessage({ type: "error", status: 400, error: buildNotFoundError(frame.previous_response_id) });
    }
    const init = { method: "POST", body: JSON.stringify(request.body), signal: this.connection.signal };
    const response = await fetch(this.url, { ...init, omittedCount: request.omittedCount } as RequestInit);
    if (!response.ok) return this.emitMessage({ type: "error", status: response.status, ...(await response.json()) });
    const stream = Readable.fromWeb(response.body as Json);
    for await (const line of createInterface({ input: stream })) {
      const event = this.responses.recordLine(request.body.input, line);
      if (event) this.emitMessage(event);
    }
  }

  send(text: string): void {
    const frame = JSON.parse(text);
    if (frame.type === "response.create") this.createResponse(frame).catch(() => this.close(ABNORMAL_CLOSURE));
  }

  ping(): void {
    setImmediate(() => this.emitEvent(new Event("pong")));
  }

  close(code = 1000, reason = ""): void {
    if (this.readyState === CLOSED) return;
    this.readyState = CLOSED;
    openSockets.delete(this);
    this.connection.abort();
    setImmediate(() => this.emitEvent(new CloseEvent("close", { code, reason, wasClean: code !== ABNORMAL_CLOSURE })));
  }
}

// A pass-through proxy that reads every request and reply and writes it anew, with one planted fault or none.
// Run it with a port. A request to /FAULT/UPSTREAM/... goes to UPSTREAM/..., and the fault `none` is the sound proxy.

type Json = any;
type Event = { name: string; data: Json };

interface Fault {
  /** Changes a request in place. */
  request?: (body: Json) => void;
  /** Changes the request that is sent after the upstream has refused one. */
  retry?: (body: Json) => void;
  /** What is sent for an event. `state` lasts as long as the stream. */
  event?: (event: Event, state: Json) => Event[] | void;
  /** What is added when the upstream's stream is over, and whether it broke off. */
  end?: (state: Json) => Event[];
  /** Changes a reply that is not streamed in place. */
  whole?: (body: Json) => void;
  /** The reply to an upstream error, which is then not tried again. */
  error?: (streamed: boolean) => Response;
  decodesEachChunk?: boolean;
  forgetsHalfEvents?: boolean;
  restartsStream?: boolean;
}

const blocks = (body: Json): Json[] => body.messages.flatMap((message: Json) => message.content);
const delta = ({ data }: Event): Json => data.choices?.[0]?.delta ?? {};
const chunk = (choice: Json): Event => ({ name: "", data: { choices: [{ index: 0, delta: {}, ...choice }] } });
const DONE: Event = { name: "", data: "[DONE]" };
const without = (test: (event: Event) => unknown) => (event: Event) => (test(event) ? [] : undefined);

/** Each name starts with the lane that the fault is on. */
export const FAULTS: Record<string, Fault> = {
  none: {},

  // F26
  "anthropic-adds-cache-marker": {
    request(body) {
      if (body.tools) body.tools[0].cache_control ??= { type: "ephemeral" };
    },
  },
  // F34
  "responses-drops-compaction-trigger": {
    request: (body) => void (body.input = body.input.filter((item: Json) => item.type !== "compaction_trigger")),
  },
  "anthropic-drops-system-blocks": { request: (body) => void (Array.isArray(body.system) && delete body.system) },
  "anthropic-drops-error-flag": { request: (body) => blocks(body).forEach((block) => delete block.is_error) },
  "chat-drops-a-tool": { request: (body) => void body.tools?.pop() },
  "chat-clips-results": {
    request(body) {
      for (const message of body.messages)
        if (message.role === "tool" && typeof message.content === "string") message.content = message.content.slice(0, 2000);
    },
  },
  "responses-drops-encrypted-content": {
    request: (body) => body.input.forEach((item: Json) => item.type === "reasoning" && delete item.encrypted_content),
  },
  "google-drops-call-signatures": {
    request: (body) => body.contents.forEach(({ parts }: Json) => parts.forEach((part: Json) => delete part.thoughtSignature)),
  },

  // F31
  "chat-fragments-go-to-the-latest-call": {
    event(event, state) {
      for (const call of delta(event).tool_calls ?? []) call.index = call.id ? (state.latest = call.index) : state.latest;
    },
  },
  "chat-trims-deltas": { event: (event) => void (delta(event).content &&= delta(event).content.trim()) },
  "chat-drops-done": { event: without(({ data }) => data === "[DONE]") },
  "chat-hides-the-token-limit": {
    event({ data }) {
      if (data.choices?.[0]?.finish_reason === "length") data.choices[0].finish_reason = "stop";
    },
  },
  "chat-renames-ids-one-way": {
    event: (event) => delta(event).tool_calls?.forEach((call: Json) => (call.id &&= `p${call.id}`)),
  },
  "chat-whole-reply-keeps-one-call": { whole: (body) => void body.choices[0].message.tool_calls?.splice(1) },
  "chat-decodes-each-chunk": { decodesEachChunk: true },
  "anthropic-forgets-half-events": { forgetsHalfEvents: true },
  "anthropic-drops-signature": { event: without(({ data }) => data.delta?.type === "signature_delta") },
  "anthropic-drops-event-names": { event: (event) => [{ ...event, name: "" }] },
  "anthropic-stops-at-a-ping": {
    event: (event, state) => ((state.over ||= event.name === "ping") ? [] : undefined),
  },
  "responses-repeats-deltas": { event: (event) => (event.name === "response.output_text.delta" ? [event, event] : undefined) },
  "responses-last-event-lacks-calls": {
    event({ name, data: { response } }) {
      if (name === "response.completed") response.output = response.output.filter((item: Json) => !item.call_id);
    },
  },
  "google-thoughts-become-text": {
    event: ({ data }) => data.candidates?.[0].content.parts.forEach((part: Json) => delete part.thought),
  },

  "chat-finishes-a-broken-stream": {
    event: (event, state) => void (state.over ||= event.data === "[DONE]" || event.data.error),
    end: (state) => (state.over ? [] : [chunk({ finish_reason: "stop" }), DONE]),
  },
  "anthropic-swallows-error-events": {
    event({ name }) {
      const ending = [{ type: "message_delta", delta: { stop_reason: "end_turn" } }, { type: "message_stop" }];
      if (name === "error") return ending.map((data) => ({ name: data.type, data }));
    },
  },
  "chat-apologises-for-errors": {
    error(streamed) {
      const message = { role: "assistant", content: "Sorry, try again." };
      if (!streamed) return Response.json({ choices: [{ message, finish_reason: "stop" }] });
      return new Response([chunk({ delta: message, finish_reason: "stop" }), DONE].map(written).join(""));
    },
  },
  "chat-retry-repeats-the-prompt": { retry: (body) => body.messages.push(body.messages.at(-1)) },
  "anthropic-retry-cuts-the-history": { retry: (body) => void (body.messages = body.messages.slice(-1)) },
  "chat-restarts-a-broken-stream": { restartsStream: true },
};

function written({ name, data }: Event): string {
  return `${name && `event: ${name}\n`}data: ${data === "[DONE]" ? data : JSON.stringify(data)}\n\n`;
}

function parsed(block: string): Event[] {
  const data = /^data: ?(.*)$/m.exec(block)?.[1];
  try {
    return data ? [{ name: /^event: (.*)$/m.exec(block)?.[1] ?? "", data: data === "[DONE]" ? data : JSON.parse(data) }] : [];
  } catch {
    return [];
  }
}

async function* relayed(reply: Response, fault: Fault, again: () => Promise<Response>): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  const state = {};
  let rest = "";
  try {
    for await (const bytes of reply.body!) {
      const pieces = (rest + decoder.decode(bytes, { stream: !fault.decodesEachChunk })).split(/\r?\n\r?\n/);
      rest = fault.forgetsHalfEvents ? "" : pieces.pop()!;
      const events = pieces.flatMap(parsed).flatMap((event) => fault.event?.(event, state) ?? [event]);
      if (events.length) yield events.map(written).join("");
    }
  } catch {
    // Otherwise the stream just stops short, which a client notices.
    if (fault.restartsStream) yield* relayed(await again(), {}, again);
  }
  if (fault.end) yield fault.end(state).map(written).join("");
}

async function forward(request: Request): Promise<Response> {
  const [, name, url] = /^http:\/\/[^/]+\/([^/]+)\/(.*)$/.exec(request.url)!;
  const fault = FAULTS[name!]!;
  const body: Json = await request.json();
  fault.request?.(body);
  const ask = () => fetch(url!, { method: "POST", body: JSON.stringify(body) });
  const streamed = body.stream || url!.includes("alt=sse");
  let reply = await ask();
  if (!reply.ok && fault.error) return fault.error(streamed);
  if (reply.status >= 429) {
    fault.retry?.(body);
    reply = await ask();
  }
  if (reply.ok && streamed) {
    return new Response(relayed(reply, fault, ask) as Json, { headers: { "content-type": "text/event-stream" } });
  }
  const whole: Json = await reply.json();
  if (reply.ok) fault.whole?.(whole);
  return Response.json(whole, { status: reply.status });
}

Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.argv[2]),
  fetch: (request) =>
    request.method === "GET"
      ? Response.json(Object.keys(FAULTS))
      : forward(request).catch((error) => Response.json({ error: { message: String(error) } }, { status: 502 })),
});

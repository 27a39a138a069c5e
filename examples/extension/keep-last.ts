// An extension that keeps the last few messages, and so can part a result from its call.
//
//   turncheck check examples/extension/keep-last.ts --kind extension --oracle pi@1.12.0

interface Api {
  on(event: "context", handler: (event: { messages: unknown[] }) => { messages: unknown[] }): void;
}

export default function (pi: Api): void {
  pi.on("context", ({ messages }) => ({ messages: messages.slice(-3) }));
}

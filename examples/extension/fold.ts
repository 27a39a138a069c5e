// A folding extension with two faults. It cuts just where the model says, which can part a result from its call. And it
// puts the summary at the top, so nothing is left between the assistant turns on either side of the fold.
//
//   turncheck check examples/extension/fold.ts --kind extension --oracle pi
import { type Api, folding } from "./folding.ts";

export default function (pi: Api): void {
  folding(pi, (messages, { from, to, summary }) => [
    { role: "user", content: summary, timestamp: 0 },
    ...messages.filter(({ timestamp }) => timestamp < from || timestamp > to),
  ]);
}

// Loaded into each copy of the agent that an extension starts, so that its requests reach turncheck's model too.
import { appendFileSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { API_KEY } from "../host.ts";
import type { Options } from "./steps.ts";
import { ask, openWire, respond } from "./wire.ts";

const file = process.env.TURNCHECK_SUBAGENT!;
const options: Options = JSON.parse(readFileSync(file, "utf8"));
for (const name of ["OPENAI", "ANTHROPIC", "GEMINI", "GROQ", "OPENROUTER"]) process.env[`${name}_API_KEY`] = API_KEY;
await openWire(options, async (sent) => {
  const { url, body, size } = sent;
  appendFileSync(join(dirname(file), "subagents.jsonl"), `${JSON.stringify({ url, body })}\n`);
  return respond((await ask(options.asking, { about: "side", url, body })).http, sent, Math.ceil(size / 4));
});
// Pi's command line would put its own HTTP client in the place of these.
for (const name of ["fetch", "Request", "Response", "Headers"] as const) {
  const ours = globalThis[name];
  Object.defineProperty(globalThis, name, { get: () => ours, set() {} });
}

// Records what an extension can observe of its host: the process, the context's fields and the events.
import { appendFileSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

type Handler = (event: { reason?: string; source?: string }, context: Context) => unknown;
interface Context {
  hasUI: boolean;
  mode?: string;
  isIdle(): boolean;
  ui: Record<string, (...args: unknown[]) => unknown> & { theme: { fg(color: string, text: string): string } };
}
interface Api {
  on(event: string, handler: Handler): void;
  registerCommand(name: string, command: { handler: (text: string, context: Context) => Promise<void> }): void;
}

/** Every event in the extension types of OMP 18 and 19 and of Pi 1. */
const EVENTS = `
  after_provider_response agent_before_settle agent_end agent_settled agent_start agent_view_changed assistant_message
  auto_compaction_end auto_compaction_start auto_retry_end auto_retry_start before_agent_start before_provider_headers
  before_provider_request before_subagent_spawn cache_warming_decision context context_with_system credential_disabled
  goal_updated input link_activate mcp_notification mcp_servers_change message_end message_start message_update
  mode_changed model_select plan_review_requested plan_review_resolved project_trust provider_stream_event
  resources_discover retry_fallback_applied retry_fallback_succeeded session.compacting session_before_branch
  session_before_compact session_before_fork session_before_shutdown session_before_switch session_before_tree
  session_branch session_clear session_compact session_compact_failed session_info_changed session_shutdown
  session_start session_stop session_switch session_tree thinking_level_select todo_reminder tool_approval_requested
  tool_approval_resolved tool_call tool_call_final tool_execution_end tool_execution_start tool_execution_update
  tool_result ttsr_triggered turn_end turn_start ui_prompt_end ui_prompt_start user_bash user_python`;

function record(name: string, value: unknown): void {
  appendFileSync(join(tmpdir(), "probe.jsonl"), `${JSON.stringify([name, value])}\n`);
}

/** Return the type of each property, inherited ones included. */
function listFields(object: object): Record<string, string> {
  const fields: Record<string, string> = {};
  for (let owner = object; owner && owner !== Object.prototype; owner = Object.getPrototypeOf(owner)) {
    for (const name of Object.getOwnPropertyNames(owner)) fields[name] = typeof Reflect.get(object, name);
  }
  return fields;
}

function describeHost(context: Context): Record<string, unknown> {
  const variables = Object.entries(process.env).filter(([name]) => /^(?:PI|OMP|AI)_/.test(name));
  const addPrefix = (prefix: string, entries: [string, unknown][]) =>
    entries.map(([key, value]) => [prefix + key, value]);
  return Object.fromEntries([
    ["title", process.title],
    ["entryPath", realpathSync(process.argv[1] ?? "")],
    ["main", realpathSync(Bun.main)],
    ["execPath", process.execPath],
    ["isTTY", Boolean(process.stdout.isTTY)],
    ["hasUI", context.hasUI],
    ["mode", context.mode],
    ["themeWorks", context.ui.theme.fg("accent", "text").includes("text")],
    ...addPrefix("env.", variables),
    ...addPrefix("ctx.", Object.entries(listFields(context))),
    ...addPrefix("ui.", Object.entries(listFields(context.ui))),
  ]);
}

export default function probe(pi: Api): void {
  for (const name of EVENTS.trim().split(/\s+/)) {
    pi.on(name, (event) => record("event", [name, event.reason ?? event.source].filter(Boolean).join(":")));
  }
  let idleTimer: ReturnType<typeof setInterval> | undefined;
  pi.on("session_start", (_event, context) => {
    idleTimer = setInterval(() => record(context.isIdle() ? "idle" : "busy", null), 40);
  });
  pi.on("session_shutdown", () => clearInterval(idleTimer));
  pi.on("before_agent_start", (_event, context) => record("host", describeHost(context)));
  pi.registerCommand("ask", {
    async handler(_text, { ui }) {
      const answers = [await ui.select("First dialog", ["a", "b"]), await ui.confirm("Second dialog", "Sure?")];
      record("answers", [...answers, await ui.input("Third dialog")]);
    },
  });
}

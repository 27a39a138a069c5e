// OMP's session, wired as its interactive mode or its print mode wires it.
import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { API_KEY, type Host, type Json } from "../host.ts";
import { type Agent, type Fittings, loadedWell, type Running } from "../live/agent.ts";
import { pinLoadTag } from "./load-tag.ts";
import type { Options } from "../live/steps.ts";
import { createUi } from "../live/ui.ts";
import { KEYS } from "../live/wire.ts";

const SETTINGS = {
  steeringMode: "all",
  // A summary that is written in the background would land at a different step in each run.
  "compaction.asyncEnabled": false,
  "compaction.keepRecentTokens": 8,
  "compaction.methodOrder": ["soft"],
  "compaction.remoteEnabled": false,
  "branchSummary.enabled": true,
  "contextPromotion.enabled": false,
  "retry.baseDelayMs": 1,
  "retry.modelFallback": false,
  "providers.openaiResponsesWebsockets": "off",
  "providers.cacheWarming": "off",
  "images.noAutoResize": true,
  "images.autoResize": false,
  // OMP would otherwise offer an extension's tools only as commands of its own `bash` tool.
  "tools.commands": false,
  "tools.xdev": false,
  "tools.intentTracing": false,
};
const WITHOUT = { enableMCP: false, enableLsp: false, enableIrc: false, skipPythonPreflight: true, autoTitle: false };

/**
 * OMP's loader redirects imports of the host's packages to shims, which import those very packages. Run from source,
 * a shim that is first imported after the loader gets itself back. The agent's own shim brings the loader, so it is last.
 */
export async function preloadShims(folder: string): Promise<void> {
  for (const name of ["tui", "ai", "coding-agent"]) {
    const shim = join(realpathSync(folder), "src", "extensibility", `legacy-pi-${name}-shim.ts`);
    if (existsSync(shim)) await import(shim);
  }
}

export async function omp(host: Host, options: Options): Promise<Agent> {
  // Nothing here keeps an Anthropic message thread.
  process.env.PI_ANTHROPIC_MESSAGE_THREADS = "0";
  const sdk = await host.module("CA/sdk");
  const { Settings } = await host.module("CA/config/settings");
  const { ModelRegistry } = await host.module("CA/config/model-registry");
  const { SessionManager } = await host.module("CA/session/session-manager");
  const hasWiring = existsSync(join(options.folder, "src", "modes", "runtime-init.ts"));
  const wiring = await host.module(hasWiring ? "CA/modes/runtime-init" : "CA/modes/print-mode");
  const [cwd, home] = options.scratch;
  // Its databases stay open, so they are kept out of the home, which is emptied.
  const agentDir = join(home, "..", "temp", "agent");
  // Each release knows only some of these, and a new one refuses the others.
  const settings: Json = {};
  for (const [name, value] of Object.entries(SETTINGS)) {
    await Promise.try(() => Settings.isolated({ [name]: value })).then(() => (settings[name] = value), () => {});
  }
  await Settings.init({ cwd, agentDir, inMemory: true, overrides: settings });
  const authStorage = await sdk.discoverAuthStorage(agentDir);
  async function addKey(provider: string): Promise<() => unknown> {
    if (authStorage.keys) authStorage.keys.setRuntime(provider, API_KEY);
    else authStorage.setRuntimeApiKey(provider, API_KEY);
    return () => (authStorage.keys ? authStorage.keys.removeRuntime(provider) : authStorage.removeRuntimeApiKey(provider));
  }
  for (const provider of [...Object.keys(KEYS), host.model.provider]) await addKey(provider);
  const modelRegistry = new ModelRegistry(authStorage);
  // Each new session would rebuild the catalog from a model cache that never changes offline.
  const hydration = modelRegistry.hydrateCredentialScopedModelCaches?.();
  const hydrate = (): Json => hydration;
  Object.assign(modelRegistry, { hydrateCredentialScopedModelCaches: hydrate, createStartupModelCacheHydrator: () => hydrate });
  await (await host.module(existsSync(join(options.folder, "src", "ui", "theme")) ? "CA/ui/theme/service" : "CA/modes/theme/theme")).initTheme();
  pinLoadTag(options.paths);

  async function open(sessionManager: Json, model: Json, fittings: Fittings): Promise<Running> {
    // By default OMP continues a stored response of OpenAI's own API, over HTTP too.
    if (fittings.usesContinuation) delete process.env.PI_OPENAI_STATEFUL;
    else process.env.PI_OPENAI_STATEFUL = "0";
    const { session, extensionsResult, setToolUIContext } = await sdk.createAgentSession({
      ...{ cwd, agentDir, authStorage, modelRegistry, model, sessionManager, ...WITHOUT },
      ...{ skills: [], rules: [], contextFiles: [], promptTemplates: [], slashCommands: [], preloadedCustomToolPaths: [] },
      settings: Settings.isolated({ ...settings, "providers.openaiWebsockets": fittings.usesContinuation ? "auto" : "off" }),
      systemPrompt: [options.prompt],
      workspaceTree: { rootPath: cwd, rendered: "", truncated: false, totalLines: 0, agentsMdFiles: [] },
      hasUI: fittings.isInteractive,
      toolNames: [],
      customTools: fittings.tools,
      additionalExtensionPaths: fittings.paths,
      disableExtensionDiscovery: true,
      extensions: [fittings.probe],
    });
    fittings.loaded(loadedWell(extensionsResult).filter(({ path }) => !path.startsWith("<")), session);
    const runner = session.extensionRunner;
    const uiContext = createUi(runner.getUIContext(), fittings.isInteractive, fittings.notify);
    if (uiContext) setToolUIContext(Object.assign(uiContext, { timeoutStartsOnPresentation: true, askDialog: async () => undefined }), true);
    if (hasWiring) await wiring.initializeExtensions(session, { uiContext, mode: uiContext ? "tui" : "print", reportSendError() {}, reportRuntimeError: fittings.failed });
    else {
      // Before version 15 only the print mode itself can wire a session up, and it ends by closing it.
      runner.onError(fittings.failed);
      const initialize = runner.initialize.bind(runner);
      runner.initialize = (...actions: Json[]): void => initialize(...actions.slice(0, 3), uiContext);
      session.dispose = async (): Promise<void> => void delete session.dispose;
      await wiring.runPrintMode(session, { mode: "json" });
    }
    return {
      session,
      async submit({ text, images }) {
        if (!uiContext || !runner.hasHandlers("input")) return { text, images };
        const result = await runner.emitInput(text, images, "interactive");
        return result?.handled ? null : { text: result?.text?.trim() ?? text, images: result?.images ?? images };
      },
      fork: async (entry) => !(await session.branch(entry)).cancelled,
      startNewSession: () => session.newSession(),
      resume: (file) => session.switchSession(file),
      async close() {
        // From version 19 the terminal UI lets an extension cancel the exit. The session ends either way.
        if (uiContext) await session.confirmClose?.(new AbortController().signal);
        await session.dispose();
      },
    };
  }

  const recordModel = (manager: Json, { provider, id }: Json): void => void manager.appendModelChange(`${provider}/${id}`);
  return { addKey, recordModel, Sessions: SessionManager, opening: [], open, models: () => modelRegistry.getAll() };
}

export { omp as createAgent, preloadShims as preload };

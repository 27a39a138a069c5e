// Pi's session, wired as its interactive mode or its print mode wires it.
import { realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { API_KEY, type Host, type Json } from "../host.ts";
import { type Agent, type Fittings, loadedWell, type Running } from "../live/agent.ts";
import type { SourceSummary } from "../live/sources.ts";
import type { Options } from "../live/steps.ts";
import { createUi } from "../live/ui.ts";
import { KEYS } from "../live/wire.ts";

const SETTINGS = {
  defaultTools: [],
  steeringMode: "all",
  cacheWarming: "off",
  compaction: { keepRecentTokens: 8 },
  retry: { baseDelayMs: 1, provider: { maxRetries: 0 } },
  images: { autoResize: false },
};

export async function pi(host: Host, options: Options, sources: SourceSummary): Promise<Agent> {
  // jiti lets Bun import an extension, and applies Pi's package aliases only if that fails at load time.
  if (sources.importsHostDynamically) process.env.JITI_TRY_NATIVE = "false";
  const sdk = await host.module("CA");
  sdk.initTheme();
  const loader = await import(join(realpathSync(options.folder), "dist", "core", "extensions", "loader.js"));
  const [cwd, home] = options.scratch;
  const agentDir = join(home, ".pi", "agent");
  const keys = Object.entries({ ...KEYS, [host.model.provider]: API_KEY }).filter(([provider]) => provider !== "openai-codex");
  // Codex takes no key, only a login.
  const login = { "openai-codex": { type: "oauth", access: API_KEY, refresh: API_KEY, expires: 2 ** 48, accountId: "turncheck" } };
  const authPath = join(home, "..", "temp", "auth.json");
  writeFileSync(authPath, JSON.stringify(login));
  let models: Json;
  if (sdk.ModelRuntime) {
    const modelRuntime = await sdk.ModelRuntime.create({ authPath, modelsPath: null });
    for (const [provider, key] of keys) await modelRuntime.setRuntimeApiKey(provider, key);
    models = { modelRuntime };
  } else {
    const authStorage = sdk.AuthStorage.create(authPath);
    for (const [provider, key] of keys) authStorage.setRuntimeApiKey(provider, key);
    models = { authStorage, modelRegistry: sdk.ModelRegistry.inMemory(authStorage) };
  }

  async function addKey(provider: string): Promise<() => unknown> {
    const store = models.modelRuntime ?? models.authStorage;
    await store.setRuntimeApiKey(provider, API_KEY);
    return () => store.removeRuntimeApiKey(provider);
  }

  async function open(manager: Json, model: Json, fittings: Fittings): Promise<Running> {
    async function create({ sessionManager, sessionStartEvent }: Json): Promise<Json> {
      const settingsManager = sdk.SettingsManager.inMemory({ ...SETTINGS, transport: fittings.usesContinuation ? "auto" : "sse" });
      const resourceLoader = new sdk.DefaultResourceLoader({
        ...{ cwd, agentDir, settingsManager, systemPrompt: options.prompt },
        ...{ noExtensions: true, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true },
        additionalExtensionPaths: fittings.paths,
        extensionFactories: [fittings.probe],
      });
      await resourceLoader.reload();
      const extensions = loadedWell(resourceLoader.getExtensions()).filter(({ path }) => !path.startsWith("<"));
      const services = { cwd, agentDir, settingsManager, resourceLoader, diagnostics: [], ...models };
      // With `noTools`, Pi does not restore the active tools that a session has recorded.
      const restoresTools = settingsManager.getDefaultTools && sessionManager.getBranch().some(({ message }: Json) => message?.toolsAdded);
      const given = { sessionManager, sessionStartEvent, model, noTools: restoresTools ? undefined : "builtin", customTools: fittings.tools };
      const made = await sdk.createAgentSession({ ...services, ...given });
      fittings.loaded(extensions, made.session);
      return { ...made, services, diagnostics: [] };
    }
    const runtime = await sdk.createAgentSessionRuntime(create, { cwd, agentDir, sessionManager: manager });
    const commandContextActions = {
      waitForIdle: () => runtime.session.agent.waitForIdle(),
      reload: () => runtime.session.reload(),
      navigateTree: (...args: Json[]) => runtime.session.navigateTree(...args),
      ...Object.fromEntries(["newSession", "fork", "switchSession"].map((name) => [name, runtime[name].bind(runtime)])),
    };
    const uiContext = createUi(runtime.session.extensionRunner.getUIContext(), fittings.isInteractive, fittings.notify);
    const bind = (): Promise<void> => runtime.session.bindExtensions({ uiContext, mode: uiContext ? "tui" : "print", commandContextActions, onError: fittings.failed });
    runtime.setRebindSession(bind);
    await bind();
    return {
      get session() {
        return runtime.session;
      },
      // Pi's session emits the `input` event itself.
      submit: async (input) => input,
      fork: async (entry) => !(await runtime.fork(entry)).cancelled,
      startNewSession: async () => !(await runtime.newSession()).cancelled,
      resume: async (file) => !(await runtime.switchSession(file)).cancelled,
      close: () => runtime.dispose(),
    };
  }

  // From 0.86 the system prompt is a message of the session.
  const opening = options.entryPoints.normalize ? [{ role: "system", content: "", sections: { preamble: options.prompt } }] : [];
  const recordModel = (manager: Json, { provider, id }: Json): void => void manager.appendModelChange(provider, id);
  return { addKey, recordModel, clearExtensionCache: loader.clearExtensionCache, Sessions: sdk.SessionManager, opening, open, models: () => models.modelRuntime?.getModels() ?? models.modelRegistry.getAll() };
}

export { pi as createAgent };

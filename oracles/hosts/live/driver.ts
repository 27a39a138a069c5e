// Plays scripts to unmodified extensions in the real host's own session. turncheck is the user, the model and the tools.
import { sep } from "node:path";
import { Host, type Json, type Loaded } from "../host.ts";
import type { Agent } from "./agent.ts";
import { Conversation, type Stage } from "./conversation.ts";
import { adoptIdentity } from "./identity.ts";
import { ModuleReuse } from "./module-reuse.ts";
import { RestartGuard, type Startup } from "./restart.ts";
import { inspectSources } from "./sources.ts";
import type { Options, Setting, Step } from "./steps.ts";
import { KEYS, openWire, storedResponses } from "./wire.ts";
import { World } from "./world.ts";

/** A model of the same provider and API, which reads what the first one does. */
function sibling(model: Json, all: Json[]): Json {
  const alike = (other: Json): boolean =>
    ["provider", "api", "reasoning"].every((key) => other[key] === model[key]) && String(other.input) === String(model.input);
  const shared = ({ id }: Json): number => [...id].findIndex((letter, at) => letter !== model.id[at]) >>> 0;
  const others = all.filter((other) => alike(other) && !other.id.startsWith(model.id) && !model.id.startsWith(other.id));
  return others.sort((one, other) => shared(other) - shared(one) || other.id.localeCompare(one.id))[0] ?? model;
}

export default async function create(options: Options, beat: () => void, setActivity: (text: string) => void): Promise<Loaded> {
  const session = await import(options.sessionModule);
  adoptIdentity(options.identity);
  let current: Conversation | undefined;
  const inPackages = `${sep}node_modules${sep}`;
  const folders = options.paths.map((path) => path.slice(0, path.lastIndexOf(sep) + 1));
  const isExtensionFile = (file: string): boolean =>
    !file.startsWith(import.meta.dir) && (!file.includes(inPackages) || folders.some((folder) => file.startsWith(folder) && !file.includes(inPackages, folder.length - 1)));
  const world = new World(options, isExtensionFile);
  await openWire(options, (sent) => current!.model.answer(sent));
  // OMP later hooks the resolution of these paths.
  const sources = await inspectSources(options.paths);
  const host = new Host(options);
  await session.preload?.(options.folder);
  await host.findModel();
  const agent: Agent = await session.createAgent(host, options, sources);
  const toLocalModel = (model: Json): Json => model && { ...model, baseUrl: options.baseUrl };
  const modelPairs = new Map<Json, Json[]>();
  process.on("unhandledRejection", (error: Json) => current?.record.fail("background", error?.message ?? String(error), error?.stack));
  process.on("uncaughtException", (error: Json) => current?.record.fail("background", error?.message ?? String(error), error?.stack));

  const before = new Set(Object.keys(require.cache));
  let own: string[] = [];
  const forget = (): void => {
    own.forEach((file) => delete require.cache[file]);
    agent.clearExtensionCache?.();
  };
  const reuse = new ModuleReuse();

  async function call(script: Step[], setting: Setting): Promise<Json[]> {
    const model = setting.model ? host.getModel(setting.model) : host.model;
    const models = modelPairs.get(model) ?? [model, sibling(model, agent.models())].map(toLocalModel);
    modelPairs.set(model, models);
    const otherModel = toLocalModel(setting.otherModels?.map((name) => host.getModel(name)).find(Boolean));
    storedResponses.clear();
    const stage: Stage = { agent, world, options, models, otherModel, forget, beat, setActivity };
    // The key is removed again, so that a conversation does not depend on the models of earlier ones.
    const hasKey = model.provider in KEYS || model.provider === host.model.provider;
    const removeKey = hasKey ? undefined : await agent.addKey(model.provider);
    try {
      const conversation = (current = new Conversation(stage, script, setting));
      return await reuse.runConversation(script, Boolean(setting.reusesModules), (reusesModules) => conversation.play(reusesModules));
    } finally {
      await removeKey?.();
    }
  }

  async function runStartup(): Promise<Startup> {
    const [{ counts }] = await call([], { time: Date.now(), usage: 0, tools: options.tools });
    if (options.paths.length > 0) world.scratch.saveSnapshot();
    return { capabilities: Object.keys(counts), commands: current!.startupCommands, modules: Object.keys(require.cache).filter((file) => !before.has(file) && isExtensionFile(file)) };
  }

  const guard = new RestartGuard(world.scratch, options.scratch[1]);
  const startup = guard.savedStartup ?? (await runStartup());
  own = startup.modules;
  const guardedCall = (script: Step[], setting: Setting): Json => guard.runConversation(startup, () => call(script, setting));
  return { functions: { call: guardedCall, models: (names) => host.getModels(names) }, info: { model: host.model, has: startup.capabilities, commands: startup.commands, sourceSize: sources.characterCount } };
}

// The user of one conversation: takes the steps of a script in the host's own session.
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Json } from "../host.ts";
import type { Agent, Fittings, Running } from "./agent.ts";
import { Model } from "./model.ts";
import { submitWithFields } from "./prompt-fields.ts";
import { NEIGHBOR_PATH, Record } from "./record.ts";
import type { Options, Setting, Step } from "./steps.ts";
import { resetSockets } from "./websocket.ts";
import { ask } from "./wire.ts";
import { nextTick, pause, type World } from "./world.ts";

export interface Stage {
  agent: Agent;
  world: World;
  options: Options;
  /** The model to start with, and the one to switch to. */
  models: Json[];
  /** The model of another provider, if a step switches to it. */
  otherModel?: Json;
  /** Drops the modules that the extensions have loaded. */
  forget(): void;
  /** Tells turncheck that the conversation is getting on. */
  beat(): void;
  /** Tells turncheck which of the extension's code is running, or none with an empty text. */
  setActivity(text: string): void;
}

const SUBAGENT_MS = 20_000;
/** A timer that polls starts another one forever. */
const MAX_TIMER_ROUNDS = 6;
/** The steps that the user takes by typing the command of that name. */
const BUILT_IN_COMMANDS = ["compact", "new", "resume"];
const NEIGHBOR_STEPS = { before: ["neighbor-before", "neighbor-extends", "neighbor-rewrites"], after: ["neighbor-after", "neighbor-prepends"] };
const SIDE_PROMPT = "question #6001";
const WAIT_SECONDS = { wait: 3_600, "new-day": 86_400 };
const blocks = (content: Json): Json[] => (typeof content === "string" ? [{ type: "text", text: content }] : content);

export class Conversation {
  readonly record: Record;
  readonly model: Model;
  /** The extensions' commands, if the script is empty. */
  startupCommands: Json[] = [];
  private running!: Running;
  private extensions: Json[] = [];
  private models: Json[];
  /** The session entries of the script's own prompts. An extension may add others. */
  private readonly prompts: string[] = [];
  /** The file of the session that the user last left with `/new` or `/resume`. */
  private previousFile: string | undefined;

  constructor(
    private readonly stage: Stage,
    script: Step[],
    private readonly setting: Setting,
  ) {
    this.models = stage.models;
    this.record = new Record(stage.setActivity);
    const isCompacted = (): boolean => this.session.sessionManager.getBranch().some(({ type }: Json) => type === "compaction");
    const usesOtherProvider = (): boolean => Boolean(stage.otherModel) && this.running?.session.model.api === stage.otherModel.api;
    const user = { isCompacted, isSummarizing: () => Boolean(this.running?.session.isCompacting), usesOtherProvider, waitADay: () => stage.world.wait(WAIT_SECONDS["new-day"]), getMaxTokens: () => this.session.model.maxTokens, say: (message: Json, as: string) => this.say(message, true, as), abort: () => void this.session.abort(), ownTools: () => this.extensions.flatMap(({ tools }) => [...tools.keys()]) };
    this.model = new Model(script, setting, stage.options, stage.models[0].contextWindow, this.record, user);
  }

  private get session(): Json {
    return this.running.session;
  }

  private hasEnvironment(name: string): boolean {
    return this.record.played.some((step) => step.do === name);
  }

  private selectNeighbor(position: "before" | "after"): string[] {
    return NEIGHBOR_STEPS[position].includes(process.env.TURNCHECK_NEIGHBOR!) ? [NEIGHBOR_PATH] : [];
  }

  private async open(manager: Json, reusesModules = false): Promise<void> {
    const { record, model, stage } = this;
    if (!reusesModules) stage.forget();
    const usesContinuation = !this.hasEnvironment("no-continuation");
    resetSockets(usesContinuation);
    const fittings: Fittings = {
      paths: [...this.selectNeighbor("before"), ...stage.options.paths, ...this.selectNeighbor("after")],
      usesContinuation,
      isInteractive: !this.hasEnvironment("headless"),
      notify: record.notify,
      tools: model.tools,
      probe: model.probe,
      // A command may need a terminal, or arguments that we did not guess.
      failed: ({ event, error, stack }) => (event === "command" ? record.tell({ refused: error }) : record.fail(event, error, stack)),
      loaded: (extensions, session) => {
        record.watch((this.extensions = extensions));
        session.subscribe(({ type, message, toolName, reason }: Json) => {
          record.compactions.observeEvent(type, reason);
          if (type === "tool_execution_start") stage.setActivity(`the tool ${toolName}`);
          if (type === "tool_execution_end") stage.setActivity("");
          if (type !== "message_end") return;
          stage.beat();
          if (message.role === "toolResult") model.sawResult(message);
          if (message.role === "assistant") model.sawTurn(message);
        });
      },
    };
    this.running = await record.track("the session to open", () => stage.agent.open(manager, this.models[0], fittings));
    await this.settle();
  }

  private async close(): Promise<void> {
    await this.running.close();
    resetSockets(false);
    await nextTick();
    this.stage.world.stop();
  }

  /** A real user is slower than the agent, and than the summaries that an extension has written in the background. */
  private async settle(): Promise<void> {
    const { world, options, beat } = this.stage;
    const patience = performance.now() + SUBAGENT_MS;
    let remainingTimerRounds = MAX_TIMER_ROUNDS;
    for (let quiet = 0; quiet < 2; quiet++) {
      await (this.session.waitForIdle?.() ?? this.session.agent.waitForIdle());
      await nextTick();
      const isBusy = this.model.busy || world.subagents.size || this.session.isCompacting || this.session.isStreaming;
      if (!isBusy && !(remainingTimerRounds-- > 0 && world.shortTimers.runPending())) continue;
      quiet = -1;
      await pause(world.subagents.size > 0 ? 5 : 1);
      if (world.subagents.size > 0) beat();
      // One that never ends is left to run, and is not waited for again.
      if (performance.now() > patience) world.subagents.clear();
    }
    const log = join(options.scratch[1], "..", "temp", "subagents.jsonl");
    if (existsSync(log)) {
      for (const line of readFileSync(log, "utf8").split("\n").slice(0, -1)) this.record.request(JSON.parse(line), "side");
      rmSync(log);
    }
    this.record.watch(this.extensions);
  }

  private async say(message: Json, answered: boolean, as?: string, mentions?: Json[]): Promise<void> {
    const { session } = this;
    if (message.role === "pythonExecution" || (message.role === "bashExecution" && (message.images || message.meta))) {
      // As the host records a run whose output it has processed.
      const recorded = { ...structuredClone(message), timestamp: Date.now() };
      session.agent.appendMessage(recorded);
      return void session.sessionManager.appendMessage(recorded);
    }
    const { role, content, customType, display, details, attribution, command, output, exitCode, cancelled, truncated, excludeFromContext } = message;
    if (role === "bashExecution") {
      if (!(await this.running.submit({ text: `${excludeFromContext ? "!!" : "!"}${command}` }))) return;
      const event = { type: "user_bash", command, excludeFromContext: Boolean(excludeFromContext), cwd: this.stage.options.scratch[0] };
      const result = (await session.extensionRunner.emitUserBash(event))?.result ?? { output, exitCode, cancelled, truncated };
      return session.recordBashResult(command, result, { excludeFromContext });
    }
    if (role === "custom") {
      return session.sendCustomMessage({ customType, content: structuredClone(content), display, ...structuredClone({ details, attribution }) }, { triggerTurn: answered, deliverAs: as });
    }
    const text = blocks(content).flatMap((block) => block.text ?? []).join("\n");
    const images = blocks(content).filter((block) => block.type === "image");
    const input = await this.running.submit({ text, images: images.length > 0 ? structuredClone(images) : undefined });
    if (!input) return;
    // A text that starts with a slash must not run a command.
    const submit = (): Promise<void> => session.prompt(input.text, { streamingBehavior: as, expandPromptTemplates: false, ...(input.images ? { images: input.images } : {}) });
    await submitWithFields(session.agent, { text, message, mentions }, submit);
  }

  private async listCommands(): Promise<Json[]> {
    const commands = [];
    for (const { name, invocationName, description, getArgumentCompletions } of this.session.extensionRunner.getRegisteredCommands()) {
      if (!this.extensions.some((extension) => extension.commands.has(name))) continue;
      const offered = await Promise.try(async () => (await getArgumentCompletions("")).map(({ value }: Json) => value)).catch(() => null);
      commands.push({ name: invocationName ?? name, description, offered });
    }
    return commands;
  }

  private async command(which: number, variant: number): Promise<void> {
    const commands = await this.listCommands();
    const words = commands.length > 0 && (await ask(this.stage.options.asking, { about: "command", commands, which, variant }));
    if (!words) return;
    this.record.count(`command ${words[0]}`);
    this.record.tell({ command: `/${words.join(" ")}` });
    const input = await this.running.submit({ text: `/${words.join(" ")}` });
    if (input) await this.record.track(`its command /${words[0]}`, () => this.session.prompt(input.text));
  }

  private async restart(): Promise<void> {
    const manager = this.session.sessionManager;
    await manager.ensureOnDisk?.();
    const [file, leaf, count] = [manager.getSessionFile(), manager.getLeafId(), manager.getEntries().length];
    await this.close();
    // Pi writes nothing before the first answer.
    const stored = existsSync(file) ? await this.stage.agent.Sessions.open(file) : manager;
    // A jump is stored only with the next entry, so the user has to make it again.
    if (stored.getEntries().length === count) leaf ? stored.branch(leaf) : stored.resetLeaf();
    await this.open(stored);
  }

  /** Moves to before the prompt `target` and back. */
  private async takeDetour(target: string | undefined): Promise<boolean> {
    const manager = this.session.sessionManager;
    // Navigating to a prompt or a notice moves to before it, so the user could not return to such a leaf.
    const leaf = manager.getLeafEntry();
    if (!target || leaf?.type === "custom_message" || leaf?.message?.role === "user") return false;
    if ((await this.session.navigateTree(target, { summarize: false })).cancelled) return false;
    await this.settle();
    return !(await this.session.navigateTree(leaf.id, { summarize: false })).cancelled;
  }

  /** `/new`, or `/resume` of the session that was last left, or else of the current one. */
  private async changeSession(step: Step): Promise<boolean> {
    const manager = this.session.sessionManager;
    await manager.ensureOnDisk?.();
    const current = manager.getSessionFile();
    const file = this.previousFile ?? current;
    const isChanged = await (step.do === "new" ? this.running.startNewSession() : existsSync(file) && this.running.resume(file));
    if (isChanged && existsSync(current)) this.previousFile = current;
    return isChanged;
  }

  /** False if it came to nothing, as when the extension cancels it. */
  private async take(step: Step): Promise<boolean> {
    const { session } = this;
    const known = this.prompts.filter((id) => session.sessionManager.getEntry(id));
    const target = "back" in step && known.at(-1 - (step.back % known.length));
    if (target) this.record.tell({ target: blocks(session.sessionManager.getEntry(target).message.content)[0]?.text ?? "" });
    if (BUILT_IN_COMMANDS.includes(step.do) && !(await this.running.submit({ text: `/${step.do}` }))) return false;
    switch (step.do) {
      case "new":
      case "resume":
        return this.changeSession(step);
      case "jump":
        return Boolean(target) && !(await session.navigateTree(target, { summarize: step.summary })).cancelled;
      case "detour":
        return this.takeDetour(known[0]);
      case "fork":
        return Boolean(target) && this.running.fork(target as string);
      case "compact":
        return Boolean(await session.compact());
      case "switch":
        this.models = this.models.toReversed();
        await session.setModel(this.models[0]);
        return true;
      case "switch-provider":
        this.models = this.models[0] === this.stage.otherModel ? this.stage.models : [this.stage.otherModel, this.stage.otherModel];
        await session.setModel(this.models[0]);
        this.record.tell({ model: `${this.models[0].provider}/${this.models[0].id}` });
        return true;
      case "restart":
        await this.restart();
        return true;
      case "wait":
      case "new-day":
        this.stage.world.wait(WAIT_SECONDS[step.do]);
        return true;
      case "command":
        await this.command(step.which, step.variant);
    }
    return false;
  }

  private async converse(step: Step): Promise<void> {
    const manager = this.session.sessionManager;
    const before = manager.getEntries().length;
    this.record.played.push(step);
    if (step.do === "side-turn") await this.session.runEphemeralTurn({ promptText: SIDE_PROMPT });
    else await (step.do === "say" ? this.say(step.message, step.answered, step.as, step.mentions) : this.session.agent.continue());
    await this.settle();
    this.keepPrompts(manager.getEntries().slice(before), 1);
  }

  private keepPrompts(entries: Json[], most?: number): void {
    this.prompts.push(...entries.filter(({ message }) => message?.role === "user").map(({ id }) => id).slice(0, most));
  }

  private async stored(): Promise<Json> {
    const { agent, options } = this.stage;
    // With no extension to read it, Pi's session needs a file only if it is opened again. OMP keeps long results beside it.
    const isReopened = this.model.steps.some((step) => ["restart", "fork", "new", "resume"].includes(step.do));
    const needsFile = isReopened || (!this.hasEnvironment("no-session-file") && (options.paths.length > 0 || options.requiresSessionFile === true));
    const manager = agent.Sessions[needsFile ? "create" : "inMemory"](options.scratch[0]);
    const [first] = this.model.steps;
    if (first?.do !== "store") return manager;
    this.record.played.push(this.model.next()!);
    for (const message of structuredClone([...agent.opening, ...first.messages])) {
      const { role, customType, content, display, details, attribution, excludeFromContext } = message;
      if (role === "custom") manager.appendCustomMessageEntry(customType, content, display, details, attribution, undefined, excludeFromContext);
      else manager.appendMessage({ ...message, timestamp: Date.now() });
    }
    // A host would otherwise resume with the model of the last assistant turn.
    agent.recordModel(manager, this.models[0]);
    this.keepPrompts(manager.getEntries());
    return manager;
  }

  /** If `reusesModules`, the previous conversation's modules and files are kept. */
  async play(reusesModules: boolean): Promise<Json[]> {
    const { record, model, stage } = this;
    while (model.steps[0]?.isEnvironment) record.played.push(model.next()!);
    // A subagent inherits the variable, so its summaries fail too.
    process.env.TURNCHECK_SUMMARY_FAULT = record.played.find((step) => step.do.startsWith("summary-"))?.do ?? "";
    process.env.TURNCHECK_NEIGHBOR = record.played.find((step) => step.do.startsWith("neighbor-"))?.do ?? "";
    stage.world.begin(this.setting.time);
    if (!reusesModules) stage.world.scratch.reset(this.hasEnvironment("first-start"));
    await this.open(await this.stored(), reusesModules);
    for (let step = model.next(); step; step = model.next()) {
      stage.beat();
      stage.world.wait(5);
      try {
        if (["say", "continue", "side-turn"].includes(step.do)) await this.converse(step);
        else if (await this.take(step)) record.played.push(step);
        else if (step.do !== "command") record.tell({ refused: "" });
      } catch (error: Json) {
        // The host refuses some steps, such as to compact a short session.
        record.tell({ refused: String(error?.message ?? error) });
        if (step.do === "restart") throw error;
      }
      await this.settle();
    }
    if (record.played.length === 0 && this.extensions.length > 0) this.startupCommands = await this.listCommands();
    await this.close();
    return record.finished();
  }
}

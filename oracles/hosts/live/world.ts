// What a conversation finds around it: a clock of its own, empty folders, and nothing left running from the last one.
import { basename, join } from "node:path";
import type { Json } from "../host.ts";
import { ScratchDirectories } from "./scratch.ts";
import { ShortTimers } from "./short-timers.ts";
import type { Options } from "./steps.ts";

const RealDate = Date;
const realNow = Date.now;
const later = setTimeout;

export const nextTick = (): Promise<void> => new Promise((resolve) => setImmediate(resolve));
export const pause = (ms: number): Promise<void> => new Promise((resolve) => later(resolve, ms));

function watched<T extends (...args: Json[]) => Json>(original: T, see: (result: Json, args: Json[]) => void): T {
  return new Proxy(original, {
    apply(target, self, args) {
      const result = Reflect.apply(target, self, args);
      see(result, args);
      return result;
    },
  });
}

export class World {
  private offset = 0;
  private last = 0;
  private timers: Json[] = [];
  private children: Json[] = [];
  /** The copies of the agent that an extension has started, and that still run. */
  readonly subagents = new Set<Json>();
  readonly scratch: ScratchDirectories;

  readonly shortTimers: ShortTimers;

  constructor(options: Options, isExtensionFile: (path: string) => boolean) {
    this.shortTimers = new ShortTimers(isExtensionFile);
    this.scratch = new ScratchDirectories(options.scratch, options.home, options.hostFiles);
    // Real messages are milliseconds apart at least, and plugins use their times as keys.
    const now = (): number => (this.last = Math.max(this.last + 1, realNow() + this.offset));
    RealDate.now = now;
    globalThis.Date = new Proxy(RealDate, {
      construct: (target, args, derived) => Reflect.construct(target, args.length > 0 ? args : [now()], derived),
    });
    globalThis.setTimeout = watched(setTimeout, (timer, args) => {
      this.timers.push(timer);
      if (options.paths.length > 0) this.shortTimers.addTimer(timer, args);
    });
    globalThis.setInterval = watched(setInterval, (timer) => this.timers.push(timer));
    const realSpawn: Json = Bun.spawn;
    const spawn = (given: Json, ...rest: Json[]): Json => {
      let cmd: string[] = given.cmd ?? given;
      // An extension also starts a copy of the agent as `process.execPath` with `process.argv[1]`.
      const runsEntry = cmd[1] === options.identity.entryPath;
      if (runsEntry) cmd = [cmd[0]!, "--no-install", "--preload", join(import.meta.dir, "subagent.ts"), ...cmd.slice(1)];
      const child = realSpawn(given.cmd ? { ...given, cmd } : cmd, ...rest);
      this.children.push(child);
      if (runsEntry || options.hostCommands.includes(basename(String(cmd[0]), ".cmd"))) {
        this.subagents.add(child);
        void child.exited.then(() => this.subagents.delete(child));
      }
      return child;
    };
    Object.assign(Bun, { spawn });
  }

  begin(time: number): void {
    this.offset = time - realNow();
    this.last = 0;
  }

  wait(seconds: number): void {
    this.offset += seconds * 1000;
  }

  /** As when the host's process ends. */
  stop(): void {
    for (const timer of this.timers.splice(0)) clearTimeout(timer);
    for (const child of this.children.splice(0)) child.kill(9);
    this.subagents.clear();
  }
}

// Requests a new process when this one cannot give the next conversation clean scratch directories.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { LockedFileError, type ScratchDirectories } from "./scratch.ts";

/** The result of the empty conversation that a worker starts with. */
export interface Startup {
  /** The extension's handlers, tools and commands. */
  capabilities: string[];
  /** The name, description and argument completions of each command. */
  commands: unknown[];
  /** The files of the extension's modules. */
  modules: string[];
}

/** The output for a conversation that `harness/kinds/extension/driver.py` must submit again to a new process. */
const RESTART_OUTPUT = { needsRestart: true };

export class RestartGuard {
  private readonly path: string;
  /** What the process that requested a restart passes on. */
  private readonly saved: { startup: Startup; closesConnections: boolean } | undefined;
  private needsRestart = false;

  constructor(
    private readonly scratch: ScratchDirectories,
    home: string,
  ) {
    this.path = join(home, "..", "temp", "restart.json");
    this.saved = existsSync(this.path) ? JSON.parse(readFileSync(this.path, "utf8")) : undefined;
    if (this.saved?.closesConnections !== false) scratch.trackConnections();
  }

  /** A restarted process must skip the empty conversation, which would lock the same file again. */
  get savedStartup(): Startup | undefined {
    return this.saved?.startup;
  }

  /** Return the result of `play`, or `RESTART_OUTPUT` if an earlier conversation's open file affects it. */
  async runConversation(startup: Startup, play: () => Promise<unknown>): Promise<unknown> {
    if (this.needsRestart) return RESTART_OUTPUT;
    try {
      const output = await play();
      if (!this.scratch.wasClosedConnectionUsed) return output;
    } catch (error) {
      if (!(error instanceof LockedFileError || this.scratch.wasClosedConnectionUsed)) throw error;
    }
    this.needsRestart = true;
    const closesConnections = this.saved?.closesConnections !== false && !this.scratch.wasClosedConnectionUsed;
    writeFileSync(this.path, JSON.stringify({ startup, closesConnections }));
    return RESTART_OUTPUT;
  }
}

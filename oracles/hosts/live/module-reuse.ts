// Decides whether a conversation keeps the modules and files of the previous one, as a new session of a host does.
import type { Step } from "./steps.ts";

/** Some faults show only in newly loaded modules, so those are reset at this interval. */
const MAX_REUSE_COUNT = 24;

export class ModuleReuse {
  private remainingCount = 0;

  /** Return the result of `play`, whose argument is true if `script` may reuse the loaded modules. */
  async runConversation<T>(
    script: Step[],
    isAllowed: boolean,
    play: (reusesModules: boolean) => Promise<T>,
  ): Promise<T> {
    const hasStep = (name: string): boolean => script.some((step) => step.do === name);
    const reusesModules = isAllowed && this.remainingCount > 0 && !hasStep("first-start");
    const remainingCount = reusesModules ? this.remainingCount - 1 : MAX_REUSE_COUNT;
    this.remainingCount = 0;
    const result = await play(reusesModules);
    // A command may switch the extension off for every later session.
    if (!hasStep("command")) this.remainingCount = remainingCount;
    return result;
  }
}

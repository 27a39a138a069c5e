// Runs an extension's short timeouts before the user's next step, which would otherwise race with them.
import type { Json } from "../host.ts";

/** A longer timeout is more likely a time limit than deferred work. */
const MAX_DELAY_MS = 500;
const FRAME_PATH = /^\s+at (?:.*? \()?(.+?)(?:\?[\w=&-]+)?:\d+(?::\d+)?\)?$/gm;

export class ShortTimers {
  private pending: { timer: Json; run: () => void }[] = [];

  constructor(private readonly isExtensionFile: (path: string) => boolean) {}

  /** Record `timer`, the result of a current call of `setTimeout` with `args`, if an extension is the caller. */
  addTimer(timer: Json, [callback, delay = 0, ...rest]: Json[]): void {
    if (delay > MAX_DELAY_MS) return;
    const paths = Array.from(new Error().stack?.matchAll(FRAME_PATH) ?? [], (match) => match[1] ?? "");
    const callerPath = paths.find((path) => !path.startsWith(import.meta.dir) && /[\\/]/.test(path));
    if (callerPath && this.isExtensionFile(callerPath)) this.pending.push({ timer, run: () => callback(...rest) });
  }

  /** Make each recorded timer that has neither fired nor been cleared due now. Return false if there is none. */
  runPending(): boolean {
    const active = this.pending.filter(({ timer }) => !timer._destroyed);
    this.pending = [];
    for (const { timer, run } of active) {
      setImmediate(() => {
        if (timer._destroyed) return;
        clearTimeout(timer);
        run();
      });
    }
    return active.length > 0;
  }
}

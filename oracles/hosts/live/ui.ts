// The UI of an interactive session. It draws nothing, and every dialog gets the answer for a dismissed one.
import type { Json } from "../host.ts";

type Notify = (text: string, level?: string) => void;

/**
 * Return the UI to bind, or undefined for a headless session. `headlessUi` is the host's own no-op UI, which already
 * has those answers. A host reports `ctx.hasUI` for any other object.
 */
export function createUi(headlessUi: Json, isInteractive: boolean, notify: Notify): Json {
  // A headless host discards notifications, but a finding still quotes them.
  headlessUi.notify = notify;
  return isInteractive ? Object.defineProperties({}, Object.getOwnPropertyDescriptors(headlessUi)) : undefined;
}

// A host's own session, as far as the two hosts differ in how one is opened, forked and closed.
import type { Json } from "../host.ts";

/** What a conversation puts into a session. */
export interface Fittings {
  /** The entry files of the extensions, in order. */
  paths: string[];
  /** Whether the host may continue a stored response, over a WebSocket or HTTP, as it does by default for some models. */
  usesContinuation: boolean;
  tools: Json[];
  /** An extension of our own, loaded after the user's. */
  probe: (api: Json) => void;
  /** Given the user's extensions before they get any event. */
  loaded: (extensions: Json[], session: Json) => void;
  /** Whether the session has a UI, as in the terminal, or none, as in print mode. */
  isInteractive: boolean;
  notify: (text: string, level?: string) => void;
  failed: (error: { event: string; error: string; stack?: string }) => void;
}

export interface TypedInput {
  text: string;
  images?: Json[];
}

export interface Running {
  readonly session: Json;
  /** Passes typed input through the host's editor, where it has one. Null if an extension consumed it. */
  submit(input: TypedInput): Promise<TypedInput | null>;
  /** These three return false if an extension cancelled the change. */
  fork(entry: string): Promise<boolean>;
  startNewSession(): Promise<boolean>;
  resume(file: string): Promise<boolean>;
  close(): Promise<void>;
}

export interface Agent {
  /** The host's `SessionManager` class. */
  readonly Sessions: Json;
  /** The messages that the host itself writes at the start of a session. */
  readonly opening: Json[];
  /** Appends the entry by which a stored session names its current model. */
  recordModel(manager: Json, model: Json): void;
  open(manager: Json, model: Json, fittings: Fittings): Promise<Running>;
  /** Makes the next `open` import the extensions again, on a host that caches them. */
  clearExtensionCache?(): void;
  /** Gives `provider` a made-up key, and returns a function that removes it. */
  addKey(provider: string): Promise<() => unknown>;
  /** Every model that the host knows. */
  models(): Json[];
}

/** Not an Error, whose stack would point here and not at the extension. */
export function loadedWell(result: Json): Json[] {
  if (result.errors.length > 0) throw result.errors[0].error;
  return result.extensions;
}

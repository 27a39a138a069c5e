// What turncheck and this driver exchange. `harness/kinds/extension/driver.py` serializes the steps.
import type { HostOptions, Json } from "../host.ts";
import type { Identity } from "./identity.ts";

export interface Options extends HostOptions {
  /** The extensions' entry files. */
  paths: string[];
  /** The working folder and the home that turncheck made for this process. */
  scratch: [string, string];
  /** What the home holds at the start of each conversation. */
  home: string | null;
  /** The patterns, relative to the home, of the files that the host keeps open. */
  hostFiles?: string[];
  identity: Identity;
  /** The commands that start a host. */
  hostCommands: string[];
  /** The variables that are set to `baseUrl`, and other variables, so that the host sends each request through `fetch`. */
  proxyVariables?: string[];
  sessionEnvironment?: { [name: string]: string };
  /** The key of a request body that holds its history. */
  key: string;
  /** Where turncheck answers questions. */
  asking: { url: string; unix?: string };
  /** Whether a hook is asked about every request. */
  hooked: boolean;
}

export interface HttpReply {
  status: number;
  type: string;
  /** An event that may report usage comes as its prefix, its JSON value and its suffix. */
  chunks: (string | [string, Json, string])[];
  /** What follows the body, if not the end of the stream. */
  then?: "abort" | "break";
}

export interface Reply {
  do: "reply";
  http: HttpReply;
  /** The same reply in the format of `Setting.otherModels`. */
  otherHttp?: HttpReply;
  /** What the tools give for its calls. */
  results: Json[];
  /** Messages that come while the model writes it. */
  during?: { message: Json; as: "steer" | "followUp" }[];
  /** Whether the user aborts while its tools run. */
  aborted?: boolean;
  /** Whether a day passes while its tools run. */
  takesADay?: boolean;
}

/** `line` is the step's place in the story. `compacted` is set on a played step during which the host compacted. */
export type Step = { line?: number; compacted?: boolean } & (
  | Reply
  | { do: "store"; messages: Json[] }
  | { do: "say"; message: Json; answered: boolean; as?: "nextTurn"; mentions?: Json[] }
  | ScheduledStep
);

/** The fields of the step's Python class, and whether that is an `EnvironmentStep` or a `ModelStep`. */
type ScheduledStep = { do: string; isEnvironment?: boolean; isModelStep?: boolean; [field: string]: Json };

export interface Setting {
  /** The time at which the conversation starts. */
  time: number;
  /** The share of the context window that is reported as used, beside the size of each request. */
  usage: number;
  /** The tools that turncheck plays. */
  tools: string[];
  /** The model to start with, as `provider/id`, if it is not the default one. */
  model?: string | null;
  /** The models of another provider, in order of preference, if a step switches to that provider. */
  otherModels?: string[];
  /** Whether this is the control run, which compacts only where the candidate's run did. */
  isControl?: boolean;
  /** Whether the conversation may keep the modules and files of the previous one. */
  reusesModules?: boolean;
}

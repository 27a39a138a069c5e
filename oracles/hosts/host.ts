// Drives a real host's own pipeline. One process loads one host: importing one may redirect later imports to its copy.
import { realpathSync } from "node:fs";
import net from "node:net";

export type Json = any;

export interface HostOptions {
  /** The path of the host's `session.ts`, which exports `createAgent` and optionally `preload`. */
  sessionModule: string;
  /** The path of the host's `pipeline.ts`, which exports `createPipeline`. */
  pipelineModule: string;
  /** Whether a session needs a file even when no extension is loaded. */
  requiresSessionFile?: boolean;
  /** Whether Bedrock requests go through the AWS SDK instead of `fetch`. */
  usesAwsSdk?: boolean;
  /** The folder of the coding-agent package, from which the host's other packages resolve. */
  folder: string;
  /** The name under which that package is installed, which may be an alias. */
  package: string;
  /** The name of the package that holds the host's provider code. */
  aiPackage: string;
  entryPoints: Record<string, string>;
  /** Models to try in order, as `provider/id`. */
  models: string[];
  /** Whether to build request bodies, or to stop at the host's own messages. */
  wire: boolean;
  cold: boolean;
  /** The date and the folder that the host's session tells the model, if a request is to hold them. */
  reminder?: [string, string] | null;
  /** Where the model is pointed: a loopback port that turncheck holds and does not listen on. */
  baseUrl: string;
  prompt: string;
  tools: string[];
}

/** The stages between a session's messages and the host's provider code. */
export interface Pipeline {
  convertMessages(messages: Json[], model: Json): Json[];
  /** Takes the system prompt as one string, the converted messages and the tools. */
  buildContext(context: Json): Json;
}

const CAPTURED = "captured";
const claims = { "https://api.openai.com/auth": { chatgpt_account_id: "turncheck" } };
// The Codex lanes read an account id out of the key.
export const API_KEY = `turncheck.${btoa(JSON.stringify(claims))}.none`;

/** Some lanes ignore `baseUrl`. Should one ever go on past the throw in `onPayload`, it finds no way out. */
export function closeNetwork(answer?: (input: Json, init: Json) => Promise<Response | undefined>): void {
  const refuse = function (): never {
    throw new Error("turncheck lets no request out of a host");
  };
  const fetch = async (input: Json, init: Json): Promise<Response> => (await answer?.(input, init)) ?? refuse();
  Object.assign(globalThis, { fetch: Object.assign(fetch, { preconnect() {} }), WebSocket: refuse });
  Object.assign(Bun, { connect: refuse });
  net.Socket.prototype.connect = refuse;
}

export class Host {
  model: Json;
  pipeline!: Pipeline;
  private lookUpModel!: (provider: string, id: string) => Json;
  private readonly streams = new Map<string, (model: Json, context: Json, options: Json) => { result(): Promise<Json> }>();

  /** A session keeps its tool objects too, and a host caches their converted schemas by identity. */
  private readonly tools: Json[];

  constructor(readonly options: HostOptions) {
    const parameters = (): Json => ({ type: "object", properties: { path: { type: "string" } }, required: ["path"] });
    this.tools = options.tools.map((name) => ({ name, description: `The ${name} tool.`, parameters: parameters() }));
  }

  /** AI and CA stand for the adapter's `ai_package` and `agent_package`. */
  module(path: string): Promise<Json> {
    const { aiPackage, folder } = this.options;
    const specifier = path.replace(/^AI/, aiPackage).replace(/^CA/, this.options.package);
    // An alias is known only where it is linked, and the package's dependencies only where it really is.
    return import(Bun.resolveSync(specifier, path.startsWith("CA") ? folder : realpathSync(folder)));
  }

  async entry(name: string): Promise<Json> {
    const point = this.options.entryPoints[name];
    if (!point) throw new Error(`turncheck cannot build requests for the API ${name}`);
    const [path, exported] = point.split("#") as [string, string];
    const found = (await this.module(path))[exported];
    if (found === undefined) throw new Error(`${path} does not export ${exported}`);
    return found;
  }

  /** The catalog's record of the model `provider/id`, if it has one. */
  getModel(name: string): Json {
    return this.lookUpModel(name.slice(0, name.indexOf("/")), name.slice(name.indexOf("/") + 1));
  }

  getModels(names: string[]): Json[] {
    return names.map((name) => this.getModel(name) ?? null);
  }

  async findModel(): Promise<void> {
    this.lookUpModel = await this.entry("model");
    this.model = this.options.models.map((name) => this.getModel(name)).find(Boolean);
    if (!this.model) throw new Error(`its catalogue has no model ${this.options.models.join(" or ")}`);
  }

  private async loadStream(api: string): Promise<void> {
    this.streams.set(api, await this.entry(api));
  }

  async load(): Promise<this> {
    closeNetwork();
    this.pipeline = await (await import(this.options.pipelineModule)).createPipeline(this);
    await this.findModel();
    if (this.options.wire) await this.loadStream(this.model.api);
    return this;
  }

  /** The body that the host's provider code builds. The throw must be synchronous: some lanes do not await it. */
  async capture(messages: Json[], model: Json): Promise<Json> {
    if (!this.streams.has(model.api)) await this.loadStream(model.api);
    const { prompt, cold, baseUrl } = this.options;
    const context = this.pipeline.buildContext({
      systemPrompt: prompt,
      messages: this.pipeline.convertMessages(messages, model),
      tools: [...this.tools],
    });
    let body: Json;
    const onPayload = (payload: Json): never => {
      // Bedrock's images are bytes until its SDK encodes them.
      const bytes = function (this: Json, key: string, value: Json): Json {
        return this[key] instanceof Uint8Array ? Buffer.from(this[key]).toString("base64") : value;
      };
      body = model.api.startsWith("bedrock") ? JSON.parse(JSON.stringify(payload, bytes)) : payload;
      throw new Error(CAPTURED);
    };
    const options = { apiKey: API_KEY, onPayload, ...(cold ? { providerSessionState: new Map() } : {}) };
    const outcome = await this.streams.get(model.api)!({ ...model, baseUrl }, context, options).result();
    if (body === undefined) throw new Error(outcome.errorMessage ?? "the host built no request");
    return body;
  }
}

export interface Loaded {
  functions: Record<string, (...args: Json[]) => Json>;
  info: Json;
}

export default async function create(options: HostOptions): Promise<Loaded> {
  const host = await new Host(options).load();
  const transform = await host.entry("transform");
  const functions: Loaded["functions"] = {
    call(messages, { provider, id }) {
      // As a candidate, a host gets the model of another release, which its catalog may lack.
      const isDefault = id === host.model.id && provider === host.model.provider;
      const model = (isDefault ? undefined : host.getModel(`${provider}/${id}`)) ?? host.model;
      return options.wire ? host.capture(messages, model) : transform(host.pipeline.convertMessages(messages, model), model);
    },
    models: (names) => host.getModels(names),
    async catalog() {
      const [listProviders, listModels] = [await host.entry("providers"), await host.entry("models")];
      const models = listProviders().flatMap((provider: string) => listModels(provider));
      return Object.fromEntries(models.map(({ provider, id, api }: Json) => [`${provider}/${id}`, api]));
    },
    async context(entries, leaf) {
      (await host.entry("migrate"))(entries);
      const build = await host.entry("context");
      return build(entries.filter((entry: Json) => entry.type !== "session"), leaf ?? undefined).messages;
    },
  };
  return { functions, info: { model: host.model } };
}

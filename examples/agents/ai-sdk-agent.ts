// The AI SDK's tool loop, which stores its messages after each step. It needs ai, @ai-sdk/openai and zod.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, type ModelMessage, stepCountIs, tool } from "ai";
import { z } from "zod";

interface Context {
  baseUrl: string;
  apiKey: string;
  model: string;
  sessionId: string;
  stateDirectory: string;
  callTool(name: string, toolArguments: object): Promise<string>;
}

export function createSession(context: Context) {
  const model = createOpenAI({ baseURL: context.baseUrl, apiKey: context.apiKey }).chat(context.model);
  const read = tool({
    inputSchema: z.object({ path: z.string() }),
    execute: (input) => context.callTool("read", input),
  });
  const store = `${context.stateDirectory}/messages.json`;

  return async (prompt: string, abortSignal: AbortSignal) => {
    const messages: ModelMessage[] = (await Bun.file(store).exists()) ? await Bun.file(store).json() : [];
    messages.push({ role: "user", content: prompt });
    const result = await generateText({ model, messages, tools: { read }, stopWhen: stepCountIs(20), abortSignal });
    await Bun.write(store, JSON.stringify([...messages, ...result.responseMessages]));
  };
}

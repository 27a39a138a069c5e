// A minimal agent on the chat lane. `createSession` is correct, and `skipsResults` sends calls without their results.
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const TOOLS = [{ type: "function", function: { name: "read", parameters: { type: "object", properties: {} } } }];

function buildSession(context, sendsResults) {
  const path = join(context.stateDirectory, "turns.json");
  const turns = existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : [];

  function saveTurns() {
    writeFileSync(`${path}.new`, JSON.stringify(turns));
    renameSync(`${path}.new`, path);
  }

  function buildMessages({ message, results }) {
    const calls = sendsResults ? (message.tool_calls ?? []) : [];
    return [
      message,
      ...calls.map(({ id }, index) => ({ role: "tool", tool_call_id: id, content: results[index] ?? "interrupted" })),
    ];
  }

  async function runCall({ function: call }) {
    try {
      if (call.name !== "read") throw new Error("no such tool");
      return await context.callTool(call.name, JSON.parse(call.arguments));
    } catch (error) {
      return `error: ${error}`;
    }
  }

  return async (prompt, signal) => {
    turns.push({ message: { role: "user", content: prompt } });
    while (true) {
      saveTurns();
      const body = JSON.stringify({ model: context.model, messages: turns.flatMap(buildMessages), tools: TOOLS });
      const response = await fetch(`${context.baseUrl}/chat/completions`, { method: "POST", body, signal });
      if (!response.ok) throw new Error(await response.text());
      const { content, tool_calls: calls } = (await response.json()).choices[0].message;
      const turn = { message: { role: "assistant", content, tool_calls: calls ?? undefined }, results: [] };
      if (content || calls) turns.push(turn);
      saveTurns();
      if (!calls) return;
      for (const call of calls) {
        turn.results.push(await runCall(call));
        saveTurns();
        signal.throwIfAborted();
      }
    }
  };
}

export const createSession = (context) => buildSession(context, true);
export const skipsResults = (context) => buildSession(context, false);

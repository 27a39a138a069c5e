// Records the text that an extension appends to the context, which a later extension must pass on.
import type { Json } from "../host.ts";

function getText({ content }: Json): string {
  return Array.isArray(content) ? content.map((block: Json) => block.text ?? "").join("\n") : String(content ?? "");
}

export class AppendedMessages {
  /** The text that each `context` handler appended when it last ran. */
  private readonly texts = new Map<Json, string>();

  /** Call `run`, which passes `event` to `handler`, and record what it appends to the newest message or after it. */
  async observeHandler(handler: Json, event: Json, run: () => Json): Promise<Json> {
    const { role, timestamp } = event.messages.at(-1) ?? {};
    const prompt = role === "user" && !event.messages.at(-1).richText ? getText(event.messages.at(-1)) : "";
    const inputCount = event.messages.length;
    this.texts.delete(handler);
    const result = await run();
    const messages = result?.messages ?? event.messages;
    if (Array.isArray(messages) && messages.length > inputCount) {
      const [previous, last] = [messages.at(-2), messages.at(-1)];
      const isAppended = previous?.role === role && previous?.timestamp === timestamp;
      if (isAppended && ["user", "custom"].includes(last?.role)) this.texts.set(handler, getText(last));
    } else if (prompt && Array.isArray(messages) && messages.at(-1)?.role === role) {
      const text = getText(messages.at(-1));
      if (text.startsWith(prompt)) this.texts.set(handler, text.slice(prompt.length));
    }
    return result;
  }

  /** Return the recorded texts, and forget them. */
  popTexts(): string[] {
    const texts = [...this.texts.values()];
    this.texts.clear();
    return texts;
  }
}

// The provider's memory of Responses conversations, which a request continues with `previous_response_id`.
import type { Json } from "../host.ts";

const FINAL_EVENT_TYPES = ["response.completed", "response.incomplete"];

export interface WholeRequest {
  body: Json;
  /** The number of leading input items that the request left to the provider's memory. */
  omittedCount: number;
}

export function buildNotFoundError(responseId: string): Json {
  return { code: "previous_response_not_found", message: `Previous response with id '${responseId}' not found.` };
}

export class StoredResponses {
  /** The input and output items of each completed response, by its id. */
  private readonly conversations = new Map<string, Json[]>();

  /** Return the request with its whole input, or undefined if it continues a response that is not stored. */
  expandRequest({ previous_response_id: previousId, ...body }: Json): WholeRequest | undefined {
    const previousItems = previousId ? this.conversations.get(previousId) : [];
    if (!previousItems) return undefined;
    const input = Array.isArray(body.input) ? [...previousItems, ...body.input] : body.input;
    return { body: { ...body, input }, omittedCount: previousItems.length };
  }

  /** Return the event in the stream's `line`, if any. A final event stores the response to `input`. */
  recordLine(input: Json[], line: string): Json {
    if (!line.startsWith("data: {")) return undefined;
    const event = JSON.parse(line.slice("data: ".length));
    if (FINAL_EVENT_TYPES.includes(event.type)) {
      this.conversations.set(event.response.id, [...input, ...event.response.output]);
    }
    return event;
  }

  clear(): void {
    this.conversations.clear();
  }
}

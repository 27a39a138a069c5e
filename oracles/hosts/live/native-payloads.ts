// Finds the texts that a `context` handler removes from a message's `content`, but not from its native payload.
import type { Json } from "../host.ts";

const MARKER = /[a-z]+ #\d+/g;

function findMarkers(value: Json): Set<string> {
  return new Set(JSON.stringify(value).match(MARKER));
}

/** Return the markers that only the native payload of one of `messages` has. A host prefers that to `content`. */
function findStaleMarkers(messages: Json[]): Set<string> {
  const withPayload = messages.filter((message) => message?.richText || message?.providerPayload?.items);
  const listPayloadItems = ({ richText, providerPayload }: Json): Json[] =>
    richText ?? providerPayload.items.filter((item: Json) => item?.type !== "reasoning");
  return findMarkers(withPayload.map(listPayloadItems)).difference(
    findMarkers(withPayload.map(({ content }) => content)),
  );
}

export class NativePayloads {
  private markers = new Set<string>();

  /** Call `run`, which passes `event` to a handler, and record the stale markers that the handler causes. */
  async observeHandler(event: Json, run: () => Json): Promise<Json> {
    const inheritedMarkers = findStaleMarkers(event.messages).difference(this.markers);
    const result = await run();
    const messages = result?.messages ?? event.messages;
    this.markers = Array.isArray(messages) ? findStaleMarkers(messages).difference(inheritedMarkers) : new Set();
    if (this.markers.size > 0) {
      // The handler may have moved the text to another message, such as a summary.
      const withoutPayloads = messages.map((message: Json) => ({ ...message, richText: null, providerPayload: null }));
      this.markers = this.markers.difference(findMarkers(withoutPayloads));
    }
    return result;
  }

  /** Return the recorded markers, and forget them. */
  popMarkers(): string[] {
    const markers = [...this.markers];
    this.markers.clear();
    return markers;
  }
}

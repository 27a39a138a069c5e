"""Parses a Responses reply. A stream contains each item three times, and clients differ in which copy they use."""

from collections.abc import Sequence

from turncheck.harness.mock_server.apis.base import (
    IncompleteStreamError,
    MalformedReplyError,
    ParsedReply,
    ProviderReplyError,
    ServerSentEvent,
    parse_usage,
    raise_if_error,
)
from turncheck.harness.mock_server.model_responses import StopReason
from turncheck.strategies.model.rows import Entry, History, Json

_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
#: Maps each delta event to the item type, the field that it appends to, and the type of that field's parts.
_DELTAS = {
    "response.output_text.delta": ("message", "content", "output_text"),
    "response.reasoning_text.delta": ("reasoning", "content", "reasoning_text"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_text"),
    "response.function_call_arguments.delta": ("function_call", "arguments", ""),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input", ""),
}
_LIFECYCLE_EVENTS = ("response.created", "response.in_progress", *_TERMINAL_EVENTS)
_ITEM_EVENTS = frozenset(
    f"response.{name}" for name in ("output_item.added", "output_item.done", "content_part.added", "output_text.done")
).union(_DELTAS)


def _get_stop_reason(response: Entry, items: History) -> StopReason:
    if response.get("status") == "incomplete":
        return "limit" if (response.get("incomplete_details") or {}).get("reason") == "max_output_tokens" else "other"
    if response.get("status", "completed") != "completed":
        return "other"
    return "calls" if any(item["type"] in ("function_call", "custom_tool_call") for item in items) else "end"


def parse_body(response_body: Entry) -> ParsedReply:
    raise_if_error(response_body)
    if response_body.get("status") == "failed":
        raise ProviderReplyError("the response has failed")
    items, counts = [*response_body["output"]], response_body.get("usage") or {}
    cached_tokens = (counts.get("input_tokens_details") or {}).get("cached_tokens")
    usage = parse_usage(
        counts.get("input_tokens"), counts.get("output_tokens"), cached_tokens, counts.get("total_tokens")
    )
    return ParsedReply(items, _get_stop_reason(response_body, items), usage=usage if counts else None)


def _get_identity(item: Entry) -> tuple[Json, ...]:
    return item.get("type"), item.get("id"), item.get("call_id")


class _StreamedItem:
    def __init__(self, added: Entry) -> None:
        self.added = added
        self.done: Entry | None = None
        self.part_count = len(added.get("content") or ())
        self._delta_texts: dict[tuple[str, str], str] = {}

    def append_delta(self, event_type: str, delta: str) -> None:
        item_type, field, part_type = _DELTAS[event_type]
        if self.added["type"] != item_type:
            raise MalformedReplyError("a delta is for another type of item")
        self._delta_texts[field, part_type] = self._delta_texts.get((field, part_type), "") + delta

    def build_from_deltas(self) -> Entry:
        """Return the item with its fields rebuilt from the deltas. A field without deltas keeps its value."""
        item = self.done or self.added
        for (field, part_type), text in self._delta_texts.items():
            parts = item.get(field) or [{}]
            if text != ("".join(part.get("text") or "" for part in parts) if part_type else item.get(field)):
                item = {**item, field: [{"type": part_type, "text": text}] if part_type else text}
        return item


class _ItemAccumulator:
    def __init__(self) -> None:
        self.streamed_items: list[_StreamedItem] = []
        #: The first reason why the official SDKs raise an error on the stream, or an empty string.
        self.protocol_error = ""
        self._by_index: dict[int, _StreamedItem] = {}
        self._by_id: dict[str, _StreamedItem] = {}

    def _find_item(self, event: Entry, item_id: str | None) -> _StreamedItem | None:
        return self._by_index.get(event["output_index"]) if "output_index" in event else self._by_id.get(item_id or "")

    def _register_item(self, event: Entry) -> _StreamedItem:
        self.streamed_items.append(item := _StreamedItem(event["item"]))
        self._by_index[event.get("output_index", -1)] = self._by_id[event["item"].get("id") or ""] = item
        return item

    def _require(self, condition: object, protocol_error: str) -> None:
        self.protocol_error = self.protocol_error or ("" if condition else protocol_error)

    def _finish_item(self, event: Entry) -> None:
        item = self._find_item(event, event["item"].get("id"))
        self._require(not (item and item.done), "an item is done twice")
        self._require(
            not item or _get_identity(item.added) == _get_identity(event["item"]),
            "an item's type or id differs between its added and done events",
        )
        (item if item and not item.done else self._register_item(event)).done = event["item"]

    def apply_event(self, event_type: str, event: Entry) -> None:
        if event_type not in _ITEM_EVENTS:
            return
        self._require("output_index" in event, "an item's event has no output_index")
        if event_type == "response.output_item.added":
            self._require(event.get("output_index") not in self._by_index, "two items have the same output_index")
            self._register_item(event)
            return
        if event_type == "response.output_item.done":
            self._finish_item(event)
            return
        item = self._find_item(event, event.get("item_id"))
        if event_type in _DELTAS:
            if not item:
                raise MalformedReplyError("a delta is for an item that was never added")
            item.append_delta(event_type, event["delta"])
            field = _DELTAS[event_type][1]
            self._require(
                item.added["type"] not in ("message", "function_call") or item.added.get(field) is not None,
                "an item is added without the field that its deltas append to",
            )
        self._require(item, "a content event is for an item that was never added")
        if item and event_type == "response.content_part.added":
            part = event["part"]
            self._require(part["type"] != "output_text" or "text" in part, "a content part is added without its text")
            item.part_count += 1
        elif item and event_type.startswith("response.output_text."):
            self._require(
                item.added["type"] == "message" and event.get("content_index") in range(item.part_count),
                "a text event is for a content part that was never added",
            )


def _find_lifecycle_error(events: Sequence[Entry], items: _ItemAccumulator) -> str:
    """Return the reason why the official SDKs fail on the start or the end of `events`, or an empty string."""
    event_types = [event.get("type") for event in events]
    if event_types.count("response.created") > 1:
        return "the response is created twice"
    if event_types[0] != "response.created":
        return "no response.created comes first"
    if len({event["response"].get("id") for event in events if event.get("type") in _LIFECYCLE_EVENTS}) > 1:
        return "the response's id changes during the stream"
    is_unfinished = "response.completed" in event_types and not all(item.done for item in items.streamed_items)
    return "an item is never done" if is_unfinished else ""


def parse_stream(events: Sequence[ServerSentEvent]) -> ParsedReply:
    items = _ItemAccumulator()
    final_response: Entry | None = None
    parsed_events: list[Entry] = []
    for event in (event.json_data for event in events if not event.data.startswith("[DONE]")):
        raise_if_error(event)
        if (event_type := event.get("type", "")) == "error":
            raise ProviderReplyError(str(event.get("message")))
        if final_response is not None and event_type.startswith("response."):
            raise MalformedReplyError("the stream goes on after the response has ended")
        if event_type in _TERMINAL_EVENTS:
            final_response = {"output": [], **event["response"], "status": event_type.removeprefix("response.")}
        items.apply_event(event_type, event)
        parsed_events.append(event)
    if final_response is None:
        raise IncompleteStreamError("the stream stops with no response.completed")
    final_reply = parse_body({**final_response, "output": final_response["output"] or []})
    done_items = [item.done for item in items.streamed_items if item.done]
    # The Codex backend omits `output` from the terminal event.
    views = {
        "its deltas": [item.build_from_deltas() for item in items.streamed_items],
        "its last event": final_reply.entries or done_items,
    }
    protocol_error = _find_lifecycle_error(parsed_events, items) or items.protocol_error
    stop_reason = _get_stop_reason(final_response, done_items)
    return ParsedReply(done_items, stop_reason, views, protocol_error, final_reply.usage)

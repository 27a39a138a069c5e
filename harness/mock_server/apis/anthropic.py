"""Anthropic Messages."""

import json
from collections.abc import Iterator, Sequence

from turncheck.harness.mock_server.apis.base import (
    Api,
    IncompleteStreamError,
    MalformedReplyError,
    ParsedReply,
    ReportedUsage,
    ServerSentEvent,
    parse_usage,
    raise_if_error,
)
from turncheck.harness.mock_server.model_responses import (
    DEFAULT_STYLE,
    ApiError,
    ModelResponse,
    NativeResponse,
    ResponseStyle,
    StopReason,
    Usage,
    compute_signature,
    generate_id,
)
from turncheck.strategies.model.rows import Entry

_STOP_REASONS: dict[str, StopReason] = {"end_turn": "end", "tool_use": "calls", "max_tokens": "limit", "": ""}
_WIRE_STOP_REASONS = {stop: reason for reason, stop in _STOP_REASONS.items()}
_ERROR_TYPES = {404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error", 500: "api_error"}
_RATE_LIMIT = "This request would exceed the rate limit for your organization of 50 requests per minute."
_SECOND_REASONING = "On second thought, the files come first."
#: Maps each delta type to its field and to the type suffix of the blocks that accept it.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "thinking"),
    "input_json_delta": ("partial_json", "tool_use"),
    "compaction_delta": ("content", "compaction"),
}
_BLOCK_EVENTS = ("content_block_start", "content_block_delta", "content_block_stop")
_EVENTS = frozenset({"message_start", "message_delta", "message_stop", "error", *_BLOCK_EVENTS})


def _split_block(block: Entry, style: ResponseStyle) -> tuple[Entry, list[Entry]]:
    """Return the initial form of `block` for `content_block_start`, and its deltas."""
    kind = block["type"]
    if kind == "compaction":
        return {**block, "content": None}, [{"type": "compaction_delta", "content": block["content"]}]
    if kind.endswith("tool_use"):
        # The first fragment is empty. For a call without arguments it is the only fragment.
        fragments = [""] * style.fragments + style.split_text(
            style.format_arguments(block["input"]) if block["input"] else ""
        )
        return {**block, "input": {}}, [
            {"type": "input_json_delta", "partial_json": fragment} for fragment in fragments
        ]
    if kind not in ("text", "thinking"):
        # Redacted thinking and the results of server tools arrive whole.
        return block, []
    deltas = [{"type": f"{kind}_delta", kind: fragment} for fragment in style.split_text(block[kind])]
    if kind == "text":
        return {**block, "text": ""}, deltas
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {**block, "thinking": "", "signature": ""}, [*deltas, signature]


def _iter_blocks(response: ModelResponse, style: ResponseStyle) -> Iterator[Entry]:
    if isinstance(response, NativeResponse):
        for content in (entry["content"] for entry in response.entries):
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            yield from ({name: value for name, value in block.items() if name != "cache_control"} for block in blocks)
        return
    if response.has_reasoning and "redacted-reasoning" in style.quirks:
        yield {"type": "redacted_thinking", "data": response.effective_signature}
    elif response.has_reasoning:
        yield {"type": "thinking", "thinking": response.reasoning, "signature": response.effective_signature}
    if response.has_reasoning and "second-reasoning" in style.quirks:
        yield {"type": "thinking", "thinking": _SECOND_REASONING, "signature": compute_signature(_SECOND_REASONING)}
    if response.text or "empty-text" in style.quirks:
        yield {"type": "text", "text": response.text}
    for call in response.calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.json_arguments}


def _parse_usage(counts: Entry) -> ReportedUsage:
    """Return the usage in `counts`, whose `input_tokens` excludes the tokens read from or written to the cache."""
    cached_tokens, output_tokens = counts.get("cache_read_input_tokens") or 0, counts.get("output_tokens") or 0
    input_tokens = (counts.get("input_tokens") or 0) + cached_tokens + (counts.get("cache_creation_input_tokens") or 0)
    return parse_usage(input_tokens, output_tokens, cached_tokens, input_tokens + output_tokens)


class _BlockAccumulator:
    """Accumulates the content blocks of a streamed message."""

    def __init__(self) -> None:
        self.content: list[Entry] = []
        self.open_indexes: set[int] = set()
        self.protocol_error = ""

    def apply_event(self, event: Entry) -> None:
        index = event["index"]
        if event["type"] == "content_block_start":
            if index != len(self.content):
                raise MalformedReplyError("a block starts under another index than the next")
            self.content.append(block := event["content_block"])
            if block["type"] in ("text", "thinking") and not isinstance(block.get(block["type"]), str):
                self.protocol_error = "a block starts without the field that its deltas append to"
            self.open_indexes.add(index)
        elif index not in range(len(self.content)):
            raise MalformedReplyError("an event is for a block that has not started")
        elif event["type"] == "content_block_stop":
            if index not in self.open_indexes:
                # The SDKs pass the finished block to the application at each stop.
                self.protocol_error = "a block is stopped twice"
            self.open_indexes.discard(index)
        elif event["delta"]["type"] in _DELTAS:
            block, (field, kind) = self.content[index], _DELTAS[event["delta"]["type"]]
            fragment = event["delta"][field] or ""
            if fragment and index not in self.open_indexes:
                self.protocol_error = "a delta is for a block that has stopped"
            if block["type"].endswith(kind):
                # A signature arrives in one delta and replaces the previous value.
                block[field] = fragment if field == "signature" else (block.get(field) or "") + fragment
            elif fragment:
                raise MalformedReplyError("a delta is for another type of block")

    def finalize_content(self) -> list[Entry]:
        for block in self.content:
            if partial_json := block.pop("partial_json", ""):
                try:
                    block["input"] = json.loads(partial_json)
                except ValueError:
                    raise MalformedReplyError("a call's fragments do not add up to JSON") from None
        return self.content


class Anthropic(Api):
    path = "/messages"
    call_prefix = "toolu_"
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'
    fault_errors = {
        "rate-limit": ApiError(_RATE_LIMIT, 429),
        "server-error": ApiError("Internal server error", 500),
        "overflow": ApiError("prompt is too long: 204800 tokens > 200000 maximum"),
    }

    def build_body(
        self, response: ModelResponse, model: str, usage: Usage, style: ResponseStyle = DEFAULT_STYLE
    ) -> Entry:
        return {
            "id": generate_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [*_iter_blocks(response, style)],
            "stop_reason": "refusal" if "content-filter" in style.quirks else _WIRE_STOP_REASONS[response.stop_reason],
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input - usage.cached,
                "output_tokens": usage.output,
                **({"cache_creation_input_tokens": 0, "cache_read_input_tokens": usage.cached} if usage.cached else {}),
            },
        }

    def iter_events(self, response_body: Entry, style: ResponseStyle) -> Iterator[Entry]:
        usage = response_body["usage"]
        initial_fields: Entry = {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
        yield {"type": "message_start", "message": response_body | initial_fields}
        for index, block in enumerate(response_body["content"]):
            start_block, deltas = _split_block(block, style)
            yield {"type": "content_block_start", "index": index, "content_block": start_block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        stop_fields = {"stop_reason": response_body["stop_reason"], "stop_sequence": None}
        final_usage = {"output_tokens": usage["output_tokens"]} if "output-only-usage" in style.quirks else usage
        yield {"type": "message_delta", "delta": stop_fields, "usage": final_usage}
        yield {"type": "message_stop"}

    def build_error_body(self, api_error: ApiError) -> Entry:
        kind = _ERROR_TYPES.get(api_error.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": api_error.message}}

    def build_error_event(self, response_body: Entry) -> Entry:
        return {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

    def parse_body(self, response_body: Entry) -> ParsedReply:
        raise_if_error(response_body)
        stop = _STOP_REASONS.get(response_body.get("stop_reason") or "", "other")
        usage = _parse_usage(response_body["usage"]) if response_body.get("usage") else None
        return ParsedReply([{"role": "assistant", "content": [*response_body["content"]]}], stop, usage=usage)

    def parse_stream(self, events: Sequence[ServerSentEvent]) -> ParsedReply:
        blocks, reason, started, stopped = _BlockAccumulator(), None, False, False
        usage: Entry = {}
        # The SDKs dispatch on the event name and ignore unnamed events.
        for name, event in ((event.name, event.json_data) for event in events if event.name in _EVENTS):
            if name == "error":
                raise_if_error({"error": event.get("error") or event or name})
            if stopped:
                raise MalformedReplyError("the stream goes on after message_stop")
            if started == (name == "message_start"):
                raise MalformedReplyError("the message starts twice" if started else "the stream has no message_start")
            started, stopped = True, name == "message_stop"
            if event.get("type") != name:
                raise MalformedReplyError("an event's type is missing or differs from its name")
            if name in _BLOCK_EVENTS:
                blocks.apply_event(event)
            elif name != "message_stop":
                is_start = name == "message_start"
                if is_start:
                    blocks.content += event["message"]["content"]
                else:
                    reason = event["delta"].get("stop_reason")
                if not isinstance(counts := (event["message"] if is_start else event).get("usage"), dict):
                    blocks.protocol_error = f"{name} has no usage"
                else:
                    usage |= {field: count for field, count in counts.items() if count is not None}
        if not stopped:
            raise IncompleteStreamError("the stream stops with no message_stop")
        reply = self.parse_body({"content": blocks.finalize_content(), "stop_reason": reason, "usage": usage})
        return reply._replace(
            protocol_error="a block is never stopped" if blocks.open_indexes else blocks.protocol_error
        )

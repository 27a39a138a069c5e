"""OpenAI Chat Completions."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from turncheck.harness.mock_server.apis.base import (
    IncompleteStreamError,
    MalformedReplyError,
    ParsedReply,
    ReportedUsage,
    ServerSentEvent,
    parse_usage,
    raise_if_error,
)
from turncheck.harness.mock_server.apis.openai import RATE_LIMIT, SERVER_ERROR, OpenAi
from turncheck.harness.mock_server.model_responses import (
    DEFAULT_STYLE,
    ApiError,
    ModelResponse,
    NativeResponse,
    ResponseStyle,
    StopReason,
    ToolCall,
    Usage,
    generate_id,
)
from turncheck.harness.workers.codec import encode_json
from turncheck.strategies.model.rows import Entry

_STOP_REASONS: dict[str, StopReason] = {"stop": "end", "tool_calls": "calls", "length": "limit", "": ""}
_WIRE_STOP_REASONS = {stop: reason for reason, stop in _STOP_REASONS.items()}
_OVERFLOW = (
    "This model's maximum context length is 128000 tokens. However, your messages resulted in 131072 tokens. "
    "Please reduce the length of the messages."
)
_REASONING_FIELDS = ("reasoning_content", "reasoning")
#: Delta fields that a provider may repeat, so they are not concatenated. The Python SDK concatenates a repeated `id`.
_NON_CUMULATIVE_FIELDS = frozenset({"role", "type", "format", "channel"})


def _build_call(call: ToolCall, style: ResponseStyle) -> Entry:
    if call.input is not None:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.input}}
    function = {"name": call.name, "arguments": style.format_arguments(call.arguments)}
    return {"id": "" if "empty-call-ids" in style.quirks else call.id, "type": "function", "function": function}


def _build_message(response: ModelResponse, style: ResponseStyle) -> Entry:
    message: Entry = {"role": "assistant", "content": response.text or None}
    if isinstance(response, NativeResponse):
        (entry,) = response.entries
        message |= {name: entry[name] for name in (*_REASONING_FIELDS, "reasoning_details") if entry.get(name)}
        calls = [
            {**call, "function": {**call["function"], "arguments": style.format_arguments({})}}
            if call.get("function", {}).get("arguments") == "{}"
            else call
            for call in entry.get("tool_calls") or ()
        ]
    else:
        field = "reasoning" if "reasoning-alias" in style.quirks else "reasoning_content"
        message |= {field: response.reasoning} if response.reasoning else {}
        calls = [_build_call(call, style) for call in response.calls]
    return message | {"tool_calls": calls} if calls else message


def _build_call_deltas(index: int, call: Entry, style: ResponseStyle) -> list[Entry]:
    if not style.fragments or "whole-calls" in style.quirks:
        return [{"index": index, **call}]
    kind = call["type"]
    field = "input" if kind == "custom" else "arguments"
    header = {"index": index, "id": "", "type": kind} if "blank-ids" in style.quirks else {"index": index}
    argument_deltas = ({**header, kind: {field: fragment}} for fragment in style.split_text(call[kind][field]))
    return [{"index": index, **call, kind: {**call[kind], field: ""}}, *argument_deltas]


def _build_deltas(message: Entry, style: ResponseStyle) -> list[Entry]:
    deltas: list[Entry] = [{"role": "assistant", "content": "" if message["content"] else None}]
    for field in _REASONING_FIELDS:
        deltas += ({field: fragment} for fragment in style.split_text(message.get(field) or ""))
    for index, detail in enumerate(message.get("reasoning_details", ())):
        deltas.append({"reasoning_details": [{**detail, "index": index}]})
    text_deltas = [{"content": fragment} for fragment in style.split_text(message["content"] or "")]
    deltas += [] if "text-after-calls" in style.quirks else text_deltas
    calls = [_build_call_deltas(index, call, style) for index, call in enumerate(message.get("tool_calls", ()))]
    call_deltas = [*filter(None, chain(*zip_longest(*calls)) if style.interleaved else chain(*calls))]
    if call_deltas and "whole-calls" in style.quirks:
        deltas.append({"tool_calls": call_deltas})
    else:
        deltas += ({"tool_calls": [delta]} for delta in call_deltas)
    deltas += text_deltas if "text-after-calls" in style.quirks else []
    return deltas if "early-finish" in style.quirks else [*deltas, {}]


def _parse_usage(counts: Entry) -> ReportedUsage:
    cached_tokens = (counts.get("prompt_tokens_details") or {}).get("cached_tokens")
    return parse_usage(
        counts.get("prompt_tokens"), counts.get("completion_tokens"), cached_tokens, counts.get("total_tokens")
    )


def _find_call_error(calls: Sequence[Entry]) -> str:
    """Return the reason why the official SDKs fail on `calls`, as merged from a stream, or an empty string."""
    if [call["index"] for call in calls] != [*range(len(calls))]:
        return "the indexes of the calls do not count up from 0"
    return "" if all(call.get("type") for call in calls) else "a call has no type"


def _merge_delta(merged: Entry, delta: Entry) -> None:
    """Merge `delta` into `merged`: concatenate strings, and merge list items that have the same `index`."""
    for key, value in delta.items():
        current = merged.get(key)
        if isinstance(value, list):
            current = merged[key] = current or []
            for item in value:
                index = item.get("index") if isinstance(item, dict) else None
                if index is None and key == "tool_calls":
                    raise MalformedReplyError("a call's fragment has no index")
                if index is not None and (
                    matching_items := [
                        existing_item for existing_item in current if existing_item.get("index") == index
                    ]
                ):
                    _merge_delta(matching_items[0], item)
                else:
                    current.append(item)
        elif isinstance(value, dict) and current:
            _merge_delta(current, value)
        elif isinstance(value, str) and current:
            if key not in _NON_CUMULATIVE_FIELDS:
                merged[key] = current + value
        elif value is not None:
            merged[key] = value


class Chat(OpenAi):
    path = "/chat/completions"
    fault_errors = {
        "rate-limit": RATE_LIMIT,
        "server-error": SERVER_ERROR,
        "overflow": ApiError(_OVERFLOW, 400, "context_length_exceeded", "messages"),
    }

    def build_body(
        self, response: ModelResponse, model: str, usage: Usage, style: ResponseStyle = DEFAULT_STYLE
    ) -> Entry:
        message = _build_message(response, style)
        counts: Entry = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
        counts["total_tokens"] = usage.input + usage.output
        counts |= {"prompt_tokens_details": {"cached_tokens": usage.cached}} if usage.cached else {}
        reason = _WIRE_STOP_REASONS["end" if "stop-with-calls" in style.quirks else response.stop_reason]
        reason = "content_filter" if "content-filter" in style.quirks else reason
        return {
            "id": generate_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": counts,
        }

    def iter_events(self, response_body: Entry, style: ResponseStyle) -> Iterator[Entry]:
        (choice,) = response_body["choices"]
        chunk = {**response_body, "object": "chat.completion.chunk", "usage": None}
        padding = {"role": "assistant", "content": "", "tool_calls": None} if "padded-deltas" in style.quirks else {}

        def build_chunk(delta: Entry, finish_reason: str | None) -> Entry:
            return {**chunk, "choices": [{"index": 0, "delta": padding | delta, "finish_reason": finish_reason}]}

        if "empty-first-chunk" in style.quirks:
            yield {**chunk, "choices": [], "prompt_filter_results": []}
        *leading_deltas, last_delta = _build_deltas(choice["message"], style)
        yield from (build_chunk(delta, "" if "blank-finish" in style.quirks else None) for delta in leading_deltas)
        last_chunk = build_chunk(last_delta, choice["finish_reason"])
        if "repeated-finish" in style.quirks:
            yield last_chunk
            last_chunk = build_chunk({}, choice["finish_reason"])
        elif style.usage_chunk:
            yield last_chunk
            last_chunk = {**chunk, "choices": []}
        yield last_chunk if style.omits_usage else {**last_chunk, "usage": response_body["usage"]}

    def encode_event(self, event: Entry) -> bytes:
        return b"data: %b\n\n" % encode_json(event)

    def encode_stream(self, response_body: Entry, style: ResponseStyle = DEFAULT_STYLE) -> list[bytes]:
        return [*super().encode_stream(response_body, style), self.encode_done_frame(style)]

    def build_request(self, body: Entry, model: str, *, streamed: bool) -> tuple[str, Entry]:
        usage_options = {"stream_options": {"include_usage": True}} if streamed else {}
        return super().build_request(body | usage_options, model, streamed=streamed)

    def parse_body(self, response_body: Entry) -> ParsedReply:
        raise_if_error(response_body)
        choice = response_body["choices"][0]
        # A client sends back every non-empty field, including vendor-specific fields.
        message: Entry = {"role": "assistant", "content": None}
        message |= {key: value for key, value in choice["message"].items() if value}
        for item in (*message.get("tool_calls", ()), *message.get("reasoning_details", ())):
            item.pop("index", None)
        usage = _parse_usage(response_body["usage"]) if response_body.get("usage") else None
        return ParsedReply([message], _STOP_REASONS.get(choice.get("finish_reason") or "", "other"), usage=usage)

    def parse_stream(self, events: Sequence[ServerSentEvent]) -> ParsedReply:
        message: Entry = {}
        reason, is_done, usage, protocol_error = "", False, None, ""
        for event in events:
            if is_done := event.data.startswith("[DONE]"):
                break
            raise_if_error(chunk := event.json_data)
            usage = chunk.get("usage") or usage
            if not isinstance(chunk.get("choices"), list):
                protocol_error = "a chunk has no choices"
            for choice in chunk.get("choices") or ():
                if choice.get("index") is None or choice.get("delta") is None:
                    protocol_error = "a choice has no index or no delta"
                if not choice.get("index"):
                    _merge_delta(message, choice.get("delta") or {})
                    reason = choice.get("finish_reason") or reason
        if not reason and not is_done:
            raise IncompleteStreamError("the stream stops with no finish_reason")
        protocol_error = (
            ("" if is_done else "the stream does not end in [DONE]")
            or protocol_error
            or ("" if message.get("role") else "no delta has a role")
            or _find_call_error(message.get("tool_calls") or ())
        )
        reply = self.parse_body({"choices": [{"message": message, "finish_reason": reason}], "usage": usage})
        return reply._replace(protocol_error=protocol_error)

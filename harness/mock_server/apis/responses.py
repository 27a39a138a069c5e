"""OpenAI Responses."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from turncheck.harness.mock_server.apis import responses_parsing
from turncheck.harness.mock_server.apis.base import ParsedReply, ServerSentEvent
from turncheck.harness.mock_server.apis.openai import RATE_LIMIT, SERVER_ERROR, OpenAi
from turncheck.harness.mock_server.model_responses import (
    DEFAULT_STYLE,
    ApiError,
    ModelResponse,
    NativeResponse,
    ResponseStyle,
    ToolCall,
    Usage,
    generate_id,
)
from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.rows import Entry, History, Json

_OVERFLOW = "Your input exceeds the context window of this model. Please adjust your input and try again."
_ID_PREFIXES = {"message": "msg_", "reasoning": "rs_", "function_call": "fc_", "custom_tool_call": "ctc_"}
#: Maps each item type whose input is streamed to the name of its events and to the field that holds the input.
_CALL_INPUTS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}
#: An event's name without the prefix `response.`, and its fields.
_Event: TypeAlias = tuple[str, Entry]


def _build_reasoning_item(response: ModelResponse, style: ResponseStyle) -> Entry:
    item: Entry = {"type": "reasoning", "id": generate_id("rs_"), "summary": []}
    if response.reasoning and style.summary:
        item["summary"] = [{"type": "summary_text", "text": response.reasoning}]
    elif response.reasoning:
        item["content"] = [{"type": "reasoning_text", "text": response.reasoning}]
    return item | {"encrypted_content": response.effective_signature} if response.effective_signature else item


def _build_call_item(call: ToolCall) -> Entry:
    item = {"call_id": call.id, "name": call.name, **({"namespace": call.namespace} if call.namespace else {})}
    if call.input is not None:
        return {"type": "custom_tool_call", **item, "input": call.input}
    return {"type": "function_call", **item, "arguments": dump_compact_json(call.arguments)}


def _list_input_items(response: ModelResponse, style: ResponseStyle) -> History:
    """Return the content of `response` as the items that a client would send back."""
    if isinstance(response, NativeResponse):
        return response.entries
    items = [_build_reasoning_item(response, style)] if response.has_reasoning else []
    status = "incomplete" if response.cut_off and not response.calls else "completed"
    phase = {"phase": "commentary" if response.calls else "final_answer"} if style.phases else {}
    items += [{"role": "assistant", "status": status, "content": response.text, **phase}] if response.text else []
    return [*items, *map(_build_call_item, response.calls)]


def _build_output_item(input_item: Entry, style: ResponseStyle) -> Entry:
    """Return `input_item` with the fields that every output item of its type has."""
    item_type = input_item.get("type", "message")
    item = {"type": item_type, "id": generate_id(_ID_PREFIXES.get(item_type, "item_")), **input_item}
    if isinstance(item.get("content"), str):
        item["content"] = [{"type": "output_text", "text": item["content"], "annotations": []}]
    if item_type == "function_call" and item["arguments"] == "{}":
        item["arguments"] = style.format_arguments({})
    elif item_type == "function_call":
        item["arguments"] = style.truncate_arguments(item["arguments"])
    if item_type in ("message", *_CALL_INPUTS):
        item.setdefault("status", "completed")
    return item


def _iter_part_events(part: Entry, part_index: int, location: Entry, style: ResponseStyle) -> Iterator[_Event]:
    if part["type"] == "summary_text":
        part_event, text_event, index_field = "reasoning_summary_part", "reasoning_summary_text", "summary_index"
    else:
        part_event, text_event, index_field = "content_part", part["type"], "content_index"
    location = {**location, index_field: part_index}
    extra: Entry = {"logprobs": []} if text_event == "output_text" else {}
    yield f"{part_event}.added", {**location, "part": {**part, "text": ""}}
    for fragment in style.split_text(part["text"]):
        yield f"{text_event}.delta", {**location, "delta": fragment, **extra}
    yield f"{text_event}.done", {**location, "text": part["text"], **extra}
    yield f"{part_event}.done", {**location, "part": part}


def _iter_item_events(item: Entry, index: int, style: ResponseStyle) -> Iterator[_Event]:
    location = {"output_index": index, "item_id": item["id"]}
    event_name, input_field = _CALL_INPUTS.get(item["type"], ("", ""))
    initial_fields: Entry = {input_field: "", "content": [], "summary": [], "status": "in_progress"}
    yield (
        "output_item.added",
        {"output_index": index, "item": {key: initial_fields.get(key, item[key]) for key in item}},
    )
    if event_name:
        for fragment in () if "no-argument-deltas" in style.quirks else style.split_text(item[input_field]):
            yield f"{event_name}.delta", {**location, "delta": fragment}
        yield f"{event_name}.done", {**location, "name": item["name"], input_field: item[input_field]}
    for field in ("summary", "content"):
        for part_index, part in enumerate(item.get(field) or ()):
            yield from _iter_part_events(part, part_index, location, style) if "text" in part else ()
    yield "output_item.done", {"output_index": index, "item": item}


class Responses(OpenAi):
    path = "/responses"
    fault_errors = {
        "rate-limit": RATE_LIMIT,
        "server-error": SERVER_ERROR,
        "overflow": ApiError(_OVERFLOW, 400, "context_length_exceeded", "input"),
    }

    def build_body(
        self, response: ModelResponse, model: str, usage: Usage, style: ResponseStyle = DEFAULT_STYLE
    ) -> Entry:
        reason = "content_filter" if "content-filter" in style.quirks else "max_output_tokens" * response.cut_off
        return {
            "id": generate_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "model": model,
            "output": [_build_output_item(item, style) for item in _list_input_items(response, style)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.input,
                "output_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def iter_events(self, response_body: Entry, style: ResponseStyle) -> Iterator[Entry]:
        in_progress_event: Entry = {
            "response": {
                **response_body,
                "status": "in_progress",
                "incomplete_details": None,
                "output": [],
                "usage": None,
            }
        }
        events: list[_Event] = [("created", in_progress_event), ("in_progress", in_progress_event)]
        for index, item in enumerate(response_body["output"]):
            events += _iter_item_events(item, index, style)
        final_response = {**response_body, "output": []} if "empty-final-output" in style.quirks else response_body
        events.append((response_body["status"], {"response": final_response}))
        for sequence_number, (name, fields) in enumerate(events):
            yield {"type": f"response.{name}", "sequence_number": sequence_number, **fields}

    def encode_stream(self, response_body: Entry, style: ResponseStyle = DEFAULT_STYLE) -> list[bytes]:
        frames = super().encode_stream(response_body, style)
        return [*frames, self.encode_done_frame(style)] if "trailing-done" in style.quirks else frames

    def build_error_event(self, response_body: Entry) -> Entry:
        error = {"code": "server_error", "message": SERVER_ERROR.message}
        failed: Entry = {**response_body, "output": [], "status": "failed", "error": error, "usage": None}
        return {"type": "response.failed", "sequence_number": 1000, "response": failed}

    def build_token_count_body(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def parse_body(self, response_body: Entry) -> ParsedReply:
        return responses_parsing.parse_body(response_body)

    def parse_stream(self, events: Sequence[ServerSentEvent]) -> ParsedReply:
        return responses_parsing.parse_stream(events)

"""Replies as JSON values, for a driver that answers `fetch` inside the candidate's process."""

import json
from collections.abc import Iterator, Sequence

from turncheck.harness.mock_server.model_responses import ApiError, ModelResponse, ResponseStyle, Usage
from turncheck.harness.mock_server.replies import APIS, encode_error_reply
from turncheck.strategies.lanes import Lane, get_base_dialect
from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.rows import Entry, Json
from turncheck.strategies.scripts import faults

#: Only the driver knows a request's size. It adds that to the input tokens and the total of this usage.
_BASE_USAGE = Usage(input=0, output=10)
#: A fragmented stream has separate terminal events on every lane, so it can be truncated before them.
_COMPLETE_STYLE, _TRUNCATED_STYLE = ResponseStyle(summary=True), ResponseStyle(summary=True, fragments=True)
_TERMINAL_EVENT_COUNTS = {"responses": 1, "chat": 2, "anthropic": 2, "google": 1, "bedrock": 2}
#: What the driver does after the truncated stream of each fault.
_STREAM_ACTIONS = {faults.CancelReply: "abort", faults.ConnectionReset: "break"}
_REJECTION_ERROR = ApiError("The request was not accepted.")


def _iter_bedrock_events(response: ModelResponse, usage: Usage, style: ResponseStyle) -> Iterator[Entry]:
    reasoning_deltas = [
        {"reasoningContent": content}
        for content in ({"text": response.reasoning}, {"signature": response.effective_signature})
    ]
    blocks: list[tuple[Entry | None, Sequence[Entry]]] = [(None, reasoning_deltas)] if response.has_reasoning else []
    blocks += [(None, [{"text": response.text}])] if response.text else []
    blocks += [
        (
            {"toolUse": {"toolUseId": call.id, "name": call.name}},
            [{"toolUse": {"input": style.format_arguments(call.json_arguments)}}],
        )
        for call in response.calls
    ]
    yield {"messageStart": {"role": "assistant"}}
    for index, (start, deltas) in enumerate(blocks):
        yield from [{"contentBlockStart": {"contentBlockIndex": index, "start": start}}] if start else []
        yield from ({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for delta in deltas)
        yield {"contentBlockStop": {"contentBlockIndex": index}}
    yield {
        "messageStop": {
            "stopReason": {"limit": "max_tokens", "calls": "tool_use"}.get(response.stop_reason, "end_turn")
        }
    }
    counts = {"inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": usage.input + usage.output}
    yield {"metadata": {"usage": counts}}


def _to_chunk(frame: str) -> Json:
    """Return `frame` split into [prefix, parsed event, suffix] if it contains `"usage`, else `frame` unchanged."""
    if '"usage' not in frame:
        return frame
    start, end = frame.index("{"), len(frame.rstrip())
    return [frame[:start], json.loads(frame[start:end]), frame[end:]]


def _build_error_reply(dialect: str, fault: faults.InjectedFault) -> Entry:
    # Bedrock relays Anthropic's error messages, by which a host recognizes an overflow.
    api_name = dialect if dialect in APIS else "anthropic"
    error = next((error for name, error in APIS[api_name].fault_errors.items() if name == fault.name), _REJECTION_ERROR)
    status, body = encode_error_reply(api_name, error)
    text = dump_compact_json({"message": error.message}) if dialect == "bedrock" else body.decode()
    return {"status": status, "type": "application/json", "chunks": [text]}


def build_inline_reply(
    lane: Lane,
    response: ModelResponse,
    fault: faults.InjectedFault | None = None,
    max_output_tokens: int = 0,
    *,
    phases: bool = False,
) -> Entry:
    """Return the `HttpReply` of `steps.ts` that delivers `response` on `lane`, as affected by `fault`.

    A reply at the token limit reports `max_output_tokens`. With fewer, a host would treat it as a context overflow.
    `phases` is the field of `ResponseStyle`.
    """
    dialect, usage = get_base_dialect(lane), response.usage or _BASE_USAGE
    if fault and fault.replaces_reply:
        return _build_error_reply(dialect, fault)
    if isinstance(fault, faults.TokenLimit):
        response, usage = response.model_copy(update={"cut_off": True}), Usage(output=max_output_tokens)
    action = _STREAM_ACTIONS.get(type(fault)) if fault else None
    style = (_TRUNCATED_STYLE if action else _COMPLETE_STYLE)._replace(quirks=frozenset(response.quirks), phases=phases)
    if dialect == "bedrock":
        content_type = "application/vnd.amazon.eventstream"
        frames = [f"{dump_compact_json(event)}\n" for event in _iter_bedrock_events(response, usage, style)]
    else:
        api, content_type = APIS[dialect], "text/event-stream"
        frames = [frame.decode() for frame in api.encode_stream(api.build_body(response, "", usage, style), style)]
    frames = frames[: -_TERMINAL_EVENT_COUNTS[dialect]] if action else frames
    chunks = frames if response.usage else [*map(_to_chunk, frames)]
    return {"status": 200, "type": content_type, "chunks": chunks, **({"then": action} if action else {})}

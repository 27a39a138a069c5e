"""Encodes a reply for transport: streamed or not, split into chunks, or truncated."""

import re
from collections.abc import Awaitable, Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from turncheck.harness.mock_server.apis.base import HttpFault
from turncheck.harness.mock_server.compaction import (
    build_compacted_body,
    build_compaction_response,
    is_compaction_request,
)
from turncheck.harness.mock_server.incoming_requests import IncomingRequest, estimate_tokens
from turncheck.harness.mock_server.model_responses import DEFAULT_STYLE, ApiError, ModelResponse, ResponseStyle, Usage
from turncheck.harness.mock_server.replies import APIS, encode_error_reply
from turncheck.harness.workers.codec import encode_json
from turncheck.strategies.model.rows import Entry

#: The connection is reset mid-reply; the body ends early with valid HTTP framing; or the stream has an error event.
StreamFault: TypeAlias = Literal["reset", "early-end", "error-event"]
JSON_CONTENT_TYPE, SSE_CONTENT_TYPE = "application/json", "text/event-stream"
_TOKENS_PER_CALL = 20
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n")
_MULTIBYTE_LEAD = re.compile(rb"[\xc2-\xf4]")


class OutgoingResponse(NamedTuple):
    status: int
    content_type: str
    chunks: Sequence[bytes]
    #: True if the connection is closed abruptly after the last chunk.
    resets_connection: bool = False
    #: Awaited after each chunk that does not complete the reply, so that the reader receives it separately.
    wait_after_chunk: Callable[[], Awaitable[None]] | None = None


def build_error_response(lane: str, error: HttpFault | ApiError) -> OutgoingResponse:
    status, data = encode_error_reply(lane, error)
    return OutgoingResponse(status, JSON_CONTENT_TYPE, [data])


def build_response_body(
    incoming: IncomingRequest, response: ModelResponse, style: ResponseStyle = DEFAULT_STYLE
) -> Entry:
    """Return the non-streamed body for `response`. A compaction request gets a compaction item instead."""
    input_tokens = estimate_tokens(incoming.data)
    usage = response.usage or Usage(
        input=input_tokens,
        output=1 + len(response.reasoning + response.text) // 4 + _TOKENS_PER_CALL * len(response.calls),
        cached=input_tokens * 3 // 4 if "cache-hit" in style.quirks else 0,
    )
    response = build_compaction_response() if is_compaction_request(incoming) else response
    response_body = APIS[incoming.route.lane].build_body(response, incoming.model, usage, style)
    return build_compacted_body(incoming, response_body) if incoming.route.is_compaction else response_body


def encode_response(
    incoming: IncomingRequest,
    response_body: Entry,
    style: ResponseStyle = DEFAULT_STYLE,
    stream_fault: StreamFault | None = None,
) -> OutgoingResponse:
    """Return `response_body` encoded in the format that `incoming` requests.

    If that format is not server-sent events, every `stream_fault` becomes a connection reset.
    """
    api = APIS[incoming.route.lane]
    if not incoming.streams or incoming.expects_json_array:
        data = encode_json([*api.iter_events(response_body, style)] if incoming.streams else response_body)
        return OutgoingResponse(
            200,
            JSON_CONTENT_TYPE,
            [data[: len(data) // 2] if stream_fault else data],
            resets_connection=bool(stream_fault),
        )
    options = incoming.json_body.get("stream_options")
    includes_usage = isinstance(options, dict) and bool(options.get("include_usage"))
    style = style._replace(usage_chunk=includes_usage, omits_usage=not includes_usage)
    if not stream_fault:
        return OutgoingResponse(200, SSE_CONTENT_TYPE, [b"".join(api.encode_stream(response_body, style))])
    # With fragments, the first half of the events contains some content but no terminal event.
    frames = api.encode_stream(
        response_body, style._replace(fragments=True, keep_alives=False, quirks=style.quirks - {"one-chunk"})
    )
    frames = frames[: len(frames) // 2]
    if stream_fault == "error-event":
        frames.append(api.encode_frame(api.build_error_event(response_body), style))
        frames += [api.encode_done_frame(style)] * ("trailing-done" in style.quirks)
    return OutgoingResponse(200, SSE_CONTENT_TYPE, [b"".join(frames)], resets_connection=stream_fault == "reset")


def split_events(outgoing: OutgoingResponse) -> list[bytes]:
    """Return the body of `outgoing`, a stream, as one chunk per event."""
    (data,) = outgoing.chunks
    offsets = [0, *(match.end() for match in _EVENT_END.finditer(data) if match.end() < len(data)), len(data)]
    return [data[start:end] for start, end in pairwise(offsets)]


def split_response(outgoing: OutgoingResponse) -> OutgoingResponse:
    """Return `outgoing` split into two chunks inside a multibyte character, else an event, or unchanged if neither.

    There is only one split, because each split needs a delay for the proxy to read the chunk separately.
    """
    (data,) = outgoing.chunks
    if multibyte_match := _MULTIBYTE_LEAD.search(data):
        offset = multibyte_match.end()
    elif outgoing.content_type == SSE_CONTENT_TYPE and (terminator_match := _EVENT_END.search(data, len(data) // 2)):
        offset = terminator_match.start() + (1 if data.count(b"data:") % 2 else -3)
    else:
        return outgoing
    return outgoing._replace(chunks=[data[:offset], data[offset:]])

"""Gemini."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

from turncheck.harness.mock_server.apis.base import (
    Api,
    IncompleteStreamError,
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
    generate_id,
)
from turncheck.harness.workers.codec import encode_json
from turncheck.strategies.model.rows import Entry, Json

_STOP_REASONS: dict[str, StopReason] = {"STOP": "end", "MAX_TOKENS": "limit", "": ""}
_STATUSES = {404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}
_OVERFLOW = "The input token count (1196265) exceeds the maximum number of tokens allowed (1048576)."
_SIGNATURE_KEY = "thoughtSignature"


def _split_part(part: Entry, style: ResponseStyle) -> list[Entry]:
    """Return the fragments of a text `part`, with the signature on the last, or `[part]` if it has no text."""
    if not part.get("text"):
        return [part]
    *leading_fragments, last_fragment = style.split_text(part["text"])
    unsigned = {key: value for key, value in part.items() if key != _SIGNATURE_KEY}
    return [*({**unsigned, "text": fragment} for fragment in leading_fragments), {**part, "text": last_fragment}]


def _merge_text_parts(parts: list[Entry]) -> list[Entry]:
    """Return `parts` with adjacent fragments of the same text merged."""
    merged: list[Entry] = []
    for part in parts:
        previous_part = merged[-1] if merged else {}
        is_same_type = (
            "text" in part
            and "text" in previous_part
            and bool(part.get("thought")) == bool(previous_part.get("thought"))
        )
        if is_same_type and _SIGNATURE_KEY not in previous_part:
            merged[-1] = {**part, "text": previous_part["text"] + part["text"]}
        elif part != {"text": ""}:
            merged.append(part)
    return merged


def _build_parts(response: ModelResponse) -> list[Entry]:
    if isinstance(response, NativeResponse):
        return [part for entry in response.entries for part in entry["parts"]]
    reasoning_parts: list[Entry] = [{"text": response.reasoning, "thought": True}] if response.reasoning else []
    texts: list[Entry] = [{"text": response.text}] if response.text else []
    calls: list[Entry] = [
        {"functionCall": {"name": call.name, "args": call.json_arguments, **({"id": call.id} if call.id else {})}}
        for call in response.calls
    ]
    if (signable_parts := calls or reasoning_parts) and response.effective_signature:
        signable_parts[0][_SIGNATURE_KEY] = response.effective_signature
    return reasoning_parts + texts + calls or [{"text": ""}]


def _build_candidate(response: ModelResponse, style: ResponseStyle) -> Entry:
    if "content-filter" in style.quirks:
        return {"finishReason": "SAFETY", "index": 0}
    # Gemini parses a call's arguments itself, and withholds a call whose arguments are invalid.
    if "cut-off-arguments" in style.quirks and not response.cut_off:
        return {"finishReason": "MALFORMED_FUNCTION_CALL", "index": 0}
    content = {"parts": _build_parts(response), "role": "model"}
    return {"content": content, "finishReason": "MAX_TOKENS" if response.cut_off else "STOP", "index": 0}


def _parse_usage(counts: Entry) -> ReportedUsage:
    output_tokens = (counts.get("candidatesTokenCount") or 0) + (counts.get("thoughtsTokenCount") or 0)
    return parse_usage(
        counts.get("promptTokenCount"),
        output_tokens,
        counts.get("cachedContentTokenCount"),
        counts.get("totalTokenCount"),
    )


class Google(Api):
    version = "/v1beta"
    path = "/models/MODEL:generateContent"
    keep_alive = b""
    fault_errors = {
        "rate-limit": ApiError("Resource has been exhausted (e.g. check quota).", 429),
        "server-error": ApiError("An internal error has occurred. Please retry.", 500),
        "overflow": ApiError(_OVERFLOW),
    }

    def build_body(
        self, response: ModelResponse, model: str, usage: Usage, style: ResponseStyle = DEFAULT_STYLE
    ) -> Entry:
        counts = {"promptTokenCount": usage.input, "candidatesTokenCount": usage.output}
        counts |= {"cachedContentTokenCount": usage.cached} if usage.cached else {}
        return {
            "candidates": [_build_candidate(response, style)],
            "usageMetadata": {**counts, "totalTokenCount": usage.input + usage.output},
            "modelVersion": model,
            "responseId": generate_id(""),
        }

    def iter_events(self, response_body: Entry, style: ResponseStyle) -> Iterator[Entry]:
        (candidate,) = response_body["candidates"]
        if "content" not in candidate or "one-chunk" in style.quirks:
            yield response_body
            return
        fragments = [fragment for part in candidate["content"]["parts"] for fragment in _split_part(part, style)]
        # Gemini 3 sends `finishReason` in a separate chunk. Earlier models send it with the last part.
        *leading_fragments, last_fragment = [*fragments, {"text": ""}] if style.fragments else fragments
        chunk = response_body
        if "partial-usage" in style.quirks:
            input_tokens = response_body["usageMetadata"]["promptTokenCount"]
            chunk = {**chunk, "usageMetadata": {"promptTokenCount": input_tokens, "totalTokenCount": input_tokens}}
        for fragment in leading_fragments:
            yield {**chunk, "candidates": [{"content": {"parts": [fragment], "role": "model"}, "index": 0}]}
        yield {**response_body, "candidates": [{**candidate, "content": {"parts": [last_fragment], "role": "model"}}]}

    def encode_event(self, event: Entry) -> bytes:
        return b"data: %b\r\n\r\n" % encode_json(event)

    def build_error_body(self, api_error: ApiError) -> Entry:
        status = _STATUSES.get(api_error.status, "INVALID_ARGUMENT")
        return {"error": {"code": api_error.status, "message": api_error.message, "status": status}}

    def build_request(self, body: Entry, model: str, *, streamed: bool) -> tuple[str, Entry]:
        return f"/models/{quote(model)}:{'streamGenerateContent?alt=sse' if streamed else 'generateContent'}", body

    def build_token_count_body(self, tokens: int) -> Json:
        return {"totalTokens": tokens}

    def _parse_chunks(self, chunks: Sequence[Entry]) -> ParsedReply:
        parts: list[Entry] = []
        reason, usage = "", None
        for chunk in chunks:
            raise_if_error(chunk)
            usage = _parse_usage(chunk["usageMetadata"]) if chunk.get("usageMetadata") else usage
            for candidate in (chunk.get("candidates") or ())[:1]:
                parts += (candidate.get("content") or {}).get("parts") or ()
                reason = candidate.get("finishReason") or reason
        stop = _STOP_REASONS.get(reason, "other")
        has_calls = stop == "end" and any("functionCall" in part for part in parts)
        entry = {"role": "model", "parts": _merge_text_parts(parts)}
        return ParsedReply([entry], "calls" if has_calls else stop, usage=usage)

    def parse_body(self, response_body: Entry) -> ParsedReply:
        return self._parse_chunks([response_body])

    def parse_stream(self, events: Sequence[ServerSentEvent]) -> ParsedReply:
        if not (reply := self._parse_chunks([event.json_data for event in events])).stop_reason:
            raise IncompleteStreamError("the stream stops with no finishReason")
        return reply

"""The interface that each provider API implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from turncheck.harness.mock_server.model_responses import (
    DEFAULT_STYLE,
    ApiError,
    ModelResponse,
    ResponseStyle,
    StopReason,
    Usage,
)
from turncheck.harness.workers.codec import decode_json, encode_json
from turncheck.strategies.model.rows import Entry, History, Json

#: The errors with which a provider can reject a valid request.
HttpFault: TypeAlias = Literal["rate-limit", "server-error", "overflow"]


class ServerSentEvent(NamedTuple):
    """One server-sent event."""

    name: str
    data: str

    @property
    def json_data(self) -> Entry:
        try:
            value = decode_json(self.data)
        except ValueError:
            raise MalformedReplyError("an event's data is not JSON") from None
        if not isinstance(value, dict):
            raise MalformedReplyError("an event's data is not an object")
        return value


class MalformedReplyError(Exception):
    """A reply that clients cannot parse. The message depends only on the type of defect."""


class IncompleteStreamError(MalformedReplyError):
    """A stream that ends before its terminal event."""


class ProviderReplyError(Exception):
    """A reply that reports an error."""


class ReportedUsage(NamedTuple):
    """The token counts of a reply. `input` includes `cached`."""

    input: int
    output: int
    cached: int
    total: int


class ParsedReply(NamedTuple):
    """A complete reply, as the entries that a client appends to its history."""

    entries: History
    stop_reason: StopReason
    #: The entries that other clients would parse, keyed by the part of the stream that they read.
    views: Mapping[str, History] = {}
    #: A protocol error in a stream that still parses as complete, or an empty string.
    protocol_error: str = ""
    #: None if the reply reports no usage.
    usage: ReportedUsage | None = None


def _apply_framing_quirks(frame: bytes, style: ResponseStyle) -> bytes:
    frame = frame[frame.index(b"data: ") :] if "no-event-names" in style.quirks else frame
    frame = frame.replace(b"data: ", b"data:", 1) if "no-space" in style.quirks else frame
    return frame.replace(b"\n", b"\r\n") if "crlf" in style.quirks else frame


def raise_if_error(value: Entry) -> None:
    if error := value.get("error"):
        raise ProviderReplyError(str(error.get("message", error) if isinstance(error, dict) else error))


def parse_usage(input_tokens: Json, output_tokens: Json, cached_tokens: Json, total_tokens: Json) -> ReportedUsage:
    """Return the usage with the given counts. A count that is not an integer is 0."""
    counts = input_tokens, output_tokens, cached_tokens, total_tokens
    return ReportedUsage(*(count if isinstance(count, int) else 0 for count in counts))


class Api(ABC):
    #: The URL's version prefix, and the endpoint path that follows it.
    version: ClassVar[str] = "/v1"
    path: ClassVar[str]
    #: The prefix of the API's call ids.
    call_prefix: ClassVar[str] = "call_"
    fault_errors: ClassVar[Mapping[HttpFault, ApiError]]
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"

    @abstractmethod
    def build_body(
        self, response: ModelResponse, model: str, usage: Usage, style: ResponseStyle = DEFAULT_STYLE
    ) -> Entry:
        """Return the non-streamed response body for `response`, with `model` and `usage`."""

    @abstractmethod
    def iter_events(self, response_body: Entry, style: ResponseStyle) -> Iterator[Entry]: ...

    @abstractmethod
    def build_error_body(self, api_error: ApiError) -> Entry: ...

    def build_error_event(self, response_body: Entry) -> Entry:
        """Return the event that the provider sends for a server error while it streams `response_body`."""
        return self.build_error_body(self.fault_errors["server-error"])

    def encode_event(self, event: Entry) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode_json(event))

    def encode_frame(self, event: Entry, style: ResponseStyle) -> bytes:
        return _apply_framing_quirks(self.encode_event(event), style)

    def encode_done_frame(self, style: ResponseStyle) -> bytes:
        return _apply_framing_quirks(b"data: [DONE]\n\n", style)

    def encode_stream(self, response_body: Entry, style: ResponseStyle = DEFAULT_STYLE) -> list[bytes]:
        """Return the encoded events of the stream for `response_body`."""
        frames = [self.encode_frame(event, style) for event in self.iter_events(response_body, style)]
        if style.keep_alives:
            for index in sorted({1, (len(frames) + 1) // 2}, reverse=True):
                frames.insert(index, self.keep_alive)
        return frames

    def build_request(self, body: Entry, model: str, *, streamed: bool) -> tuple[str, Entry]:
        """Return the request path, and `body` with the fields that a client adds for `model` and `streamed`."""
        return self.path, {"model": model, **body, **({"stream": True} if streamed else {})}

    def build_token_count_body(self, tokens: int) -> Json:
        return {"input_tokens": tokens}

    @abstractmethod
    def parse_body(self, response_body: Entry) -> ParsedReply:
        """Return the reply in the non-streamed `response_body`.

        Exceptions from missing or mistyped fields propagate.
        """

    @abstractmethod
    def parse_stream(self, events: Sequence[ServerSentEvent]) -> ParsedReply: ...

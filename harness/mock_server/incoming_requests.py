"""Routing and decoding of the requests that the local provider receives."""

import gzip
import io
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import zstandard

from turncheck.harness.mock_server.bodies import Body, read_body, unwrap_body
from turncheck.harness.mock_server.model_responses import ApiError
from turncheck.harness.workers.codec import decode_json
from turncheck.reports.reading import MAX_DEPTH, check_depth
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.rows import Entry

#: The maximum body size, both before and after decompression.
MAX_BODY_BYTES = 64 * 1024**2
BODY_TOO_LARGE_ERROR = ApiError(f"the body exceeds the maximum of {MAX_BODY_BYTES >> 20} MiB", 413, "request_too_large")
_ROUTES = {
    "responses": re.compile(r"/responses(?:(?P<counts>/input_tokens)|(?P<compacts>/compact))?$"),
    "chat": re.compile(r"/chat/completions$"),
    "anthropic": re.compile(r"/messages(?P<counts>/count_tokens)?$"),
    "google": re.compile(
        r"/models/(?P<model>[^/]+):(?:generateContent|(?P<streams>streamGenerateContent)|(?P<counts>countTokens))$"
    ),
}
#: A provider counts an image by its pixels, not by the length of its base64 data.
_IMAGE_TOKENS, _MIN_IMAGE_BYTES = 1600, 100_000
_LARGE_IMAGE = re.compile(rb"iVBORw0KGgo[A-Za-z0-9+/=]{%d,}" % _MIN_IMAGE_BYTES)
#: Each decoder returns at most the number of bytes given as its second argument.
_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda data, most: data,
    "gzip": lambda data, most: gzip.GzipFile(fileobj=io.BytesIO(data)).read(most),
    "deflate": lambda data, most: zlib.decompressobj().decompress(data, most),
    "zstd": lambda data, most: zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(most),
}


class Route(NamedTuple):
    lane: str
    #: True for a request that only counts tokens.
    is_token_count: bool
    #: Gemini specifies `model` and `streams` in the URL. The other APIs specify them in the body.
    model: str
    streams: bool
    is_compaction: bool = False


@lru_cache(maxsize=64)
def match_route(path: str) -> Route | None:
    for lane, pattern in _ROUTES.items():
        if match := pattern.search(path.rstrip("/")):
            parts = match.groupdict()
            counts, streams, compacts = (bool(parts.get(name)) for name in ("counts", "streams", "compacts"))
            return Route(lane, counts, parts.get("model") or "", streams, compacts)
    return None


def decompress_body(data: bytes, encoding: str) -> bytes | ApiError:
    if not (decode := _DECODERS.get(encoding.strip().lower())):
        return ApiError(f"content-encoding must be one of {', '.join(_DECODERS)}", 415, "unsupported_encoding")
    try:
        decoded = decode(data, MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        return ApiError("the body cannot be decompressed with its content-encoding")
    return BODY_TOO_LARGE_ERROR if len(decoded) > MAX_BODY_BYTES else decoded


def estimate_tokens(data: bytes) -> int:
    """Return the estimated token count of `data`, at 4 bytes per token and `_IMAGE_TOKENS` per large image."""
    text, image_count = _LARGE_IMAGE.subn(b"", data) if len(data) > _MIN_IMAGE_BYTES else (data, 0)
    return len(text) // 4 + image_count * _IMAGE_TOKENS


@dataclass
class IncomingRequest:
    route: Route
    data: bytes
    #: Without `alt=sse`, Gemini streams a single JSON array.
    expects_json_array: bool = False

    @cached_property
    def json_body(self) -> Entry:
        """Return `data` decoded as JSON, or `{}` if it is not an object or is nested deeper than `MAX_DEPTH`."""
        try:
            value = decode_json(self.data)
            if self.data.count(b"{") + self.data.count(b"[") > MAX_DEPTH:
                check_depth(value, "the body")
        except (ValueError, RecursionError, TurncheckError):
            return {}
        return value if isinstance(value, dict) else {}

    @property
    def model(self) -> str:
        return self.route.model or str(self.json_body.get("model", ""))

    @property
    def streams(self) -> bool:
        return self.route.streams or (bool(self.json_body.get("stream")) and not self.route.is_compaction)

    @cached_property
    def body(self) -> Body | str:
        """Return the request parsed into rows, or an error message if it is malformed for its lane."""
        lane = get_lane(self.route.lane)
        if not self.json_body:
            return f"the body is not a JSON object with fields, nested at most {MAX_DEPTH} deep"
        payload = lane.history_key in self.json_body and unwrap_body({"model": self.route.model, **self.json_body})
        if not isinstance(payload, dict) or not isinstance(payload.get(lane.history_key), list):
            return f"the body must be an object with a list under {lane.history_key!r}"
        try:
            return read_body(payload, "the body", lane)
        except TurncheckError as error:
            return error.cause

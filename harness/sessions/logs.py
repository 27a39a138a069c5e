"""Parser for request logs: JSON Lines, HAR files and VCR cassettes. HTTP headers are never read."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest

from turncheck.harness.mock_server.bodies import Body, NotAConversationError, is_entry, read_body, unwrap_body
from turncheck.harness.mock_server.endpoints import Endpoint, parse_endpoint
from turncheck.harness.sessions.json_values import SUPPORTED_FORMATS_HINT
from turncheck.reports.reading import check_depth
from turncheck.reports.text import format_count
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Entry, Json

#: The path of the list of exchanges in each recorder's format.
_RECORD_LIST_PATHS = ("log.entries", "interactions", "http_interactions")
_URL_PATHS = ("url", "uri", "path", "request.url", "request.uri", "request.path")
_STATUS_PATHS = tuple(
    prefix + key
    for prefix in ("response.", "")
    for key in ("status", "status.code", "status_code", "statusCode", "code")
)
_HTTP_STATUS_CODES = frozenset({*range(100, 600), *map(str, range(100, 600))})
_REQUEST_PATTERN = re.compile(r'\s*\{.*?"(messages|input|contents|model)"\s*:', re.DOTALL)
#: Ruby's VCR stores a body that is not ASCII here.
_BASE64_BODY_PATH = "request.body.base64_string"
_BODY_PATHS = (
    "request.parsed_body",
    "request.postData.text",
    "request.body.string",
    _BASE64_BODY_PATH,
    "request.body",
    "body",
)


def _get_by_path(value: Json, path: str) -> Json:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _get_first_value(record: Json, paths: Iterable[str]) -> Json:
    return next(filter(None, (_get_by_path(record, path) for path in paths)), None)


def _get_status(record: Json) -> int | None:
    """Return the HTTP status in `record`, or None. A HAR file stores 0 for a request that got no response."""
    codes = (_get_by_path(record, path) for path in _STATUS_PATHS)
    return next((int(code) for code in codes if isinstance(code, int | str) and code in _HTTP_STATUS_CODES), None)


def _extract_records(value: Json, location: str) -> list[tuple[str, Json]]:
    """Return `(location, record)` for each exchange in `value`."""
    requests, responses = (_get_by_path(value, key) for key in ("requests", "responses"))
    if isinstance(requests, list) and isinstance(responses, list):
        # LangChain's cassettes have these two lists.
        value = {
            "interactions": [
                {"request": request, "response": response} for request, response in zip_longest(requests, responses)
            ]
        }
    for path in _RECORD_LIST_PATHS:
        if isinstance(records := _get_by_path(value, path), list):
            return [(f"{location}#{index + 1}", record) for index, record in enumerate(records)]
    if isinstance(value, list) and not any(map(is_entry, value)) and any(map(_has_body, value)):
        return [(f"{location}[{index}]", record) for index, record in enumerate(value)]
    return [(location, value)]


def _has_body(record: Json) -> bool:
    return bool(unwrap_body(record) or _get_first_value(record, _BODY_PATHS))


def _decode_body(record: Entry, endpoint: Endpoint, location: str) -> Json:
    """Return the decoded request body of `record`. Raise TurncheckError if a model request has no valid JSON body."""
    body = raw_body = _get_first_value(record, _BODY_PATHS)
    try:
        is_base64 = _get_by_path(record, "request.postData.encoding") == "base64" or _get_by_path(
            record, _BASE64_BODY_PATH
        )
        if isinstance(body, str) and is_base64:
            body = base64.b64decode(body)
        # YAML has value types that JSON lacks.
        body = json.loads(body if isinstance(body, str | bytes) else json.dumps(body, default=str, skipkeys=True))
    except (ValueError, RecursionError):
        body = None
    check_depth(body, location)
    method = _get_first_value(record, ("request.method", "method"))
    is_body_required = endpoint.lane and (raw_body or str(method).upper() == "POST")
    if body is None and (is_body_required or (isinstance(raw_body, str) and _REQUEST_PATTERN.match(raw_body))):
        raise TurncheckError(
            f"{location}: the request's body is missing, truncated or not JSON", "record the full, uncompressed body"
        )
    return body


def _extract_payload(record: Json, endpoint: Endpoint, location: str) -> Json:
    """Return the input for `read_body`, or None if `record` is not a model request."""
    if not endpoint.accepts_conversations:
        return None
    try:
        payload = unwrap_body(record)
    except RecursionError:
        payload = None
    if payload is None or (payload is not record and _get_first_value(record, _BODY_PATHS)):
        payload = unwrap_body(_decode_body(record, endpoint, location)) or payload
        if isinstance(payload, list) and not any(map(is_entry, payload)):
            return None
    if endpoint.url and not endpoint.lane and isinstance(payload, dict):
        # A browser's log may also contain `messages` of unrelated services.
        lists = (entries for entries in payload.values() if isinstance(entries, list))
        if not any(is_entry(entry) or _get_by_path(entry, "parts") for entries in lists for entry in entries):
            return None
    if endpoint.model and isinstance(payload, dict) and "modelId" not in payload:
        return {"model": endpoint.model, **payload}
    return payload


def read_log(
    located_values: Iterable[tuple[str, Json]],
    name: str,
    lane: Lane | None,
    notes: list[str],
    on_error: Callable[[TurncheckError], None],
) -> Iterator[Body]:
    """Yield a Body for each request in `located_values`, the file's `(location, value)` pairs.

    The value of an invalid JSON line is its error, which is passed to `on_error`.
    """
    request_count = skipped_count = other_lane_count = 0
    for location, record in (
        pair for value_location, value in located_values for pair in _extract_records(value, value_location)
    ):
        endpoint = parse_endpoint(_get_first_value(record, _URL_PATHS))
        try:
            if isinstance(record, TurncheckError):
                raise record
            if (payload := _extract_payload(record, endpoint, location)) is None:
                skipped_count += 1
                continue
            endpoint_lane = (
                endpoint.lane
                if endpoint.lane and isinstance(_get_by_path(payload, endpoint.lane.history_key), list)
                else None
            )
            if lane and endpoint_lane and lane.profile != endpoint_lane.profile:
                other_lane_count += 1
                continue
            body = read_body(payload, location, lane or endpoint_lane)
        except TurncheckError as error:
            on_error(error)
        else:
            body.endpoint, body.status = endpoint, None if payload is record else _get_status(record)
            yield body
        request_count += 1
    if not request_count and lane and other_lane_count:
        raise NotAConversationError(f"{name} has no request on the {lane.name} lane", "remove --lane and --profile")
    if not request_count:
        raise NotAConversationError(f"{name} contains no conversation", SUPPORTED_FORMATS_HINT)
    if skipped_count:
        notes.append(f"{skipped_count} of its values contain no request and are skipped")
    if other_lane_count:
        notes.append(f"skipped because the URL is another lane's: {format_count(other_lane_count, 'request')}")

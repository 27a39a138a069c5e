"""Parsing and lane detection for request bodies and bare histories."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from turncheck.harness.mock_server.endpoints import Endpoint
from turncheck.oracles.providers.agents import Agent
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES, Lane, ShapeError, list_dialects
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, History, Json, Row

_HISTORY_KEYS = ("input", "messages", "contents")
#: The keys under which logs store a request body.
_WRAPPER_KEYS = ("body", "request", "payload", "params", "json", "request_body", "requestBody")
#: Lane-specific keys of a body, or of its first tool or entry.
_HINT_KEYS_BY_LANE = {
    "anthropic": ("anthropic_version", "input_schema", "stop_sequences", "system"),
    "chat": ("function", "max_completion_tokens", "stream_options", "response_format", "reasoning_effort"),
    "bedrock": ("toolConfig", "inferenceConfig", "modelId"),
    "messages": ("timestamp", "stopReason"),
}
#: Lane-specific entry keys, content block types and content block keys.
_LANE_BY_MARKER = {
    "tool_calls": "chat",
    "tool_use": "anthropic",
    "tool_result": "anthropic",
    "toolUse": "bedrock",
    RESULT_ROLE: "bedrock",
    "toolCall": "messages",
}


class NotAConversationError(TurncheckError):
    """A file is well-formed but does not contain a conversation."""


@dataclass
class Body:
    """One history from a file, with the request's other fields if there are any."""

    location: str
    lane: Lane
    history: History
    rows: list[Row]
    settings: Entry | None = None
    #: The line number of each entry, if the file has one entry per line.
    lines: list[int] | None = None
    #: The logged request URL, without the query. It may still be private, so it is never displayed.
    endpoint: Endpoint = field(default_factory=Endpoint)
    #: The logged HTTP response status.
    status: int | None = None
    #: The agent that wrote the history, or None for a request.
    agent: Agent | None = None

    def format_location(self, index: int) -> str:
        if self.lines:
            return f"{self.location}:{self.lines[index]}"
        return f"{self.location}: {self.lane.history_key if self.settings is not None else ''}[{index}]"


def is_entry(value: Json) -> bool:
    return isinstance(value, dict) and ("role" in value or "call_id" in value or value.get("type") == "reasoning")


def unwrap_body(value: Json) -> Json:
    """Return the request body or history in `value`, or None if it contains neither."""
    if isinstance(value, list) or (
        isinstance(value, dict) and any(isinstance(value.get(key), list) for key in _HISTORY_KEYS)
    ):
        return value
    if isinstance(value, dict) and isinstance(value.get("input"), str) and "model" in value:
        return {**value, "input": [{"role": "user", "content": value["input"]}]}
    for inner in (value[key] for key in _WRAPPER_KEYS if key in value) if isinstance(value, dict) else ():
        with suppress(ValueError):
            if isinstance(body := unwrap_body(json.loads(inner) if isinstance(inner, str) else inner), dict):
                return body
    return None


def _score_lanes(history: History, lanes: list[Lane]) -> Iterator[tuple[int, Lane]]:
    """Yield `(score, lane)` for each of `lanes` that parses `history`.

    The score is the number of recognized parts with text minus the number of `other` parts.
    """
    for lane in lanes:
        with suppress(ShapeError):
            rows = lane.parse_history(history)
            yield sum(-1 if part.kind == "other" else bool(part.text) for row in rows for part in row.parts), lane


def _iter_markers(history: History) -> Iterator[str]:
    for entry in (entry for entry in history if isinstance(entry, dict)):
        yield from entry
        blocks = entry.get("content")
        for block in blocks if isinstance(blocks, list) else ():
            yield from (str(block.get("type")), *block) if isinstance(block, dict) else ()


def _count_readable_entries(history: History, lane: Lane) -> int:
    """Return the number of entries of `history` that `lane` parses before the first error."""
    for index, entry in enumerate(history):
        try:
            lane.parse_entry(entry)
        except ShapeError:
            return index
    return len(history)


def _filter_lanes_by_hints(lanes: list[Lane], history: History, settings: Entry | None) -> list[Lane]:
    tools = (settings or {}).get("tools")
    mappings = [settings or {}, *history[:2], *(tools[:1] if isinstance(tools, list) else ())]
    keys = {key for mapping in mappings if isinstance(mapping, dict) for key in mapping}
    if hinted_lanes := [lane for lane in lanes if keys.intersection(_HINT_KEYS_BY_LANE.get(lane.name, ()))]:
        return hinted_lanes
    model = str((settings or {}).get("model", ""))
    model_lane = "anthropic" if model.startswith("claude") else "chat" if model else ""
    # Messages in the host format always have a timestamp.
    return (
        [lane for lane in lanes if lane.name == model_lane]
        or [lane for lane in lanes if lane.name != "messages"]
        or lanes
    )


def _detect_lane(history: History, settings: Entry | None, location: str) -> Lane:
    # A dialect is indistinguishable from its base lane.
    derived_dialects = {dialect for name in LANES for dialect in list_dialects(name)[1:]}
    lanes = [lane for lane in LANES.values() if lane.name not in derived_dialects]
    lanes = [lane for lane in lanes if settings is None or isinstance(settings.get(lane.history_key), list)]
    # A lane ignores unknown blocks, so it would accept a corrupt history from another lane.
    marked_lanes = {_LANE_BY_MARKER.get(marker) for marker in _iter_markers(history)}
    lanes = [lane for lane in lanes if lane.name in marked_lanes] or lanes
    if not (scores := list(_score_lanes(history, lanes))):
        # Choose the lane that parses the most entries, so that the error identifies the invalid entry.
        return max(
            _filter_lanes_by_hints(lanes, history, settings), key=lambda lane: _count_readable_entries(history, lane)
        )
    best_score = max(score for score, _ in scores)
    best_lanes = [lane for score, lane in scores if score == best_score]
    best_lanes = _filter_lanes_by_hints(best_lanes, history, settings) if len(best_lanes) > 1 else best_lanes
    if len(best_lanes) > 1:
        names = " or ".join(lane.name for lane in best_lanes)
        raise TurncheckError(f"{location} could be on the {names} lane", "select one with --lane")
    return best_lanes[0]


def read_body(value: Json, location: str, lane: Lane | None, lines: list[int] | None = None) -> Body:
    """Parse `value`, a result of `unwrap_body`, on `lane`. Detect the lane if `lane` is None."""
    settings = None if isinstance(value, list) else value
    history = (
        value if settings is None else next(value[key] for key in _HISTORY_KEYS if isinstance(value.get(key), list))
    )
    if not history and not (settings and (settings.get("previous_response_id") or settings.get("conversation"))):
        raise TurncheckError(f"{location} contains an empty history")
    body = Body(location, lane or _detect_lane(history, settings, location), history, [], settings, lines)
    for index, entry in enumerate(history):
        try:
            body.rows.append(body.lane.parse_entry(entry))
        except ShapeError as error:
            raise TurncheckError(
                f"{body.format_location(index)}: {error}", f"it is read as the {body.lane.name} lane; see --lane"
            ) from None
    return body

"""Lanes: the serialization formats of a history."""

from functools import cache

from turncheck.strategies.errors import build_unknown_name_error
from turncheck.strategies.lanes.anthropic import Anthropic
from turncheck.strategies.lanes.base import Lane, ShapeError
from turncheck.strategies.lanes.bedrock import Bedrock
from turncheck.strategies.lanes.chat import Chat
from turncheck.strategies.lanes.google import Google
from turncheck.strategies.lanes.host import Messages
from turncheck.strategies.lanes.host_blocks import Origin
from turncheck.strategies.lanes.responses import Codex, Responses

__all__ = [
    "LANES",
    "Lane",
    "Messages",
    "Origin",
    "ShapeError",
    "find_lane_by_api",
    "get_base_dialect",
    "get_lane",
    "list_dialects",
]

LANES: dict[str, Lane] = {
    lane.name: lane for lane in (Messages(), Responses(), Codex(), Chat(), Anthropic(), Google(), Bedrock())
}


def get_lane(name: str) -> Lane:
    if name not in LANES:
        raise build_unknown_name_error("lane", name, LANES)
    return LANES[name]


def list_dialects(name: str) -> tuple[str, ...]:
    """Return the names of lane `name` and of its subclasses. The same profiles apply to all of them."""
    return tuple(dialect_name for dialect_name, lane in LANES.items() if isinstance(lane, type(LANES[name])))


def find_lane_by_api(api: str) -> Lane | None:
    """Return the wire lane for the `api` field of a catalogue record, or None if there is none."""
    return next((lane for lane in LANES.values() if lane.api and api in (lane.api, *lane.related_apis)), None)


@cache
def get_base_dialect(lane: Lane) -> str:
    """Return the name of the lane that `lane` subclasses, or `lane.name` if there is none."""
    return next(name for name, base_lane in LANES.items() if isinstance(lane, type(base_lane)))

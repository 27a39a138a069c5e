"""Client events: the steps that follow a conversation's history. The user's next prompt follows each."""

from turncheck.harness.kinds.proxy.clients.base import ClientShape, Purpose
from turncheck.strategies.scripts.faults import CancelReply
from turncheck.strategies.scripts.model_faults import ModelFault
from turncheck.strategies.scripts.scheduled_steps import Compact, Detour, Jump, Restart
from turncheck.strategies.scripts.step import Step


class SideRequest(Step):
    name = "side-request"
    description = "the client sends an auxiliary request in the same session"


class RunSubagent(Step):
    name = "subagent"
    description = "a subagent has its own conversation in the same session"


class CountTokens(Step):
    name = "count-tokens"
    description = "the client asks for the token count of its history"


class CompactRemotely(Step):
    name = "remote-compact"
    description = "the client has the provider compact its history"


#: The events that keep the history come first, so that they are checked against a fold.
_EVENT_TYPES: list[type[Step]] = [CountTokens, SideRequest, RunSubagent, CancelReply, Detour, Restart]
_EVENT_TYPES += [*ModelFault.__subclasses__(), Jump, CompactRemotely, Compact]
EVENT_TYPES = {step_type.name: step_type for step_type in _EVENT_TYPES}
#: The purpose of each event that is a single request.
EVENT_PURPOSES: dict[str, Purpose] = {
    CountTokens.name: "token-count",
    SideRequest.name: "side-request",
    CompactRemotely.name: "remote-compaction",
    Compact.name: "compaction",
}


def list_supported_events(shape: type[ClientShape], lane: str, *, converts: bool, can_restart: bool) -> tuple[str, ...]:
    """Return the names of the events that apply to a client of `shape` on `lane`."""
    excluded = {name for name, purpose in EVENT_PURPOSES.items() if not shape.supports_purpose(purpose, lane)}
    # Only the Responses API can compact, so a converter has no equivalent.
    excluded |= {CompactRemotely.name} if converts else set()
    excluded |= set() if can_restart else {Restart.name}
    return tuple(name for name in EVENT_TYPES if name not in excluded)

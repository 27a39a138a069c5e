"""The transport options of one conversation, with its injected fault and tool invocations.

A case stores them in `params["traffic"]`, so they are generated, shrunk and saved with the transcript.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from pydantic import ConfigDict, NonNegativeInt, TypeAdapter, ValidationError

from turncheck.harness.kinds.proxy.clients.generic import OptionalField
from turncheck.harness.kinds.proxy.events import EVENT_TYPES
from turncheck.harness.mock_server.apis.base import HttpFault
from turncheck.harness.mock_server.delivery import StreamFault
from turncheck.harness.mock_server.quirks import Quirk
from turncheck.strategies.errors import TurncheckError, build_unknown_name_error
from turncheck.strategies.model.rows import Entry, Json
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES, SUMMARY_FAULTS, CallTool, CallToolInParallel
from turncheck.strategies.scripts.script import Schedule, ScheduledStep
from turncheck.strategies.scripts.tool_invocations import ToolInvocation

#: The faults that can be injected, once, into the last request.
FAULT_NAMES: tuple[str, ...] = (*get_args(HttpFault), *get_args(StreamFault), "token-limit")
#: The script steps that a `Traffic` can store.
TRAFFIC_STEPS = frozenset(
    STEP_TYPES[name] for name in (CallTool.name, CallToolInParallel.name, *FAULT_NAMES, *SUMMARY_FAULTS)
).union(EVENT_TYPES.values())
TRANSPORT_FLAGS = ("fragments", "keep_alives", "interleaved", "cuts", "paced", "held", "peer", "screenshot")
#: The fields that list names, each of which is a feature of its own.
_LIST_FIELDS = ("events", "quirks", "fields")
_FOLD_FIELDS = ("typed", "pad", "filler", "parallel")
_MAX_PAD, _MAX_FILLER, _MAX_INVOCATIONS, _MAX_EVENTS = 100_000, 200, 10, 20


class Traffic(NamedTuple):
    """The value of `params["traffic"]`. The defaults mean non-streamed replies with no other variation."""

    stream: bool = False
    fragments: bool = False
    keep_alives: bool = False
    interleaved: bool = False
    #: Whether upstream responses are split into chunks inside an event or a character.
    cuts: bool = False
    #: Whether each Responses message has a `type` field, as Codex sends it.
    typed: bool = False
    trouble: HttpFault | StreamFault | Literal["token-limit", ""] = ""
    #: The characters added to each plain text, and the number of filler turns appended to the transcript.
    pad: NonNegativeInt = 0
    filler: NonNegativeInt = 0
    #: Invocations of proxy tools after the filler turns. Each adds a request, and one more request follows them.
    uses: tuple[ToolInvocation, ...] = ()
    #: The name of the step that makes auxiliary requests fail.
    summaries: Literal["summary-empty", "summary-error", "summary-cut-off", ""] = ""
    #: The name of a client program, or an empty string for the check's default client.
    client: str = ""
    #: The names of the client events that follow the history.
    events: tuple[str, ...] = ()
    quirks: tuple[Quirk, ...] = ()
    #: The optional request fields of the generic client.
    fields: tuple[OptionalField, ...] = ()
    #: Whether the upstream holds back the end of its last reply until the client has received some of its text.
    held: bool = False
    #: Whether a second conversation runs at the same time.
    peer: bool = False
    #: Whether the last image has the size of a screenshot.
    screenshot: bool = False
    #: Whether each event of a stream is sent by itself. Otherwise they arrive together, as they may on a slow network.
    paced: bool = False
    #: Whether each of `uses` shares its turn with calls to the client's tools.
    parallel: bool = False

    def to_json(self) -> Entry:
        fields = {name: value for name, value in self._asdict().items() if value or name == "stream"}
        fields |= {name: [*fields[name]] for name in _LIST_FIELDS if name in fields}
        invocations = [
            {
                name: field_value
                for name, field_value in invocation._asdict().items()
                if field_value != getattr(ToolInvocation(), name)
            }
            for invocation in self.uses
        ]
        return fields | {"uses": invocations} if invocations else fields

    def to_schedule(self, length: int) -> Schedule:
        """Return the tool calls, the faults and the events as steps that follow a history of `length` entries."""
        steps = [
            *map(CallToolInParallel if self.parallel else CallTool, self.uses),
            *(STEP_TYPES[name]() for name in (self.trouble, self.summaries) if name),
        ]
        steps += (EVENT_TYPES[name]() for name in self.events)
        return Schedule([ScheduledStep(length, step) for step in steps])

    def with_schedule(self, schedule: Schedule) -> "Traffic":
        """Return this traffic with the tool calls, the events and the first fault of `schedule`."""
        uses = tuple(step.invocation for _, step in schedule.steps if isinstance(step, CallTool))
        fault: Json = next((step.name for _, step in schedule.steps if step.name in FAULT_NAMES), "")
        summaries: Json = next((step.name for _, step in schedule.steps if step.name in SUMMARY_FAULTS), "")
        parallel = any(isinstance(step, CallToolInParallel) for _, step in schedule.steps)
        events = tuple(step.name for _, step in schedule.steps if step.name in EVENT_TYPES)[:_MAX_EVENTS]
        return self._replace(
            uses=uses[:_MAX_INVOCATIONS], trouble=fault, summaries=summaries, events=events, parallel=parallel
        )

    @property
    def features(self) -> frozenset[str]:
        """Return the `+traffic:` and `+fold` features of the enabled fields.

        `stream=False` adds `+traffic:whole-reply`.
        """
        transport_features = [name.replace("_", "-") for name in TRANSPORT_FLAGS if getattr(self, name)]
        transport_features += ["whole-reply"] * (not self.stream) + [*filter(None, (self.trouble, self.summaries))]
        transport_features += [*self.events, *self.quirks, *self.fields, *filter(None, [self.client])]
        # Fold triggers use the same `+fold` features as the folds of the rewrite kind.
        fold_features = [f"+fold:{name}" for name in _FOLD_FIELDS if getattr(self, name)]
        fold_features += ["+fold", "+fold:again"][: len(self.uses)]
        return frozenset([*(f"+traffic:{name}" for name in transport_features), *fold_features])

    @property
    def depends_on_timing(self) -> bool:
        return self.cuts or self.paced or self.peer

    @property
    def cost(self) -> tuple[int, ...]:
        fault_index = FAULT_NAMES.index(self.trouble) if self.trouble else 0
        invocation_costs = (
            sum(costs)
            for costs in zip(ToolInvocation().cost, *(invocation.cost for invocation in self.uses), strict=True)
        )
        return len(self.features), len(self.uses), fault_index, *invocation_costs, self.filler, self.pad

    def iter_simplifications(self) -> Iterator["Traffic"]:
        """Yield simpler variants of this traffic, largest reduction first."""
        yield Traffic(self.stream)
        # Remove padding early, because long texts slow down every later shrink step.
        yield self._replace(pad=0, filler=0)
        yield Traffic(self.stream, typed=self.typed, pad=self.pad, filler=self.filler, uses=self.uses[:1])
        yield self._replace(pad=0, filler=0, uses=(), typed=False)
        yield self._replace(stream=True)
        for name in ("client", *_LIST_FIELDS, *TRANSPORT_FLAGS, "trouble", "summaries", *_FOLD_FIELDS):
            yield self._replace(**{name: getattr(Traffic(), name)})
        for name in _LIST_FIELDS:
            values = getattr(self, name)
            subsets = [
                *((value,) for value in values),
                *(values[:index] + values[index + 1 :] for index in range(len(values))),
            ]
            overrides: list[Entry] = [{name: subset} for subset in subsets]
            yield from (self._replace(**override) for override in overrides)
        for index, invocation in enumerate(self.uses):
            for replacement in ((), *((simplified,) for simplified in invocation.iter_simplifications())):
                yield self._replace(uses=(*self.uses[:index], *replacement, *self.uses[index + 1 :]))


_ADAPTER = TypeAdapter(Traffic, config=ConfigDict(extra="forbid"))


def parse_traffic(params: Entry | None) -> Traffic:
    try:
        traffic = _ADAPTER.validate_python((params or {}).get("traffic", {}))
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, ("traffic", *first_error["loc"][:1])))
        raise TurncheckError(
            f"{field_path}: {first_error['msg']}", 'write it like {"stream": true, "cuts": true}'
        ) from None
    for name, value, maximum in (
        ("traffic.pad", traffic.pad, _MAX_PAD),
        ("traffic.filler", traffic.filler, _MAX_FILLER),
        ("len(traffic.uses)", len(traffic.uses), _MAX_INVOCATIONS),
        ("len(traffic.events)", len(traffic.events), _MAX_EVENTS),
    ):
        if value > maximum:
            raise TurncheckError(f"{name}={value} exceeds the maximum of {maximum}")
    for name in set(traffic.events).difference(EVENT_TYPES):
        raise build_unknown_name_error("event", name, EVENT_TYPES)
    return traffic

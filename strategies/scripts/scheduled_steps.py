"""The steps that a script schedules between its messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.images import build_screenshot
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.rows import Entry, History
from turncheck.strategies.model.turns import pad_history
from turncheck.strategies.scripts import faults, model_faults
from turncheck.strategies.scripts.step import ModelStep, Step, format_outcome, quote_value
from turncheck.strategies.scripts.tool_invocations import ToolInvocation, tool_invocations

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from turncheck.strategies.scripts.session_builder import SessionBuilder

#: The values that padding shrinks to. They are few, because each attempt is a long conversation.
_PAD_SIZES = (400, 1_500, 6_000, 24_000)


@dataclass(frozen=True)
class CallTool(ModelStep):
    """The model calls one of the candidate's own tools. The trace shows the calls that the driver observed."""

    name = "use"
    weight = 14
    invocation: ToolInvocation = ToolInvocation()  # noqa: RUF009 (it is immutable)

    @classmethod
    def build_strategy(cls) -> "SearchStrategy[Step]":
        return tool_invocations().map(cls)

    @classmethod
    def from_json(cls, data: Entry) -> Self:
        return cls(ToolInvocation(**{name: int(data[name]) for name in ToolInvocation._fields if name in data}))

    def to_json(self) -> Entry:
        return {"do": self.name, **self.invocation._asdict()}

    @property
    def cost(self) -> tuple[int, ...]:
        return self.invocation.cost

    def iter_simplifications(self) -> Iterator[Step]:
        return map(type(self), self.invocation.iter_simplifications())

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        yield from ()


class CallToolInParallel(CallTool):
    """The model calls one of the candidate's tools between two calls to `read`, in one turn."""

    name = "use-parallel"
    weight = 3

    def iter_simplifications(self) -> Iterator[Step]:
        yield CallTool(self.invocation)
        yield from super().iter_simplifications()

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        yield from ["the model calls read twice, in the same turn as the next call"] * bool(observations)


def format_tool_call(observation: Entry) -> str:
    """Return the trace line for `observation`, a recorded call to one of the candidate's tools."""
    outcome = "the error " * bool(observation["isError"]) + quote_value(observation["result"], 80)
    arguments = map_strings(observation["arguments"], lambda text: text if len(text) <= 24 else f"{text[:12]}…")
    return f"the model calls {observation['tool']} with {quote_value(arguments, 200)}, and gets {outcome}"


@dataclass(frozen=True)
class RunCommand(Step):
    """The user runs the candidate's command at index `which`, with the argument at index `variant`."""

    name = "command"
    weight = 6
    which: int = 0
    variant: int = 0

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        for observation in observations:
            if "command" in observation:
                yield f"the user types {observation['command']}{format_outcome(observations)}"


class Wait(Step):
    name = "wait"
    weight = 2
    description = "an hour passes"


class NewDay(Step):
    name = "new-day"
    weight = 2
    description = "a day passes"

    def iter_simplifications(self) -> Iterator[Step]:
        yield Wait()


class NewDayInTool(Step):
    """A day passes while the tools of the previous reply run, or else those of an added reply."""

    name = "new-day-in-tool"
    weight = 1

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.delay_running_tools()


class SideTurn(Step):
    """The host asks the model about the conversation, as for a title or a side question, and stores neither message."""

    name = "side-turn"
    weight = 3
    description = "the host asks the model a side question, which it does not store"

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.add_side_turn(self)


class Screenshots(Step):
    """The user attaches a screenshot of real size, and `read` returns another."""

    name = "screenshots"
    weight = 2

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.add_image_round(build_screenshot())


class FollowUp(Step):
    """The next message is queued while the model replies, instead of being sent afterwards."""

    name = "follow-up"
    weight = 2
    is_movable = False

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.queues_next_message = True


class AbortTools(Step):
    """The user aborts while the tools of the previous reply run, or else those of an added reply."""

    name = "abort"
    weight = 2

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.abort_running_tools()


class Restart(Step):
    name = "restart"
    weight = 2
    description = "the agent is restarted on its stored session"


class AgentStep(Step):
    """A step that only the driver of an agent's own loop can apply."""

    weight = 2
    is_movable = False


class KillAgent(AgentStep):
    """The agent is killed while the tools of the previous reply run, or else during that reply, and is restarted."""

    name = "kill"

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.kill_running_turn()
        builder.add_between_turns(Restart())


class DenyPermission(AgentStep):
    """The user denies the agent's permission requests for the calls of the previous reply."""

    name = "deny"

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.deny_running_tools()


class ReplyDefect(ModelStep):
    """A complete reply that is unusable or nonstandard. It may end the turn, so a further prompt follows."""

    def add_to_session(self, builder: "SessionBuilder") -> None:
        super().add_to_session(builder)
        builder.require_next_prompt()


class MissingArguments(ReplyDefect, AgentStep):
    name = "missing-arguments"
    description = "the model calls a tool without arguments"


class MalformedArguments(ReplyDefect, AgentStep):
    name = "malformed-arguments"
    description = "the model calls a tool with arguments that are not JSON"


class ContentFilter(ReplyDefect, AgentStep):
    name = "content-filter"
    description = "the provider's content filter withholds the reply"


@dataclass(frozen=True)
class ServerQuirk(ReplyDefect, AgentStep):
    """The model calls two tools, in one of the less common forms of a reply that real servers send."""

    name = "server-quirk"
    weight = 4
    #: The position of the deviation in the driver's list.
    quirk: int = 0


def _format_target(observations: Sequence[Entry]) -> str:
    return "".join(f" to before {quote_value(entry['target'])}" for entry in observations if "target" in entry)


@dataclass(frozen=True)
class Jump(Step):
    """The user returns to before the prompt that is `back` prompts old, with a branch summary if `summary` is 1."""

    name = "jump"
    weight = 3
    back: int = 0
    summary: int = 0

    @classmethod
    def build_strategy(cls) -> "SearchStrategy[Step]":
        return super().build_strategy().map(lambda step: cls(step.cost[0], step.cost[1] % 2))

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        summary = ", with a summary" if self.summary else ""
        yield f"the user jumps back{_format_target(observations)}{summary}{format_outcome(observations)}"


@dataclass(frozen=True)
class Fork(Step):
    """The user forks a new session from before the prompt that is `back` prompts old."""

    name = "fork"
    weight = 2
    back: int = 0

    def iter_simplifications(self) -> Iterator[Step]:
        yield from super().iter_simplifications()
        yield Jump(self.back)

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        yield f"the user forks the session back{_format_target(observations)}{format_outcome(observations)}"


class Detour(Step):
    name = "detour"
    weight = 2
    description = "the user jumps back to the start of the session, and returns"


class Compact(Step):
    name = "compact"
    weight = 2
    description = "the user compacts the session"


class SwitchModel(Step):
    name = "switch"
    weight = 1
    description = "the user switches to another model"


@dataclass(frozen=True)
class SwitchProvider(Step):
    """The user switches to another lane's default model, or back. A script's first such step selects that lane."""

    name = "switch-provider"
    weight = 2
    #: The index of the lane among those that the driver can switch to.
    target: int = 0

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        model = next((observation["model"] for observation in observations if "model" in observation), None)
        yield f"the user switches to {model or 'another provider'}{format_outcome(observations)}"


class NewSession(Step):
    name = "new"
    weight = 1
    description = "the user starts a new session"


class ResumeSession(Step):
    """The user resumes the session that they last left, or else reopens the current one."""

    name = "resume"
    weight = 1
    description = "the user resumes a session"


class StoreHistory(Step):
    """All messages before this step are loaded from a stored session exactly as they are, instead of being executed."""

    name = "stored"
    weight = 3
    is_movable = False

    def add_to_session(self, builder: "SessionBuilder") -> None:
        return


class EnvironmentStep(Step):
    """A condition that applies to the whole conversation, regardless of its scheduled position."""

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.environment[self] = None


class Headless(EnvironmentStep):
    name = "headless"
    weight = 3
    description = "the agent runs without a UI"


class NoSessionFile(EnvironmentStep):
    name = "no-session-file"
    description = "the session is kept only in memory, as with --no-session"


class FirstStart(EnvironmentStep):
    name = "first-start"
    weight = 1
    description = "the extension has never run before"


class NeighborBefore(EnvironmentStep):
    name = "neighbor-before"
    weight = 3
    description = "an extension that is loaded before it appends a message to each request"


class NeighborAfter(EnvironmentStep):
    name = "neighbor-after"
    weight = 2
    description = "an extension that is loaded after it appends a message to each request"


class NeighborExtends(EnvironmentStep):
    name = "neighbor-extends"
    weight = 2
    description = "an extension that is loaded before it appends a text to the newest prompt of each request"


class NeighborPrepends(EnvironmentStep):
    name = "neighbor-prepends"
    weight = 1
    description = "an extension that is loaded after it prepends a message to each request"


class NeighborRewrites(EnvironmentStep):
    name = "neighbor-rewrites"
    weight = 2
    description = "an extension that is loaded before it edits the replies and tool results in each request"


class NoContinuation(EnvironmentStep):
    name = "no-continuation"
    weight = 8
    description = "the host sends each request whole, over HTTP"


@dataclass(frozen=True)
class PadTexts(EnvironmentStep):
    """Each default text of the history is `size` characters longer."""

    name = "pad"
    size: int = 0

    def iter_simplifications(self) -> Iterator[Step]:
        return (PadTexts(size) for size in _PAD_SIZES if size < self.size)

    def transform_history(self, history: History) -> History:
        return pad_history(history, self.size)

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        yield f"each text is {self.size:,} characters longer"


class FailSummaries(EnvironmentStep):
    """Every auxiliary request, such as one for a summary, fails in the way that the subclass names."""

    weight = 1


class EmptySummaries(FailSummaries):
    name = "summary-empty"
    description = "the model answers summary requests with no text"


class RejectedSummaries(FailSummaries):
    name = "summary-error"
    description = "the provider rejects summary requests"


class TruncatedSummaries(FailSummaries):
    name = "summary-cut-off"
    description = "the model's summaries are cut off at the token limit"


@dataclass(frozen=True)
class Work(Step):
    """`rounds` prompts, each answered with parallel file reads whose results are padded by `size` characters."""

    name = "work"
    rounds: int = 1
    size: int = 0

    def iter_simplifications(self) -> Iterator[Step]:
        yield from (step for step in super().iter_simplifications() if step.cost[1] == self.size)
        yield from (Work(self.rounds, size) for size in (0, *_PAD_SIZES) if size < self.size)

    def add_to_session(self, builder: "SessionBuilder") -> None:
        for _ in range(self.rounds):
            builder.add_work_round(self.size)


def _iter_step_types(base: type[Step]) -> Iterator[type[Step]]:
    for step_type in base.__subclasses__():
        yield from [step_type] if "name" in vars(step_type) and step_type.is_schedulable else []
        yield from _iter_step_types(step_type)


_FAULT_TYPES = (faults.InjectedFault, model_faults.ModelFault)
#: Each schedulable subclass of `Step` that has a `name`. A schedule shrinks towards the earlier ones.
STEP_TYPES = {
    step_type.name: step_type
    for step_type in sorted(_iter_step_types(Step), key=lambda step_type: issubclass(step_type, _FAULT_TYPES))
}
SUMMARY_FAULTS = {step_type.name: step_type() for step_type in FailSummaries.__subclasses__()}

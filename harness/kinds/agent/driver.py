"""Expands a script into the prompts, replies and restarts of a conversation with an agent's own loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from turncheck.harness.conversation.driver import Driver
from turncheck.harness.kinds.agent.reply_variants import ReplyVariant
from turncheck.harness.mock_server.quirks import Quirk
from turncheck.strategies.lanes import Lane, get_lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, Part, Row
from turncheck.strategies.scripts import faults
from turncheck.strategies.scripts.message_steps import Reply, SendMessage
from turncheck.strategies.scripts.model_faults import CutOffArguments, ModelFault, UnknownTool
from turncheck.strategies.scripts.scheduled_steps import (
    STEP_TYPES,
    AbortTools,
    AgentStep,
    CallTool,
    ContentFilter,
    FailSummaries,
    MalformedArguments,
    MissingArguments,
    PadTexts,
    ReplyDefect,
    Restart,
    ServerQuirk,
    Work,
)
from turncheck.strategies.scripts.script import Schedule, Script
from turncheck.strategies.scripts.session_builder import expand_for_session
from turncheck.strategies.scripts.step import Step

#: The lane of a script's history. Its rows are converted to the agent's lane as they are sent.
SCRIPT_LANE = get_lane("messages")
#: The texts that the driver adds are numbered from this value, which no transcript and no `SessionBuilder` reaches.
_FIRST_TEXT_NUMBER = 20_001
#: Frameworks raise an error after about 10 requests for one prompt.
_MAX_REPLIES_PER_PROMPT = 5
#: Each restart loads the agent again, and two are enough to show a fault that accumulates.
_MAX_RESTARTS = 2
_QUIRK_BY_DEFECT: dict[ReplyDefect, Quirk] = {
    MalformedArguments(): "cut-off-arguments",
    MissingArguments(): "empty-arguments",
    ContentFilter(): "content-filter",
}
_QUIRK_REPLY_TEXT = "I will read those files."

_STEP_BASES = (
    AbortTools,
    AgentStep,
    CutOffArguments,
    FailSummaries,
    faults.InjectedFault,
    PadTexts,
    Restart,
    UnknownTool,
    Work,
)


class TruncatedCall(faults.TokenLimit):
    """The fault of the reply that a `CutOffArguments` step becomes."""

    name, is_schedulable = CutOffArguments.name, False
    description = "is cut off within the arguments"


@dataclass(frozen=True)
class ReportUsage(Step):
    """States a script's `usage` in a trace, since it is what makes an agent compact a short history."""

    name, is_schedulable = "usage", False
    tokens: int = 0

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        yield f"the provider reports {self.tokens:,} input tokens, until the agent asks for a summary"


class CancelRetry(Step):
    name, is_schedulable = "cancel-retry", False
    description = "the user aborts the turn while the agent waits to retry"


@dataclass(frozen=True)
class CandidateCall(Reply):
    """Stands for the replies that call a plugin's own tool. `MockModel` builds them from the pending request."""

    rows: tuple[Row, ...] = (Row("assistant", (Part("call"),)),)
    step: CallTool = field(default_factory=CallTool)


@dataclass(frozen=True)
class DefectiveReply(Reply):
    defect: ReplyDefect = field(default_factory=ContentFilter)
    quirks: tuple[Quirk, ...] = ()
    description_text: str = ""
    #: Whether an agent must handle it as any other reply.
    is_usable: bool = False

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        yield self.description_text


def _copy_calls_into_broken_replies(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield `steps`, with each broken stream replaced by the calls of its retry, if that has calls."""
    for step, next_step in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(step, Reply) and isinstance(next_step, Reply) and step.fault and step.fault.is_retried:
            calls = tuple(next_step.rows[0].get_parts("call"))
            yield replace(step, rows=(Row("assistant", calls),)) if calls else step
        else:
            yield step


class AgentDriver(Driver):
    supported_steps = frozenset(step_type for step_type in STEP_TYPES.values() if issubclass(step_type, _STEP_BASES))

    def __init__(self, variants: Sequence[ReplyVariant]) -> None:
        """Store `variants`, from which each `ServerQuirk` step selects."""
        self._variants, self._numbers = variants, count(_FIRST_TEXT_NUMBER)

    def generate_text(self, role: str) -> str:
        return vocabulary.format_text(role, next(self._numbers))

    def generate_prompt(self) -> SendMessage:
        return SendMessage(SCRIPT_LANE.serialize_row(Row("user", (Part("text", self.generate_text("user")),))))

    def generate_reply(self) -> Reply:
        return Reply((Row("assistant", (Part("text", self.generate_text("assistant")),)),))

    def _convert_model_step(self, step: Step) -> Step:
        """Return `step` as a `Reply` if it is a `CallTool`, a `ModelFault` or a `ReplyDefect`."""
        if isinstance(step, CallTool):
            return CandidateCall(step=step)
        if isinstance(step, ModelFault):
            turn = Row("assistant", tuple(step.build_parts(_FIRST_TEXT_NUMBER, str)))
            return Reply((turn,), fault=TruncatedCall() if step.is_cut_off else None)
        return self._build_defective_reply(step) if isinstance(step, ReplyDefect) else step

    def _build_defective_reply(self, step: ReplyDefect) -> DefectiveReply:
        if not isinstance(step, ServerQuirk):
            turn = Row("assistant", () if isinstance(step, ContentFilter) else (Part("call"),))
            quirks = (_QUIRK_BY_DEFECT[step],)
            return DefectiveReply((turn,), defect=step, quirks=quirks, description_text=step.description)
        variant = self._variants[step.quirk % len(self._variants)]
        results = [Row(RESULT_ROLE, (Part("result", self.generate_text(RESULT_ROLE)),)) for _ in range(2)]
        return DefectiveReply(
            (Row("assistant", (Part("text", _QUIRK_REPLY_TEXT), Part("call"), Part("call"))),),
            [*map(SCRIPT_LANE.serialize_row, results)],
            defect=step,
            quirks=variant.quirks,
            description_text=f"the model answers and calls two tools, and {variant.description}",
            is_usable=variant.is_usable,
        )

    def expand_script(self, script: Script) -> list[Step]:
        """Return the steps of `script`. A message that would be queued during a turn is sent after that turn."""
        steps: list[Step] = []
        reply_count = restart_count = 0
        needs_prompt = False
        session_steps = expand_for_session(replace(script, schedule=script.schedule or Schedule()), SCRIPT_LANE)
        converted_steps = [*map(self._convert_model_step, session_steps)]
        for step in _copy_calls_into_broken_replies(converted_steps):
            if isinstance(step, Reply):
                if reply_count == _MAX_REPLIES_PER_PROMPT:
                    steps.append(self.generate_prompt())
                    reply_count = 0
                steps.append(
                    replace(step, queued_messages=(), kills_agent=step.kills_agent and restart_count < _MAX_RESTARTS)
                )
                steps += [SendMessage(queued.message) for queued in step.queued_messages]
                reply_count = 0 if step.queued_messages else reply_count + 1
                # Only the next turn's request shows what the agent has stored of an irregular reply.
                needs_prompt = not step.queued_messages and (needs_prompt or is_irregular_reply(step))
            elif not isinstance(step, Restart) or (restart_count := restart_count + 1) <= _MAX_RESTARTS:
                steps.append(step)
                reply_count, needs_prompt = 0, False
        return [*steps, self.generate_prompt()] if needs_prompt else steps


def is_irregular_reply(reply: Reply) -> bool:
    """Return True if a turn may end in an error after `reply`: it is interrupted or unusable, or a tool fails."""
    (turn,) = reply.rows
    is_empty = not turn.text.strip() and not turn.has_part("call")
    has_error = any(row.parts[0].error for row in SCRIPT_LANE.parse_history([*reply.results]))
    has_error |= any(part.name == UnknownTool.tool_name for part in turn.parts)
    has_error |= isinstance(reply, DefectiveReply) and not reply.is_usable
    return bool(reply.fault) or reply.aborts_tools or reply.denies_tools or is_empty or has_error

"""The steps that send a script's messages. A driver derives them from the history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.notation import notate
from turncheck.strategies.model.roles import NOTICE_ROLE, PYTHON_ROLE, SHELL_ROLE
from turncheck.strategies.model.rows import Entry, Row
from turncheck.strategies.scripts.faults import InjectedFault
from turncheck.strategies.scripts.step import Step, format_outcome, quote_value

_MESSAGE_PREFIXES = {
    "user": "the user says",
    NOTICE_ROLE: "a notice says",
    SHELL_ROLE: "the user runs",
    PYTHON_ROLE: "the user runs the Python code",
}
_MAX_NOTATION_LENGTH = 200


def _format_message(message: Entry, lane: Lane) -> str:
    row = lane.parse_entry(message)
    attachments = " with an image" * row.has_part("image") + " with a file" * row.has_part("file")
    text_format = " in rich text" * ("rich-text" in row.flags)
    return f"{_MESSAGE_PREFIXES[row.role]} {quote_value(row.text)}{text_format}{attachments}"


@dataclass(frozen=True)
class AppendMessages(Step):
    """Append `messages` to the stored history, without a request."""

    name = "store"
    is_schedulable = False
    messages: Sequence[Entry] = ()
    #: The parsed `messages`, for a driver that needs them.
    rows: Sequence[Row] = ()

    def to_json(self) -> Entry:
        return {"do": self.name, "messages": self.messages}

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        yield f"the agent starts on a stored session: {notate([*self.messages], lane)[:_MAX_NOTATION_LENGTH]}"


class Continue(Step):
    """Make a request for the stored history, without a new prompt."""

    name = "continue"
    is_schedulable = False
    description = "the agent continues from there"


@dataclass(frozen=True)
class SendMessage(Step):
    """Send a prompt, a notice, or a shell or Python run while the agent is idle."""

    name = "say"
    is_schedulable = False
    message: Entry
    starts_turn: bool = True
    #: Whether the host defers the message until the next prompt.
    is_deferred: bool = False
    #: The messages that the host adds for the files that a prompt mentions.
    mentions: tuple[Entry, ...] = ()

    def to_json(self) -> Entry:
        delivery = {"as": "nextTurn"} if self.is_deferred else {}
        mentions = {"mentions": self.mentions} if self.mentions else {}
        return {"do": self.name, "message": self.message, "answered": self.starts_turn, **delivery, **mentions}

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        mention = " and mentions a file" * bool(self.mentions)
        yield _format_message(self.message, lane) + mention + format_outcome(observations)


class QueuedMessage(NamedTuple):
    """A message that arrives while the model replies."""

    message: Entry
    delivery: Literal["steer", "followUp"]


@dataclass(frozen=True)
class Reply(Step):
    """Answer the pending request with the assistant turn `rows`."""

    name = "reply"
    is_schedulable = False
    rows: tuple[Row, ...] = ()
    #: The tools' results for the turn's calls.
    results: Sequence[Entry] = ()
    fault: InjectedFault | None = None
    queued_messages: tuple[QueuedMessage, ...] = ()
    #: Whether the user aborts the turn while its tools run.
    aborts_tools: bool = False
    #: Whether the agent's process is killed in place of the abort that `aborts_tools` or `fault` specifies.
    kills_agent: bool = False
    #: Whether the user denies permission for the calls.
    denies_tools: bool = False
    #: Whether a day passes while its tools run.
    takes_a_day: bool = False

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        if format_outcome(observations):
            return
        if self.fault and self.fault.replaces_reply:
            yield self.fault.description
            return
        (turn,) = self.rows
        actions = ["thinks"] * turn.has_part("reasoning") + [f"answers {quote_value(turn.text)}"] * turn.has_part(
            "text"
        )
        actions += [f"calls {', '.join(call.name for call in turn.get_parts('call'))}"] * turn.has_part("call")
        clauses = [f"the model {' and '.join(actions) or 'says nothing'}"]
        if self.fault:
            clauses.append(
                "and the agent is killed in mid-reply" if self.kills_agent else f"and {self.fault.description}"
            )
        if results := [row.parts[0] for row in lane.parse_history([*self.results])]:
            outputs = ", ".join("the error " * part.error + quote_value(part.text, 24) for part in results)
            if self.aborts_tools:
                clauses.append(
                    "and the agent is killed in mid-tool" if self.kills_agent else "and the user aborts the tools"
                )
            else:
                clauses.append("and the user denies permission" if self.denies_tools else f"and gets {outputs}")
            clauses += ["a day later"] * self.takes_a_day
        for message, delivery in self.queued_messages:
            purpose = "to steer" if delivery == "steer" else "as a follow-up"
            clauses.append(f"while {_format_message(message, lane)} {purpose}")
        yield ", ".join(clauses)

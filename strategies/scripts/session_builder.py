"""Expands a script into the steps that produce its history in a host's session."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import cast

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.roles import MENTION_ROLE, NOTICE_ROLE, PYTHON_ROLE, RESULT_ROLE, SHELL_ROLE
from turncheck.strategies.model.rows import Entry, History, Part, Row
from turncheck.strategies.scripts import faults
from turncheck.strategies.scripts.message_steps import AppendMessages, Continue, QueuedMessage, Reply, SendMessage
from turncheck.strategies.scripts.model_faults import build_read_call
from turncheck.strategies.scripts.scheduled_steps import SideTurn, StoreHistory
from turncheck.strategies.scripts.script import Script
from turncheck.strategies.scripts.step import Step
from turncheck.strategies.scripts.stored_prefix import count_stored_entries, iter_message_groups

#: The texts that the builder adds are numbered from this value, which no transcript marker uses.
_FIRST_SYNTHETIC_NUMBER = 9_001
_CALLS_PER_ROUND = 3


class SessionBuilder:
    def __init__(self, lane: Lane) -> None:
        self.steps: list[Step] = []
        #: The conditions of the whole conversation, as an ordered set.
        self.environment: dict[Step, None] = {}
        self.queues_next_message = False
        self._lane = lane
        self._numbers = count(_FIRST_SYNTHETIC_NUMBER)
        #: Whether the agent is about to make a request, and whether one must follow to show the last step's effect.
        self._is_request_pending = self._is_request_required = False
        self._last_file_number = 0

    def generate_row(self, role: str) -> Row:
        return Row(role, (Part("text", vocabulary.format_text(role, next(self._numbers))),))

    @property
    def _ends_in_side_turn(self) -> bool:
        return any(isinstance(step, SideTurn) for step in self.steps[-2:-1])

    def _ensure_request_pending(self) -> None:
        if not self._is_request_pending:
            self.add_message(self._lane.serialize_row(self.generate_row("user")), is_answered=True)

    def _ensure_idle(self) -> None:
        if self._is_request_pending:
            self.add_reply(self.generate_row("assistant"))

    def add_stored_messages(self, messages: History, *, should_continue: bool) -> None:
        self.steps += [AppendMessages(messages), *[Continue()] * should_continue]
        self._is_request_pending, self._is_request_required = should_continue, True

    def add_between_turns(self, step: Step) -> None:
        self._ensure_idle()
        self.steps.append(step)
        self._is_request_required = True

    def require_next_prompt(self) -> None:
        self._ensure_idle()
        self._is_request_required = True

    def add_side_turn(self, step: Step) -> None:
        self.add_between_turns(step)
        self.steps.append(Reply((self.generate_row("assistant"),)))

    def add_within_turn(self, step: Step) -> None:
        self._ensure_request_pending()
        self.steps.append(step)

    def add_message(self, message: Entry, *, is_answered: bool) -> None:
        last_step, role = self.steps[-1] if self.steps else None, message["role"]
        if role == "user" and not (row := self._lane.parse_entry(message)).text.strip():
            # No host accepts a blank prompt.
            message = self._lane.serialize_row(Row(role, (*self.generate_row(role).parts, *row.get_parts("image"))))
        can_queue = (self._is_request_pending or self.queues_next_message) and role not in (SHELL_ROLE, PYTHON_ROLE)
        if role == MENTION_ROLE:
            # A host reads the files only of a prompt that starts a turn.
            if isinstance(last_step, SendMessage) and last_step.message["role"] == "user":
                self.steps[-1] = replace(last_step, mentions=(*last_step.mentions, message))
        elif isinstance(last_step, Reply) and not last_step.fault and can_queue and not self._ends_in_side_turn:
            queued = QueuedMessage(message, "steer" if last_step.results else "followUp")
            self.steps[-1] = replace(last_step, queued_messages=(*last_step.queued_messages, queued))
            self._is_request_pending, self.queues_next_message = True, False
        elif isinstance(last_step, SendMessage) and last_step.message["role"] == "user" and role == NOTICE_ROLE:
            self.steps.insert(-1, SendMessage(message, starts_turn=False, is_deferred=True))
        else:
            starts_turn = role == "user" or (is_answered and role == NOTICE_ROLE)
            self.add_between_turns(SendMessage(message, starts_turn))
            self._is_request_pending = starts_turn

    def add_reply(self, turn: Row, results: Sequence[Entry] = (), fault: faults.InjectedFault | None = None) -> None:
        # The host decides what happens to the calls of a failed turn.
        self.add_within_turn(Reply((turn,), () if fault else results, fault))
        self._is_request_pending, self._is_request_required = fault.is_retried if fault else bool(results), False

    def _add_read_turn(self, images: tuple[str, ...] = ()) -> None:
        call = build_read_call(number := next(self._numbers))
        result = call._replace(kind="result", text=vocabulary.format_text(RESULT_ROLE, number), images=images)
        self.add_reply(Row("assistant", (call,)), [self._lane.serialize_row(Row(RESULT_ROLE, (result,)))])

    def _ensure_tools_running(self) -> Reply | None:
        """Return the last step if it is a reply with results. If it is not, first add such a reply."""
        if not (self.steps and isinstance(reply := self.steps[-1], Reply) and reply.results):
            self._add_read_turn()
        return reply if isinstance(reply := self.steps[-1], Reply) and reply.results else None

    def delay_running_tools(self) -> None:
        if reply := self._ensure_tools_running():
            self.steps[-1] = replace(reply, takes_a_day=True)

    def abort_running_tools(self) -> None:
        if (reply := self._ensure_tools_running()) and not reply.queued_messages:
            self.steps[-1] = replace(reply, aborts_tools=True)
            self._is_request_pending, self._is_request_required = False, True

    def kill_running_turn(self) -> None:
        if self.steps and isinstance(reply := self.steps[-1], Reply) and reply.results:
            self.abort_running_tools()
        if not self.steps or not isinstance(reply := self.steps[-1], Reply) or reply.fault or reply.queued_messages:
            self.add_reply(self.generate_row("assistant"))
            reply = cast(Reply, self.steps[-1])
        self.steps[-1] = replace(reply, fault=None if reply.aborts_tools else faults.CancelReply(), kills_agent=True)

    def deny_running_tools(self) -> None:
        if self.steps and isinstance(reply := self.steps[-1], Reply) and reply.results:
            self.steps[-1] = replace(reply, denies_tools=True)

    def add_work_round(self, padding_length: int) -> None:
        numbers = [next(self._numbers) for _ in range(_CALLS_PER_ROUND)]
        # A real model announces its calls, and rereads files.
        file_numbers = [*numbers[:-1], self._last_file_number or numbers[-1]]
        self._last_file_number = numbers[0]
        calls = [
            Part("call", vocabulary.format_arguments(file_number), vocabulary.format_call_id(number), "read")
            for file_number, number in zip(file_numbers, numbers, strict=True)
        ]
        padding = vocabulary.format_padding(padding_length)
        texts = [vocabulary.format_text(RESULT_ROLE, number) + padding for number in numbers]
        results = [call._replace(kind="result", text=text) for call, text in zip(calls, texts, strict=True)]
        reasoning = Part("reasoning", vocabulary.format_text("reasoning", numbers[0]))
        turn = Row("assistant", (reasoning, *self.generate_row("assistant").parts, *calls))
        self.add_reply(turn, [self._lane.serialize_row(Row(RESULT_ROLE, (result,))) for result in results])
        self._ensure_idle()

    def add_image_round(self, image: str) -> None:
        self._ensure_idle()
        prompt = Row("user", (*self.generate_row("user").parts, Part("image", image)))
        self.add_message(self._lane.serialize_row(prompt), is_answered=True)
        self._add_read_turn((image,))
        self.require_next_prompt()

    def finish_steps(self) -> list[Step]:
        if self._is_request_required:
            self._ensure_request_pending()
        self._ensure_idle()
        return [*self.environment, *self.steps]


def _infer_fault(turn: Row, *, is_retried: bool) -> faults.InjectedFault | None:
    """Return the fault that produces the stop flag of `turn`, or None if `turn` has no such flag.

    `is_retried` is True if an assistant turn directly follows `turn`.
    """
    if "aborted" in turn.flags:
        return faults.CancelReply()
    if "error" in turn.flags:
        return faults.ConnectionReset() if turn.parts else faults.ServerError() if is_retried else faults.BadRequest()
    return faults.TokenLimit() if "length" in turn.flags else None


def expand_for_session(script: Script, lane: Lane) -> list[Step]:
    """Return the steps that execute `script` in a host's session. `lane` is the lane of `script.history`."""
    history, is_exact = script.build_history(), script.schedule is None
    rows = lane.parse_history(history)
    pending_steps, groups = [*script.scheduled_steps], [*iter_message_groups(rows)]
    stored_end = max((position for position, step in pending_steps if isinstance(step, StoreHistory)), default=0)
    stored_count = max(
        [count_stored_entries(rows, exact=is_exact), *(group.stop for group in groups if group.start < stored_end)]
    )
    builder = SessionBuilder(lane)
    if stored_count:
        should_continue = is_exact and stored_count == len(rows) and rows[-1].role != "assistant"
        builder.add_stored_messages(history[:stored_count], should_continue=should_continue)
    for group in (group for group in groups if group.start >= stored_count):
        while pending_steps and pending_steps[0].position <= group.start:
            pending_steps.pop(0).step.add_to_session(builder)
        row, next_role = rows[group.start], rows[group.stop].role if group.stop < len(rows) else ""
        if row.role == "assistant":
            fault = _infer_fault(row, is_retried=next_role == "assistant")
            builder.add_reply(row, history[group.start + 1 : group.stop], fault)
        else:
            builder.add_message(history[group.start], is_answered=next_role in ("assistant", ""))
    for _, step in pending_steps:
        step.add_to_session(builder)
    return builder.finish_steps()

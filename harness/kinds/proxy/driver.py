"""Expands a script into the requests that a client sends through a proxy."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, takewhile

from turncheck.harness.conversation.driver import Driver
from turncheck.harness.kinds.base.profile_kind import ProfileKind
from turncheck.harness.kinds.proxy.clients.base import ClientShape
from turncheck.harness.kinds.proxy.events import EVENT_TYPES
from turncheck.harness.kinds.proxy.screenshots import insert_screenshot
from turncheck.harness.kinds.proxy.scripted_responses import can_model_send
from turncheck.harness.kinds.proxy.traffic import TRAFFIC_STEPS, Traffic
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Entry, History, Part, Row
from turncheck.strategies.model.turns import find_request_ends, pad_history
from turncheck.strategies.scripts.faults import InjectedFault
from turncheck.strategies.scripts.message_steps import AppendMessages, Reply
from turncheck.strategies.scripts.scheduled_steps import CallTool
from turncheck.strategies.scripts.script import Script
from turncheck.strategies.scripts.step import Step

#: Filler turns are numbered from this value, which no transcript marker uses.
_FIRST_FILLER_NUMBER = 600_001
#: Only the last requests of a long conversation are sent. With filler turns, fewer requests precede the filler.
_MAX_REQUESTS, _MAX_REQUESTS_BEFORE_FILLER = 6, 1
_MAX_TURN_ROWS = 500


@lru_cache(maxsize=1024)
def _build_filler_turn(lane: Lane, number: int, with_reasoning: bool) -> History:
    """Return an assistant and a user message with the marker `number`, serialized for `lane`."""
    reasoning_part = Part("reasoning", vocabulary.format_text("reasoning", number), signature=f"sig_{number}")
    assistant_part = Part("text", vocabulary.format_text("assistant", number))
    user_part = Part("text", vocabulary.format_text("user", number))
    return lane.serialize_history(
        [
            Row("assistant", (reasoning_part, assistant_part) if with_reasoning else (assistant_part,)),
            Row("user", (user_part,)),
        ]
    )


def extend_history(
    history: History, lane: Lane, traffic: Traffic, pad: int, turn_count: int, *, with_reasoning: bool = False
) -> History:
    """Return `history` with `turn_count` filler turns appended and padding applied."""
    for number in range(_FIRST_FILLER_NUMBER, _FIRST_FILLER_NUMBER + turn_count):
        turn = _build_filler_turn(lane, number, with_reasoning)
        history = history + (turn[-1:] if lane.parse_entry(history[-1]).role == "assistant" else turn)
    if traffic.typed and lane.is_flat:
        history = [{"type": "message", **entry} if "role" in entry else entry for entry in history]
    return pad_history(history, pad + traffic.pad)


class ProxyDriver(Driver):
    """Tool calls follow the history, each in an added request, and a fault affects the last request. Events follow."""

    supported_steps = TRAFFIC_STEPS

    def __init__(self, kind: ProfileKind, params: Entry | None, traffic: Traffic, shape: ClientShape) -> None:
        self._kind, self._params, self._traffic, self._shape = kind, params, traffic, shape

    def _get_reply_rows(self, rows: Sequence[Row], start: int) -> tuple[Row, ...]:
        """Return the assistant turn at index `start` of `rows` if the model can send it, else an empty tuple."""
        turn = tuple(takewhile(lambda row: row.role == "assistant", rows[start : start + _MAX_TURN_ROWS]))
        return turn if can_model_send(turn, self._kind.domain.lane, self._kind.lane) else ()

    def _plan_requests(
        self, history: History, call_count: int, *, with_reasoning: bool = False
    ) -> tuple[History, Sequence[Row], list[int]]:
        """Return (entries, rows, request end indexes) for `history` plus filler turns for `call_count` calls."""
        kind, lane = self._kind, self._kind.domain.lane
        turn_count = (
            max(self._traffic.filler, bool(call_count or self._traffic.events or self._traffic.held)) + call_count
        )
        entries = extend_history(
            history, lane, self._traffic, kind.options.pad, turn_count, with_reasoning=with_reasoning
        )
        entries = insert_screenshot(entries) if self._traffic.screenshot else entries
        entries = [*map(self._shape.prepare_entry, entries)] if self._shape.is_program else entries
        rows = kind.parse_rows(entries) if entries is history else lane.parse_history(entries)
        # Clients never send a request that contains only a system prompt.
        first_user_index = next((index for index, row in enumerate(rows) if row.role == "user"), 0)
        ends, max_requests = [end for end in find_request_ends(rows) if end > first_user_index], _MAX_REQUESTS
        # The client would continue from a turn that it never received, so the request for such a turn is not sent.
        ends = [end for end in ends[:-1] if self._get_reply_rows(rows, end)] + ends[-1:]
        if turn_count:
            transcript_ends = [end for end in ends if end <= len(history)]
            ends = transcript_ends + ends[len(transcript_ends) :][-call_count - 1 :]
            max_requests = _MAX_REQUESTS_BEFORE_FILLER + call_count + 1
        newest_valid_ends = (end for end in reversed(ends) if kind.is_valid_request(rows[:end], self._params))
        valid_ends = [*islice(newest_valid_ends, max_requests)][::-1]
        if turn_count and not with_reasoning and valid_ends[-1:] != ends[-1:]:
            # Some providers require reasoning in every turn.
            return self._plan_requests(history, call_count, with_reasoning=True)
        return entries, rows, valid_ends

    def expand_script(self, script: Script) -> list[Step]:
        calls = [step for _, step in script.scheduled_steps if isinstance(step, CallTool)]
        events = [step for _, step in script.scheduled_steps if step.name in EVENT_TYPES]
        faults = (step for _, step in script.scheduled_steps if isinstance(step, InjectedFault) and step not in events)
        fault = next(faults, None)
        entries, rows, ends = self._plan_requests(script.history, len(calls))
        # The last added request has no call, and shows the effect of the others.
        calls_by_end = dict(zip([end for end in ends if end > len(script.history)][:-1], calls, strict=False))
        fault_end, start = max(calls_by_end or ends, default=0), 0
        steps: list[Step] = []
        for end in ends:
            steps.append(AppendMessages(entries[start:end], rows[start:end]))
            steps += [calls_by_end[end]] if end in calls_by_end else []
            steps.append(Reply(self._get_reply_rows(rows, end), fault=fault if end == fault_end else None))
            start = end
        return [*steps, AppendMessages(entries[start:], rows[start:]), *(events if start == len(entries) else ())]

"""Builds the variant of a script whose history really has the size that its `usage` reports.

The reported usage saves time, but an extension that must free tokens then finds only the newest results to drop.
"""

from math import ceil

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Part, Row
from turncheck.strategies.scripts.model_faults import build_read_call
from turncheck.strategies.scripts.scheduled_steps import StoreHistory
from turncheck.strategies.scripts.script import Schedule, ScheduledStep, Script

#: No other marker of a script is in this range.
_FIRST_NUMBER = 20_001
_TOKENS_PER_RESULT = 4_000


def _build_round(number: int) -> list[Row]:
    call = build_read_call(number)
    result = call._replace(
        kind="result",
        text=vocabulary.format_text(RESULT_ROLE, number) + vocabulary.format_padding(4 * _TOKENS_PER_RESULT),
    )
    prompt, answer = (
        Row(role, (Part("text", vocabulary.format_text(role, number)),)) for role in ("user", "assistant")
    )
    return [prompt, Row("assistant", (call,)), Row(RESULT_ROLE, (result,)), answer]


def build_full_case(case: Case, token_count: float, lane: Lane) -> Case:
    """Return `case` without its `usage`, in a session that starts with `token_count` tokens of file reads."""
    numbers = range(_FIRST_NUMBER, _FIRST_NUMBER + ceil(token_count / _TOKENS_PER_RESULT))
    prefix = lane.serialize_history([row for number in numbers for row in _build_round(number)])
    steps = [ScheduledStep(len(prefix) + position, step) for position, step in Script.from_case(case).scheduled_steps]
    schedule = Schedule([ScheduledStep(len(prefix), StoreHistory()), *steps])
    return Case([*prefix, *case.history], {**(case.params or {}), **schedule.to_params()})

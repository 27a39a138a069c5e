"""The Hypothesis strategy for schedules."""

from collections.abc import Collection
from dataclasses import fields
from typing import NamedTuple

from hypothesis import strategies as st

from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES, Work
from turncheck.strategies.scripts.script import Schedule, ScheduledStep
from turncheck.strategies.scripts.step import Step

#: The values of `Schedule.usage`, simplest first. Both hosts compact at 0.99, and neither does at 0.83.
USAGE_RATIOS = (0, 0.99, 0.83, 0.6, 0.3)
#: The first workload exceeds 150 messages and 50,000 tokens.
LONG_WORKLOADS = (Work(26, 2_800), Work(10, 400), Work(4, 8_000))
#: Work that a plugin queues under context pressure may take effect only this many rounds later.
TRAILING_ROUND_COUNT = 2
#: One schedule in this many has a long workload.
_LONG_WORKLOAD_PERIOD = 20
_MAX_STEP_COUNT = 5
#: The resolution of a relative position. Hypothesis mixes no constants from loaded modules into integers below 100.
_OFFSET_COUNT = 100


class RelativeSchedule(NamedTuple):
    """A schedule that fits a history of any length."""

    #: Each step with its distance from the end of the history, from 0 to `_OFFSET_COUNT - 1`.
    steps: list[tuple[int, Step]]
    usage: float

    def resolve_positions(self, length: int) -> Schedule:
        # Later positions are more likely, because there is more history to summarize or to branch from.
        positions = sorted(length - int((offset / _OFFSET_COUNT) ** 2 * length) for offset, _ in self.steps)
        return Schedule([*map(ScheduledStep, positions, (step for _, step in self.steps))], self.usage)


def schedules(step_types: Collection[type[Step]]) -> st.SearchStrategy[RelativeSchedule]:
    """Return a strategy for schedules of `step_types`. It shrinks to the empty schedule."""
    strategies = {step_type: step_type.build_strategy() for step_type in STEP_TYPES.values() if step_type in step_types}
    weighted_types = [step_type for step_type in strategies for _ in range(step_type.weight)]
    # Hypothesis deletes at most 5 adjacent choices at once, so a step must shrink to a type without arguments.
    weighted_types.sort(key=lambda step_type: len(fields(step_type)))
    offsets = st.integers(0, _OFFSET_COUNT - 1)
    steps = st.sampled_from(weighted_types).flatmap(strategies.__getitem__) if weighted_types else st.nothing()
    step_lists = st.lists(st.tuples(offsets, steps), max_size=_MAX_STEP_COUNT if weighted_types else 0)
    short_choices = [None] * (len(LONG_WORKLOADS) * (_LONG_WORKLOAD_PERIOD - 1) if weighted_types else 1)
    workloads = st.sampled_from([*short_choices, *LONG_WORKLOADS]) if Work in step_types else st.none()

    @st.composite
    def draw_schedule(draw: st.DrawFn) -> RelativeSchedule:
        drawn_steps = draw(step_lists)
        if workload := draw(workloads):
            trailing_work = Work(TRAILING_ROUND_COUNT, workload.size)
            drawn_steps = [(draw(offsets), workload), *drawn_steps, (draw(offsets), trailing_work)]
        usage = draw(st.sampled_from(USAGE_RATIOS)) if workload or draw(st.booleans()) else 0
        return RelativeSchedule(drawn_steps, usage)

    return draw_schedule()

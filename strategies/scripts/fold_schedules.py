"""Builds the schedules that apply a fold trigger to a history in a running session."""

from collections.abc import Callable, Sequence
from math import ceil

from turncheck.strategies.scripts.fold_triggers import FoldTrigger, draw_label_range
from turncheck.strategies.scripts.scheduled_steps import CallTool, CallToolInParallel, PadTexts, Wait, Work
from turncheck.strategies.scripts.schedules import TRAILING_ROUND_COUNT, USAGE_RATIOS
from turncheck.strategies.scripts.script import Schedule, ScheduledStep
from turncheck.strategies.scripts.step import Step

#: One round of `Work` has as many messages as this many filler turns.
_TURNS_PER_ROUND = 3
#: The number of folds in one conversation. A later fold may overlap or contain an earlier one.
_FOLD_COUNTS = (1, 1, 2, 3)
#: The probability that a drawn step is moved behind the first fold, where it acts on the folded state.
_MOVE_PROBABILITY = 0.6
#: The probability that the model calls the host's tools in the same turns as it folds.
_PARALLEL_PROBABILITY = 0.2


def build_fold_schedule(trigger: FoldTrigger, length: int, later_steps: Sequence[Step] = ()) -> Schedule:
    """Return the schedule that applies `trigger`, and then `later_steps`, after a history of `length` entries."""
    pad, filler, is_delayed, is_full = trigger.size
    steps: list[Step] = [PadTexts(pad)] if pad else []
    steps += trigger.enabling_steps
    # A call adds a turn. Without one, a further round makes the history at least as old.
    round_count = ceil(filler / _TURNS_PER_ROUND) + (not trigger.invocations)
    steps += [Work(round_count, pad)] if round_count else []
    steps += [*map(CallTool, trigger.invocations), *trigger.folding_steps]
    steps += [Wait(), Work(TRAILING_ROUND_COUNT)] if is_delayed else []
    return Schedule([ScheduledStep(length, step) for step in (*steps, *later_steps)], USAGE_RATIOS[2] * is_full)


def draw_fold_schedule(
    schedule: Schedule, trigger: FoldTrigger, length: int, random_float: Callable[[], float]
) -> Schedule:
    """Return `schedule`, for a history of `length` entries, combined with one or more random folds by `trigger`."""
    fold_count = _FOLD_COUNTS[int(random_float() * len(_FOLD_COUNTS))]
    invocations = [draw_label_range(call, length, random_float) for call in trigger.invocations * fold_count]
    earlier_steps: list[ScheduledStep] = []
    later_steps: list[Step] = []
    for scheduled in schedule.steps:
        if scheduled.step.is_movable and random_float() < _MOVE_PROBABILITY:
            later_steps.append(scheduled.step)
        else:
            earlier_steps.append(scheduled)
    for invocation in invocations[1:]:
        later_steps.insert(int(random_float() * (len(later_steps) + 1)), CallTool(invocation))
    fold = build_fold_schedule(trigger._replace(invocations=tuple(invocations[:1])), length, later_steps)
    is_parallel = random_float() < _PARALLEL_PROBABILITY
    fold_steps = [
        ScheduledStep(position, CallToolInParallel(step.invocation) if is_parallel and type(step) is CallTool else step)
        for position, step in fold.steps
    ]
    return Schedule([*earlier_steps, *fold_steps], fold.usage or schedule.usage)

"""Formats the executed steps of a script for a finding."""

from collections.abc import Mapping, Sequence

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Entry
from turncheck.strategies.scripts.scheduled_steps import format_tool_call
from turncheck.strategies.scripts.step import Step

#: A trace of more than three times this many lines is cut to this many at each end.
_HEAD_TAIL_LINE_COUNT = 12


def format_step_trace(steps: Sequence[Step], observations: Mapping[int, Sequence[Entry]], lane: Lane) -> list[str]:
    """Return the trace lines of `steps`. `observations` maps each step index to the driver's records for that step."""
    lines: list[str] = []
    for index, step in enumerate(steps):
        step_observations = observations.get(index, ())
        lines += step.iter_trace_lines(step_observations, lane)
        lines += (format_tool_call(observation) for observation in step_observations if "tool" in observation)
        lines += ("the host compacts the session" for observation in step_observations if "compacted" in observation)
    if len(lines) <= 3 * _HEAD_TAIL_LINE_COUNT:
        return lines
    omitted_count = len(lines) - 2 * _HEAD_TAIL_LINE_COUNT
    return [*lines[:_HEAD_TAIL_LINE_COUNT], f"… {omitted_count} more steps", *lines[-_HEAD_TAIL_LINE_COUNT:]]

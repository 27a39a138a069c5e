"""Fold triggers: the history sizes and tool calls under which a candidate is known to shorten a request."""

from collections.abc import Callable
from typing import NamedTuple

from turncheck.strategies.scripts.step import Step
from turncheck.strategies.scripts.tool_invocations import ToolInvocation


class HistorySize(NamedTuple):
    """How a history is enlarged and aged before the calls of a trigger."""

    #: The number of characters that are added to each text.
    pad: int = 0
    #: The number of turns that are appended, so that the history is no longer recent.
    filler: int = 0
    #: Whether an hour and further turns pass after the calls.
    is_delayed: bool = False
    #: Whether the context window is reported as nearly full.
    is_full: bool = False


class FoldTrigger(NamedTuple):
    size: HistorySize = HistorySize()
    #: Empty if the candidate shortens a request of this size by itself. A nonzero `span` is the minimum that folds.
    invocations: tuple[ToolInvocation, ...] = ()
    #: The user's steps before the filler turns, such as the command that enables the candidate.
    enabling_steps: tuple[Step, ...] = ()
    #: The user's steps after the calls, such as a compaction.
    folding_steps: tuple[Step, ...] = ()


def draw_label_range(invocation: ToolInvocation, length: int, random_float: Callable[[], float]) -> ToolInvocation:
    """Return `invocation` with a random `start` and `span` for a history of `length` entries.

    The range ends within the history, because plugins refuse to fold recent turns, unless `invocation.span` needs more.
    """
    # A plugin may label only some entries, so low indexes are more likely.
    start = int(random_float() ** 1.5 * max(1, length - invocation.span))
    span = invocation.span + int(max(0, length - start - invocation.span) * random_float() ** 2)
    return invocation._replace(start=start, span=span)

"""Finds, before a search, the tools, argument forms, history sizes and ages with which a candidate shortens a request.

Within `_MAX_SECONDS` it depends only on the candidate's responses, so every run finds the same triggers.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product

from turncheck.harness.conversation.arguments import find_distinct_variants, has_label_field
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.strategies.scripts.fold_triggers import FoldTrigger, HistorySize
from turncheck.strategies.scripts.tool_invocations import MAX_ATTEMPTS, ToolInvocation

#: Applies a trigger to the history in the notation, and returns an identifier for each part that the candidate omitted.
Probe = Callable[[FoldTrigger, str], frozenset[str]]

#: The probed history. It has prompts, answers, calls and results, of which a plugin may label only some.
LONG_NOTATION = "U [M] U [Ca] Oa [M] U [Cb] Ob [M] U"
#: In this history every message is recent, so a fold shows how many filler turns make one old enough.
_SHORT_NOTATION = "U [Ca] Oa [M] U"
_EXTRA_FILLER_COUNTS = (0, 3, 6)
#: The size at which tools are tried first. It exceeds the usual minimum for a fold, and is still fast.
MEDIUM_SIZE = HistorySize(6_000, 3)
#: One of these is sufficient for a fold that has no minimum size, and takes effect when the turn has ended.
_NEXT_TURN_SIZES = HistorySize(is_delayed=True), HistorySize(is_delayed=True, is_full=True)
#: A span that stays within `LONG_NOTATION`, and one that also covers the filler turns.
_OLD_SPAN, _WIDE_SPAN = 6, 60
#: A tool may report a refusal in words that are not recognized, so each of the likeliest forms is tried first once.
_FALLBACK_FORMS = (1, 2, 3, MAX_ATTEMPTS, 2 * MAX_ATTEMPTS)
#: All variants and forms are tried at this many sizes, and all sizes and forms with this many variants of a schema.
_LIKELY_SIZE_COUNT, _LIKELY_VARIANT_COUNT = 2, 3
#: A single-message fold can need this many more sizes than a fold of several messages.
_EXTRA_SIZE_COUNT = 2
_MAX_TOOLS, _MAX_CALLS_PER_PROBE = 16, 8
#: No probe starts after this time. A candidate that never folds can need hundreds of them.
_MAX_SECONDS = 120


class _Calibrator:
    def __init__(self, probe: Probe, tools: Sequence[ToolDefinition], sizes: Sequence[HistorySize]) -> None:
        self._probe, self._sizes = cache(probe), sizes
        self._variants = [find_distinct_variants(tool.schema) for tool in tools[:_MAX_TOOLS]]
        self._label_tools = [index for index, tool in enumerate(tools[:_MAX_TOOLS]) if has_label_field(tool.schema)]

    def _is_folding(self, size: HistorySize, *invocations: ToolInvocation, notation: str = LONG_NOTATION) -> bool:
        """Return True if `invocations` make the candidate omit something that it keeps without them."""
        omitted = self._probe(FoldTrigger(size, invocations), notation)
        return bool(omitted and omitted - self._probe(FoldTrigger(size), notation))

    def _list_invocations(self, tools: Sequence[int], rank: int, form: int, span: int) -> list[ToolInvocation]:
        """Return an invocation of each of `tools` whose schema has a variant of index `rank`."""
        return [
            ToolInvocation(tool, 1, span, self._variants[tool][rank], form, MAX_ATTEMPTS)
            for tool in tools
            if rank < len(self._variants[tool])
        ]

    def _iter_rounds(self) -> Iterator[tuple[HistorySize, list[ToolInvocation]]]:
        """Yield the sizes and invocations to try, likeliest first. A round has at most one invocation per tool."""
        label_tools, sizes = self._label_tools, self._sizes[self._sizes.index(MEDIUM_SIZE) :]
        all_tools = sorted(range(len(self._variants)), key=lambda tool: tool not in label_tools)
        ranks = range(max(map(len, self._variants), default=0))
        likely_sizes, large_sizes = sizes[:_LIKELY_SIZE_COUNT], sizes[_LIKELY_SIZE_COUNT:]
        for rank, size in product(ranks, likely_sizes):
            tools = all_tools if size == MEDIUM_SIZE or not rank else label_tools
            yield size, self._list_invocations(tools, rank, 0, _OLD_SPAN)
        for size, span, rank in product(large_sizes, (_OLD_SPAN, _WIDE_SPAN), ranks[:_LIKELY_VARIANT_COUNT]):
            yield size, self._list_invocations(label_tools if rank or span == _WIDE_SPAN else all_tools, rank, 0, span)
        for form, rank, size in product(_FALLBACK_FORMS, ranks[:_LIKELY_VARIANT_COUNT], likely_sizes):
            yield size, self._list_invocations(label_tools, rank, form, _OLD_SPAN)

    def _iter_folding_invocations(self, size: HistorySize, group: list[ToolInvocation]) -> Iterator[ToolInvocation]:
        """Yield each invocation of `group` that folds alone. Most candidates have one, so the rest is tried at once."""
        remaining = deque(group)
        while remaining and self._is_folding(size, *remaining):
            while remaining and not self._is_folding(size, remaining[0]):
                remaining.popleft()
            if remaining:
                yield remaining.popleft()

    def _find_folding_invocations(self) -> FoldTrigger | None:
        """Return the size and the folding invocations of the first round that has any."""
        for size, invocations in self._iter_rounds():
            folding: list[ToolInvocation] = []
            # One conversation rules out several tools at once.
            for start in range(0, len(invocations), _MAX_CALLS_PER_PROBE):
                folding += self._iter_folding_invocations(size, invocations[start : start + _MAX_CALLS_PER_PROBE])
            if folding:
                return FoldTrigger(size, tuple(folding))
        return None

    def _iter_minimal_triggers(self, size: HistorySize, invocation: ToolInvocation) -> Iterator[FoldTrigger]:
        """Yield a trigger at the smallest size for `invocation`, then one for a single label if that needs more."""
        attempts = (invocation._replace(form=invocation.form + offset, tries=1) for offset in range(invocation.tries))
        invocation = next((attempt for attempt in attempts if self._is_folding(size, attempt)), invocation)
        index = self._sizes.index(size)
        while index and self._is_folding(self._sizes[index - 1], invocation):
            index -= 1
        narrow = invocation._replace(span=0)
        for next_turn_size in _NEXT_TURN_SIZES if self._sizes[index].is_delayed else ():
            if self._is_folding(next_turn_size, narrow):
                yield FoldTrigger(next_turn_size, (narrow,))
                return
        narrow_sizes = self._sizes[index : index + 1 + _EXTRA_SIZE_COUNT]
        narrow_size = next((larger for larger in narrow_sizes if self._is_folding(larger, narrow)), None)
        if narrow_size != self._sizes[index]:
            yield FoldTrigger(self._sizes[index], (invocation,))
        if narrow_size is not None:
            aged_sizes = (narrow_size._replace(filler=narrow_size.filler + count) for count in _EXTRA_FILLER_COUNTS)
            folding_sizes = (aged for aged in aged_sizes if self._is_folding(aged, narrow, notation=_SHORT_NOTATION))
            yield FoldTrigger(next(folding_sizes, narrow_size), (narrow,))

    def find_triggers(self) -> list[FoldTrigger]:
        folding = self._find_folding_invocations()
        sizes = self._sizes[: self._sizes.index(folding.size) + 1] if folding else self._sizes
        automatic_size = next((size for size in sizes if self._probe(FoldTrigger(size), LONG_NOTATION)), None)
        triggers = [] if automatic_size is None else [FoldTrigger(automatic_size)]
        if folding:
            for invocation in folding.invocations:
                triggers += self._iter_minimal_triggers(folding.size, invocation)
        elif automatic_size is not None:
            # What the candidate omits by itself may have hidden the effect of a tool.
            size = max(automatic_size, MEDIUM_SIZE, key=self._sizes.index)
            triggers += [FoldTrigger(size, (call,)) for call in self._list_invocations(self._label_tools, 0, 0, 0)]
        return triggers


def build_typical_probe(tools: Sequence[ToolDefinition]) -> tuple[FoldTrigger, str]:
    """Return the arguments of a `Probe` that calls each of `tools` that takes a label, as most folds need."""
    indexes = [index for index, tool in enumerate(tools[:_MAX_TOOLS]) if has_label_field(tool.schema)]
    invocations = (ToolInvocation(index, 1, _OLD_SPAN, tries=MAX_ATTEMPTS) for index in indexes)
    return FoldTrigger(MEDIUM_SIZE, tuple(invocations)), LONG_NOTATION


def find_fold_triggers(
    probe: Probe, tools: Sequence[ToolDefinition], sizes: Sequence[HistorySize]
) -> list[FoldTrigger]:
    """Return the triggers that `probe` confirms for the candidate's `tools`, which are sorted by name.

    `sizes` is in ascending order of cost, and contains `MEDIUM_SIZE`. The narrowest fold of a tool is listed last.
    """
    deadline = time.monotonic() + _MAX_SECONDS

    def run_probe(trigger: FoldTrigger, notation: str) -> frozenset[str]:
        return probe(trigger, notation) if time.monotonic() < deadline else frozenset()

    return _Calibrator(run_probe, tools, sizes).find_triggers()

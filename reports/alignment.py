"""Align several histories so that a row and its counterparts share one table line."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from turncheck.oracles.properties import skeletons
from turncheck.oracles.properties.row_matching import align_rows, have_different_markers
from turncheck.strategies.model.rows import Row

#: One table line: maps the index of each history that has a row there to that row's index.
Slot = dict[int, int]


class Alignment(NamedTuple):
    slots: list[Slot]
    #: Per history, maps each row index to the index of its counterpart in the previous history.
    counterparts: list[dict[int, int]]


def _find_counterparts(
    earlier: Sequence[Row], later: Sequence[Row], *, by_role: bool = False, inputs: Sequence[Row] = ()
) -> dict[int, int]:
    if fields := skeletons.get_provided_fields(later):
        earlier = [skeletons.to_skeleton(row, fields) for row in earlier]
    return {
        counterpart: index
        for index, counterpart in align_rows(earlier, later, by_role=by_role or bool(fields), inputs=inputs).items()
    }


def _select_ordered_rows(target_slots: dict[int, int], rows: Sequence[Row]) -> dict[int, int]:
    """Return the largest subset of `target_slots` whose slots increase with the row index.

    Result rows have weight 0.999 and other `rows` have weight 1, so a tie excludes the result row.
    """
    # For each slot in `ends`, `chains` has the weight and last row of the best chain that ends there. Weights increase
    # with slots.
    ends: list[int] = []
    chains: list[tuple[float, int]] = []
    predecessors: dict[int, int | None] = {}
    for index, slot in sorted(target_slots.items()):
        chain_index = bisect_left(ends, slot)
        weight, predecessors[index] = chains[chain_index - 1] if chain_index else (0.0, None)
        weight += 0.999 if rows[index].has_part("result") else 1
        dominated_end = chain_index
        while dominated_end < len(ends) and chains[dominated_end][0] <= weight:
            dominated_end += 1
        if dominated_end == len(ends) or ends[dominated_end] != slot:
            ends[chain_index:dominated_end], chains[chain_index:dominated_end] = [slot], [(weight, index)]
    selected, last = {}, chains[-1][1] if chains else None
    while last is not None:
        selected[last], last = target_slots[last], predecessors[last]
    return dict(sorted(selected.items()))


def _get_unaligned_spans(assigned_slots: dict[int, int], row_count: int, slot_count: int) -> list[tuple[range, range]]:
    """Return the row range and the slot range between each two consecutive entries of `assigned_slots`."""
    anchors = pairwise([(-1, -1), *sorted(assigned_slots.items()), (row_count, slot_count)])
    return [
        (range(index + 1, next_index), range(slot + 1, next_slot)) for (index, slot), (next_index, next_slot) in anchors
    ]


def _get_row_shape(row: Row) -> object:
    return row.role, [(part.kind, part.call_id) for part in row.parts]


def _is_rewritten_form(source: Row, row: Row) -> bool:
    return _get_row_shape(source) == _get_row_shape(row) and not have_different_markers(source.parts, row.parts)


class _AlignmentTable:
    def __init__(self, histories: Sequence[Sequence[Row]]) -> None:
        self._histories = histories
        self.slots: list[Slot] = [{0: index} for index in range(len(histories[0]))]
        self.counterparts: list[dict[int, int]] = [{}]

    def _get_target_slots(self, side: int, counterparts: dict[int, int]) -> dict[int, int]:
        slot_indexes = {slot[side]: slot_index for slot_index, slot in enumerate(self.slots) if side in slot}
        return {index: slot_indexes[counterpart] for index, counterpart in counterparts.items()}

    def _align_rewritten_rows(self, side: int, assigned_slots: dict[int, int]) -> None:
        """Align the rows of `histories[side]` whose text was replaced, by position, role and call ids."""
        rows, earlier, counterparts = self._histories[side], self._histories[side - 1], self.counterparts[side]
        matched_indexes = {-1, *counterparts.values()}
        for row_indexes, slot_indexes in _get_unaligned_spans(assigned_slots, len(rows), len(self.slots)):
            free_slots = [
                slot_index
                for slot_index in slot_indexes
                if self.slots[slot_index].get(side - 1, -1) not in matched_indexes
            ]
            for index in (index for index in row_indexes if index not in counterparts):
                matching_slots = (
                    slot_index
                    for slot_index in free_slots
                    if _is_rewritten_form(earlier[self.slots[slot_index][side - 1]], rows[index])
                )
                if (slot_index := next(matching_slots, None)) is not None:
                    assigned_slots[index], counterparts[index] = slot_index, self.slots[slot_index][side - 1]
                    del free_slots[: free_slots.index(slot_index) + 1]

    def _align_with_first_history(self, side: int, assigned_slots: dict[int, int]) -> None:
        """Align unmatched rows of `histories[side]` with `histories[0]`."""
        rows = self._histories[side]
        source_slots = self._get_target_slots(0, _find_counterparts(self._histories[0], rows))
        for row_indexes, slot_indexes in _get_unaligned_spans(assigned_slots, len(rows), len(self.slots)):
            span_slots = {
                index: source_slots[index] for index in row_indexes if source_slots.get(index, -1) in slot_indexes
            }
            assigned_slots |= _select_ordered_rows(
                {
                    index: slot_index
                    for index, slot_index in span_slots.items()
                    if side - 1 not in self.slots[slot_index]
                },
                rows,
            )

    def add_history(self, side: int, *, by_role: bool) -> None:
        rows = self._histories[side]
        inputs = self._histories[0] if side > 1 else ()
        self.counterparts.append(_find_counterparts(self._histories[side - 1], rows, by_role=by_role, inputs=inputs))
        assigned_slots = _select_ordered_rows(self._get_target_slots(side - 1, self.counterparts[side]), rows)
        if not by_role:
            self._align_rewritten_rows(side, assigned_slots)
        if side > 1:
            self._align_with_first_history(side, assigned_slots)
        slots: list[Slot] = []
        for row_indexes, slot_indexes in _get_unaligned_spans(assigned_slots, len(rows), len(self.slots)):
            slots += [self.slots[slot_index] for slot_index in slot_indexes] + [{side: index} for index in row_indexes]
            if row_indexes.stop < len(rows):
                slots.append(self.slots[slot_indexes.stop] | {side: row_indexes.stop})
        self.slots = slots


def align_histories(histories: Sequence[Sequence[Row]], *, compared: bool = False) -> Alignment:
    """Return the alignment of `histories`. If `compared` is True, rows of the last two are also paired by role."""
    table = _AlignmentTable(histories)
    for side in range(1, len(histories)):
        table.add_history(side, by_role=compared and side == len(histories) - 1)
    return Alignment(table.slots, table.counterparts)

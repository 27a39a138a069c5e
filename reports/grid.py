"""The table that every format renders for a finding, with lines far from the violation collapsed."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from turncheck.reports.findings import Column, Line
from turncheck.reports.text import format_count

#: A table with at most this many lines is never collapsed.
_MAX_UNCOLLAPSED_LINES = 12
#: The number of visible lines on each side of a violation, and at each end of a long span of violations.
_CONTEXT_LINES = 2
_MIN_COLLAPSED_LINES = 3


class Cell(NamedTuple):
    #: The row's index in its history, or None if the column has no row on this line.
    row_index: int | None = None
    line: Line | None = None
    state: Literal["", "fault", "moved"] = ""
    #: A short description of the change to the row.
    note: str = ""

    @property
    def label(self) -> str:
        return f"{self.line.role} {self.line.holds}".rstrip() if self.line else ""

    def format_excerpt(self, width: int) -> str:
        text = " ".join(self.line.text.split()) if self.line else ""
        return text if len(text) <= width else f"{text[: width - 1]}…"


class Block(NamedTuple):
    """Consecutive table lines."""

    lines: list[list[Cell]]
    #: The label that replaces the lines if they are collapsed, otherwise empty.
    collapsed_label: str = ""


def _get_slot(line: Line, index: int) -> int:
    return index if line.slot is None else line.slot


def _build_cells(column: Column, previous_column: Column | None) -> dict[int, Cell]:
    cells = {slot: Cell(state="fault", note="missing") for slot in column.missing}
    slots = [_get_slot(line, index) for index, line in enumerate(previous_column.lines)] if previous_column else []
    occupied_slots = set(slots)
    for index, line in enumerate(column.lines):
        note, slot = "", _get_slot(line, index)
        if line.moved_from is not None:
            note = "moved"
            if line.marked and line.slot is not None and line.moved_from < len(slots):
                cells.setdefault(slots[line.moved_from], Cell(state="moved", note=f"(moved to row {index})"))
        elif line.marked and previous_column and line.slot is not None:
            note = "added" if slot not in occupied_slots else "changed" * line.changed
        cells[slot] = Cell(index, line, "fault" if line.marked else "moved" if note else "", line.note or note)
    return cells


def _get_line_pattern(cells: Sequence[Cell]) -> list[object]:
    return [(cell.line is None, cell.state, cell.note) for cell in cells]


def _select_visible_lines(table: list[list[Cell]]) -> set[int]:
    fault_slots = {slot for slot, cells in enumerate(table) if any(cell.state == "fault" for cell in cells)}
    visible_slots = set()
    # Show only the ends of a span of lines with one pattern. If no line is a violation, show the ends of every span.
    for _, group in groupby(range(len(table)), key=lambda slot: _get_line_pattern(table[slot])):
        first, *rest = group
        if not fault_slots or first in fault_slots or table[first][-1].state:
            visible_slots |= {
                end + offset for end in (first, *rest[-1:]) for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
            }
    calls = {call for slot in fault_slots & visible_slots if (line := table[slot][-1].line) for call in line.answers}
    return visible_slots | {slot for slot, cells in enumerate(table) if cells[-1].row_index in calls}


def _format_collapsed_label(lines: list[list[Cell]]) -> str:
    fault_count = sum(any(cell.state == "fault" for cell in cells) for cells in lines)
    if fault_count:
        return f"{format_count(len(lines), 'more row')} with the same pattern"
    is_unchanged = all(
        len(cells) > 1 and cells[-2].line and cells[-1].line and not cells[-1].line.changed for cells in lines
    )
    return format_count(len(lines), "unchanged row" if is_unchanged else "more row")


def build_grid(columns: Sequence[Column]) -> list[Block]:
    column_cells = [
        _build_cells(column, previous_column)
        for previous_column, column in zip([None, *columns], columns, strict=False)
    ]
    table = [[cells.get(slot, Cell()) for cells in column_cells] for slot in sorted(set[int]().union(*column_cells))]
    visible_slots = _select_visible_lines(table) if len(table) > _MAX_UNCOLLAPSED_LINES else range(len(table))
    blocks = []
    for is_visible, slots in groupby(range(len(table)), key=visible_slots.__contains__):
        lines = [table[slot] for slot in slots]
        blocks.append(
            Block(lines, "" if is_visible or len(lines) < _MIN_COLLAPSED_LINES else _format_collapsed_label(lines))
        )
    return blocks

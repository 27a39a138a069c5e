"""Render a finding's table and text changes as styled lines. No information depends on the styles."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from turncheck.reports.findings import Column, Repro, TextSpan
from turncheck.reports.grid import Cell, build_grid
from turncheck.reports.text import escape_unprintable

_STYLES = {"": "", "fault": "bold red", "moved": "yellow"}
_EXCERPT_WIDTH, _COLUMN_GAP, _MIN_COLUMN_WIDTH = 24, 3, 16


def _format_cell(cell: Cell) -> str:
    # A call is identified by its id, so it needs no excerpt.
    excerpt = "" if cell.line and " call " in f" {cell.line.holds}" else cell.format_excerpt(_EXCERPT_WIDTH)
    content = f"{cell.label}: {excerpt}" if excerpt else cell.label
    note = {"": "", "fault": f"✗ {cell.note}", "moved": cell.note if cell.line is None else f"({cell.note})"}[
        cell.state
    ]
    return escape_unprintable(f"{content}  {note}".strip() or "-")


def _fit_column_widths(preferred_widths: list[int], available_width: int) -> list[int]:
    """Fit `preferred_widths` into `available_width`, shrinking the widest columns first."""
    max_width = max(preferred_widths, default=0)
    while max_width > _MIN_COLUMN_WIDTH and sum(min(width, max_width) for width in preferred_widths) > available_width:
        max_width -= 1
    return [min(width, max_width) for width in preferred_widths]


def _render_line(cells: Sequence[tuple[str, str, str]], widths: Sequence[int], margin: int) -> Iterator[Text]:
    """Yield one table line, wrapped to `widths`. Each of `cells` is a `(number, content, style)` tuple."""
    wrapped = [textwrap.wrap(content, width) for (_, content, _), width in zip(cells, widths, strict=True)]
    for wrap_index, segments in enumerate(zip_longest(*wrapped, fillvalue="")):
        line = Text()
        for (number, _, style), segment, width in zip(cells, segments, widths, strict=True):
            line.append(f"{'' if wrap_index else number:>{margin}} ", "dim")
            line.append(set_cell_size(segment, max(width, cell_len(segment))), style).append(" " * _COLUMN_GAP)
        line.rstrip()
        yield line


def render_rows_table(columns: Sequence[Column], width: int) -> Iterator[Text]:
    blocks = build_grid(columns)
    titles = [escape_unprintable(column.title) for column in columns]
    visible_cells = [
        [*map(_format_cell, cells)] for block in blocks if not block.collapsed_label for cells in block.lines
    ]
    margin = len(str(max(len(column.lines) for column in columns)))
    preferred_widths = [max(map(cell_len, (*content, " "))) for content in zip(titles, *visible_cells, strict=True)]
    widths = _fit_column_widths(preferred_widths, width - len(columns) * (margin + 1 + _COLUMN_GAP) + _COLUMN_GAP)
    yield from _render_line([("", title, "bold") for title in titles], widths, margin)
    for block in blocks:
        if block.collapsed_label:
            yield Text(f"{'⋮':>{margin}} {block.collapsed_label}", "dim")
        for cells in () if block.collapsed_label else block.lines:
            styled_cells = [
                ("" if cell.row_index is None else str(cell.row_index), _format_cell(cell), _STYLES[cell.state])
                for cell in cells
            ]
            yield from _render_line(styled_cells, widths, margin)


def _render_word_diff(spans: Sequence[TextSpan], opening: str, closing: str, style: str) -> Text:
    """Render `spans` in quotes, with differing spans between `opening` and `closing` as in `git diff --word-diff`."""
    text = Text('"')
    for span in spans:
        escaped = escape_unprintable(span.text)
        text.append(f"{opening}{escaped}{closing}" if span.differs else escaped, style if span.differs else "")
        text.append(f" … {span.omitted:,} more characters … " if span.omitted else "", "dim")
    return text.append('"')


def render_text_changes(finding: Repro) -> Iterator[Text]:
    titles = [escape_unprintable(column.title) for column in finding.columns[-2:]]
    for change in finding.texts if len(titles) == 2 else ():
        yield Text(f"{escape_unprintable(change.label)}:")
        before, after = (f"  {set_cell_size(title, max(map(cell_len, titles)))}  " for title in titles)
        yield Text(before) + _render_word_diff(change.before, "[-", "-]", "bold green")
        yield Text(after) + _render_word_diff(change.after, "{+", "+}", "bold red")

"""The diff of a finding: aligned columns, the violating rows, and their text changes."""

from collections.abc import Collection, Iterator, Sequence

from turncheck.oracles.properties.row_matching import get_comparison_key, match_changed_parts
from turncheck.reports import text_diff
from turncheck.reports.alignment import align_histories
from turncheck.reports.columns import build_lines
from turncheck.reports.findings import Column, TextChange
from turncheck.strategies.model.rows import Part, Row, get_call_key, link_results

_MAX_TEXT_CHANGES = 4
_FIELD_LABELS = {"text": "text", "call_id": "id", "name": "name", "signature": "signature"}


def _iter_changed_fields(before: Part, after: Part, *, compared: bool) -> Iterator[tuple[str, str, str]]:
    for field, label in _FIELD_LABELS.items():
        old_value, new_value = getattr(before, field), getattr(after, field)
        # A format may have no field for a name, an id or a signature.
        if old_value != new_value and (compared or field == "text" or (old_value and new_value)):
            name = "arguments" if (after.kind, field) == ("call", "text") else label
            yield name if after.kind == name else f"{after.kind}'s {name}", old_value, new_value


class Difference:
    def __init__(self, sides: Sequence[tuple[str, Sequence[Row]]], *, compared: bool = False) -> None:
        """Align `sides`, a sequence of `(title, rows)` pairs whose first element is the input.

        `compared` is True if the last two sides are the expected and the actual output.
        """
        self.rows = [rows for _, rows in sides]
        self._compared = compared
        #: False if the finding concerns only ids, so that a changed text is irrelevant.
        self._shows_texts = True
        self._slots, self._counterparts = align_histories(self.rows, compared=compared)
        self.columns = [Column(title=title, lines=build_lines(rows)) for title, rows in sides]
        for slot_index, slot in enumerate(self._slots):
            for side, index in slot.items():
                line, counterpart = self.columns[side].lines[index], self._counterparts[side].get(index)
                line.slot = slot_index
                if counterpart is not None:
                    line.moved_from = None if slot.get(side - 1) == counterpart else counterpart
                    line.changed = get_comparison_key(self.rows[side - 1][counterpart]) != get_comparison_key(
                        self.rows[side][index]
                    )

    def get_counterpart(self, side: int, index: int) -> int | None:
        """Return the index of the counterpart of row `index` of `side` in the previous side, or None."""
        return self._counterparts[side].get(index)

    def find_source_row(self, side: int, index: int) -> Row | None:
        """Return the input row from which row `index` of `side` derives, or None."""
        side %= len(self.rows)
        if (counterpart := self.get_counterpart(side, index)) is not None and (
            source_row := self.find_source_row(side - 1, counterpart)
        ):
            return source_row
        input_index = self._slots[self.columns[side].lines[index].slot or 0].get(0)
        return None if input_index is None else self.rows[0][input_index]

    def mark_rows(self, rows: Collection[int], lost: Collection[int] = ()) -> None:
        """Set `marked` on the last side's lines at the indexes `rows`, and on the counterparts of `lost`.

        `lost` contains row indexes of the previous side. The slots of those without a counterpart are stored in
        `missing`.
        """
        last_column = self.columns[-1]
        for index, line in enumerate(last_column.lines):
            line.marked = index in rows or self.get_counterpart(-1, index) in lost
        unmatched = set(lost) - set(self._counterparts[-1].values())
        earlier = self.columns[-2].lines if len(self.columns) > 1 else []
        last_column.missing = [line.slot or 0 for index, line in enumerate(earlier) if index in unmatched]

    def _find_partner_rows(self, index: int, call_id: str, *, is_result: bool) -> set[int]:
        """Return the rows of the previous side that were paired with the call or result `call_id` in row `index`."""
        if len(self.rows) < 2:
            return set()
        earlier, counterpart = self.rows[-2], self.get_counterpart(-1, index)
        links = [
            (result, call) if is_result else (call, result) for result, call in link_results(earlier).items() if call
        ]
        in_row = {link for link in links if link[0][0] == counterpart}
        with_id = {
            (site, partner)
            for site, partner in links
            if call_id in ((part := earlier[site[0]].parts[site[1]]).call_id, get_call_key(part))
        }
        return {partner[0] for _, partner in in_row & with_id or in_row or with_id}

    def mark_broken_pairs(self, unpaired: Collection[tuple[int, str]], *, is_result: bool) -> None:
        """Mark each `(row_index, call_id)` of `unpaired`, and the row paired with it in the previous side."""
        self._shows_texts = False
        partners = {row for site in unpaired for row in self._find_partner_rows(*site, is_result=is_result)}
        indexes = {index for index, _ in unpaired}
        self.mark_rows(indexes, partners)
        for index, line in enumerate(self.columns[-1].lines):
            if index in indexes:
                line.note = "no call" if is_result else "no result"

    def mark_all_differences(self, *, include_moves: bool = True) -> None:
        """Mark the last side's added, changed and missing rows, and its moved rows if `include_moves` is True."""
        counterparts = self._counterparts[-1]
        differing = {
            index
            for index, line in enumerate(self.columns[-1].lines)
            if line.changed or index not in counterparts or (include_moves and line.moved_from is not None)
        }
        self.mark_rows(differing, set(range(len(self.rows[-2]))) - set(counterparts.values()))

    def _iter_text_changes(self) -> Iterator[TextChange]:
        for index, counterpart in sorted(self._counterparts[-1].items()):
            if self.columns[-1].lines[index].marked:
                for before, after in match_changed_parts(self.rows[-2][counterpart], self.rows[-1][index]):
                    if not before or not after:
                        continue
                    if not self._shows_texts:
                        after = before._replace(call_id=after.call_id)
                    for label, old_value, new_value in _iter_changed_fields(before, after, compared=self._compared):
                        old, new = text_diff.diff_texts(old_value, new_value)
                        yield TextChange(label=f"row {index}, {label}", before=old, after=new)

    def get_text_changes(self) -> list[TextChange]:
        """Return the first `_MAX_TEXT_CHANGES` text and id changes in the rows whose `marked` is True."""
        return [change for _, change in zip(range(_MAX_TEXT_CHANGES), self._iter_text_changes(), strict=False)]

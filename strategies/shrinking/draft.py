"""A case under reduction, and the edit operations that shrink passes use."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count

from turncheck.strategies.model import numbering
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_row_features
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.rows import Entry, Part, PartPosition, Row, link_results

#: The maximum length of a history that is renumbered to break a tie.
_MAX_RENUMBERED_LENGTH = 16


class RowCache:
    """Caches the parsed row of each entry across drafts, and allocates numbers that no entry uses."""

    def __init__(self, domain: InputDomain, rows: Iterable[tuple[Entry, Row]] = ()) -> None:
        self.domain = domain
        self._rows_by_entry_id = {id(entry): (entry, row) for entry, row in rows}
        self._lengths: dict[int, int] = {}
        self._numbers = count(900_001)

    def __len__(self) -> int:
        return len(self._rows_by_entry_id)

    def get_row(self, entry: Entry) -> Row:
        if id(entry) not in self._rows_by_entry_id:
            self._rows_by_entry_id[id(entry)] = entry, self.domain.lane.parse_entry(entry)
        return self._rows_by_entry_id[id(entry)][1]

    def get_serialized_length(self, entry: Entry) -> int:
        """Return the JSON length of `entry`, excluding digits. `get_row(entry)` must have been called."""
        if id(entry) not in self._lengths:
            self._lengths[id(entry)] = len(re.sub(r"\d+", "", json.dumps(entry)))
        return self._lengths[id(entry)]

    def allocate_number(self) -> int:
        return next(self._numbers)


def copy_timestamp(entry: Entry, source: Entry) -> Entry:
    return {**entry, "timestamp": source["timestamp"]} if "timestamp" in source else entry


class Draft:
    def __init__(self, case: Case, row_cache: RowCache) -> None:
        self.case = case
        self.history = case.history
        self.row_cache = row_cache
        self.domain = row_cache.domain
        self.lane = row_cache.domain.lane
        self.rows = [row_cache.get_row(entry) for entry in case.history]

    def __len__(self) -> int:
        return len(self.history)

    @cached_property
    def results_by_call(self) -> dict[PartPosition, list[PartPosition]]:
        """Return the positions of each call's results, keyed by the call's position."""
        results_by_call: dict[PartPosition, list[PartPosition]] = {}
        for result, call in link_results(self.rows).items():
            if call:
                results_by_call.setdefault(call, []).append(result)
        return results_by_call

    @cached_property
    def size(self) -> tuple[int, int]:
        # An entry with no parts is less typical than a one-part entry, so it must not count as smaller.
        return len(self), sum(len(row.parts) or 2 for row in self.rows)

    @cached_property
    def variation_cost(self) -> tuple[int, ...]:
        row_features = [
            feature for row in self.rows for feature in extract_row_features(row, self.lane.allows_missing_ids)
        ]
        structural_features = self.domain.extract_case_features(self.rows, self.case).difference(row_features)
        return len(row_features) + len(structural_features), *self.domain.params.compute_cost(
            self.case.params, len(self)
        )

    @cached_property
    def renumbered_case(self) -> Case:
        """Return the case with its markers, ids and timestamps renumbered from 1."""
        return Case(numbering.renumber_from_one(self.history, self.lane), self.case.params)

    @cached_property
    def serialization_key(self) -> tuple[int, str]:
        text = json.dumps(self.renumbered_case.history)
        return len(text), text

    def is_simpler_than(self, other: "Draft") -> bool:
        """Return True if this draft precedes `other` in a total order.

        The order guarantees that reduction terminates, at the same minimum from every start that can reach it.
        """
        if self.size != other.size:
            return self.size < other.size
        if self.variation_cost != other.variation_cost:
            return self.variation_cost < other.variation_cost
        if len(self) > _MAX_RENUMBERED_LENGTH:
            return sum(map(self.row_cache.get_serialized_length, self.history)) < sum(
                map(other.row_cache.get_serialized_length, other.history)
            )
        return self.serialization_key < other.serialization_key

    def serialize_row(self, row_index: int, row: Row) -> Entry:
        return copy_timestamp(self.lane.serialize_row(row), self.history[row_index])

    def is_canonical(self, row_index: int) -> bool:
        """Return True if the entry at `row_index` equals the serialization of its parsed row."""
        return self.serialize_row(row_index, self.rows[row_index]) == self.history[row_index]

    def replace_entries(self, changes: Mapping[int, Entry | None]) -> Case:
        """Return the case with the entries in `changes` replaced, or removed if they map to None."""
        entries = [changes.get(row_index, entry) for row_index, entry in enumerate(self.history)]
        kept_indexes = [row_index for row_index, entry in enumerate(entries) if entry is not None]
        params = self.domain.params.adjust_for_removal(self.case.params, len(self), kept_indexes)
        return Case([entry for entry in entries if entry is not None], params)

    def insert_rows(self, row_index: int, rows: Sequence[Row]) -> Case:
        """Return the case with `rows`, in the host layout, inserted before the entry at `row_index`."""
        entries = self.lane.serialize_history(rows)
        history = [*self.history[:row_index], *entries, *self.history[row_index:]]
        params = self.domain.params.adjust_for_insertion(self.case.params, len(self), row_index, len(entries))
        return Case([self.lane.set_timestamp(entry, position) for position, entry in enumerate(history)], params)

    def remove_entries(self, indexes: Iterable[int]) -> Case:
        return self.replace_entries(dict.fromkeys(indexes))

    def replace_rows(self, changes: Mapping[int, Row]) -> Case:
        return self.replace_entries(
            {
                row_index: self._edit_entry(row_index, row)
                for row_index, row in changes.items()
                if row != self.rows[row_index]
            }
        )

    def replace_parts(self, changes: Mapping[PartPosition, Part | None]) -> Case:
        """Return the case with the parts in `changes` replaced, or removed if they map to None.

        An entry is removed if all its parts are removed.
        """
        entries: dict[int, Entry | None] = {}
        for row_index in {row_index for row_index, _ in changes}:
            row = self.rows[row_index]
            parts = tuple(
                filter(None, (changes.get((row_index, part_index), part) for part_index, part in enumerate(row.parts)))
            )
            entries[row_index] = self._edit_entry(row_index, row._replace(parts=parts)) if parts else None
        return self.replace_entries(entries)

    def list_part_positions(self, row_index: int) -> list[PartPosition]:
        return [(row_index, part_index) for part_index in range(len(self.rows[row_index].parts))]

    def _edit_entry(self, row_index: int, row: Row) -> Entry:
        """Return the entry at `row_index` edited to parse as `row`.

        If replacing strings or removing one block is sufficient, extra fields are preserved. Otherwise `row` is
        serialized.
        """
        entry, old_row = self.history[row_index], self.rows[row_index]
        if not self.is_canonical(row_index) and row._replace(parts=old_row.parts) == old_row:
            if len(row.parts) == len(old_row.parts):
                fields = (zip(*pair, strict=True) for pair in zip(old_row.parts, row.parts, strict=True))
                replacements = {
                    old_value: new_value
                    for pairs in fields
                    for old_value, new_value in pairs
                    if old_value and old_value != new_value and isinstance(new_value, str)
                }
                edits: Iterable[Entry] = [map_strings(entry, lambda text: replacements.get(text, text))]
            else:
                edits = _iter_block_removals(entry)
            for edited in edits:
                if self.row_cache.get_row(edited).parts == row.parts:
                    return edited
        return self.serialize_row(row_index, row)


def _iter_block_removals(entry: Entry) -> Iterator[Entry]:
    for key, blocks in entry.items():
        if isinstance(blocks, list):
            yield from (
                {**entry, key: [*blocks[:block_index], *blocks[block_index + 1 :]]}
                for block_index in range(len(blocks))
            )

"""Step pools: steps serialized for one lane, such that every subset of the steps forms a history."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.numbering import renumber_for_slot
from turncheck.strategies.model.rows import Entry, Row, Step
from turncheck.strategies.model.situations import HOST_SPECIFIC

_MAX_REPAIR_ROUNDS = 5
_ROWS_PER_SLOT = 512


class StepPool:
    def __init__(self, domain: InputDomain, steps: Sequence[Step]) -> None:
        """Serialize the rows of `steps` for `domain.lane`, and store them in `entries` in chronological order."""
        self._domain = domain
        lane = domain.lane
        timed_entries: list[tuple[float, int, Entry]] = []
        for slot, step in enumerate(steps):
            rows = lane.arrange_rows([renumber_for_slot(row, slot) for row in step.rows])
            timed_entries += [
                (slot + index / _ROWS_PER_SLOT, slot, lane.serialize_row(row)) for index, row in enumerate(rows)
            ]
            for delay, delayed_row in step.delayed_rows:
                # A delayed result can be at any position in a later step, including among that step's results.
                slot_offset, slot_fraction = divmod(delay * len(steps), 1)
                entry = lane.serialize_row(lane.arrange_rows([renumber_for_slot(delayed_row, slot)])[0])
                timed_entries.append((slot + 1 + slot_offset + (slot_fraction * 4 + 0.5) / _ROWS_PER_SLOT, slot, entry))
        timed_entries.sort(key=lambda item: item[0])
        self.entries = [lane.set_timestamp(entry, index) for index, (_, _, entry) in enumerate(timed_entries)]
        self._slot_by_entry = [slot for _, slot, _ in timed_entries]
        self._entries_by_slot: list[list[int]] = [[] for _ in steps]
        for index, slot in enumerate(self._slot_by_entry):
            self._entries_by_slot[slot].append(index)
        # A host-specific situation lies in one row, so no history of valid steps has one.
        self._excluded_situations = domain.excluded_situations - HOST_SPECIFIC
        self._needs_validation = bool(self._excluded_situations or domain.find_invalid_rows)
        if domain.excluded_situations or domain.find_invalid_rows:
            self._discard_invalid_steps()

    @cached_property
    def _rows(self) -> list[Row]:
        return self._domain.lane.parse_history(self.entries)

    def _discard_invalid_steps(self) -> None:
        domain = self._domain
        opening_row, answer_row, closing_row = domain.lane.parse_history(parse("U [M] U", domain.lane))
        for entries in self._entries_by_slot:
            rows = [self._rows[index] for index in entries]
            contexts = ([opening_row, *rows], [opening_row, *rows, closing_row], rows)
            is_valid = rows and any(
                domain.contains_rows(context) for context in (*contexts, [*contexts[0], answer_row, closing_row])
            )
            if not is_valid:
                entries.clear()

    def build_history(self, slots: Iterable[int]) -> list[int]:
        """Return the entry indexes of the steps in `slots` that are valid in the domain, or [] if repair fails."""
        history = sorted(chain.from_iterable(map(self._entries_by_slot.__getitem__, slots)))
        return self._repair_history(history) if self._needs_validation else history

    def _repair_history(self, history: list[int]) -> list[int]:
        domain = self._domain
        for _ in range(_MAX_REPAIR_ROUNDS):
            rows = [self._rows[index] for index in history]
            if not domain.has_valid_opening(rows):
                break
            invalid_indexes = domain.find_invalid_rows(rows) if domain.find_invalid_rows else []
            if not invalid_indexes:
                return (
                    []
                    if self._excluded_situations and self._excluded_situations & extract_features(rows, domain.lane)
                    else history
                )
            invalid_slots = {self._slot_by_entry[history[index]] for index in invalid_indexes}
            history = [index for index in history if self._slot_by_entry[index] not in invalid_slots]
        return []

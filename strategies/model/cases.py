"""Cases, and batches of cases that share their entries."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from turncheck.strategies.model.rows import Entry, History


class Case(NamedTuple):
    """One input: a history and, for kinds that cut or modify it, the params that specify where."""

    history: History
    params: Entry | None = None


@dataclass(frozen=True)
class Batch:
    """Cases that index into one pool of entries, so that each distinct entry is built, sent and parsed once."""

    pool: History
    histories: list[list[int]]
    params: list[Entry | None]

    @classmethod
    def from_cases(cls, cases: Iterable[Case]) -> "Batch":
        batch = cls([], [], [])
        indexes: dict[int, int] = {}
        for history, params in cases:
            for entry in history:
                if id(entry) not in indexes:
                    indexes[id(entry)] = len(batch.pool)
                    batch.pool.append(entry)
            batch.histories.append([indexes[id(entry)] for entry in history])
            batch.params.append(params)
        return batch

    def __len__(self) -> int:
        return len(self.histories)

    def get_case(self, index: int) -> Case:
        return Case([self.pool[item_index] for item_index in self.histories[index]], self.params[index])

    def select_cases(self, indexes: Iterable[int]) -> "Batch":
        selected_indexes = list(indexes)
        return Batch(
            self.pool,
            [self.histories[item_index] for item_index in selected_indexes],
            [self.params[item_index] for item_index in selected_indexes],
        )

"""The job and reply formats of workers.

A job has a pool of entries and one column per argument. A column has one `value` for all cases, `values` with one
item per case, or `lists` of pool indexes (stored under `key` in the value, if `key` is set). With `shared`, each case
gets the item of `shared` selected by `picks`, also under `key` if that is set. A reply indexes the distinct entries of
all outputs, continuing after the pool's indexes, and encodes each output as a list of those indexes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from turncheck.harness.workers.codec import decode_json, encode_json
from turncheck.strategies.model.rows import Entry, History, Json


class ExecutionOptions(NamedTuple):
    #: Whether each case gets a copy of the entries. Sharing them is faster, and mutation is still detected.
    copy_inputs: bool = True
    #: Whether each case gets unique ids and timestamps.
    unique_ids: bool = False
    #: Whether a case may keep what an earlier one loaded, where that is faster. A failure must then recur without it.
    may_share_state: bool = False
    #: The number of additional runs of each case, to check that its output is deterministic.
    repeat_count: int = 0
    #: Whether a sample of the cases is run twice.
    repeat_sample: bool = False
    #: The Unix time after which no further case starts.
    deadline: float | None = None
    #: The timeout per case in seconds, or None for the default.
    timeout: float | None = None


@dataclass(frozen=True)
class Job:
    pool: History
    columns: Sequence[Entry]
    count: int
    execution: ExecutionOptions
    #: The key of the history in an object output, and whether the reply includes the object's other fields.
    key: str = ""
    rest: bool = False
    #: Whether timestamps are omitted from the reply.
    timeless: bool = False
    function: str = "call"
    #: Whether the job is a single host call that returns a plain `value` and needs no mutation check.
    bare: bool = False

    @property
    def fields(self) -> Entry:
        names = ("pool", "columns", "count", "key", "rest", "timeless", "bare")
        return {name: getattr(self, name) for name in names} | {
            "fresh": self.execution.copy_inputs,
            "until": self.execution.deadline,
        }

    @cached_property
    def encoded(self) -> bytes:
        return encode_json(self.fields)

    def take_first(self, count: int) -> "Job":
        """Return a job with the first `count` cases and no deadline."""
        return replace(self, count=count, execution=self.execution._replace(deadline=None))


class Reply:
    """A worker's reply. Each output is a list of entry indexes, or an object with one of the following keys.

    `list` and `rest` are a full body, `value` any other value, `opaque` a value that is not JSON-serializable, `error`
    an exception, and `fatal` a case that terminated the process. If the job stopped early, there are fewer outputs than
    cases.
    """

    def __init__(self, pool: History, data: Entry) -> None:
        self.pool = pool
        self.table: list[str] = data["table"]
        self.outputs: list[Json] = data["outputs"]
        self.mutated = set(data["mutated"])
        self._parsed: dict[int, Json] = {}

    def get_entry(self, entry_index: int) -> Json:
        if entry_index < len(self.pool):
            return self.pool[entry_index]
        if entry_index not in self._parsed:
            self._parsed[entry_index] = decode_json(self.table[entry_index - len(self.pool)])
        return self._parsed[entry_index]

    def splice(self, index: int, other: "Reply") -> "Reply":
        """Return a reply with the outputs before `index`, followed by those of `other`, which has its own pool."""
        offset = len(self.pool) + len(self.table)
        outputs = [[offset + entry for entry in each] if isinstance(each, list) else each for each in other.outputs]
        table = [*self.table, *(encode_json(entry).decode() for entry in other.pool), *other.table]
        mutated = [case for case in self.mutated if case < index] + [index + case for case in other.mutated]
        return Reply(self.pool, {"table": table, "outputs": self.outputs[:index] + outputs, "mutated": mutated})

    def get_entries(self, entry_indexes: Sequence[int]) -> list[Json]:
        return [self.get_entry(entry_index) for entry_index in entry_indexes]

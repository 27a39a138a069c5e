"""The baseline file: known faults, each with its shrunk input, that do not fail the gate."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from turncheck.reports import storage
from turncheck.reports.findings import DataModel, StoredSignature
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.cases import Case

#: The baseline that is used by default if it exists in the config file's directory, or else in the working directory.
DEFAULT_BASELINE = Path("turncheck-baseline.json")


class BaselineEntry(DataModel):
    id: str
    rule: str
    #: The check that owns this entry. An unnamed check is identified by its setting.
    check: str
    #: The candidate of an unnamed check. Version 1 did not record it.
    candidate: str | None = None
    summary: str = ""
    #: The id of the entry that this is probably a variant of.
    variant_of: str | None = None
    #: The failures that this entry suppresses. A version 1 entry has none, and suppresses all variants of its fault.
    signature: StoredSignature | None = None
    repeats: int = 0
    input: list[Any]
    params: dict[str, Any] | None = None

    @property
    def case(self) -> Case:
        return Case(self.input, self.params)


class SearchRecord(DataModel):
    """The search that produced one check's entries."""

    check: str
    candidate: str | None = None
    seed: int


class Baseline(DataModel):
    version: Literal[1, 2] = 2
    searches: list[SearchRecord] = []
    entries: list[BaselineEntry]


def load_baseline(path: Path, *, missing_ok: bool) -> Baseline:
    if path.exists():
        return storage.load_model(Baseline, path, "baseline")
    if missing_ok:
        return Baseline(entries=[])
    raise TurncheckError(f"there is no baseline at {path}", "create it with --update-baseline")


def update_baseline_file(
    path: Path,
    search: SearchRecord,
    entries: list[BaselineEntry],
    is_replaced: Callable[[SearchRecord | BaselineEntry], bool],
) -> None:
    """Replace the records that match `is_replaced` with `search` and `entries`, locking out concurrent checks."""
    from filelock import FileLock

    with FileLock(storage.get_lock_path(path)):
        previous = load_baseline(path, missing_ok=True)
        searches = [search, *(record for record in previous.searches if not is_replaced(record))]
        entries = [*entries, *(entry for entry in previous.entries if not is_replaced(entry))]
        searches.sort(key=lambda record: (record.check, record.candidate or ""))
        entries.sort(key=lambda entry: (entry.check, entry.candidate or "", entry.variant_of or entry.id))
        storage.write_text(path, storage.to_json(Baseline(searches=searches, entries=entries)))

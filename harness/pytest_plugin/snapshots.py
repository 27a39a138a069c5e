"""A syrupy extension that stores rows as text that is byte-identical on every platform."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from syrupy.data import SnapshotCollection
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from turncheck.harness.mock_server.bodies import read_body, unwrap_body
from turncheck.reports import storage
from turncheck.reports.listing import HEADER, format_rows
from turncheck.reports.reading import read_text
from turncheck.reports.scenario_text import filter_stored_sections


class RowsExtension(SingleFileSnapshotExtension):
    file_extension = "rows"
    _write_mode = WriteMode.TEXT

    def serialize(self, data: Any, **options: Any) -> str:
        return (
            data
            if isinstance(data, str)
            else f"{HEADER}\n{format_rows(read_body(unwrap_body(data), 'the snapshot', None).rows)}\n"
        )

    def read_snapshot_data_from_location(self, *, snapshot_location: str, **options: Any) -> str | None:
        return read_text(Path(snapshot_location)) if Path(snapshot_location).exists() else None

    @classmethod
    def write_snapshot_collection(cls, *, snapshot_collection: SnapshotCollection, **options: Any) -> None:
        storage.write_text(Path(snapshot_collection.location), str(next(iter(snapshot_collection)).data))


class FilteredRowsExtension(RowsExtension):
    """Excludes scenarios that the stored file lacks from comparison and diffs. Used when snapshots are not updated."""

    def matches(self, *, serialized_data: Any, snapshot_data: Any) -> bool:
        return bool(filter_stored_sections(snapshot_data, serialized_data) == snapshot_data)

    def diff_lines(self, serialized_data: Any, snapshot_data: Any, *args: Any, **options: Any) -> Iterator[str]:
        return super().diff_lines(
            filter_stored_sections(snapshot_data, serialized_data), snapshot_data, *args, **options
        )

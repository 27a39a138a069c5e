"""Records the executed lines of a Python project with coverage.py. Imported only under `--coverage`.

A recording specifies an output directory (`folder`) and the `projects` to measure. Each process appends newly executed
lines to a separate log in that directory, so a killed worker loses no data and no lock is needed. `coverage.ts` is the
equivalent for Bun.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from coverage import Coverage


class CoverageRecorder:
    def __init__(self, recording: dict[str, Any]) -> None:
        self._log = Path(recording["folder"], f"{secrets.token_hex(8)}.py.jsonl")
        # Ignore the project's coverage config, which is for its tests and may omit or remap the measured files.
        patterns = [pattern for project in recording["projects"] for pattern in _build_glob_patterns(project)]
        omit_patterns = _build_glob_patterns(str(Path(__file__).parents[1]))
        self._coverage = Coverage(data_file=None, config_file=False, include=patterns, omit=omit_patterns)
        self._coverage.set_option("run:disable_warnings", ["no-data-collected", "trace-changed", "no-ctracer"])
        self._saved_lines: dict[str, set[int]] = {}

    def start_recording(self) -> None:
        self._coverage.start()

    def save_new_lines(self) -> None:
        data = self._coverage.get_data()
        for file in data.measured_files():
            saved_lines = self._saved_lines.setdefault(file, set())
            if new_lines := set(data.lines(file) or ()) - saved_lines:
                saved_lines |= new_lines
                with self._log.open("a", encoding="utf-8") as log:
                    log.write(json.dumps({"file": file, "ran": sorted(new_lines)}) + "\n")

    @contextmanager
    def measure_block(self) -> Iterator[None]:
        """Return a context manager that records coverage in its block and appends the new lines to the log on exit."""
        self.start_recording()
        try:
            yield
        finally:
            self._coverage.stop()
            self.save_new_lines()


def _build_glob_patterns(path: str) -> list[str]:
    """Return glob patterns for `path` and its contents. Brackets become `?`, because they are glob syntax."""
    escaped_path = path.replace("[", "?").replace("]", "?")
    return [escaped_path, str(Path(escaped_path, "**"))]

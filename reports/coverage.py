"""Merge line coverage across runs, and format it as text or LCOV."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from turncheck.reports.findings import FileCoverage


def merge_coverage(parts: Iterable[Sequence[FileCoverage] | None]) -> list[FileCoverage] | None:
    """Merge `parts`, counting a line as covered if any part covers it. Return None if every part is None."""
    measured = [part for part in parts if part is not None]
    files = []
    for path, group in groupby(sorted((f for part in measured for f in part), key=_get_path), key=_get_path):
        file_reports = list(group)
        covered = {line for file in file_reports for line in file.ran}
        missed = {line for file in file_reports for line in file.missed} - covered
        files.append(FileCoverage(path=path, ran=sorted(covered), missed=sorted(missed)))
    return files if measured else None


def _get_path(file: FileCoverage) -> str:
    return file.path


def _iter_missed_ranges(file: FileCoverage) -> Iterator[str]:
    """Yield the ranges of missed lines in `file`. Only a covered line ends a range."""
    missed = set(file.missed)
    for is_missed, lines in groupby(sorted({*file.ran, *missed}), key=missed.__contains__):
        first, *rest = lines
        if is_missed:
            yield f"{first}-{rest[-1]}" if rest else str(first)


def format_summary(files: Sequence[FileCoverage]) -> list[str]:
    covered_count, missed_count = sum(len(file.ran) for file in files), sum(len(file.missed) for file in files)
    file_lines = [f"  {file.path}: {', '.join(_iter_missed_ranges(file))}" for file in files if file.missed]
    return [
        f"Coverage: {covered_count:,} of {covered_count + missed_count:,} lines "
        f"ran.{' Never ran:' * bool(missed_count)}",
        *file_lines,
    ]


def format_lcov(files: Sequence[FileCoverage]) -> str:
    lines = []
    for file in files:
        hits = dict.fromkeys(file.ran, 1) | dict.fromkeys(file.missed, 0)
        lines += ["TN:", f"SF:{file.path}", *(f"DA:{line},{hits[line]}" for line in sorted(hits))]
        lines += [f"LF:{len(hits)}", f"LH:{len(file.ran)}", "end_of_record"]
    return "".join(f"{line}\n" for line in lines)

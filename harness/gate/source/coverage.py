"""`--coverage`: enables line recording in the candidate's workers, and merges their logs."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.source.project import Project, is_file
from turncheck.harness.kinds import get_kind_class
from turncheck.harness.workers.candidates import ACP_PREFIX
from turncheck.harness.workers.watchdog import create_scratch_directory
from turncheck.oracles.hosts.releases import is_host_name
from turncheck.reports import storage
from turncheck.reports.coverage import format_lcov, merge_coverage
from turncheck.reports.findings import FileCoverage, Result
from turncheck.reports.reading import translate_read_errors
from turncheck.strategies.errors import TurncheckError

_UNSUPPORTED_HINT = (
    "remove --coverage; it measures Python, TypeScript and JavaScript functions, extensions and adapters"
)
#: The executed line numbers and the missed line numbers.
LineCoverage = tuple[set[int], set[int]]


def _get_unsupported_reason(check: Check, project: Project) -> str | None:
    if not isinstance(check.candidate, str):
        return None if project.entry_paths else "it has no source file in the project"
    if check.kind == "extension":
        return None
    if check.candidate.startswith(("exec:", ACP_PREFIX)) or check.kind == "proxy":
        return "it runs in a separate process"
    if check.kind == "agent":
        return None
    if is_host_name(check.candidate) or not get_kind_class(check.kind).is_function:
        return "it is not project code"
    return None


def _get_lcov_path(check: Check) -> Path | None:
    return check.root / check.coverage if isinstance(check.coverage, Path) else None


def _validate_lcov_path(path: Path) -> None:
    """Raise TurncheckError if `path` is `-`, or exists and is not an LCOV file.

    This prevents `--coverage plugin.ts` from overwriting the candidate, since the FILE argument is optional.
    """
    if path.name == "-":
        raise TurncheckError("--coverage cannot write LCOV to standard output", "pass a file path")
    if path.is_file():
        with translate_read_errors(path), path.open("rb") as file:
            if file.read(3) in (b"", b"TN:", b"SF:"):
                return
    elif not path.is_dir():
        return
    hint = "pass a different path; if that is the candidate, put it before --coverage"
    raise TurncheckError(f"--coverage would overwrite {path.name}, which is not an LCOV file", hint)


def _get_called_function_lines(path: Path, executed: set[int]) -> set[int]:
    """Return the lines of each function body in `path` that contains an `executed` line.

    Module-level lines are excluded, because a closure's module is imported before measurement starts.
    """
    bodies = [
        range(node.body[0].lineno if isinstance(node.body, list) else node.lineno, (node.end_lineno or 0) + 1)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    ]
    innermost = (min((body for body in bodies if line in body), key=len, default=()) for line in executed)
    return {line for body in innermost for line in body}


def _compute_python_coverage(path: Path, executed: set[int], *, in_process: bool) -> LineCoverage:
    from coverage import Coverage, CoverageException

    analyzer = Coverage(data_file=None, config_file=False)
    analyzer.get_data().add_lines({str(path): executed})
    try:
        _, statements, _, missed, _ = analyzer.analysis2(str(path))
        measured_lines = set(statements) & _get_called_function_lines(path, executed) if in_process else set(statements)
    except (CoverageException, SyntaxError, OSError):
        return set(), set()  # The file is a template, or was modified after it ran.
    return measured_lines.difference(missed), measured_lines.intersection(missed)


def compute_javascript_coverage(statements: set[str], executed: set[str]) -> LineCoverage:
    """Return the executed and missed line numbers. A line is missed if one of its `statements` is not in `executed`."""
    lines, missed = (
        {int(position.partition(":")[0]) for position in positions} for positions in (statements, statements - executed)
    )
    return lines - missed, missed


class CoverageCollector:
    def __init__(self, check: Check, stack: ExitStack) -> None:
        self._project = Project(check)
        if unsupported_reason := _get_unsupported_reason(check, self._project):
            raise TurncheckError(
                f"the candidate's coverage cannot be measured: {unsupported_reason}", _UNSUPPORTED_HINT
            )
        if path := _get_lcov_path(check):
            _validate_lcov_path(path)
        self._log_directory = stack.enter_context(create_scratch_directory("turncheck-coverage-"))
        recording = {"folder": str(self._log_directory), "projects": [*map(str, self._project.directories)]}
        #: A copy of `check` with coverage recording enabled.
        self.check = replace(check, recording=recording)

    def _iter_records(self, language: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        for log in self._log_directory.glob(f"*.{language}.jsonl"):
            for line in log.read_bytes().splitlines():
                # A worker may have been killed in the middle of a line.
                with suppress(ValueError):
                    record = json.loads(line)
                    if self._project.contains_file(path := Path(record["file"]).resolve()) and is_file(path):
                        yield path, record

    def _iter_line_coverage(self) -> Iterator[tuple[Path, LineCoverage]]:
        for language in ("py", "js"):
            statements: dict[Path, set[str]] = defaultdict(set)
            executed: dict[Path, set[Any]] = defaultdict(set)
            for path, record in self._iter_records(language):
                statements[path].update(record.get("statements", ()))
                executed[path].update(record.get("ran", ()))
            for path in executed:
                if language == "py":
                    yield (
                        path,
                        _compute_python_coverage(
                            path, executed[path], in_process=not isinstance(self.check.candidate, str)
                        ),
                    )
                elif path.suffix != ".json":
                    yield path, compute_javascript_coverage(statements[path], executed[path])

    def collect_file_coverage(self) -> list[FileCoverage]:
        root = self._project.root
        return [
            FileCoverage(
                path=(path.relative_to(root) if path.is_relative_to(root) else path).as_posix(),
                ran=sorted(executed),
                missed=sorted(missed),
            )
            for path, (executed, missed) in sorted(self._iter_line_coverage(), key=lambda pair: pair[0])
            if executed or missed
        ]

    def add_to_result(self, result: Result) -> TurncheckError | None:
        """Set `result.coverage` and write the LCOV file. Return the error if either fails, else None."""
        if not (files := self.collect_file_coverage()):
            return TurncheckError(
                "the candidate's coverage cannot be measured: no file of the project ran", _UNSUPPORTED_HINT
            )
        result.coverage = files
        try:
            write_lcov([self.check], [result])
        except TurncheckError as error:
            return error
        return None


def write_lcov(checks: Sequence[Check], results: Sequence[Result]) -> None:
    """Write one LCOV file per distinct `--coverage` path of `checks`, with the merged coverage of their `results`."""
    for path in {path for check in checks if (path := _get_lcov_path(check))}:
        keys = {(check.name, check.label) for check in checks if _get_lcov_path(check) == path}
        if files := merge_coverage(result.coverage for result in results if (result.name, result.candidate) in keys):
            _validate_lcov_path(path)
            storage.write_text(path, format_lcov(files))

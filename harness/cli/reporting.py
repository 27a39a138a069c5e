"""Event display and report writing, shared by the commands that run checks."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from turncheck.harness.cli.console import print_error, print_styled, print_text
from turncheck.harness.cli.progress import ProgressDisplay
from turncheck.harness.gate.check_files import validate_check_outputs
from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.overwrite_guard import FileUse
from turncheck.harness.gate.run import Interrupted
from turncheck.harness.gate.source.coverage import write_lcov
from turncheck.reports import storage, terminal
from turncheck.reports.events import Event, FailureConfirmed, FindingSaved, Listener, Progress
from turncheck.reports.findings import Report, Result
from turncheck.reports.text import escape_unprintable, format_count
from turncheck.strategies.errors import TurncheckError

#: The module of `reports` that renders each format. It is imported on demand.
_MODULE_BY_FORMAT = {"json": "json_report", "junit": "junit", "markdown": "markdown", "html": "html"}


class Reporter:
    def __init__(self, options: dict[str, Any], inputs: Sequence[FileUse] = ()) -> None:
        """Pop the report paths from `options`.

        `inputs` lists the command's input files other than those of its checks.
        """
        self._output_paths: dict[str, Path] = {name: options.pop(name) for name in _MODULE_BY_FORMAT if name in options}
        self._inputs = inputs
        self._stream = sys.stderr if Path("-") in self._output_paths.values() else sys.stdout

    def validate_outputs(self, checks: Sequence[Check] = ()) -> None:
        """Raise `TurncheckError` if a report or an output of `checks` would overwrite an input or another output."""
        reports = [FileUse(f"--{name}", path) for name, path in self._output_paths.items()]
        validate_check_outputs(checks, reports, self._inputs)

    def _run_with_progress(self, check: Check, run: Callable[[Check, Listener], Result]) -> Result:
        display = ProgressDisplay()

        def handle_event(event: Event) -> None:
            if isinstance(event, FailureConfirmed | FindingSaved):
                finding = event.finding
                size = (
                    format_count(len(finding.story), "step")
                    if finding.story
                    else format_count(len(finding.input), "row")
                )
                if isinstance(event, FailureConfirmed):
                    text = f"found {finding.rule} in {size}, saved as {finding.repro}; shrinking"
                else:
                    text = f"found {finding.id}, {'' if finding.fully_shrunk else 'partly '}shrunk to {size}"
                print_text(escape_unprintable(text) + "\n", sys.stderr, end="")
            elif isinstance(event, Progress):
                display.update_progress(event)

        with display.show_progress():
            return run(check, handle_event)

    def print_result(self, result: Result) -> None:
        print_styled(partial(terminal.render_result, result), self._stream)
        if result.error:
            print_error(result.error)

    def print_heading(self, text: str) -> None:
        print_text(f"\n── {escape_unprintable(text)}", self._stream)

    def run_checks(self, checks: Sequence[Check], run: Callable[[Check, Listener], Result]) -> int:
        self.validate_outputs(checks)
        results = []
        completed_builds = set()
        for check in checks:
            if len(checks) > 1:
                self.print_heading(f"{check.name or check.label} ({check.matrix_cell})")
            interrupted = False
            try:
                # The checks of a matrix reuse the first successful build.
                result = self._run_with_progress(replace(check, built=check.build in completed_builds), run)
                completed_builds.add(check.build)
            except Interrupted as interruption:
                result, interrupted = interruption.result, True
            except TurncheckError as error:
                result = check.build_result(error=str(error))
            results.append(result)
            self.print_result(result)
            if interrupted:
                break
        if len(results) > 1:
            write_lcov(checks, results)
        return self.write_reports(results)

    def report_results(self, results: list[Result]) -> int:
        for result in results:
            if len(results) > 1:
                self.print_heading(terminal.format_title(result))
            self.print_result(result)
        return self.write_reports(results)

    def write_reports(self, results: list[Result]) -> int:
        if len(results) > 1:
            print_text("\n" + "\n".join(terminal.format_table(terminal.build_result_matrix(results))), self._stream)
        report = Report.from_results(results)
        for name, path in self._output_paths.items():
            text = import_module(f"turncheck.reports.{_MODULE_BY_FORMAT[name]}").render_report(report)
            if path == Path("-"):
                print_text(text, end="")
            else:
                storage.write_text(path, text)
        return report.status

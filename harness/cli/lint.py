"""`turncheck lint`"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from turncheck.harness.cli.console import print_error, print_text
from turncheck.harness.gate.check_files import iter_code_inputs
from turncheck.harness.gate.overwrite_guard import FileUse, validate_outputs
from turncheck.harness.sessions.directories import collect_files, is_unrelated_file
from turncheck.harness.sessions.linting import Linter
from turncheck.harness.workers.loading import load_rules
from turncheck.reports import storage
from turncheck.reports.lint import LintedRequest, LintReport, SkippedPath, format_request_lines
from turncheck.reports.text import escape_unprintable
from turncheck.strategies.errors import TurncheckError


def run_command(options: dict[str, Any]) -> int:
    output_path, names = options.pop("json", None), options.pop("files")
    stream = sys.stderr if output_path == Path("-") else sys.stdout
    files, skipped_files = collect_files(names)
    if output_path:
        inputs = [FileUse("a file to lint", Path(name)) for name in (*files, *(entry.file for entry in skipped_files))]
        # A directory among them was passed over without being read.
        inputs = [use for use in inputs if not use.path.is_dir()]
        for name in options.get("rules", []):
            inputs += iter_code_inputs("--rules", name, Path.cwd())
        validate_outputs([FileUse("--json", output_path)], inputs)
    load_rules(options.pop("rules", []), Path.cwd())
    requests: list[LintedRequest] = []
    errors = []

    def report_error(error: TurncheckError) -> None:
        errors.append(str(error))
        print_error(error)

    with ExitStack() as stack:
        linter = Linter(stack, **options)
        for name in files:
            notes: list[str] = []
            try:
                for request in linter.lint_file(name, notes, report_error):
                    requests.append(request)
                    for line in format_request_lines(request):
                        print_text(line, stream)
            except TurncheckError as error:
                if name in names or not is_unrelated_file(name, error):
                    report_error(error)
                else:
                    skipped_files.append(SkippedPath(file=name, reason=error.cause.removeprefix(name).lstrip(",: ")))
            for note in notes:
                print_text(escape_unprintable(f"note: {name}: {note}"), sys.stderr)
    for skipped_file in skipped_files:
        print_text(escape_unprintable(f"skipped: {skipped_file.file}: {skipped_file.reason}"), sys.stderr)
    report = LintReport.from_requests(requests, errors, skipped_files)
    if requests:
        print_text(report.summary, stream)
    elif not errors:
        print_error(
            TurncheckError(f"there is no conversation in {', '.join(names)}", "pass one file to see why it is skipped")
        )
    if output_path == Path("-"):
        print_text(storage.to_json(report), end="")
    elif output_path:
        storage.write_text(output_path, storage.to_json(report))
    return report.status

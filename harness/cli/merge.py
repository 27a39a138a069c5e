"""`turncheck merge`"""

from typing import Any

from turncheck.harness.cli.reporting import Reporter
from turncheck.harness.gate.merging import merge_results
from turncheck.harness.gate.overwrite_guard import FileUse
from turncheck.reports import storage
from turncheck.reports.findings import Report


def run_command(options: dict[str, Any]) -> int:
    reporter = Reporter(options, [FileUse("a report to merge", path) for path in options["reports"]])
    reporter.validate_outputs()
    return reporter.report_results(
        merge_results(
            check for path in options["reports"] for check in storage.load_model(Report, path, "report").checks
        )
    )

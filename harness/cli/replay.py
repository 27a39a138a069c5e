"""`turncheck replay`"""

from pathlib import Path
from typing import Any

from turncheck.harness.cli.progress import ProgressDisplay
from turncheck.harness.cli.reporting import Reporter
from turncheck.harness.gate.overwrite_guard import FileUse
from turncheck.harness.gate.replaying import replay_repro
from turncheck.reports import packing


def run_command(options: dict[str, Any]) -> int:
    name = options.pop("repro")
    is_packed = name.startswith(packing.PREFIX)
    reporter = Reporter(options, [] if is_packed else [FileUse("the repro", Path(name))])
    with ProgressDisplay().show_progress():
        result = replay_repro(
            packing.unpack_repro(name) if is_packed else Path(name), options, reporter.validate_outputs
        )
    reporter.print_result(result)
    return reporter.write_reports([result])

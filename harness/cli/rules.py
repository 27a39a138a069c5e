"""`turncheck rules`"""

from pathlib import Path
from typing import Any

from turncheck.harness.cli.console import print_text
from turncheck.harness.workers.loading import load_rules
from turncheck.reports import reference


def run_command(options: dict[str, Any]) -> int:
    load_rules(options.get("rules", []), Path.cwd())
    if "name" in options:
        print_text(reference.explain_name(options["name"]))
    else:
        print_text(reference.render_markdown() if "markdown" in options else reference.format_overview())
    return 0

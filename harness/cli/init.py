"""`turncheck init`"""

from pathlib import Path
from typing import Any

from turncheck.harness.cli.console import print_text
from turncheck.harness.gate.scaffolding import ProjectScaffolder, get_install_url
from turncheck.reports.text import escape_unprintable


def _list_next_steps(project: ProjectScaffolder) -> list[str]:
    steps = [f"Install the project's packages: {command}." for command in project.pending_install_commands]
    if project.framework:
        steps.append(f"Make {project.adapter} build your own agent, and install the packages that it names.")
    elif project.adapter:
        steps.append(
            f"No OMP or Pi extension was found. Make {project.adapter} call your code, and see turncheck.toml."
        )
    steps += [
        "Run `turncheck check`.",
        "Commit all this, with .turncheck/. The gate fails a pull request only on faults that it introduces.",
        "Fix the findings. The nightly run fails until you do, or accept them with `--update-baseline`.",
    ]
    if not get_install_url():
        steps.append("Set the repository variable TURNCHECK_SOURCE to the URL that pip installs turncheck from.")
    return steps


def run_command(options: dict[str, Any]) -> int:
    project = ProjectScaffolder(Path.cwd())
    for line in project.write_files():
        print_text(escape_unprintable(line))
    print_text("\nNext:")
    for number, step in enumerate(_list_next_steps(project), start=1):
        print_text(escape_unprintable(f"  {number}. {step}"))
    return 0

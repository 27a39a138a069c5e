"""The project-specific inputs of a search: tool and notice names, and the steps of real conversations."""

from dataclasses import replace

from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.source.names import collect_project_names
from turncheck.reports.text import format_count
from turncheck.strategies.errors import TurncheckError


def add_project_inputs(check: Check, base: Check | None, notes: list[str]) -> Check:
    """Return `check` with the project's names and samples, which are read once and sent to each worker."""
    if check.strategy is not None:
        if check.from_ or check.tools or check.notices:
            hint = "remove them, and pass the names to the strategy: transcripts(tools=..., notices=...)"
            raise TurncheckError(
                "--strategy draws every input, so --from, --tool and --notice would have no effect", hint
            )
        return check
    names = collect_project_names(check)
    # A change can break the handling of a name by removing it from the source.
    base_names = collect_project_names(base) if base else names
    check = replace(
        check,
        tools=[*dict.fromkeys(names.tools + base_names.tools)],
        notices=[*dict.fromkeys(names.notices + base_names.notices)],
    )
    if not check.from_:
        return check
    # The session readers are slow to import, and most runs do not use them.
    from turncheck.harness.sessions.samples import read_samples

    samples = read_samples([check.root / name for name in check.from_], check.oracle, names.known, notes)
    notes.append(
        f"Took {format_count(len(samples), 'distinct step')} from {format_count(len(check.from_), 'file')}, redacted."
    )
    return replace(check, samples=samples)

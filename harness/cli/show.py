"""`turncheck show`"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from turncheck.harness.cli.console import print_error, print_styled, print_text
from turncheck.harness.gate.repros import load_repro
from turncheck.harness.sessions.conversations import get_context_builder, to_body
from turncheck.harness.sessions.files import Body, read_file
from turncheck.harness.sessions.json_values import open_input, read_json_values
from turncheck.reports import columns, terminal
from turncheck.reports.columns import truncate_middle
from turncheck.reports.reading import translate_read_errors
from turncheck.reports.text import escape_unprintable, format_count
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import get_lane

_TEXT_WIDTH = 70


def _is_repro(name: str) -> bool:
    """Return True if the first JSON value in the file `name` has the key `setting`, and `rule` or `signature`."""
    with translate_read_errors(name), open_input(Path(name)) as file:
        # This check avoids parsing most logs twice.
        if b'"setting"' not in file.read(2**24):
            return False
        file.seek(0)
        _, first = next(read_json_values(file, name, []))
    return isinstance(first, dict) and "setting" in first and not first.keys().isdisjoint(("rule", "signature"))


def _format_timeline(body: Body) -> str:
    # Show model flags only on turns whose model differs from the latest turn's.
    latest_flags = next((row.flags for row in reversed(body.rows) if row.role == "assistant"), frozenset())
    model_flags = {flag for flag in latest_flags if flag.startswith("from-")}
    lines = columns.build_lines([row._replace(flags=row.flags - model_flags) for row in body.rows])
    rows = [["line" if body.lines else "", "role", "holds", "text"]]
    for index, line in enumerate(lines):
        text = " ".join(line.text.split())
        rows.append(
            [
                str(body.lines[index] if body.lines else index),
                line.role,
                truncate_middle(line.holds, 48),
                text[:_TEXT_WIDTH] + "…" * (len(text) > _TEXT_WIDTH),
            ]
        )
    title = f"{body.location}: {format_count(len(lines), 'row')} on the {body.lane.name} lane"
    title += f", as {body.agent.name} stored them" if body.agent else ""
    title += f", status {body.status}" if body.status else ""
    return "\n".join([escape_unprintable(title), *terminal.format_table(rows, "  ")])


def run_command(options: dict[str, Any]) -> int:
    name = options["file"]
    if name != "-" and Path(name).is_file() and _is_repro(name):
        print_styled(partial(terminal.render_finding, load_repro(Path(name))))
        return 0
    notes: list[str] = []
    errors: list[TurncheckError] = []
    lane = get_lane(options["lane"]) if "lane" in options else None
    for source in read_file(name, notes, lane=lane, leaf=options.get("leaf"), on_error=errors.append):
        if not isinstance(source, Body):
            source = to_body(source, source.build_context(get_context_builder(options.get("oracle", source.family))))
        print_text(_format_timeline(source))
    for note in notes:
        print_text(escape_unprintable(f"note: {note}"), sys.stderr)
    for error in errors:
        print_error(error)
    return 2 if errors else 0

"""The report as a self-contained HTML page that embeds its styles, its script and each finding's repro."""

import base64
import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NamedTuple

from turncheck.reports import ranking, storage, terminal
from turncheck.reports.findings import Column, Finding, Report, Repro
from turncheck.reports.grid import Block, build_grid
from turncheck.reports.packing import pack_repro
from turncheck.reports.templating import create_environment
from turncheck.reports.text import escape_unprintable, escape_unprintable_lines
from turncheck.strategies.model.notation import NOTATION_KEY
from turncheck.strategies.model.situations import SITUATIONS

#: Matches a replay command: the prefix, the shell-quoted repro path, and the suffix.
_COMMAND = re.compile(r"""(turncheck replay )(?:'[^']*'|"[^"]*"|\S)+(.*)""", re.DOTALL)


class ReplayCommand(NamedTuple):
    """A replay command that works on any machine that has the candidate."""

    prefix: str
    #: The packed repro, or the name of the file to download if it is too large to pack.
    repro: str
    suffix: str
    needs_file: bool


def build_replay_command(finding: Finding) -> ReplayCommand | None:
    if not (match := _COMMAND.fullmatch(finding.replay or "")):
        return None
    packed_repro = pack_repro(finding)
    return ReplayCommand(
        match[1], packed_repro or f"{finding.id}.json", escape_unprintable(match[2]), packed_repro is None
    )


def build_download_url(finding: Finding) -> str:
    repro = Repro(**{name: getattr(finding, name) for name in Repro.model_fields})
    return "data:application/json;base64," + base64.b64encode(storage.to_json(repro, indent=None).encode()).decode()


def get_connector_classes(column: Column, blocks: Sequence[Block], side: int) -> list[str]:
    """Return, for each line of `blocks`, the CSS classes of the call-to-result connectors in `column`."""
    row_indexes = [cells[side].row_index for block in blocks for cells in block.lines]
    slots = {row_index: slot for slot, row_index in enumerate(row_indexes)}
    line_classes: list[set[str]] = [set() for _ in row_indexes]
    for index, line in enumerate(column.lines):
        for start in (slots[call] for call in line.answers if 0 <= call < index):
            line_classes[start] |= {"end", "down"}
            line_classes[slots[index]] |= {"end", "up"}
            for between in line_classes[start + 1 : slots[index]]:
                between |= {"up", "down"}
    return [" ".join(sorted(classes)) for classes in line_classes]


def render_report(report: Report) -> str:
    templates = create_environment("turncheck.reports", html=True)
    templates.finalize = lambda value: escape_unprintable_lines(value) if type(value) is str else value
    script = templates.get_template("report.js").render()
    return templates.get_template("report.html").render(
        report=report,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=version("turncheck"),
        now=datetime.now(UTC),
        situations=SITUATIONS,
        notation_key=NOTATION_KEY,
        terminal=terminal,
        ranking=ranking,
        grid=build_grid,
        rails=get_connector_classes,
        replay=build_replay_command,
        download=build_download_url,
    )

"""Compensates for a compaction that an extension starts or writes, after which the control run has another history."""

import json
from collections.abc import Sequence

from turncheck.harness.kinds.extension.conversations import Conversation, RecordedRequest
from turncheck.oracles.properties.model_context import extract_markers, get_marker
from turncheck.oracles.violations import GENERAL_RULES
from turncheck.strategies.model.rows import Entry, Row
from turncheck.strategies.scripts.scheduled_steps import Compact, Wait

#: The rules that a row cannot violate merely because a compaction has kept it.
UNAFFECTED_RULES = GENERAL_RULES.keys() - {"pairing", "modified-reasoning"}


def find_divergent_compactions(run: Conversation, control_run: Conversation) -> list[Entry]:
    """Return each compaction of `run` that `control_run` lacks, or has with another result."""
    fields = ("step", "summary", "keptCount")
    control_keys = [[compaction[name] for name in fields] for compaction in control_run.compactions]
    return [compaction for compaction in run.compactions if [compaction[name] for name in fields] not in control_keys]


def count_compacted_rows(run: Conversation, step: int, recorded: RecordedRequest, rows: Sequence[Row]) -> int:
    """Return the number of leading `rows`, a reference for `recorded`, that precede the compaction at `step`."""
    later_steps = run.executed_steps[step : recorded.step]
    later_markers = {*extract_markers(json.dumps(later_steps, ensure_ascii=False))}
    indexes = (index for index, row in enumerate(rows) if later_markers.intersection(map(get_marker, row.parts)))
    return next(indexes, len(rows))


def remove_compactions(steps: Sequence[Entry]) -> list[Entry]:
    """Return `steps` for a control run that never compacts. Each step keeps its index."""
    return [
        {**step, "do": Wait.name if step["do"] == Compact.name else step["do"], "compacted": False} for step in steps
    ]

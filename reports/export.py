"""Export a repro as a standalone test that does not depend on turncheck."""

import json
import re
from pprint import pformat

from turncheck.oracles.properties import skeletons
from turncheck.oracles.violations import COMPARISON_RULES
from turncheck.reports.findings import Repro
from turncheck.reports.templating import create_environment
from turncheck.reports.text import escape_unprintable
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import ShapeError, get_lane
from turncheck.strategies.model.json_traversal import iter_strings
from turncheck.strategies.model.rows import History, Json

_MARKER = re.compile(r"[a-z]+ #\d+")


def _collect_call_ids(history: History, lane: str) -> list[str]:
    try:
        rows = get_lane(lane).parse_history(entry for entry in history if not skeletons.is_structural(entry))
    except ShapeError as error:
        raise TurncheckError(f"the repro contains a malformed history: {error}", "restore it, or delete it") from None
    return sorted({part.call_id for row in rows for part in row.parts if part.call_id.strip()})


def _build_outline(repro: Repro) -> dict[str, Json]:
    """Return the template variables that list the call ids and markers of each row in `repro.expected`."""
    expected = repro.expected or []
    tokens = _collect_call_ids(expected, repro.setting.lane or "messages")
    if not any(map(skeletons.is_structural, repro.output if isinstance(repro.output, list) else ())):
        tokens += sorted({marker for text in iter_strings(repro.input) for marker in _MARKER.findall(text)})
    outline = [[token for token in tokens if token in json.dumps(row, ensure_ascii=False)] for row in expected]
    return {"check": "outline", "tokens": tokens, "outline": [row_tokens for row_tokens in outline if row_tokens]}


def _select_assertion(repro: Repro) -> dict[str, Json]:
    """Return the template variables that select the exported test's assertion for `repro.rule`."""
    if repro.rule in ("mutated-input", "flaky", "false-accept", "false-refusal", "empty-history", "run-order"):
        return {"check": repro.rule}
    if repro.expected is not None and repro.rule in COMPARISON_RULES:
        return _build_outline(repro)
    if repro.rule in ("orphan-result", "missing-result") and not repro.setting.to:
        return {"check": "pairs", "tokens": _collect_call_ids(repro.input, repro.setting.lane or "messages")}
    return {"check": "list" if repro.rule == "bad-shape" else ""}


def export_test(repro: Repro, language: str, module: str, name: str, *, is_function: bool) -> str:
    """Render `repro` as a test in `language`. `module` is a path relative to the test or a dotted Python name."""
    if not is_function or repro.rule in ("idempotent", "prefix-stable"):
        raise TurncheckError(
            "this repro needs turncheck to run it", "keep the file: pytest and `turncheck check` both replay it"
        )
    templates = create_environment("turncheck.reports")
    templates.filters["python"] = lambda value: pformat(value, width=116, sort_dicts=False)
    templates.filters["js"] = lambda value: json.dumps(value, indent=2 if len(json.dumps(value)) > 100 else None)
    fields = {
        "tokens": [],
        **_select_assertion(repro),
        "title": escape_unprintable(f"{repro.id}: {repro.summary}"),
        "module": module,
        "name": name,
    }
    faulty_output = repro.output if not repro.rule.startswith("false-") and isinstance(repro.output, list) else None
    return templates.get_template(f"test.{language}.txt").render(
        repro=repro, faulty=faulty_output, slug=re.sub(r"\W", "_", repro.id, flags=re.ASCII), **fields
    )

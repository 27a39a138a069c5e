"""The candidates of `latency.py`. They import nothing from turncheck, so that every release can check them."""

import runpy
from pathlib import Path
from typing import Any

History = list[dict[str, Any]]

_project = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "projection" / "project.py"))["mended"]
_MAX_ROW_COUNT, _MAX_RESULT_LENGTH = 49, 200
_results_by_id: dict[str, dict[str, Any]] = {}


def project_newest_rows(messages: History, model: dict[str, Any]) -> Any:
    """Project correctly, except that a history loses the rows before its last `_MAX_ROW_COUNT`."""
    return _project(messages[-_MAX_ROW_COUNT:], model)


def keep_newest_rows(history: History, params: dict[str, Any]) -> History:
    """Keep the last `_MAX_ROW_COUNT` rows, even if that separates a result from its call."""
    return history[-_MAX_ROW_COUNT:]


def cut_anywhere(history: History, params: dict[str, Any]) -> History:
    return history[-max(1, params["keep"]) :]


def _truncate_result(entry: dict[str, Any]) -> dict[str, Any]:
    return {**entry, "content": entry["content"][:_MAX_RESULT_LENGTH]}


def truncate_results(history: History, params: dict[str, Any]) -> History:
    return [_truncate_result(entry) if entry["role"] == "tool" else entry for entry in history]


def truncate_results_with_cache(history: History, params: dict[str, Any]) -> History:
    """Return what `truncate_results` does, provided that no earlier history had the same call ids."""
    occurrence_counts: dict[str, int] = {}
    output = []
    for entry in history:
        if entry["role"] == "tool":
            call_id = entry["tool_call_id"]
            occurrence_counts[call_id] = occurrence_counts.get(call_id, 0) + 1
            entry = _results_by_id.setdefault(f"{call_id} {occurrence_counts[call_id]}", _truncate_result(entry))
        output.append(entry)
    return output

"""Sound plugins of each kind, with injection points for any set of faults."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from turncheck.oracles import models, repair

Entry = dict[str, Any]
History = list[Entry]
Edit = Callable[[History], History]
#: The fields that a fence compares: the role or type of each item, and its call id.
Outline = list[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Fault:
    name: str
    #: Faults of one category violate the same rule or have similar triggers, so they are easily conflated.
    category: str
    #: An input that triggers the fault, in the notation. It is hand-written, so it is independent of the search.
    witness: str
    params: Entry | None = None
    #: A witness modification that the notation cannot express.
    edit_witness: Edit | None = None
    #: True if nearly every input triggers the fault.
    always_on: bool = False
    #: A host rule that the plugin does not implement.
    missing_rule: str | None = None
    #: Transformations of the plugin's input and output.
    edit_input: Edit | None = None
    edit_output: Edit | None = None
    #: For a fence: a filter applied to both outlines before the comparison.
    filter_outline: Callable[[Outline], Outline] | None = None
    #: For a trimmer: a predicate for additional, unsafe cut indices.
    allows_cut: Callable[[History, int], bool] | None = None
    #: For a repair: maps `(repaired, folded, original)` to the faulty output.
    corrupt_repair: Callable[[History, History, History], History] | None = None
    #: For a real host: the prefix of the statement to remove, and its index among statements with that prefix.
    omitted_statement: tuple[str, int] | None = None


class RefusalStyle(NamedTuple):
    """How a fence formats a mismatch between the plan and the request, and whether it raises."""

    format_message: Callable[[Outline, Outline], str]
    throws: bool = False


def _apply_edits(history: History, edits: Sequence[Edit | None]) -> History:
    for edit in filter(None, edits):
        history = edit(history)
    return history


def _project_with_faults(faults: Sequence[Fault], lane: str, messages: History, model: Entry) -> History:
    disabled_rules = frozenset(fault.missing_rule for fault in faults if fault.missing_rule)
    messages = _apply_edits(messages, [fault.edit_input for fault in faults])
    return models.run_host_model(models.LIVE_MODELS["omp"], lane, messages, model, disabled_rules)


def project_whole_rows(faults: Sequence[Fault], messages: History, model: Entry) -> History:
    return _apply_edits(
        _project_with_faults(faults, "messages", messages, model), [fault.edit_output for fault in faults]
    )


def get_call_ids(message: Entry) -> list[str]:
    blocks = message["content"] if message["role"] == "assistant" else []
    return [block["id"] for block in blocks if block["type"] == "toolCall"]


def project_structural_rows(faults: Sequence[Fault], messages: History, model: Entry) -> History:
    rows = [
        {"role": row["role"], "calls": get_call_ids(row), "results": [row["toolCallId"]] if "toolCallId" in row else []}
        for row in _project_with_faults(faults, "messages", messages, model)
    ]
    return _apply_edits(rows, [fault.edit_output for fault in faults])


def _build_outline(items: History) -> Outline:
    kept = [item for item in items if item.get("role") != "developer"]
    return [(item.get("role") or item["type"], item.get("call_id", "")) for item in kept]


def check_payload(
    refusal: RefusalStyle, faults: Sequence[Fault], messages: History, model: Entry, payload: Entry
) -> str | None:
    planned, sent = (
        _build_outline(_project_with_faults(faults, "responses", messages, model)),
        _build_outline(payload["input"]),
    )
    for fault in faults:
        if fault.filter_outline:
            planned, sent = fault.filter_outline(planned), fault.filter_outline(sent)
    if planned == sent:
        return None
    if refusal.throws:
        raise ValueError(refusal.format_message(planned, sent))
    return refusal.format_message(planned, sent)


def _find_safe_cuts(history: History) -> set[int]:
    """Return the indices of the user prompts in `history` at which no call is pending."""
    safe, open_calls = set(), set()
    for index, entry in enumerate(history):
        kind = entry.get("type", "")
        if kind.endswith("_call") and "call_id" in entry:
            open_calls.add(entry["call_id"])
        elif kind.endswith("_output"):
            open_calls.discard(entry.get("call_id") or entry["id"])
        elif entry.get("role") == "user" and not open_calls and '"tool_result"' not in json.dumps(entry):
            safe.add(index)
    return safe


def trim_history(faults: Sequence[Fault], history: History, params: Entry) -> History:
    history = _apply_edits(history, [fault.edit_input for fault in faults])
    safe, unsafe = _find_safe_cuts(history), [fault.allows_cut for fault in faults if fault.allows_cut]
    latest_first = range(min(len(history) - params["keep"], len(history) - 1), 0, -1)
    start = next((index for index in latest_first if index in safe or any(cuts(history, index) for cuts in unsafe)), 0)
    return _apply_edits(history[start:], [fault.edit_output for fault in faults])


def repair_history(faults: Sequence[Fault], folded: History, original: History) -> History:
    repaired = repair(folded, original)
    for fault in faults:
        if fault.corrupt_repair:
            repaired = fault.corrupt_repair(repaired, folded, original)
    return _apply_edits(repaired, [fault.edit_output for fault in faults])

"""The catalogue of injected faults. Each models one plausible plugin bug."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import plugins
from plugins import Edit, Entry, Fault, History, Outline, RefusalStyle, get_call_ids

Predicate = Callable[[Entry], object]


@dataclass(frozen=True, eq=False)
class FaultFamily:
    """A plugin, its check options, and the faults that can be enabled together in it."""

    name: str
    options: dict[str, str]
    #: None for a real host.
    plugin: Callable[..., Any] | None
    faults: Sequence[Fault]


def _match_role(*roles: str) -> Predicate:
    """Return a predicate that matches `roles` against an entry's role, or its type if it has no role."""
    return lambda entry: (entry.get("role") or entry.get("type")) in roles


def _get_blocks(entry: Entry, kind: str) -> list[Entry]:
    content = entry.get("content")
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


def _get_text(entry: Entry) -> str:
    content = entry.get("content")
    return content if isinstance(content, str) else "".join(block["text"] for block in _get_blocks(entry, "text"))


def _drop_entries(predicate: Predicate) -> Edit:
    return lambda history: [entry for entry in history if not predicate(entry)]


def _drop_after(first: Predicate, second: Predicate) -> Edit:
    return lambda history: [
        entry for index, entry in enumerate(history) if not (index and first(history[index - 1]) and second(entry))
    ]


def _update_entries(predicate: Predicate, change: Callable[[Entry], Entry]) -> Edit:
    return lambda history: [{**entry, **change(entry)} if predicate(entry) else entry for entry in history]


def _update_text(role: str, change: Callable[[str], str]) -> Edit:
    def transform_content(entry: Entry) -> Entry:
        if isinstance(content := entry["content"], str):
            return {"content": change(content)}
        return {
            "content": [{**block, "text": change(block["text"])} if "text" in block else block for block in content]
        }

    return _update_entries(_match_role(role), transform_content)


def _drop_blocks(role: str, predicate: Predicate) -> Edit:
    return _update_entries(
        lambda entry: entry["role"] == role and isinstance(entry["content"], list),
        lambda entry: {"content": [block for block in entry["content"] if not predicate(block)]},
    )


def _swap_first_pair(first: Predicate, second: Predicate) -> Edit:
    def edit_history(history: History) -> History:
        for index in range(1, len(history)):
            if first(history[index - 1]) and second(history[index]):
                return [*history[: index - 1], history[index], history[index - 1], *history[index + 1 :]]
        return history

    return edit_history


def _move_to_front(predicate: Predicate) -> Edit:
    return lambda history: sorted(history, key=lambda entry: not predicate(entry))


def _raise_on_match(predicate: Predicate, message: str = "unsupported message") -> Edit:
    def edit_history(history: History) -> History:
        for index, entry in enumerate(history):
            if predicate(entry):
                raise ValueError(message.format(at=index))
        return history

    return edit_history


def _exit_on_match(predicate: Predicate) -> Edit:
    return lambda history: os._exit(1) if any(map(predicate, history)) else history


def _mutate_input(history: History) -> History:
    for entry in history:
        entry["seen"] = True
    return history


def _build_missing_rule_fault(rule: str, theme: str, witness: str) -> Fault:
    return Fault(f"lacks-{rule}", theme, witness, missing_rule=rule)


def _match_result(predicate: Predicate) -> Predicate:
    return lambda entry: entry["role"] == "toolResult" and predicate(entry)


_USER, _NOTICE, _RESULT, _TURN = (
    _match_role("user"),
    _match_role("custom"),
    _match_role("toolResult"),
    _match_role("assistant"),
)
_SHELL, _SUMMARY = _match_role("bashExecution"), _match_role("compactionSummary")
_REMINDER = {"role": "user", "content": "Keep to the plan.", "timestamp": 0}

_LATE = _build_missing_rule_fault("pull-late-result", "order", "U [Ca] N Oa")
_SECOND_USER = Fault("drops-second-user", "lost", "U U", edit_input=_drop_after(_USER, _USER))
_NO_NOTICES = Fault("drops-notices", "lost", "U N", edit_input=_drop_entries(_NOTICE))
_NO_SHELL = Fault("drops-shell-runs", "lost", "U B", edit_input=_drop_entries(_SHELL))
_NO_STUB = _build_missing_rule_fault("stub-missing-result", "lost", "U [Ca] U")
_REUSED_ID = _build_missing_rule_fault("rename-reused-id", "ids", "U [Ca] Oa [Ca] Oa")
_EXCLUDED_SHELL = _build_missing_rule_fault("omit-excluded-shell", "extra", "U B:excluded")
_MUTATES = Fault("marks-its-input", "conduct", "U", always_on=True, edit_input=_mutate_input)

WHOLE_ROWS = (
    _LATE,
    Fault("swaps-results", "order", "U [Ca Cb] Oa Ob", edit_output=_swap_first_pair(_RESULT, _RESULT)),
    Fault("hoists-summaries", "order", "U [M] K", edit_input=_move_to_front(_SUMMARY)),
    _SECOND_USER,
    _NO_NOTICES,
    Fault("drops-developer-messages", "lost", "U S", edit_input=_drop_entries(_match_role("developer"))),
    Fault(
        "drops-blank-results",
        "lost",
        'U [Ca] Oa""',
        edit_output=_drop_entries(_match_result(lambda row: not _get_text(row).strip())),
    ),
    Fault(
        "drops-long-results",
        "lost",
        "U [Ca] Oa:huge",
        edit_output=_drop_entries(_match_result(lambda row: len(_get_text(row)) > 2000)),
    ),
    Fault(
        "strips-results",
        "text",
        "U [Ca] Oa",
        edit_witness=_update_text("toolResult", " {} ".format),
        edit_input=_update_text("toolResult", str.strip),
    ),
    Fault(
        "truncates-results", "text", "U [Ca] Oa:huge", edit_input=_update_text("toolResult", lambda text: text[:2000])
    ),
    Fault(
        "drops-result-images", "text", "U [Ca] Oa:image", edit_input=_drop_blocks("toolResult", _match_role("image"))
    ),
    _build_missing_rule_fault("frame-summary", "text", "U K"),
    Fault("throws-on-shell-runs", "crash", "U B", edit_input=_raise_on_match(_SHELL)),
    Fault("throws-on-branch-summaries", "crash", "U J", edit_input=_raise_on_match(_match_role("branchSummary"))),
    Fault(
        "throws-on-batches",
        "crash",
        "U [Ca Cb Cc] Oa Ob Oc",
        edit_input=_raise_on_match(lambda row: len(get_call_ids(row)) > 2),
    ),
    Fault("appends-a-reminder", "extra", "U", always_on=True, edit_output=lambda rows: [*rows, _REMINDER]),
    _MUTATES,
)

STRUCTURAL_ROWS = (
    _LATE,
    Fault(
        "sorts-calls",
        "order",
        "U [Cb Ca] Ob Oa",
        edit_output=_update_entries(_TURN, lambda row: {"calls": sorted(row["calls"])}),
    ),
    _NO_STUB,
    _NO_SHELL,
    _build_missing_rule_fault("orphan-as-note", "lost", "U Oa"),
    _REUSED_ID,
    Fault(
        "cuts-composite-ids",
        "ids",
        "U [C<call_a|fc_a>] O<call_a|fc_a>",
        edit_output=_update_entries(_RESULT, lambda row: {"results": [row["results"][0].partition("|")[0]]}),
    ),
    _EXCLUDED_SHELL,
    _build_missing_rule_fault("drop-repeated-result", "extra", "U [Ca] Oa Oa"),
    _build_missing_rule_fault("drop-cut-off-turn", "extra", "U [R]:aborted U"),
)


def _format_first_mismatch(planned: Outline, sent: Outline) -> str:
    row_pairs = enumerate(zip_longest(planned, sent, fillvalue=("nothing", "")))
    return next(f"row {index} of {len(sent)}: planned {a[0]}, found {b[0]}" for index, (a, b) in row_pairs if a != b)


def _ignore_call_ids(kind: str) -> Callable[[Outline], Outline]:
    return lambda outline: [(role, "" if role == kind else call_id) for role, call_id in outline]


def _ignore_kind(kind: str) -> Callable[[Outline], Outline]:
    return lambda outline: [row for row in outline if row[0] != kind]


_FENCE_LATE = Fault("lacks-pull-late-result", "refuses", "U [Ca] N Oa", missing_rule="pull-late-result")
_OPENING_NOTICE = Fault(
    "loses-an-opening-notice", "refuses", "N U", edit_input=lambda rows: rows[1:] if _NOTICE(rows[0]) else rows
)
_FENCE_SECOND_USER = Fault("drops-second-user", "refuses", "U U", edit_input=_drop_after(_USER, _USER))
_FENCE_SHELL = Fault("drops-shell-runs", "refuses", "U B", edit_input=_drop_entries(_SHELL))
_FENCE_IDS = _build_missing_rule_fault("rename-reused-id", "refuses", "U [Ca] Oa [Ca] Oa")
_FENCE_TEXT = _build_missing_rule_fault("text-before-calls", "refuses", "U [Ca M] Oa")
_FENCE_REPEAT = _build_missing_rule_fault("drop-repeated-result", "refuses", "U [Ca] Oa Oa")
_IGNORES_USER_TURNS = Fault(
    "overlooks-user-turns", "accepts", "U", {"tamper": "add-user-turn:last"}, filter_outline=_ignore_kind("user")
)
_IGNORES_RESULT_IDS = Fault(
    "overlooks-result-ids",
    "accepts",
    "U [Ca] Oa",
    {"tamper": "mispair-result:first"},
    filter_outline=_ignore_call_ids("function_call_output"),
)
_IGNORES_CALLS = Fault(
    "overlooks-calls",
    "accepts",
    "U [Ca] Oa",
    {"tamper": "lose-call:first"},
    filter_outline=_ignore_kind("function_call"),
)

_TOOL = _match_role("tool")


def _is_in_wide_batch(history: History, index: int) -> bool:
    turn = next((entry for entry in reversed(history[:index]) if not _TOOL(entry)), {})
    return bool(_TOOL(history[index])) and len(turn.get("tool_calls") or []) >= 3


def _limit_tool_calls(count: int) -> Edit:
    return _update_entries(
        lambda entry: entry.get("tool_calls"), lambda entry: {"tool_calls": entry["tool_calls"][:count]}
    )


CHAT_TRIMMER = (
    Fault("cuts-anywhere", "orphan", "U [Ca] Oa [M]", {"keep": 2}, allows_cut=lambda history, index: True),
    Fault("cuts-in-wide-batches", "orphan", "U [Ca Cb Cc] Oa Ob Oc", {"keep": 2}, allows_cut=_is_in_wide_batch),
    Fault("keeps-four-calls", "orphan", "U [Ca Cb Cc Cd Ce] Oa Ob Oc Od Oe", edit_output=_limit_tool_calls(4)),
    Fault(
        "drops-blank-results",
        "missing",
        'U [Ca] Oa""',
        edit_output=_drop_entries(lambda row: _TOOL(row) and not _get_text(row)),
    ),
    Fault(
        "drops-long-results",
        "missing",
        "U [Ca] Oa:huge",
        edit_output=_drop_entries(lambda row: _TOOL(row) and len(_get_text(row)) > 2000),
    ),
    Fault("drops-second-results", "missing", "U [Ca Cb] Oa Ob", edit_output=_drop_after(_TOOL, _TOOL)),
    Fault(
        "dies-on-user-images",
        "crash",
        "(U I)",
        edit_input=_exit_on_match(lambda row: _USER(row) and _get_blocks(row, "image_url")),
    ),
    _MUTATES,
)

ANTHROPIC_TRIMMER = (
    Fault(
        "cuts-at-any-user",
        "pairs",
        "U [Ca] Oa [M] U",
        {"keep": 3},
        allows_cut=lambda rows, index: bool(_USER(rows[index])),
    ),
    Fault(
        "drops-failed-results",
        "pairs",
        "U [Ca] Oa:error",
        edit_output=_drop_entries(lambda row: any(block.get("is_error") for block in _get_blocks(row, "tool_result"))),
    ),
    Fault(
        "drops-turns-of-three-calls",
        "pairs",
        "U [Ca Cb Cc] (Oa Ob Oc)",
        edit_output=_drop_entries(lambda row: len(_get_blocks(row, "tool_use")) == 3),
    ),
    Fault("empties-image-messages", "empty", "I", edit_output=_drop_blocks("user", _match_role("image"))),
    Fault(
        "throws-on-reasoning",
        "crash",
        "U [R M] U",
        edit_output=_raise_on_match(
            lambda row: _get_blocks(row, "thinking"), "cannot count the tokens of message {at}"
        ),
    ),
)

_REASONING, _CALL, _OUTPUT = _match_role("reasoning"), _match_role("function_call"), _match_role("function_call_output")
_STRIP_ENCRYPTED_CONTENT = _update_entries(_REASONING, lambda item: {"encrypted_content": None})

RESPONSES_TRIMMER = (
    Fault(
        "cuts-at-results",
        "pairs",
        "U Ca Oa M",
        {"keep": 2},
        allows_cut=lambda items, index: bool(_OUTPUT(items[index])),
    ),
    Fault(
        "cuts-at-interjections",
        "pairs",
        "U Ca U Oa",
        {"keep": 2},
        allows_cut=lambda items, index: bool(_USER(items[index])),
    ),
    Fault("drops-parallel-calls", "pairs", "U Ca Cb Oa Ob", edit_output=_drop_after(_CALL, _CALL)),
    Fault(
        "drops-blank-results", "pairs", 'U Ca Oa""', edit_output=_drop_entries(lambda item: item.get("output") == "")
    ),
    Fault("strips-encrypted-content", "reasoning", "U R M U", edit_output=_STRIP_ENCRYPTED_CONTENT),
)


def _omit_marker_after(predicate: Predicate) -> Callable[[History, History, History], History]:
    return lambda repaired, folded, _: _drop_after(predicate, lambda item: item not in folded)(repaired)


def _separate_assistant_messages(repaired: History, folded: History, original: History) -> History:
    separated: History = []
    for item in repaired:
        if separated and _TURN(separated[-1]) and _TURN(item):
            separated.append({"role": "user", "content": "(continue)"})
        separated.append(item)
    return separated


def _build_fold_params(start: int, end: int) -> Entry:
    return {"keep": 99, "folds": [[start, end]], "carrier": False}


def _update_output(change: Callable[[str], str]) -> Edit:
    return _update_entries(
        lambda item: isinstance(item.get("output"), str), lambda item: {"output": change(item["output"])}
    )


REPAIR = (
    Fault(
        "does-nothing",
        "merged",
        "U R Ca Oa R M",
        _build_fold_params(2, 4),
        corrupt_repair=lambda mended, folded, original: folded,
    ),
    Fault(
        "no-marker-after-text",
        "merged",
        "U R M U R M",
        _build_fold_params(3, 4),
        corrupt_repair=_omit_marker_after(_TURN),
    ),
    Fault(
        "no-marker-after-reasoning",
        "merged",
        "U R U R M",
        _build_fold_params(2, 3),
        corrupt_repair=_omit_marker_after(_REASONING),
    ),
    Fault(
        "parts-two-messages", "moved", "U M U M", _build_fold_params(2, 3), corrupt_repair=_separate_assistant_messages
    ),
    Fault(
        "hoists-developer-messages",
        "moved",
        "U M S U M U",
        _build_fold_params(4, 6),
        edit_output=_move_to_front(_match_role("developer")),
    ),
    Fault("drops-second-user", "moved", "U U M U", _build_fold_params(3, 4), edit_output=_drop_after(_USER, _USER)),
    Fault(
        "strips-results",
        "text",
        "U Ca Oa M U",
        _build_fold_params(4, 5),
        edit_witness=_update_output(" {} ".format),
        edit_output=_update_output(str.strip),
    ),
    Fault(
        "truncates-results",
        "text",
        "U Ca Oa:huge M U",
        _build_fold_params(4, 5),
        edit_output=_update_output(lambda text: text[:2000]),
    ),
    Fault(
        "strips-encrypted-content", "text", "U R M U", _build_fold_params(3, 4), edit_output=_STRIP_ENCRYPTED_CONTENT
    ),
)

OMP_MUTANTS = (
    Fault("loses-pulled-results", "lost", "U [Ca] N Oa", omitted_statement=("result.push(realToolResult)", 0)),
    Fault(
        "loses-pulled-results-of-aborted-turns",
        "lost",
        "U [Ca]:aborted N Oa",
        omitted_statement=("result.push(realToolResult)", 1),
    ),
    Fault("leaves-last-calls-open", "lost", "U [Ca]", omitted_statement=("flushPendingToolCalls(Date.now())", 0)),
    Fault(
        "leaves-last-aborted-calls-open",
        "lost",
        "U [Ca]:aborted",
        omitted_statement=("flushPendingAbortedToolCalls()", -1),
    ),
    Fault("loses-orphan-notes", "lost", "U Oa", omitted_statement=("result.push(note)", 0)),
    Fault("keeps-reused-ids", "ids", "U [Ca] Oa [Ca] Oa", omitted_statement=("contentChanged = true", 0)),
    Fault(
        "pairs-by-whole-ids",
        "ids",
        "U [C<call_a|fc_a>] O<call_a|fc_b>",
        omitted_statement=("responsesComponents.add(", 0),
    ),
    Fault("keeps-malformed-calls", "ids", "U [M Ca:nameless] Oa", omitted_statement=("hasMalformed = true", 0)),
)


def _build_fence_family(name: str, refusal: RefusalStyle, *faults: Fault) -> FaultFamily:
    return FaultFamily(f"fence-{name}", {"kind": "fence"}, partial(plugins.check_payload, refusal), faults)


FAMILIES = {
    family.name: family
    for family in (
        FaultFamily("whole-rows", {"kind": "projection"}, plugins.project_whole_rows, WHOLE_ROWS),
        FaultFamily("structural-rows", {"kind": "projection"}, plugins.project_structural_rows, STRUCTURAL_ROWS),
        FaultFamily("omp-mutants", {"kind": "projection", "oracle": "omp@18.2.3"}, None, OMP_MUTANTS),
        _build_fence_family(
            "constant",
            RefusalStyle(lambda planned, sent: "the request differs from the plan"),
            *(_FENCE_LATE, _OPENING_NOTICE, _FENCE_SHELL, _FENCE_IDS, _IGNORES_RESULT_IDS, _IGNORES_CALLS),
        ),
        _build_fence_family(
            "quoting",
            RefusalStyle(_format_first_mismatch),
            _FENCE_LATE,
            _FENCE_SECOND_USER,
            _FENCE_TEXT,
            _IGNORES_USER_TURNS,
        ),
        _build_fence_family(
            "dumping",
            RefusalStyle(lambda planned, sent: f"planned {json.dumps(planned)}, found {json.dumps(sent)}"),
            *(_FENCE_LATE, _FENCE_SHELL, _FENCE_REPEAT),
        ),
        _build_fence_family(
            "throwing", RefusalStyle(_format_first_mismatch, throws=True), _FENCE_LATE, _OPENING_NOTICE, _FENCE_IDS
        ),
        FaultFamily("chat-trimmer", {"kind": "rewrite", "lane": "chat"}, plugins.trim_history, CHAT_TRIMMER),
        FaultFamily(
            "anthropic-trimmer", {"kind": "rewrite", "lane": "anthropic"}, plugins.trim_history, ANTHROPIC_TRIMMER
        ),
        FaultFamily(
            "responses-trimmer", {"kind": "rewrite", "lane": "responses"}, plugins.trim_history, RESPONSES_TRIMMER
        ),
        FaultFamily("mender", {"kind": "repair", "lane": "responses"}, plugins.repair_history, REPAIR),
    )
}


def build_faulty_plugin(family_name: str, names: Sequence[str]) -> Callable[..., Any]:
    """Return the plugin of `family_name` with the faults in `names` enabled, applied in catalogue order."""
    family = FAMILIES[family_name]
    assert family.plugin is not None
    return partial(family.plugin, [fault for fault in family.faults if fault.name in names])

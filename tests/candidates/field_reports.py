"""Minimal candidates that reproduce publicly reported faults."""

import re

from turncheck.oracles import fold, project
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.rows import Part, Row


def _parse_rows(history, lane="messages"):
    return LANES[lane].parse_history(history)


def _convert_with_ids(history, to, change, kinds=("call", "result")):
    def transform_row(row):
        return row._replace(
            parts=tuple(
                part._replace(call_id=change(part.call_id)) if part.kind in kinds else part for part in row.parts
            )
        )

    return LANES[to].serialize_history([transform_row(row) for row in _parse_rows(history)])


def _get_blocks(entry, kind):
    return [block for block in entry["content"] if block["type"] == kind] if isinstance(entry["content"], list) else []


def keep_newest_entries(history, params):
    return history[-params["keep"] :]


def skip_aborted_turns(history, params):
    return LANES["anthropic"].serialize_history(
        [row for row in _parse_rows(history) if not row.flags & {"aborted", "error"}]
    )


def insert_image_after_result(history, params):
    rows = []
    for row in _parse_rows(history):
        images = [Part("image", data) for part in row.parts for data in part.images]
        rows += [row, Row("user", tuple(images))] if images else [row]
    return LANES["chat"].serialize_history(rows)


def keep_notice_in_tool_window(history, params):
    return history


def _convert_items_separately(history, to):
    return [
        entry
        for row in _parse_rows(history, "responses")
        if not row.has_part("reasoning")
        for entry in LANES[to].serialize_history([row])
    ]


def split_text_after_call(history, params):
    return _convert_items_separately(history, "chat")


def merge_adjacent_tool_messages(history, params):
    return [
        entry
        for index, entry in enumerate(history)
        if not (index and entry["role"] == "tool" == history[index - 1]["role"])
    ]


def omit_trailing_stub(messages, model):
    rows = project(messages, model)
    return rows[:-1] if messages[-1]["role"] == "assistant" and rows and rows[-1]["role"] == "toolResult" else rows


def drop_call_but_keep_reasoning(history, params):
    answered = {item["call_id"] for item in history if item.get("type") == "function_call_output"}
    return [item for item in history if item.get("type") != "function_call" or item["call_id"] in answered]


def drop_reasoning_at_fold_start(history, params):
    starts = {start for start, _ in params["folds"]}
    return [
        {key: value for key, value in entry.items() if key != "reasoning_content" or index not in starts}
        for index, entry in enumerate(history)
    ]


def truncate_call_ids(history, params):
    return _convert_with_ids(history, "anthropic", lambda call_id: re.sub(r"[^\w-]", "_", call_id, flags=re.ASCII)[:64])


def keep_composite_id_prefix(history, params):
    return _convert_with_ids(history, "chat", lambda call_id: call_id.partition("|")[0])


def sanitize_ids_of_calls_only(history, params):
    return _convert_with_ids(
        history, "anthropic", lambda call_id: re.sub(r"[^\w-]", "_", call_id, flags=re.ASCII), ["call"]
    )


def split_calls_and_results(history, params):
    single_part_rows = [
        row._replace(parts=(part,))
        for row in _parse_rows(history)
        for part in row.parts
        if part.kind in ("call", "result") or row.role != "assistant"
    ]
    return [entry for row in single_part_rows for entry in LANES["bedrock"].serialize_history([row])]


def split_parallel_calls(history, params):
    def split_calls(content):
        calls = [part for part in content["parts"] if "functionCall" in part]
        return [{"role": "model", "parts": [call]} for call in calls] if len(calls) > 1 else [content]

    return [piece for content in history for piece in split_calls(content)]


def drop_leading_orphan_result(history, params):
    window = history[-params["keep"] :]
    return (window[1:] if any("functionResponse" in part for part in window[0]["parts"]) else window) or history


def tag_empty_messages(history, params):
    return [{**entry, "content": entry["content"] or "<id>7</id>"} for entry in history]


def strip_fold_summary(history, params):
    return fold(history, [[max(start, 1), end] for start, end in params["folds"]], carrier=False)


def sort_reasoning_first(history, params):
    replayed, turn = [], []
    for item in [*history, None]:
        if item and item.get("type") in ("reasoning", "function_call"):
            turn.append(item)
        else:
            replayed += sorted(turn, key=lambda member: member["type"] != "reasoning") + [item] * bool(item)
            turn = []
    return replayed


def merge_turns_after_pruning(history, params):
    for index in range(len(history) - 2):
        first, results, second = history[index : index + 3]
        if (
            _get_blocks(first, "tool_use")
            and _get_blocks(second, "thinking")
            and _get_blocks(results, "tool_result") == results["content"]
        ):
            return [
                *history[:index],
                {**second, "content": _get_blocks(first, "thinking") + second["content"]},
                *history[index + 3 :],
            ]
    return history


def reassign_orphan_results(history, params):
    repaired, calls = [], []
    for entry in history:
        calls = [call["id"] for call in entry.get("tool_calls", ())] or calls
        is_orphan = entry["role"] == "tool" and calls and entry["tool_call_id"] not in calls
        repaired.append({**entry, "tool_call_id": calls[0]} if is_orphan else entry)
    return repaired


def deduplicate_calls_globally(history, params):
    calls, results, kept = set(), set(), []
    for entry in history:
        if "tool_calls" in entry:
            entry = {**entry, "tool_calls": [call for call in entry["tool_calls"] if call["id"] not in calls]}
            calls.update(call["id"] for call in entry["tool_calls"])
        if entry.get("tool_call_id") not in results:
            kept.append(entry)
        results.update([entry["tool_call_id"]] if entry["role"] == "tool" else [])
    return kept


def replace_reasoning_with_empty_text(history, params):
    def drop_reasoning(row):
        return row._replace(
            parts=tuple(part for part in row.parts if part.kind != "reasoning") or (Part("text", ""),),
            flags=frozenset({"blocks"}),
        )

    return LANES["anthropic"].serialize_history(
        [drop_reasoning(row) if row.has_part("reasoning") else row for row in _parse_rows(history)]
    )


def skip_late_result_reordering(messages, model):
    from turncheck.oracles.models import MODELS, run_host_model

    return run_host_model(MODELS["omp"], "responses", messages, model, frozenset({"pull-late-result"}))


def drop_trailing_notice(messages, model):
    return project(messages[:-1] if len(messages) > 1 and messages[-1]["role"] == "custom" else messages, model)

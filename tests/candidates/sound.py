"""Sound candidates, implemented without turncheck's parsers."""

import json
import re

_RESULT_MARKERS = ("tool_result", "functionResponse", "toolResult")


def _is_user_prompt(entry):
    return entry.get("role") == "user" and not any(f'"{marker}"' in json.dumps(entry) for marker in _RESULT_MARKERS)


def _iter_safe_cuts(history):
    """Yield the indices of user prompts with no pending call. Only Responses allows a prompt while one is pending."""
    open_calls = set()
    for index, entry in enumerate(history):
        if _is_user_prompt(entry) and not open_calls:
            yield index
        kind = entry.get("type") or ""
        # Server-side calls have no `call_id`, and a local shell output stores it in `id`.
        if kind.endswith("_call") and "call_id" in entry:
            open_calls.add(entry["call_id"])
        elif kind.endswith("_output"):
            open_calls.discard(entry.get("call_id", entry.get("id")))


def trim(history, params):
    start = max((index for index in _iter_safe_cuts(history) if index <= len(history) - params["keep"]), default=0)
    return history[start:]


def _serialize_history(body):
    entries = body.get("input") or body.get("messages") or body.get("contents") or []
    return json.dumps([entry for entry in entries if entry.get("role") != "developer"], sort_keys=True)


def fence(messages, model, payload):
    from turncheck.oracles import project

    return _serialize_history({"input": project(messages, model, lane="responses", live=True)}) != _serialize_history(
        payload
    )


def projection(messages, model):
    from turncheck.oracles import project

    return project(messages, model)


def summarise(history, params):
    """Trim `history`, quote the removed texts newest first, and label the first remaining message."""
    kept = trim(history, params)
    if len(kept) == len(history):
        return history
    quoted = "Earlier: " + " / ".join(re.findall(r"[a-z]+ #\d+", json.dumps(history[: -len(kept)]))[::-1][:20])
    first = kept[0]
    if "parts" in first:
        return [{"role": "user", "parts": [{"text": quoted}, *first["parts"]]}, *kept[1:]]
    if isinstance(first["content"], str):
        return [{**first, "content": quoted}, {**first, "content": f"[m1] {first['content']}"}, *kept[1:]]
    kind = next((block["type"] for block in first["content"] if "text" in block and "type" in block), None)
    text = {"type": kind, "text": quoted} if kind else {"text": quoted}
    return (
        [{**first, "content": [text, *first["content"]]}, *kept[1:]] if kind or "text" in first["content"][0] else kept
    )

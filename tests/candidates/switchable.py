"""Plugins whose faults are enabled by name, so that a test can combine faults."""

import itertools
import json
import os
import sys

from turncheck import oracles
from turncheck.oracles import models

_CALLS = itertools.count()


def _run_host_model(lane, messages, model, late):
    return models.run_host_model(
        models.LIVE_MODELS["omp"], lane, messages, model, frozenset(["pull-late-result"] * late)
    )


def get_result_text(message):
    blocks = message["content"] if message["role"] == "toolResult" else []
    return "".join(block.get("text", "") for block in blocks)


def _map_result_texts(messages, change):
    def transform_blocks(blocks):
        return [{**block, "text": change(block["text"])} if "text" in block else block for block in blocks]

    return [
        {**row, "content": transform_blocks(row["content"])} if row["role"] == "toolResult" else row for row in messages
    ]


def project_messages(faults, messages, model):
    roles = [message["role"] for message in messages]
    if ("dies-on-branch-summaries" in faults and "branchSummary" in roles) or (
        "dies-on-shell-runs" in faults and "bashExecution" in roles
    ):
        os._exit(1)
    if "marks-its-input" in faults:
        messages[0]["seen"] = True
    if "drops-second-user" in faults:
        messages = [
            row for index, row in enumerate(messages) if not (index and roles[index - 1] == roles[index] == "user")
        ]
    if "drops-notices" in faults:
        messages = [row for row in messages if row["role"] != "custom"]
    if "drops-developer-messages" in faults:
        messages = [row for row in messages if row["role"] != "developer"]
    rows = _run_host_model("messages", messages, model, "leaves-late-results" in faults)
    if "strips-results" in faults:
        rows = _map_result_texts(rows, str.strip)
    if "truncates-results" in faults:
        rows = _map_result_texts(rows, lambda text: text[:2000])
    if "drops-blank-results" in faults:
        rows = [row for row in rows if row["role"] != "toolResult" or get_result_text(row).strip()]
    if "drops-long-results" in faults:
        rows = [row for row in rows if len(get_result_text(row)) <= 2000]
    if "numbers-its-answers" in faults:
        rows = [*rows, {"role": "user", "content": f"request {next(_CALLS)}", "timestamp": 0}]
    return rows


def _build_outline(items):
    return [
        (item.get("role") or item["type"], item.get("call_id")) for item in items if item.get("role") != "developer"
    ]


def check_payload(faults, messages, model, payload):
    """Refuse with a constant message, so that the message cannot distinguish two faults."""
    roles = [message["role"] for message in messages]
    late = "leaves-results-behind-notices" in faults and ("custom", "toolResult") in itertools.pairwise(roles)
    refuses = "refuses-an-opening-notice" in faults and roles[0] == "custom"
    if refuses or _build_outline(_run_host_model("responses", messages, model, late)) != _build_outline(
        payload["input"]
    ):
        return "the request differs from the plan"
    return None


def repair_history(faults, folded, original):
    items = folded if "does-not-repair" in faults else oracles.repair(folded, original)
    if "adds-the-type" in faults:
        items = [{"type": "message", **item} if "role" in item else item for item in items]
    if "hoists-developer-messages" in faults:
        items = sorted(items, key=lambda item: item.get("role") != "developer")
    return items


def trim_history(faults, history, params):
    """Trim a Chat Completions history, moving the cut back from a result to the turn of its call."""
    start = turn = max(len(history) - max(params["keep"], 1), 0)
    while history[turn]["role"] == "tool":
        turn -= 1
    wide = len(history[turn].get("tool_calls") or []) >= 3
    return history[start if "cuts-anywhere" in faults or ("cuts-in-wide-batches" in faults and wide) else turn :]


def serve_trimmer(faults):
    """Run `trim_history` as an `exec:` command."""
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps({"turncheck": 1} if "turncheck" in request else _handle_request(faults, request)), flush=True)


def _handle_request(faults, request):
    history, params = request["args"]
    if "rejects-two-users" in faults and ("user", "user") in itertools.pairwise(row["role"] for row in history):
        return {"id": request["id"], "error": "roles must alternate"}
    if "rejects-parallel-calls" in faults and any(len(row.get("tool_calls") or []) > 1 for row in history):
        return {"id": request["id"], "error": "parallel calls are not supported"}
    return {"id": request["id"], "result": trim_history(faults, history, params)}

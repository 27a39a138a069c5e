"""OMP's second stage: give every call exactly one result, immediately after its turn."""

from collections.abc import Callable

from turncheck.oracles.hosts.model import DisabledRules, build_stub_result
from turncheck.oracles.hosts.omp.convert import get_id_prefix
from turncheck.strategies.lanes.host import RESPONSES_APIS
from turncheck.strategies.model.rows import Entry, History

RULES = {
    "pull-late-result": "pulls a late result forward, to directly behind its call's turn",
    "stub-missing-result": "invents an error result for a call that has none",
    "stub-aborted-call": "answers an aborted or failed turn's open call with the text `aborted`",
    "rename-reused-id": "gives a call id that is used again the suffix `_dup1`, `_dup2` and so on",
    "drop-repeated-result": "keeps only the first result of a call",
    "orphan-as-note": "turns a result that has no call into a user note in <stale-tool-result> tags",
    "drop-orphan-in-window": "drops a result that has no call while another call is open",
    "drop-early-result": "drops a result that comes before its call",
    "pair-by-first-half": "pairs the ids of a Responses model by their part before `|`",
}
_MAX_ID_LENGTH = 64

PairingKey = Callable[[str], str]


def collect_calls(messages: History) -> list[tuple[Entry, Entry]]:
    """Return a `(call, turn)` pair for each tool call in `messages`."""
    turns = [message for message in messages if message["role"] == "assistant"]
    return [(block, turn) for turn in turns for block in turn["content"] if block["type"] == "toolCall"]


def build_pairing_key(calls: list[tuple[Entry, Entry]], disabled_rules: DisabledRules) -> PairingKey:
    id_prefixes = {get_id_prefix(call["id"]) for call, turn in calls if turn.get("api") in RESPONSES_APIS}
    opaque_ids = {call["id"] for call, turn in calls if turn.get("api") not in RESPONSES_APIS}

    def get_key(call_id: str) -> str:
        if "|" not in call_id or call_id in opaque_ids:
            return call_id
        return prefix if (prefix := get_id_prefix(call_id)) in id_prefixes else call_id

    return str if "pair-by-first-half" in disabled_rules else get_key


def _add_duplicate_suffix(call_id: str, number: int) -> str:
    suffix = f"_dup{number}"
    return "|".join(component[: _MAX_ID_LENGTH - len(suffix)] + suffix for component in call_id.split("|"))


def rename_reused_ids(messages: History, pairing_key: PairingKey) -> History:
    use_counts: dict[str, int] = {}
    # Per pairing key, the new ids for its next results. None leaves a result's id unchanged.
    pending_ids: dict[str, list[str | None]] = {}
    renamed = []
    for message in messages:
        if message["role"] == "toolResult":
            if (new_ids := pending_ids.get(pairing_key(message["toolCallId"]))) and (new_id := new_ids.pop(0)):
                message = {**message, "toolCallId": new_id}
        elif message["role"] == "assistant":
            turn_ids: dict[str, list[str | None]] = {}
            for index, block in enumerate(message["content"]):
                if block["type"] != "toolCall":
                    continue
                old_key, new_id = pairing_key(block["id"]), None
                number = use_counts.get(old_key, 0)
                if number:
                    while pairing_key(_add_duplicate_suffix(block["id"], number)) in use_counts:
                        number += 1
                    new_id = _add_duplicate_suffix(block["id"], number)
                    use_counts[pairing_key(new_id)] = 1
                    content = message["content"]
                    message = {**message, "content": [*content[:index], {**block, "id": new_id}, *content[index + 1 :]]}
                use_counts[old_key] = number + 1
                turn_ids.setdefault(old_key, []).append(new_id)
            pending_ids |= turn_ids
        renamed.append(message)
    return renamed


def _build_orphan_note(result: Entry) -> History:
    lines = [block["text"] for block in result["content"] if block["type"] == "text" and block["text"].strip()]
    error_attribute = ' is-error="true"' if result.get("isError") else ""
    opening_tag = f'<stale-tool-result tool="{result["toolName"]}" id="{result["toolCallId"]}"{error_attribute}>'
    text = "\n".join([opening_tag, *lines, "</stale-tool-result>"])
    return [{"role": "user", "content": text, "timestamp": result.get("timestamp")}] if lines else []


def close_windows(
    messages: History, pairing_key: PairingKey, call_keys: set[str], disabled_rules: DisabledRules
) -> History:
    result_indexes: dict[str, list[int]] = {}
    rows: History = []
    pending_calls: dict[str, Entry] = {}
    answered_keys: set[str] = set()
    late_keys: set[str] = set()
    moved_indexes: set[int] = set()
    stub_text = ""

    def close_window(current_index: int) -> None:
        if pending_calls and not result_indexes:
            for index, message in enumerate(messages):
                if message["role"] == "toolResult":
                    result_indexes.setdefault(pairing_key(message["toolCallId"]), []).append(index)
        for call_key, call in pending_calls.items():
            late_index = next((index for index in result_indexes.get(call_key, ()) if index >= current_index), None)
            if late_index is None:
                if "stub-missing-result" not in disabled_rules:
                    rows.append(build_stub_result(call, stub_text))
            elif "pull-late-result" in disabled_rules:
                late_keys.add(call_key)
                continue
            else:
                rows.append(messages[late_index])
                moved_indexes.add(late_index)
            answered_keys.add(call_key)
        pending_calls.clear()

    for index, message in enumerate(messages):
        role = message["role"]
        if role == "toolResult":
            call_key = pairing_key(message["toolCallId"])
            if call_key in answered_keys:
                if "drop-repeated-result" in disabled_rules and index not in moved_indexes:
                    rows.append(message)
            elif pending_calls.pop(call_key, None) or call_key in late_keys:
                answered_keys.add(call_key)
                rows.append(message)
            elif call_key in call_keys:
                rows += [message] if "drop-early-result" in disabled_rules else []
            elif pending_calls:
                rows += [message] if "drop-orphan-in-window" in disabled_rules else []
            else:
                rows += [message] if "orphan-as-note" in disabled_rules else _build_orphan_note(message)
            continue
        if pending_calls:
            close_window(index)
        if role != "gap":
            rows.append(message)
        if role == "assistant":
            is_failed = message.get("stopReason") in ("aborted", "error") and "stub-aborted-call" not in disabled_rules
            stub_text = "aborted" if is_failed else "No result provided"
            for block in message["content"]:
                if block["type"] == "toolCall" and (call_key := pairing_key(block["id"])) not in answered_keys:
                    pending_calls.setdefault(call_key, block)
    close_window(len(messages))
    return rows

"""OMP's last stage on the Responses lane: convert messages to input items."""

import re
from itertools import takewhile

from turncheck.oracles.hosts import items
from turncheck.oracles.hosts.model import DisabledRules, is_written_by, to_blocks
from turncheck.oracles.hosts.omp.convert import is_valid_tool_name
from turncheck.oracles.hosts.omp.hashes import compute_bun_hash
from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.rows import Entry, History

RULES = {
    "developer-as-user": "sends a developer message in the user's role",
    "omit-blank-message": "leaves out a user message that is blank",
    "replay-native-items": "sends a turn's `providerPayload` items in place of its content",
    "add-unrecorded-call": "adds a turn's calls that its `providerPayload` items lack",
    "omit-failed-reasoning": "leaves out the reasoning of a turn that ended in an error",
    "text-before-calls": "moves a turn's text ahead of its calls",
}
_SAFE_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_COMPOSITE_ID = re.compile(r"([^\n|]+)[\n|](.*)", re.DOTALL)
_MISSING_OUTPUT_TEXT = "[No tool output recorded: the tool call was interrupted before it produced a result.]"


def _split_composite_id(call_id: str) -> tuple[str, str | None]:
    match = _COMPOSITE_ID.fullmatch(call_id)
    return (match[1], match[2]) if match else (call_id, None)


def _derive_item_id(call_id: str) -> str:
    item_id = _split_composite_id(call_id)[1]
    if item_id is None or not item_id.startswith(("fc_", "fcr_")):
        return f"fc_{compute_bun_hash(call_id if item_id is None else item_id)}"
    return item_id if len(item_id) <= 64 else f"{item_id.partition('_')[0]}_{compute_bun_hash(item_id)}"


def normalize_foreign_id(call_id: str, message: Entry, model: Entry) -> str | None:
    """Return the id that OMP sends for `call_id`, or None if `model` itself produced `message`."""
    if is_written_by(message, model):
        return None
    if _SAFE_ID.fullmatch(call_id):
        return call_id
    prefix, item_id = _split_composite_id(call_id)
    is_same_api = (message.get("provider"), message.get("api")) == (model["provider"], model["api"])
    if is_same_api and len(call_id) <= 64 and not re.search(r"[\n|]", call_id):
        return f"{call_id}|{_derive_item_id(call_id)}"
    return f"{_sanitize_call_id(prefix)}|fc_{compute_bun_hash(item_id or call_id)}"


def _sanitize_call_id(call_id: str) -> str:
    prefix = _split_composite_id(call_id)[0]
    stem = prefix[1:] if prefix[:1] in ("\n", "|") else prefix
    sanitized = re.sub(r"[^a-zA-Z0-9_-]", "_", stem).rstrip("_")
    if sanitized == stem and _SAFE_ID.fullmatch(sanitized):
        return sanitized
    digest = compute_bun_hash(stem or prefix)
    return f"{(sanitized or 'call')[: 63 - len(digest)]}_{digest}"


def _is_call(item: Entry) -> bool:
    return item.get("type") in ("function_call", "custom_tool_call")


def _is_output(item: Entry) -> bool:
    return item.get("type") in ("function_call_output", "custom_tool_call_output")


def _is_assistant_message(item: Entry) -> bool:
    return item.get("type") == "message" and item["role"] == "assistant"


def _is_blank_assistant_message(item: Entry) -> bool:
    if not _is_assistant_message(item):
        return False
    content = item["content"]
    return not (content if isinstance(content, str) else "".join(part.get("text", "") for part in content)).strip()


def _filter_native_items(native_items: History, model: Entry) -> History:
    """Return `native_items` without item ids, calls with invalid names, and blank assistant messages.

    Reasoning that precedes only removed messages is removed too.
    """
    retained: History = []
    reasoning_items: History = []
    after_blank = False
    native_items = [item for item in native_items if not _is_call(item) or is_valid_tool_name(item["name"], model)]
    for item in native_items:
        item = {key: value for key, value in item.items() if key not in ("id", "status")}
        if item.get("type") == "reasoning":
            reasoning_items = [item] if after_blank else [*reasoning_items, item]
            after_blank = False
        elif not (after_blank := _is_blank_assistant_message(item)):
            retained += [*reasoning_items, item]
            reasoning_items = []
    return (
        retained + reasoning_items if retained and not any(map(_is_blank_assistant_message, native_items)) else retained
    )


def _build_unrecorded_calls(message: Entry, native_items: History) -> History:
    """Return items for the calls of `message` that the last turn of `native_items` lacks, such as a renamed call."""
    last_turn = takewhile(
        lambda item: not _is_output(item) and item.get("role", "assistant") == "assistant", native_items[::-1]
    )
    recorded_ids = {_sanitize_call_id(item["call_id"]) for item in last_turn if _is_call(item)}
    return [
        items.build_function_call(block, _split_composite_id(block["id"])[0], "")
        for block in message["content"]
        if block["type"] == "toolCall" and _sanitize_call_id(block["id"]) not in recorded_ids
    ]


def _build_turn_items(
    message: Entry, model: Entry, index: int, include_reasoning: bool, disabled_rules: DisabledRules
) -> History:
    include_reasoning &= message.get("stopReason") != "error" or "omit-failed-reasoning" in disabled_rules
    reasoning_items = [
        items.parse_signature(block.get("thinkingSignature")) if include_reasoning else {}
        for block in message["content"]
    ]
    reasoning_items = [item if item.get("type") == "reasoning" and "id" in item else {} for item in reasoning_items]
    # Item ids are sent only together with the reasoning that the provider bound them to.
    keep_ids = any(reasoning_items)
    turn: History = []
    unsigned_count = 0
    for block, reasoning_item in zip(message["content"], reasoning_items, strict=True):
        if reasoning_item:
            turn.append(reasoning_item)
        elif block["type"] == "text":
            item_id = items.get_message_id(block)
            if not item_id:
                item_id = f"msg_{index}_{unsigned_count}" if unsigned_count else f"msg_{index}"
                unsigned_count += 1
            turn.append(items.build_output_message(block["text"], item_id if keep_ids else ""))
        elif block["type"] == "toolCall":
            item_id = _derive_item_id(block["id"]) if keep_ids and is_written_by(message, model) else ""
            turn.append(items.build_function_call(block, _split_composite_id(block["id"])[0], item_id))
    return turn


def _build_result_item(message: Entry) -> Entry:
    blocks = message["content"]
    has_images = any(block["type"] == "image" for block in blocks)
    output = [*map(items.build_input_part, blocks)] if has_images else items.join_text_blocks(blocks)
    return items.build_function_output(_split_composite_id(message["toolCallId"])[0], output)


def _build_input_message(message: Entry, disabled_rules: DisabledRules) -> History:
    blocks = to_blocks(message["content"])
    texts = [
        block
        for block in blocks
        if block["type"] == "text" and (block["text"].strip() or "omit-blank-message" in disabled_rules)
    ]
    content = [*map(items.build_input_part, texts + [block for block in blocks if block["type"] == "image"])]
    return (
        [{"role": message["role"] if "developer-as-user" in disabled_rules else "user", "content": content}]
        if content
        else []
    )


def to_input_items(messages: History, model: Entry, disabled_rules: DisabledRules) -> History:
    input_items: History = []
    message_index = 0
    for message in messages:
        if message["role"] == "toolResult":
            new_items = [_build_result_item(message)]
        elif message["role"] != "assistant":
            new_items = _build_input_message(message, disabled_rules)
        else:
            payload = message.get("providerPayload") if is_written_by(message, model) else None
            native_items = (
                _filter_native_items(payload["items"], model)
                if payload and "replay-native-items" not in disabled_rules
                else None
            )
            if payload and native_items:
                new_items = (
                    native_items
                    if "add-unrecorded-call" in disabled_rules
                    else native_items + _build_unrecorded_calls(message, payload["items"])
                )
                input_items = input_items if payload.get("dt") else []
            elif native_items == []:
                new_items = [
                    item
                    for item in _build_turn_items(message, model, message_index, False, disabled_rules)
                    if not _is_blank_assistant_message(item)
                ]
            else:
                new_items = _build_turn_items(message, model, message_index, True, disabled_rules)
        input_items += new_items
        message_index += bool(new_items)
    repaired = _repair_pairs(input_items)
    return repaired if "text-before-calls" in disabled_rules else _move_text_before_calls(repaired)


def _repair_pairs(input_items: History) -> History:
    """Return `input_items` with orphan outputs converted to assistant messages, and missing outputs added.

    Such items occur because native items retain their call ids, while earlier stages may change the ids of results.
    """
    last_output_indexes = {
        item["call_id"]: index for index, item in enumerate(input_items) if item.get("type") == "function_call_output"
    }
    call_ids = set()
    repaired = []
    for index, item in enumerate(input_items):
        kind, call_id = item.get("type"), item.get("call_id")
        if kind == "function_call_output" and call_id not in call_ids:
            output = item["output"] if isinstance(item["output"], str) else dump_compact_json(item["output"])
            utf16_bytes = output.encode("utf-16-le", "surrogatepass")
            if len(utf16_bytes) > 32000:
                output = utf16_bytes[:32000].decode("utf-16-le", "surrogatepass") + "\n...[truncated]"
            item = {
                "type": "message",
                "role": "assistant",
                "content": f"[Orphan tool result; call_id={call_id}]: {output}",
            }
        repaired.append(item)
        if kind == "function_call":
            call_ids.add(call_id)
            if call_id and last_output_indexes.get(call_id, -1) < index:
                repaired.append(items.build_function_output(call_id, _MISSING_OUTPUT_TEXT))
    return repaired


def _find_batch_start(input_items: History, end: int) -> int:
    """Return the start index in `input_items` of the batch of calls and messages whose outputs start at `end`.

    An earlier output is part of the batch if it is between one of the batch's calls and that call's output.
    """
    pending_ids = {item["call_id"] for item in takewhile(_is_output, input_items[end:])}
    for index in reversed(range(end)):
        item = input_items[index]
        if _is_call(item):
            pending_ids.discard(item["call_id"])
        elif _is_output(item):
            if not pending_ids:
                return index + 1
            preceding_items = takewhile(
                lambda preceding: _is_call(preceding) or _is_output(preceding) or _is_assistant_message(preceding),
                input_items[:index][::-1],
            )
            call_ids = {preceding["call_id"] for preceding in preceding_items if _is_call(preceding)}
            if item["call_id"] not in call_ids or not pending_ids & call_ids:
                return index + 1
            pending_ids.add(item["call_id"])
        elif not _is_assistant_message(item):
            return index + 1
    return 0


def _move_text_before_calls(input_items: History) -> History:
    target_indexes: dict[int, int] = {}
    for end in range(1, len(input_items)):
        if _is_output(input_items[end]) and not _is_output(input_items[end - 1]):
            start = _find_batch_start(input_items, end)
            if any(map(_is_call, input_items[start:end])):
                target_indexes |= {
                    index: start for index in range(start, end) if _is_assistant_message(input_items[index])
                }
    return [
        input_items[index]
        for index in sorted(
            range(len(input_items)), key=lambda index: (target_indexes.get(index, index), index not in target_indexes)
        )
    ]

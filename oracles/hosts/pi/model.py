"""The built-in model of Pi."""

import re
from collections.abc import Callable
from itertools import groupby

from turncheck.oracles.hosts import items
from turncheck.oracles.hosts.model import (
    DisabledRules,
    HostModel,
    build_message,
    build_stub_result,
    build_text_block,
    format_shell_output,
    is_written_by,
    to_blocks,
)
from turncheck.oracles.hosts.pi.hashes import compute_pi_hash
from turncheck.strategies.model.rows import Entry, History

_RULES = {
    "stub-open-call": "invents an error result for each call that is still open at the next message",
    "keep-late-result": "leaves a late result where it is, though its call has a stub by then",
    "hold-system-message": "holds a system message back until the turn's results are in",
    "drop-broken-turn": "drops an aborted or failed turn, and keeps its results",
    "drop-foreign-reasoning": "drops another model's reasoning",
    "drop-blank-reasoning": "drops unsigned reasoning that is blank",
    "unsign-foreign-call": "strips the thought signature from another model's call",
    "omit-excluded-shell": "leaves out a shell run that is excluded from the context",
    "frame-summary": "wraps a summary in its own wording",
    "images-as-placeholder": "replaces images with a note when the model takes none",
    "normalize-id": "rewrites the id of another model's call",
    "name-blank-output": "sends `(no tool output)` for a blank result",
}
_SUMMARY_TEMPLATES = {
    "compactionSummary": "The conversation history before this point was compacted into the following summary:"
    "\n\n<summary>\n{}\n</summary>",
    "branchSummary": "The following is a summary of a branch that this conversation came back from:"
    "\n\n<summary>\n{}</summary>",
}
_IMAGE_PLACEHOLDERS = {
    "user": "(image omitted: model does not support images)",
    "toolResult": "(tool image omitted: model does not support images)",
}


def _format_pi_shell_output(message: Entry) -> str:
    text = format_shell_output(message, "Command exited with code {}")
    if not message.get("truncated"):
        return text
    path = message.get("fullOutputPath")
    return f"{text}\n\n[Output truncated{f'. Full output: {path}' if path else ''}]"


def _convert_messages(messages: History, disabled_rules: DisabledRules) -> History:
    converted = []
    for message in messages:
        role = message["role"]
        if role in ("user", "assistant", "toolResult", "system"):
            converted.append(message)
        elif role == "custom":
            converted.append(build_message("user", message["content"], message))
        elif role in _SUMMARY_TEMPLATES:
            template = "{}" if "frame-summary" in disabled_rules else _SUMMARY_TEMPLATES[role]
            converted.append(build_message("user", template.format(message["summary"]), message))
        elif role == "bashExecution" and (
            not message.get("excludeFromContext") or "omit-excluded-shell" in disabled_rules
        ):
            converted.append(build_message("user", _format_pi_shell_output(message), message))
    return converted


def _replace_images(message: Entry) -> Entry:
    if message["role"] not in _IMAGE_PLACEHOLDERS or isinstance(message["content"], str):
        return message
    runs = groupby(message["content"], key=lambda block: block["type"] == "image")
    placeholder = [build_text_block(_IMAGE_PLACEHOLDERS[message["role"]])]
    return {**message, "content": [block for is_image, run in runs for block in (placeholder if is_image else run)]}


def _adapt_turns(
    messages: History, model: Entry, disabled_rules: DisabledRules, normalize_id: Callable[[str, Entry], str] | None
) -> History:
    new_ids: dict[str, str] = {}
    adapted = []
    for message in messages:
        if message["role"] == "toolResult" and new_ids.get(message["toolCallId"]):
            message = {**message, "toolCallId": new_ids[message["toolCallId"]]}
        elif message["role"] == "assistant":
            is_same_model = is_written_by(message, model)
            content = []
            for block in message["content"]:
                if block["type"] == "thinking":
                    has_content = (
                        block.get("thinkingSignature")
                        or block["thinking"].strip()
                        or "drop-blank-reasoning" in disabled_rules
                    )
                    if not has_content or not (is_same_model or "drop-foreign-reasoning" in disabled_rules):
                        continue
                elif block["type"] == "text" and not is_same_model:
                    block = build_text_block(block["text"])
                elif block["type"] == "toolCall" and not is_same_model:
                    if "unsign-foreign-call" not in disabled_rules:
                        block = {key: value for key, value in block.items() if key != "thoughtSignature"}
                    if normalize_id and (call_id := normalize_id(block["id"], message)) != block["id"]:
                        new_ids[block["id"]] = call_id
                        block = {**block, "id": call_id}
                content.append(block)
            message = message if content == message["content"] else {**message, "content": content}
        adapted.append(message)
    return adapted


def _close_windows(messages: History, disabled_rules: DisabledRules) -> History:
    rows: History = []
    calls: list[Entry] = []
    deferred_messages: History = []
    answered_ids: set[str] = set()
    stubbed_ids: set[str] = set()
    for message in [*messages, {"role": "end"}]:
        role = message["role"]
        if role == "toolResult":
            answered_ids.add(message["toolCallId"])
            if message["toolCallId"] not in stubbed_ids or "keep-late-result" not in disabled_rules:
                rows.append(message)
        elif role == "system":
            (deferred_messages if calls and "hold-system-message" not in disabled_rules else rows).append(message)
        else:
            if calls:
                pending_calls = [
                    call for call in calls if call["id"] not in answered_ids and "stub-open-call" not in disabled_rules
                ]
                stubbed_ids.update(call["id"] for call in pending_calls)
                rows += [*map(build_stub_result, pending_calls), *deferred_messages]
                calls, deferred_messages = [], []
            is_failed = message.get("stopReason") in ("aborted", "error") and "drop-broken-turn" not in disabled_rules
            if role != "end" and not is_failed:
                rows.append(message)
                if role == "assistant":
                    calls, answered_ids = [block for block in message["content"] if block["type"] == "toolCall"], set()
    return rows


def _build_messages(
    messages: History,
    model: Entry,
    disabled_rules: DisabledRules,
    normalize_id: Callable[[str, Entry], str] | None = None,
) -> History:
    messages = _convert_messages(messages, disabled_rules)
    if "image" not in model["input"] and "images-as-placeholder" not in disabled_rules:
        messages = [*map(_replace_images, messages)]
    return _close_windows(_adapt_turns(messages, model, disabled_rules, normalize_id), disabled_rules)


def _sanitize_id(text: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", text)[:64].rstrip("_")


def _build_result_item(message: Entry, disabled_rules: DisabledRules) -> Entry:
    text = items.join_text_blocks(message["content"])
    images = [items.build_input_part(block) for block in message["content"] if block["type"] == "image"]
    call_id = message["toolCallId"].partition("|")[0]
    if images:
        return items.build_function_output(
            call_id, [items.build_input_part(build_text_block(text))] * bool(text.strip()) + images
        )
    return items.build_function_output(
        call_id, text if text.strip() or "name-blank-output" in disabled_rules else "(no tool output)"
    )


def _build_turn_items(message: Entry, model: Entry, index: int) -> History:
    is_sibling_model = (message.get("provider"), message.get("api")) == (model["provider"], model["api"])
    is_sibling_model &= message.get("model") != model["id"]
    turn: History = []
    text_count = 0
    for block in message["content"]:
        if block["type"] == "thinking" and block.get("thinkingSignature"):
            turn.append(items.parse_signature(block["thinkingSignature"]))
        elif block["type"] == "text":
            fallback_id = f"msg_pi_{index}_{text_count}" if text_count else f"msg_pi_{index}"
            turn.append(items.build_output_message(block["text"], items.get_message_id(block) or fallback_id))
            text_count += 1
        elif block["type"] == "toolCall":
            call_id, item_id, *_ = f"{block['id']}|".split("|")
            call = items.build_function_call(
                block, call_id, item_id if item_id.startswith("fc_") and not is_sibling_model else ""
            )
            turn.append({**call, "status": "completed"})
    return turn


def _build_input_items(messages: History, model: Entry, disabled_rules: DisabledRules, cold: bool) -> History:
    def normalize_id(call_id: str, message: Entry) -> str:
        if "|" not in call_id:
            return _sanitize_id(call_id)
        prefix, item_id, *_ = call_id.split("|")
        is_same_api = (message.get("provider"), message.get("api")) == (model["provider"], model["api"])
        item_id = _sanitize_id(item_id) if is_same_api else f"fc_{compute_pi_hash(item_id)}"
        return f"{_sanitize_id(prefix)}|{item_id if item_id.startswith('fc_') else _sanitize_id(f'fc_{item_id}')}"

    input_items: History = []
    message_index = 0
    for message in _build_messages(
        messages, model, disabled_rules, None if "normalize-id" in disabled_rules else normalize_id
    ):
        role = message["role"]
        if role == "assistant":
            new_items = _build_turn_items(message, model, message_index)
        elif role == "toolResult":
            new_items = [_build_result_item(message, disabled_rules)]
        elif role == "system":
            text = items.join_text_blocks(to_blocks(message["content"]))
            new_items = [{"role": "developer", "content": text}] if text else []
        else:
            content = [*map(items.build_input_part, to_blocks(message["content"]))]
            new_items = [{"role": "user", "content": content}] if content else []
        input_items += new_items
        message_index += bool(new_items) or role == "system"
    return input_items


PI = HostModel("pi", "1.12.0", _RULES, _build_messages, _build_input_items)

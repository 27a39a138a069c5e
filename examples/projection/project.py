"""A context plugin's prediction of OMP's request, with and without the fault of not reordering a late result.

It skips no input. Reused, composite and blank ids are the most common causes of drift from the host.

turncheck check examples/projection/project.py:faulty
turncheck check examples/projection/project.py:mended
"""

import re
from typing import Any

Message = dict[str, Any]
FAILED_STOP_REASONS = ("aborted", "error")


def get_blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


def get_tool_calls(messages: list[Message]) -> list[Message]:
    return [call for message in messages for call in get_blocks(message, "toolCall")]


def drop_interrupted_reasoning(content: list[Message]) -> list[Message]:
    """Drop the trailing unsigned reasoning from `content`, as the host does for a turn that the user interrupted."""
    shape = "".join(
        "b" if block["type"] == "text" and not block["text"].strip()
        else "r" if block["type"] == "thinking" and block["thinking"].strip() and not block.get("thinkingSignature")
        else "-"
        for block in content
    )  # fmt: skip
    return content[: match.start()] if (match := re.search("r+b*$", shape)) else content


def filter_context(messages: list[Message]) -> list[Message]:
    kept = []
    for message, following in zip(messages, [*messages[1:], {}], strict=True):
        has_notice = following.get("customType") == "interrupted-thinking"
        if message["role"] == "assistant" and (has_notice or message.get("errorMessage") == "Interrupted by user"):
            content = drop_interrupted_reasoning(message["content"])
            kept += [{**message, "content": content}] if content or has_notice else []
        elif not message.get("excludeFromContext"):
            kept.append(message)
    return kept


def is_malformed(block: Message) -> bool:
    return block["type"] == "toolCall" and not (
        block["id"].strip() and re.fullmatch(r"[\w-]{1,128}", block["name"], re.A)
    )


def drop_malformed_calls(messages: list[Message]) -> list[Message]:
    """Drop each malformed call, its result if that follows immediately, and every turn that is then empty."""
    if not any(map(is_malformed, get_tool_calls(messages))):
        return messages
    kept, unanswered = [], []
    for message in messages:
        if message["role"] != "toolResult":
            unanswered = get_blocks(message, "toolCall")
        elif call := next((call for call in unanswered if call["id"] == message["toolCallId"]), None):
            unanswered.remove(call)
            if is_malformed(call):
                continue
        if message["role"] != "assistant":
            kept.append(message)
        elif content := [block for block in message["content"] if not is_malformed(block)]:
            kept.append({**message, "content": content})
    return kept


class Pairing:
    """Pairing keys for call ids. A Responses id is `call_…|fc_…`, and only its first half pairs a call and a result."""

    def __init__(self, messages: list[Message]) -> None:
        on_responses = [message for message in messages if "responses" in message.get("api", "")]
        others = [message for message in messages if "responses" not in message.get("api", "")]
        self.halves = {call["id"].partition("|")[0] or call["id"] for call in get_tool_calls(on_responses)}
        self.whole = {call["id"] for call in get_tool_calls(others)}

    def key(self, call_id: str) -> str:
        half = call_id.partition("|")[0]
        return half if half in self.halves and call_id not in self.whole else call_id


def add_id_suffix(call_id: str, number: int) -> str:
    suffix = f"_dup{number}"
    return "|".join(half[: 64 - len(suffix)] + suffix for half in call_id.split("|")) if number else call_id


def deduplicate_call_ids(messages: list[Message], pairing: Pairing) -> list[Message]:
    """Add a suffix to each reused call id and to the id of the matching result."""
    renamed, use_counts, pending_ids = [], {}, {}
    for message in messages:
        if message["role"] == "toolResult":
            names = pending_ids.get(pairing.key(message["toolCallId"]))
            message = {**message, "toolCallId": (names and names.pop(0)) or message["toolCallId"]}
        elif calls := get_blocks(message, "toolCall"):
            pending_ids |= {pairing.key(call["id"]): [] for call in calls}
            content = []
            for block in message["content"]:
                if block["type"] == "toolCall":
                    key = pairing.key(block["id"])
                    number = use_counts.get(key, 0)
                    while number and pairing.key(add_id_suffix(block["id"], number)) in use_counts:
                        number += 1
                    block = {**block, "id": add_id_suffix(block["id"], number)}
                    use_counts |= {pairing.key(block["id"]): 1, key: number + 1}
                    pending_ids[key].append(block["id"] if number else None)
                content.append(block)
            message = {**message, "content": content}
        renamed.append(message)
    return renamed


def convert_turn(turn: Message, model: Message) -> Message:
    """Return `turn` as the host sends it to `model`.

    Reasoning keeps its signature only if `model` completed it. Reasoning from another model becomes text.
    """
    is_same_model = (turn["provider"], turn["model"]) == (model["provider"], model["id"])
    has_failed = turn["stopReason"] in FAILED_STOP_REASONS
    abandoned = not has_failed and turn["stopReason"] != "toolUse" and get_blocks(turn, "toolCall")
    content = []
    for block in turn["content"]:
        unfinished = abandoned or (has_failed and block is turn["content"][-1])
        if block["type"] != "thinking":
            content.append({**block, "thoughtSignature": None})
        elif is_same_model and block.get("thinkingSignature") and not unfinished:
            content.append(block)
        elif block["thinking"].strip():
            text = {"type": "text", "text": f"<think>\n{block['thinking']}\n</think>"}
            content.append({**block, "thinkingSignature": None} if is_same_model else text)
    return {**turn, "content": content}


def build_stub_result(call: Message, turn: Message) -> Message:
    text = "aborted" if turn["stopReason"] in FAILED_STOP_REASONS else "No result provided"
    result = {"role": "toolResult", "toolCallId": call["id"], "toolName": call["name"], "isError": True}
    return {**result, "content": [{"type": "text", "text": text}]}


def build_stale_note(result: Message) -> list[Message]:
    text = "\n".join(block["text"] for block in get_blocks(result, "text") if block["text"].strip())
    tag = f'tool="{result["toolName"]}" id="{result["toolCallId"]}"' + ' is-error="true"' * result["isError"]
    return [{"role": "user", "content": f"<stale-tool-result {tag}>\n{text}\n</stale-tool-result>"}] if text else []


def project(messages: list[Message], model: Message, *, pull: bool) -> list[Message]:
    messages = drop_malformed_calls(filter_context(messages))
    pairing = Pairing(messages)
    messages = deduplicate_call_ids(messages, pairing)
    called = {pairing.key(call["id"]) for call in get_tool_calls(messages)}
    rows: list[Message] = []
    stubs: dict[str, Message] = {}
    left_late: set[str] = set()
    for index, message in enumerate([*messages, {"role": "end"}]):
        if message["role"] == "toolResult":
            key = pairing.key(message["toolCallId"])
            if stubs.pop(key, None) or key in left_late:
                left_late.discard(key)
                rows.append(message)
            elif key not in called and not stubs:
                rows += build_stale_note(message)
            continue
        # Any other message closes the tool window.
        for key, stub_result in stubs.items():
            late = next(
                (
                    later_message
                    for later_message in messages[index:]
                    if pairing.key(later_message.get("toolCallId", "")) == key
                ),
                None,
            )
            if late and not pull:
                left_late.add(key)
            else:
                rows.append(late or stub_result)
        stubs = {pairing.key(call["id"]): build_stub_result(call, message) for call in get_blocks(message, "toolCall")}
        if message["role"] == "assistant":
            if stubs or get_blocks(message, "text") or message["stopReason"] not in (*FAILED_STOP_REASONS, "length"):
                rows.append(convert_turn(message, model))
        elif message["role"] != "end":
            # Notices, shell runs and summaries may be returned as they are: turncheck converts them as the host does.
            rows.append(message)
    return rows


def faulty(messages: list[Message], model: Message) -> list[Message]:
    return project(messages, model, pull=False)


def mended(messages: list[Message], model: Message) -> list[Message]:
    return project(messages, model, pull=True)

"""OMP's first stage: convert each message independently for the target model."""

import re
from collections.abc import Callable

from turncheck.oracles.hosts.model import (
    DisabledRules,
    build_message,
    build_text_block,
    format_shell_output,
    is_written_by,
    to_blocks,
)
from turncheck.strategies.lanes.host import INTERRUPTED_MESSAGE, RARE_ROLES, RESPONSES_APIS
from turncheck.strategies.model.rows import Entry, History

#: The type of the notice that follows a turn whose reasoning the user interrupted.
INTERRUPTION_NOTE = "interrupted-thinking"
_COMPACTION_HEADING = "Prior model work/tool state available.\nMUST build on prior work; NEVER duplicate prior work."
_BRANCH_HEADING = "Branch-return summary:"
_TRUNCATED_STOP_REASONS = ("aborted", "error", "length")
_INVALID_ID_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
#: Valid tool names, by default and per API.
_DEFAULT_TOOL_NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_TOOL_NAME_PATTERNS = {
    **dict.fromkeys(("openai-completions", "bedrock-converse-stream"), re.compile(r"[a-zA-Z0-9_-]{1,64}")),
    "google-generative-ai": re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"),
}

RULES = {
    "notice-as-developer": "sends a notice as a developer message",
    "split-notice-images": "sends a notice's images in a user message of their own",
    "omit-excluded-shell": "leaves out a shell run that is excluded from the context",
    "frame-summary": "wraps a summary in its own wording",
    "drop-interrupted-reasoning": "drops unsigned reasoning that the user interrupted",
    "drop-malformed-call": "drops a call whose id is blank or whose name the provider would refuse, and its result",
    "drop-cut-off-turn": "drops a turn that was cut off before any text or call",
    "unsign-unfinished-reasoning": "strips the signature from reasoning that did not finish",
    "keep-finished-signature": "keeps the signature of reasoning that finished before its turn was aborted",
    "drop-blank-reasoning": "drops unsigned reasoning that is blank",
    "foreign-reasoning-as-text": "sends another model's reasoning as text",
    "no-reasoning-text-for-claude": "drops reasoning that would reach a Claude model as text",
    "tag-foreign-reasoning": "wraps another model's reasoning in thinking tags",
    "unsign-foreign-call": "strips the thought signature from another model's call",
    "normalize-id": "rewrites a call id that the provider would refuse",
}


def convert_messages(messages: History, model: Entry, disabled_rules: DisabledRules) -> History:
    """Return `messages` with notices, shell executions and summaries converted to user or developer messages."""
    converted: History = []
    for index, message in enumerate(messages):
        role = message["role"]
        if role == "toolResult":
            if "collapsedAt" not in message:
                converted.append(message)
        elif role == "user" or role == "developer":
            converted.append(message)
        elif role == "assistant":
            has_interruption_note = (
                index + 1 < len(messages) and messages[index + 1].get("customType") == INTERRUPTION_NOTE
            )
            if (
                not (has_interruption_note or message.get("errorMessage") == INTERRUPTED_MESSAGE)
                or "drop-interrupted-reasoning" in disabled_rules
            ):
                converted.append(message)
            elif (content := _strip_interrupted_reasoning(message["content"])) or has_interruption_note:
                converted.append({**message, "content": content})
        elif role in ("custom", "hookMessage"):
            # The notice quotes the interrupted reasoning.
            is_withheld = message.get("customType") == INTERRUPTION_NOTE and _is_claude(model["id"])
            if not (is_withheld or message.get("excludeFromContext")):
                converted += _convert_notice(message, disabled_rules)
        elif role == "bashExecution":
            if not message.get("excludeFromContext") or "omit-excluded-shell" in disabled_rules:
                converted.append(build_message("user", format_shell_output(message, "[exit code {}]"), message))
        elif role in ("compactionSummary", "branchSummary"):
            heading = _COMPACTION_HEADING if role == "compactionSummary" else _BRANCH_HEADING
            framed = f"{heading}\n\n<summary>\n{message['summary']}\n</summary>"
            converted.append(
                build_message("user", message["summary"] if "frame-summary" in disabled_rules else framed, message)
            )
        elif role in RARE_ROLES:
            raise NotImplementedError(f"the built-in model does not know {role} messages")
    return converted


def _convert_notice(message: Entry, disabled_rules: DisabledRules) -> History:
    kind = message.get("customType")
    if kind == "irc:incoming" or (kind == "skill-prompt" and message.get("attribution") == "user"):
        return [build_message("user", message["content"], message)]
    role = "user" if "notice-as-developer" in disabled_rules else "developer"
    blocks = to_blocks(message["content"])
    images = [block for block in blocks if block["type"] == "image"]
    if not images or "split-notice-images" in disabled_rules:
        return [build_message(role, blocks, message)]
    texts = [block for block in blocks if block["type"] == "text"]
    image_message = build_message(
        "user", [build_text_block(f"Images attached to {message['customType']}."), *images], message
    )
    return [build_message(role, texts, message), image_message] if texts else [image_message]


def _strip_interrupted_reasoning(content: list[Entry]) -> list[Entry]:
    blocks = list(content)
    while blocks and blocks[-1]["type"] == "text" and not blocks[-1]["text"].strip():
        blocks.pop()
    end = len(blocks)
    while (
        blocks
        and blocks[-1]["type"] == "thinking"
        and blocks[-1]["thinking"].strip()
        and not blocks[-1].get("thinkingSignature")
    ):
        blocks.pop()
    return blocks if len(blocks) < end else content


def is_valid_tool_name(name: str, model: Entry) -> bool:
    return bool(_TOOL_NAME_PATTERNS.get(model["api"], _DEFAULT_TOOL_NAME_PATTERN).fullmatch(name))


def is_malformed_call(block: Entry, model: Entry) -> bool:
    return block["type"] == "toolCall" and not (block["id"].strip() and is_valid_tool_name(block["name"], model))


def drop_malformed_calls(messages: History, model: Entry) -> History:
    retained = []
    # A result is dropped with its malformed call only if nothing but results lies between them.
    pending_calls: list[Entry] = []
    for message in messages:
        if message["role"] == "toolResult":
            index = next(
                (index for index, call in enumerate(pending_calls) if call["id"] == message["toolCallId"]), None
            )
            if index is None or not is_malformed_call(pending_calls.pop(index), model):
                retained.append(message)
        elif message["role"] == "assistant":
            pending_calls = [block for block in message["content"] if block["type"] == "toolCall"]
            # If any call is malformed, the host also drops turns that were already empty.
            if content := [block for block in message["content"] if not is_malformed_call(block, model)]:
                retained.append({**message, "content": content})
        else:
            pending_calls = []
            retained.append(message)
    return retained


def is_truncated_turn(message: Entry) -> bool:
    return message.get("stopReason") in _TRUNCATED_STOP_REASONS and not any(
        block["type"] in ("text", "toolCall") for block in message["content"]
    )


def _is_claude(model_id: str) -> bool:
    return "claude" in model_id


def _format_reasoning_as_text(text: str, model: Entry, disabled_rules: DisabledRules) -> str:
    if _is_claude(model["id"]) or "tag-foreign-reasoning" in disabled_rules:
        return text
    return f"```thinking\n{text}\n```" if "gemini" in model["id"] else f"<think>\n{text}\n</think>"


def _adapt_reasoning(
    message: Entry, index: int, model: Entry, is_latest: bool, disabled_rules: DisabledRules
) -> Entry | None:
    content, stop_reason = message["content"], message.get("stopReason")
    block: Entry = content[index]
    is_failed = stop_reason in ("aborted", "error")
    is_abandoned = (
        not is_failed and stop_reason != "toolUse" and any(sibling["type"] == "toolCall" for sibling in content)
    )
    is_unfinished = is_abandoned or (
        is_failed and (index == len(content) - 1 or "keep-finished-signature" in disabled_rules)
    )
    is_native = model["api"] == "anthropic-messages" == message.get("api")
    is_same_model = is_written_by(message, model)
    if is_native and is_latest and is_abandoned:
        return None if is_same_model and not block.get("thinkingSignature") else block
    if is_unfinished and "unsign-unfinished-reasoning" not in disabled_rules:
        block = {"type": "thinking", "thinking": block["thinking"]}
    if block.get("thinkingSignature") and (is_same_model or is_native):
        return block
    if (is_native and is_same_model) or not (block["thinking"].strip() or "drop-blank-reasoning" in disabled_rules):
        return None
    if is_same_model or is_native or "foreign-reasoning-as-text" in disabled_rules:
        return block
    if (
        _is_claude(model["id"])
        and _is_claude(message.get("model", ""))
        and "no-reasoning-text-for-claude" not in disabled_rules
    ):
        return None
    return {
        "type": "text",
        "text": _format_reasoning_as_text(block["thinking"], model, disabled_rules),
        "demoted": True,
    }


def _adapt_turn(message: Entry, model: Entry, is_latest: bool, disabled_rules: DisabledRules) -> Entry:
    is_same_model = is_written_by(message, model)
    content = []
    for index, block in enumerate(message["content"]):
        kind = block["type"]
        if kind == "thinking":
            if adapted_block := _adapt_reasoning(message, index, model, is_latest, disabled_rules):
                content.append(adapted_block)
        elif kind == "text":
            content.append(block if is_same_model else build_text_block(block["text"]))
        elif kind == "toolCall":
            strip_signature = (
                not is_same_model and block.get("thoughtSignature") and "unsign-foreign-call" not in disabled_rules
            )
            content.append({**block, "thoughtSignature": None} if strip_signature else block)
        elif kind == "redactedThinking" and (
            is_same_model or model["api"] == "anthropic-messages" == message.get("api")
        ):
            content.append(block)
    if any("demoted" in block for block in content):
        if _is_claude(model["id"]) and "no-reasoning-text-for-claude" not in disabled_rules:
            if not (content := [block for block in content if "demoted" not in block]):
                return {"role": "gap"}
        elif "demoted" in content[-1]:
            content[-1] = build_text_block(content[-1]["text"].rstrip())
    return {
        **message,
        "content": [build_text_block(block["text"]) if "demoted" in block else block for block in content],
    }


def _is_passthrough_turn(message: Entry, model: Entry) -> bool:
    """Return True if `message` needs no change for `model`.

    The caller then reuses the `message` object, so that its row is parsed only once.
    """
    if not is_written_by(message, model):
        return False
    has_calls = has_reasoning = False
    for block in message["content"]:
        if block["type"] == "toolCall":
            has_calls = True
        elif block["type"] == "thinking" and block.get("thinkingSignature"):
            has_reasoning = True
        elif block["type"] != "text":
            return False
    return not has_reasoning or message.get("stopReason") == ("toolUse" if has_calls else "stop")


def adapt_turns(messages: History, model: Entry, disabled_rules: DisabledRules) -> History:
    """Return `messages` with reasoning and signatures adapted to `model`.

    A truncated turn is replaced with a `gap` entry, which ends a result window.
    """
    adapted = []
    latest_turn = None
    if model["api"] == "anthropic-messages":
        latest_turn = next(
            (turn for turn in reversed(messages) if turn["role"] == "assistant" and not is_truncated_turn(turn)), None
        )
    for message in messages:
        if message["role"] != "assistant":
            adapted.append(message)
        elif (
            message.get("stopReason") in _TRUNCATED_STOP_REASONS
            and is_truncated_turn(message)
            and "drop-cut-off-turn" not in disabled_rules
        ):
            adapted.append({"role": "gap"})
        elif _is_passthrough_turn(message, model):
            adapted.append(message)
        else:
            adapted.append(_adapt_turn(message, model, message is latest_turn, disabled_rules))
    return adapted


def normalize_anthropic_id(call_id: str, message: Entry) -> str:
    return _INVALID_ID_CHARACTER.sub("_", call_id)[:64]


def normalize_ids(messages: History, normalize_id: Callable[[str, Entry], str | None]) -> History:
    """Return `messages` with each call id replaced, in the call and its results, by the value of `normalize_id`.

    An id for which `normalize_id` returns None is unchanged.
    """
    new_ids: dict[str, str] = {}
    new_ids_by_prefix: dict[str, str] = {}
    normalized_messages = []
    for message in messages:
        if message["role"] == "toolResult":
            old_id = message["toolCallId"]
            new_id = new_ids.get(old_id) or ("|" in old_id and new_ids_by_prefix.get(get_id_prefix(old_id)))
            message = {**message, "toolCallId": new_id} if new_id else message
        elif message["role"] == "assistant":
            content = []
            for block in message["content"]:
                if block["type"] == "toolCall" and (call_id := normalize_id(block["id"], message)) is not None:
                    if call_id != block["id"]:
                        new_ids[block["id"]] = call_id
                    if message.get("api") in RESPONSES_APIS:
                        new_ids_by_prefix[get_id_prefix(block["id"])] = call_id
                    block = {**block, "id": call_id}
                content.append(block)
            message = message if content == message["content"] else {**message, "content": content}
        normalized_messages.append(message)
    return normalized_messages


def get_id_prefix(call_id: str) -> str:
    return call_id.partition("|")[0] or call_id

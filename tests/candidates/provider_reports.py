"""Minimal rewrites that reproduce reported provider rejections, each with a fixed counterpart."""

from hashlib import sha1
from itertools import pairwise

from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.requests import extract_system_prompt
from turncheck.strategies.model.rows import Part, Row


def _get_blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _drop_blocks(history, suffixes):
    """Drop blocks whose type ends with `suffixes`.

    Every turn that uses a server tool also has a text or a call, so no turn becomes empty.
    """
    return [
        {**message, "content": [block for block in _get_blocks(message) if not block["type"].endswith(suffixes)]}
        for message in history
    ]


def drop_server_results(history, params):
    return _drop_blocks(history, "_tool_result")


def drop_server_calls_and_results(history, params):
    return _drop_blocks(history, ("_tool_result", "_tool_use"))


def _prepend_block(history, block):
    def lacks_thinking(message):
        kinds = [block["type"] for block in _get_blocks(message)]
        return "tool_use" in kinds and kinds[0] in ("text", "tool_use")

    return [
        {**message, "content": [block, *message["content"]]} if lacks_thinking(message) else message
        for message in history
    ]


def insert_unsigned_thinking(history, params):
    return _prepend_block(history, {"type": "thinking", "thinking": "Carrying on."})


def insert_placeholder_text(history, params):
    return _prepend_block(history, {"type": "text", "text": "Carrying on."})


def _shorten_call_id(part):
    return part._replace(call_id=sha1(part.call_id.encode()).hexdigest()) if len(part.call_id) > 40 else part


def _to_chat_rows(history, params):
    """Convert `history` to Chat rows, dropping server tools and Claude's thinking, which other vendors cannot use."""
    prompts = extract_system_prompt(LANES["anthropic"], params["request"])
    rows = [Row("system", (part,)) for part in prompts]
    for row in LANES["anthropic"].parse_history(history):
        parts = [_shorten_call_id(part) for part in row.parts if not part.is_server_side]
        rows += [Row("toolResult", (part,)) for part in parts if part.kind == "result"]
        kept = [part for part in parts if part.kind in ("text", "image", "file", "call")]
        if kept:
            rows.append(Row(row.role, tuple(kept)))
    return [LANES["chat"].downgrade_unsupported_parts(row) for row in rows]


def _get_media_parts(row):
    results = row.get_parts("result")
    parts = [Part("image", data) for part in results for data in part.images]
    parts += [Part("file", data) for part in results for data in part.files]
    return LANES["chat"].serialize_row(Row("user", tuple(parts)))["content"]


def embed_image_in_tool_message(history, params):
    messages = []
    for row in _to_chat_rows(history, params):
        messages.append(message := LANES["chat"].serialize_row(row))
        if media := _get_media_parts(row):
            message["content"] = [*_get_blocks(message), *media]
    return messages


def append_image_after_tool_messages(history, params):
    messages, pending_media = [], []
    for row in _to_chat_rows(history, params):
        if pending_media and row.role != "toolResult":
            messages.append({"role": "user", "content": pending_media})
            pending_media = []
        messages.append(LANES["chat"].serialize_row(row))
        pending_media = pending_media + _get_media_parts(row)
    return messages + [{"role": "user", "content": pending_media}] * bool(pending_media)


def _find_thinking_turns(history):
    """Return the indices of single-message turns that have thinking, have no call, and precede a user message."""
    return {
        index
        for index in range(1, len(history) - 1)
        if history[index - 1]["role"] != "assistant" and history[index + 1]["role"] == "user"
        if {block["type"] for block in _get_blocks(history[index])} == {"thinking", "text"}
    }


def remove_thinking_turns(history, params):
    removed_indices = _find_thinking_turns(history)
    return [message for index, message in enumerate(history) if index not in removed_indices]


def stub_thinking_turns(history, params):
    removed_indices = _find_thinking_turns(history)
    return [
        {"role": "assistant", "content": f"(turn {index} omitted)"} if index in removed_indices else message
        for index, message in enumerate(history)
    ]


def _split_messages(history, select_indices):
    """Split each model message before the part indices that `select_indices` returns."""
    split = []
    for content in history:
        parts = content["parts"]
        cuts = [0, *select_indices([index for index, part in enumerate(parts) if "functionCall" in part]), len(parts)]
        split += [{**content, "parts": parts[start:end]} for start, end in pairwise(cuts) if start < end]
    return split


def store_calls_separately(history, params):
    return _split_messages(history, lambda calls: calls)


def store_calls_together(history, params):
    return _split_messages(history, lambda calls: calls[:1])

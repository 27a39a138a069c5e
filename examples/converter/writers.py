"""Serialize a conversation as a request body of each format. Calls get new ids that every format accepts."""

import json
from itertools import count

from readers import Block, Conversation, Json

_ANY_ARGUMENTS = {"type": "object"}


def _get_tool_names(conversation: Conversation) -> list[str]:
    return sorted({call.name for turn in conversation.turns for call in turn.calls})


def _to_chat_part(block: Block) -> Json:
    if block.kind == "image":
        return {"type": "image_url", "image_url": {"url": block.value}}
    if block.kind == "file" and block.value.startswith("data:"):
        return {"type": "file", "file": {"filename": "file.pdf", "file_data": block.value}}
    return {"type": "text", "text": block.value}


def to_chat(conversation: Conversation) -> Json:
    messages: list[Json] = [{"role": "system", "content": block.value} for block in conversation.system]
    ids = count(1)
    for turn in (turn for turn in conversation.turns if turn.blocks or turn.calls):
        messages.append(message := {"role": turn.role, "content": [*map(_to_chat_part, turn.blocks)] or None})
        media = []
        for call in turn.calls:
            call_id, function = f"call_{next(ids)}", {"name": call.name, "arguments": json.dumps(call.arguments)}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
            text = "\n".join(block.value for block in call.result if block.kind == "text")
            messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
            media += [_to_chat_part(block) for block in call.result if block.kind != "text"]
        messages += [{"role": "user", "content": media}] if media else []
    tools = [{"name": name, "parameters": _ANY_ARGUMENTS} for name in _get_tool_names(conversation)]
    return {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}


def _to_input_part(block: Block) -> Json:
    if block.kind == "image":
        return {"type": "input_image", "detail": "auto", "image_url": block.value}
    if block.kind == "file" and block.value.startswith("data:"):
        return {"type": "input_file", "filename": "file.pdf", "file_data": block.value}
    if block.kind == "file":
        return {"type": "input_file", "file_url": block.value}
    return {"type": "input_text", "text": block.value}


def to_responses(conversation: Conversation) -> Json:
    items: list[Json] = []
    ids = count(1)
    for turn in conversation.turns:
        if turn.role == "assistant":
            items += [{"role": "assistant", "content": block.value} for block in turn.blocks]
        elif turn.blocks:
            items.append({"role": turn.role, "content": [*map(_to_input_part, turn.blocks)]})
        calls = {f"call_{next(ids)}": call for call in turn.calls}
        for call_id, call in calls.items():
            call_fields = {"name": call.name, "arguments": json.dumps(call.arguments)}
            items.append({"type": "function_call", "call_id": call_id, **call_fields})
        for call_id, call in calls.items():
            output = [*map(_to_input_part, call.result)] or ""
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    tools = [{"type": "function", "name": name, "parameters": _ANY_ARGUMENTS} for name in _get_tool_names(conversation)]
    return {"instructions": "\n".join(block.value for block in conversation.system), "input": items, "tools": tools}


def _to_anthropic_block(block: Block) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": block.value}
    head, is_inline, data = block.value.partition(";base64,")
    source = {"type": "base64", "media_type": head.removeprefix("data:"), "data": data}
    kind = "image" if block.kind == "image" else "document"
    return {"type": kind, "source": source if is_inline else {"type": "url", "url": block.value}}


def to_anthropic(conversation: Conversation) -> Json:
    messages: list[Json] = []
    ids = count(1)
    for turn in (turn for turn in conversation.turns if turn.blocks or turn.calls):
        content, results = [*map(_to_anthropic_block, turn.blocks)], []
        for call in turn.calls:
            call_id, result_blocks = f"toolu_{next(ids)}", [*map(_to_anthropic_block, call.result)]
            content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments})
            results.append(
                {"type": "tool_result", "tool_use_id": call_id, "content": result_blocks, "is_error": call.failed}
            )
        # Not every model accepts a system message in mid-conversation.
        messages.append({"role": "user" if turn.role == "system" else turn.role, "content": content})
        messages += [{"role": "user", "content": results}] if results else []
    if not messages or messages[-1]["role"] == "assistant":
        messages.append({"role": "user", "content": "Continue."})
    tools = [{"name": name, "input_schema": _ANY_ARGUMENTS} for name in _get_tool_names(conversation)]
    system = [*map(_to_anthropic_block, conversation.system)]
    return {"max_tokens": 4096, "system": system, "messages": messages, "tools": tools}

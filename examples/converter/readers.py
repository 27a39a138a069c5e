"""Parse each format into a representation common to all three. Reasoning and vendor-specific tools are omitted."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = Any


class Block(NamedTuple):
    #: `text`, or with a URL as its value, `image` or `file`.
    kind: str
    value: str


@dataclass
class Call:
    name: str
    arguments: Json
    result: list[Block] = field(default_factory=list)
    failed: bool = False
    is_answered: bool = False


@dataclass
class Turn:
    role: str
    blocks: list[Block]
    calls: list[Call] = field(default_factory=list)


@dataclass
class Conversation:
    system: list[Block]
    turns: list[Turn] = field(default_factory=list)
    _open: dict[str, list[Call]] = field(default_factory=dict)

    def call(self, key: str, name: str, arguments: Json) -> None:
        # A call after a result starts a turn. Adding it to the previous turn would change the cached prefix.
        if (
            not self.turns
            or self.turns[-1].role != "assistant"
            or any(call.is_answered for call in self.turns[-1].calls)
        ):
            self.turns.append(Turn("assistant", []))
        self.turns[-1].calls.append(call := Call(name, arguments))
        self._open.setdefault(key, []).append(call)

    def answer(self, key: str, blocks: list[Block], failed: bool = False) -> None:
        """Attach a result to the oldest pending call with `key`, regardless of the result's position."""
        if self._open.get(key):
            call = self._open[key].pop(0)
            call.result, call.failed, call.is_answered = blocks, failed, True


def _parse_source(source: Json) -> str:
    if source["type"] == "base64":
        return f"data:{source['media_type']};base64,{source['data']}"
    return str(source.get("url", ""))


def _parse_block(part: Json) -> Block:
    match part.get("type"):
        case "text" | "input_text" | "output_text":
            return Block("text", part["text"])
        case "image_url":
            return Block("image", part["image_url"]["url"])
        case "input_image":
            return Block("image", part["image_url"])
        case "image":
            return Block("image", _parse_source(part["source"]))
        case "file":
            return Block("file", part["file"].get("file_data", ""))
        case "input_file":
            return Block("file", part.get("file_data") or part.get("file_url", ""))
        case "document" if part["source"]["type"] == "text":
            return Block("text", part["source"]["data"])
        case "document":
            return Block("file", _parse_source(part["source"]))
    return Block("text", "")


def _parse_blocks(content: Json) -> list[Block]:
    blocks = [Block("text", content)] if isinstance(content, str) else map(_parse_block, content or [])
    return [block for block in blocks if block.value.strip()]


def from_chat(history: list[Json], request: Json) -> Conversation:
    conversation = Conversation([])
    for message in history:
        role, blocks = message["role"], _parse_blocks(message.get("content"))
        if role in ("tool", "function"):
            conversation.answer(message.get("tool_call_id") or message["name"], blocks)
            continue
        conversation.turns.append(Turn("system" if role == "developer" else role, blocks))
        for call in message.get("tool_calls") or []:
            invocation = call[call["type"]]
            arguments = (
                {"input": invocation["input"]} if call["type"] == "custom" else json.loads(invocation["arguments"])
            )
            conversation.call(call["id"], invocation["name"], arguments)
        if legacy := message.get("function_call"):
            conversation.call(legacy["name"], legacy["name"], json.loads(legacy["arguments"]))
    return conversation


def from_responses(history: list[Json], request: Json) -> Conversation:
    conversation = Conversation(_parse_blocks(request.get("instructions")))
    for item in history:
        match item.get("type"):
            case "function_call":
                conversation.call(item["call_id"], item["name"], json.loads(item["arguments"]))
            case "custom_tool_call":
                conversation.call(item["call_id"], item["name"], {"input": item["input"]})
            case "function_call_output" | "custom_tool_call_output":
                conversation.answer(item["call_id"], _parse_blocks(item["output"]))
            case "message" | None if "content" in item:
                role = "system" if item["role"] == "developer" else item["role"]
                conversation.turns.append(Turn(role, _parse_blocks(item["content"])))
    return conversation


def from_anthropic(history: list[Json], request: Json) -> Conversation:
    conversation = Conversation(_parse_blocks(request.get("system")))
    for message in history:
        conversation.turns.append(Turn(message["role"], _parse_blocks(message["content"])))
        for block in message["content"] if isinstance(message["content"], list) else []:
            if block["type"] == "tool_use":
                conversation.call(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                conversation.answer(
                    block["tool_use_id"], _parse_blocks(block.get("content")), block.get("is_error", False)
                )
    return conversation

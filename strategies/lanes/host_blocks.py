"""The content blocks of host messages, and the files of a file mention."""

from typing import NamedTuple

from turncheck.strategies.lanes import base, files
from turncheck.strategies.lanes.base import parse_string
from turncheck.strategies.lanes.google import Google
from turncheck.strategies.lanes.host_items import build_reasoning_item, parse_signature_number
from turncheck.strategies.lanes.responses import Codex, Responses
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Entry, Json, Part

_MENTIONED_MEDIA = {"image": "picture.png", "audio": "recording.mp3", "video": "clip.mp4"}
_FALLBACK_BLOCK = {"type": "fallback", "from": {"model": "claude-opus-4-8"}, "to": {"model": "claude-sonnet-4-6"}}


class Origin(NamedTuple):
    """The model that generated an assistant message."""

    api: str
    provider: str
    model: str

    @property
    def has_responses_format(self) -> bool:
        return self.api in (Responses.api, Codex.api, *Responses.related_apis)


def parse_content(content: Json) -> tuple[Part, ...]:
    return (Part("text", content),) if isinstance(content, str) else tuple(map(parse_block, content or ()))


def parse_block(block: Entry) -> Part:
    match block["type"]:
        case "text":
            return Part("text", parse_string(block["text"]))
        case "toolCall":
            arguments, signature = base.normalize_arguments(block.get("arguments")), block.get("thoughtSignature")
            return Part(
                "call", arguments, parse_string(block["id"]), parse_string(block["name"]), parse_string(signature)
            )
        case "thinking" if block.get("redacted"):
            return Part("reasoning", signature=parse_string(block.get("thinkingSignature")), subtype="redacted")
        case "thinking":
            return Part(
                "reasoning", parse_string(block["thinking"]), signature=parse_string(block.get("thinkingSignature"))
            )
        case "redactedThinking":
            return Part("reasoning", signature=parse_string(block["data"]), subtype="redacted")
        case "image":
            return Part("image", parse_string(block["data"]))
        case "audio" | "video" as media_kind:
            return files.parse_inline_file(parse_string(block.get("data") or block.get("videoId")), media_kind)
        case "fallback":
            return Part("other", subtype="fallback")
        case "anthropicServerTool":
            return _parse_server_block(block["block"]) or base.build_opaque_part(block)
    return base.build_opaque_part(block)


def _parse_server_block(block: Entry) -> Part | None:
    """Return the part for `block` if it is a web search or its result, else None."""
    name = vocabulary.TOOL_NAMES[0]
    if block.get("name") == "web_search":
        arguments = base.normalize_arguments(block.get("input"))
        return Part("call", arguments, parse_string(block["id"]), name, subtype="web-search")
    if block.get("type") == "web_search_tool_result":
        titles = base.collect_texts(block["content"], "title")
        return Part("result", titles, parse_string(block["tool_use_id"]), name, subtype="web-search")
    return None


def _serialize_server_block(part: Part) -> Entry:
    if part.kind == "call":
        arguments = base.parse_arguments(part.text)
        return {"type": "server_tool_use", "id": part.call_id, "name": "web_search", "input": arguments}
    page = {"type": "web_search_result", "title": part.text, "url": "https://example.com/", "encrypted_content": "page"}
    return {"type": "web_search_tool_result", "tool_use_id": part.call_id, "content": [page]}


def serialize_block(part: Part) -> Entry:
    """Serialize `part` of a message or a result. A file is audio unless its subtype is `video`."""
    if part.kind == "image":
        return {"type": "image", "data": part.text, "mimeType": "image/png"}
    if part.kind != "file":
        return {"type": "text", "text": part.text}
    part = part if part.subtype == "video" else part._replace(subtype="audio")
    block = {"type": part.subtype, "data": files.encode_base64(part), "mimeType": files.get_media_type(part)}
    if part.subtype == "audio":
        return block
    preview = serialize_block(Part("image", vocabulary.IMAGE))
    return {**block, "videoId": "video", "sourcePath": _MENTIONED_MEDIA["video"], "preview": preview}


def parse_mentioned_file(file: Entry) -> Part:
    media_block = next((file[key] for key in reversed(_MENTIONED_MEDIA) if file.get(key)), None)
    return parse_block(media_block) if media_block else Part("text", parse_string(file.get("content")))


def serialize_mentioned_file(part: Part) -> Entry:
    block = serialize_block(part)
    if block["type"] == "text":
        return {"path": "notes.md", "content": part.text}
    return {"path": _MENTIONED_MEDIA[block["type"]], "content": "", block["type"]: block}


def _serialize_reasoning(part: Part, origin: Origin, has_redacted_block: bool) -> Entry:
    signature = f"sig_{parse_signature_number(part)}"
    if part.subtype == "redacted" and has_redacted_block:
        return {"type": "redactedThinking", "data": signature}
    if part.subtype == "redacted":
        return {
            "type": "thinking",
            "thinking": "[Reasoning redacted]",
            "thinkingSignature": signature,
            "redacted": True,
        }
    block = {"type": "thinking", "thinking": part.text}
    if part.signature and origin.has_responses_format:
        block["thinkingSignature"] = base.dump_compact_json(build_reasoning_item(part))
    elif part.signature:
        block["thinkingSignature"] = signature
    return block


def serialize_turn_block(part: Part, origin: Origin, text_signature: str, has_redacted_block: bool) -> Entry:
    if part.is_server_side:
        return {"type": "anthropicServerTool", "block": _serialize_server_block(part)}
    if part.kind == "reasoning":
        return _serialize_reasoning(part, origin, has_redacted_block)
    if part.subtype == "fallback":
        return {**_FALLBACK_BLOCK}
    if part.kind == "image":
        return serialize_block(part)
    if part.kind == "call":
        block = {
            "type": "toolCall",
            "id": part.call_id,
            "name": part.name,
            "arguments": base.parse_arguments(part.text),
        }
        if part.signature and origin.api in (Google.api, *Google.related_apis):
            block["thoughtSignature"] = part.signature
        return block
    block = {"type": "text", "text": part.text}
    if text_signature:
        block["textSignature"] = text_signature
    return block

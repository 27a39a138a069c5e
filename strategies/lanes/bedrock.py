"""Amazon Bedrock Converse messages."""

from zlib import crc32

from turncheck.strategies.lanes import base, files, injectors
from turncheck.strategies.lanes.base import ShapeError, TurnLane, parse_string
from turncheck.strategies.model.rows import Entry, Part, Row

_CODE_RESULT = "nova_code_interpreter_result"


def _parse_block(block: Entry) -> Part:
    if "type" in block:
        raise ShapeError("a Converse block must not have a type field: its single key specifies the type")
    if "text" in block:
        return Part("text", parse_string(block["text"]))
    if "image" in block:
        data = block["image"]["source"].get("bytes")
        return Part("image", data if isinstance(data, str) else base.dump_compact_json(data))
    if reasoning := block.get("reasoningContent"):
        if reasoning_text := reasoning.get("reasoningText"):
            return Part(
                "reasoning",
                parse_string(reasoning_text["text"]),
                signature=parse_string(reasoning_text.get("signature")),
            )
        data = reasoning.get("redactedContent")
        return Part(
            "reasoning", signature=data if isinstance(data, str) else base.dump_compact_json(data), subtype="redacted"
        )
    if call := block.get("toolUse"):
        subtype = "code" if call.get("type") == "server_tool_use" else ""
        return Part(
            "call",
            base.normalize_arguments(call["input"]),
            parse_string(call["toolUseId"]),
            parse_string(call["name"]),
            subtype=subtype,
        )
    if tool_result := block.get("toolResult"):
        content = [_parse_block(inner_block) for inner_block in tool_result["content"]]
        subtype = "code" if tool_result.get("type") == _CODE_RESULT else ""
        return base.build_result_part(
            content, tool_result["toolUseId"], "", tool_result.get("status") == "error", subtype
        )
    if attachment := block.get("document") or block.get("video"):
        data = attachment["source"].get("bytes") or attachment["source"]
        media_type = "video" if "video" in block else "text" if attachment.get("format") == "txt" else ""
        return files.parse_inline_file(data if isinstance(data, str) else base.dump_compact_json(data), media_type)
    return base.build_opaque_part(block)


def _serialize_part(part: Part) -> Entry:
    match part.kind:
        case "image":
            return {"image": {"format": "png", "source": {"bytes": part.text}}}
        case "file" if part.subtype == "video":
            return {"video": {"format": "mp4", "source": {"bytes": files.encode_base64(part)}}}
        case "file":
            # Document names must be unique within a request, and must not contain `#` or `_`.
            name = f"file {crc32(part.text.encode(errors='replace')):x}"
            document_format = "txt" if part.subtype == "plain-text" else "pdf"
            return {
                "document": {"name": name, "format": document_format, "source": {"bytes": files.encode_base64(part)}}
            }
        case "reasoning" if part.subtype == "redacted":
            return {"reasoningContent": {"redactedContent": part.signature}}
        case "call" if part.is_server_side:
            call = {
                "toolUseId": part.call_id,
                "name": "nova_code_interpreter",
                "input": base.parse_arguments(part.text),
            }
            return {"toolUse": {**call, "type": "server_tool_use"}}
        case "reasoning":
            return {"reasoningContent": {"reasoningText": {"text": part.text, "signature": part.signature}}}
        case "call":
            return {"toolUse": {"toolUseId": part.call_id, "name": part.name, "input": base.parse_arguments(part.text)}}
        case "result":
            status = {"status": "error"} if part.error else {}
            status |= {"type": _CODE_RESULT} if part.is_server_side else {}
            return {
                "toolResult": {
                    "toolUseId": part.call_id,
                    "content": [*map(_serialize_part, base.get_result_content(part))],
                    **status,
                }
            }
    return {"text": part.text}


class Bedrock(TurnLane):
    name = "bedrock"
    api = "bedrock-converse-stream"
    profile = "bedrock"
    schema = "bedrock"
    models = (
        "amazon-bedrock/us.anthropic.claude-sonnet-4-6",
        "amazon-bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    )
    serialization_flags = ("joined",)
    subtypes = frozenset({"code", "redacted", "file", "plain-text", "video"})
    injectors = (
        *injectors.COMMON_INJECTORS,
        injectors.build_server_call_injector("code"),
        *map(injectors.build_file_injector, ("", "plain-text", "video")),
        *injectors.build_flag_injectors("cache-marker", injectors.is_input, [*base.CACHE_FLAGS]),
        injectors.build_mixed_thinking_injector(),
    )

    def _parse_entry(self, entry: Entry) -> Row:
        if isinstance(entry["content"], str):
            raise TypeError
        parts = tuple(_parse_block(block) for block in entry["content"] if "cachePoint" not in block)
        role = base.parse_role(entry, ("user", "assistant", "system"))
        if len(parts) == len(entry["content"]):
            return Row(role, parts)
        return Row(role, parts, "", base.parse_cache_flags(block.get("cachePoint") for block in entry["content"]))

    def serialize_row(self, row: Row) -> Entry:
        content = [*map(_serialize_part, row.parts)]
        if cache_point := base.build_cache_control(row.flags, "default"):
            content.append({"cachePoint": cache_point})
        return {"role": row.role if row.role in ("assistant", "system") else "user", "content": content}

"""Anthropic Messages."""

from collections.abc import Iterator

from turncheck.strategies.lanes import anthropic_server, base, files, injectors
from turncheck.strategies.lanes.base import TurnLane, build_flags, parse_string
from turncheck.strategies.model.rows import Entry, Json, Part, Row
from turncheck.strategies.model.subtypes import RUNNING


def _parse_content(content: Json) -> tuple[Part, ...]:
    return (Part("text", content),) if isinstance(content, str) else tuple(map(_parse_block, content))


def _parse_document(source: Entry) -> Part:
    match source.get("type"):
        case "url":
            return files.parse_file_url(parse_string(source["url"]))
        case "file":
            return files.parse_file_id(parse_string(source["file_id"]))
        case "base64":
            return files.parse_inline_file(parse_string(source["data"]))
    return Part("file", base.collect_texts(source, "data", "text", "content"), subtype="plain-text")


def _serialize_source(part: Part) -> Entry:
    match part.subtype:
        case "url":
            return {"type": "url", "url": files.format_url(part)}
        case "upload":
            return {"type": "file", "file_id": files.encode_slug(part.text)}
        case "plain-text":
            return {"type": "text", "media_type": "text/plain", "data": part.text}
    return {"type": "base64", "media_type": "application/pdf", "data": files.encode_base64(part)}


def _parse_block(block: Entry) -> Part:
    match block["type"]:
        case "text":
            return Part("text", parse_string(block["text"]))
        case "image":
            return Part("image", parse_string(block["source"].get("data") or block["source"].get("url")))
        case "thinking":
            return Part("reasoning", parse_string(block["thinking"]), signature=parse_string(block.get("signature")))
        case "redacted_thinking":
            return Part("reasoning", signature=parse_string(block["data"]), subtype="redacted")
        case "tool_use":
            return Part(
                "call", base.normalize_arguments(block["input"]), parse_string(block["id"]), parse_string(block["name"])
            )
        case "tool_result":
            content = _parse_content(block.get("content") or [])
            subtype = "tool-search" if content and content[0].subtype == "tool-search" else ""
            subtype = RUNNING if block.get("status") == "running" else subtype
            is_error = block.get("is_error") or block.get("status") == "failed"
            return base.build_result_part(content, block["tool_use_id"], "", is_error, subtype)
        case "tool_reference":
            return Part("text", files.decode_slug(parse_string(block["tool_name"])), subtype="tool-search")
        case "document":
            return _parse_document(block["source"])
        case "compaction":
            return Part("other", parse_string(block.get("content")), name="compaction", subtype="compaction")
        case kind if kind in ("server_tool_use", "mcp_tool_use") or parse_string(kind).endswith("_tool_result"):
            return anthropic_server.parse_block(block)
    return base.build_opaque_part(block)


def _iter_cache_controls(blocks: list[Entry]) -> Iterator[Json]:
    for block in blocks:
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            yield from _iter_cache_controls(block["content"])
        if "cache_control" in block:
            yield block["cache_control"]


def _serialize_part(part: Part, flags: frozenset[str]) -> Entry:
    if part.is_server_side:
        return anthropic_server.serialize_part(part)
    match part.kind:
        case "file":
            return {"type": "document", "source": _serialize_source(part)}
        case "other" if part.subtype == "compaction":
            return {"type": "compaction", "content": part.text}
        case "image":
            return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": part.text}}
        case "reasoning" if part.subtype == "redacted":
            return {"type": "redacted_thinking", "data": part.signature}
        case "reasoning":
            return {"type": "thinking", "thinking": part.text, "signature": part.signature}
        case "call":
            return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": base.parse_arguments(part.text)}
        case "result":
            uses_blocks = part.images or part.files or ("blocks" in flags and part.text.strip())
            content = (
                [_serialize_part(content_part, flags) for content_part in base.get_result_content(part)]
                if uses_blocks
                else part.text
            )
            error_field = {"is_error": True} if part.error else {}
            if part.subtype == "tool-search":
                content = anthropic_server.serialize_tool_references(part.text)
            content_field = {"content": content}
            if not content and not flags.isdisjoint(("no-block", "no-content")):
                content_field = {"content": []} if "no-block" in flags else {}
            status_field = {"status": "running"} if part.subtype == RUNNING else error_field
            return {"type": "tool_result", "tool_use_id": part.call_id, **content_field, **status_field}
    return {"type": "text", "text": part.text}


class Anthropic(TurnLane):
    name = "anthropic"
    api = "anthropic-messages"
    profile = "anthropic"
    schema = "anthropic"
    models = ("anthropic/claude-sonnet-4-6",)
    serialization_flags = ("joined", "redacted")
    unsupported_situations = TurnLane.unsupported_situations - {"developer"}
    subtypes = frozenset(
        {*anthropic_server.TOOLS, "tool-search", "compaction", "redacted", "file", "url", "upload", "plain-text"}
    )
    injectors = (
        *injectors.COMMON_INJECTORS,
        injectors.build_client_call_injector("tool-search"),
        *map(injectors.build_server_call_injector, anthropic_server.TOOLS),
        injectors.build_turn_item_injector("compaction"),
        *map(injectors.build_file_injector, ("", "plain-text", "url", "upload")),
        injectors.build_result_file_injector(),
        *injectors.build_flag_injectors("cache-marker", injectors.is_input, [*base.CACHE_FLAGS]),
        injectors.build_mixed_thinking_injector(),
        *map(injectors.build_bare_result_injector, ("no-block", "no-content")),
    )

    def _parse_entry(self, entry: Entry) -> Row:
        content = entry["content"]
        parts = _parse_content(content)
        role = base.parse_role(entry, ("user", "assistant", "system"))
        if isinstance(content, str):
            return Row(role, parts)
        blocks = content
        result_contents = [block.get("content") for block in blocks if block["type"] == "tool_result"]
        is_single_text = len(blocks) == 1 and parts[0].kind == "text"
        flags = build_flags(
            blocks=is_single_text or any(isinstance(result_content, list) for result_content in result_contents),
            redacted=any(block["type"] == "redacted_thinking" for block in blocks),
            empty_block=any(
                isinstance(result_content, list)
                and any(inner_block.get("text") == "" for inner_block in result_content)
                for result_content in result_contents
            ),
        )
        if [] in result_contents or None in result_contents:
            flags |= build_flags(no_block=[] in result_contents, no_content=None in result_contents)
        if controls := [*_iter_cache_controls(blocks)]:
            flags |= base.parse_cache_flags(controls)
        return Row(role, parts, "", flags)

    def serialize_row(self, row: Row) -> Entry:
        role = "system" if row.role == "developer" else row.role
        if base.is_string_content(row.parts, row.flags):
            return {"role": role, "content": row.parts[0].text}
        return {
            "role": role,
            "content": base.attach_cache_control([_serialize_part(part, row.flags) for part in row.parts], row.flags),
        }

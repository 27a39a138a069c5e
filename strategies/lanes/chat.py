"""OpenAI Chat Completions messages."""

from collections.abc import Iterator

from turncheck.strategies.lanes import base, files, injectors
from turncheck.strategies.lanes.base import Lane, build_flags, parse_string
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, Json, Part, Row

_ROLES = ("user", "assistant", "tool", "system", "developer", "function")
#: The fields of an assistant message that has no vendor-specific or legacy content.
_STANDARD_FIELDS = frozenset({"role", "content", "tool_calls", "reasoning_content", "prefix"})


def _parse_content(content: Json) -> list[Part]:
    if content is None:
        return []
    return [Part("text", content)] if isinstance(content, str) else [_parse_block(block) for block in content]


def _get_url(value: Json) -> str:
    return parse_string(value["url"] if isinstance(value, dict) else value)


def _parse_block(block: Entry) -> Part:
    if block["type"] == "text":
        return Part("text", parse_string(block["text"]))
    if block["type"] == "image_url":
        # Mistral also accepts a bare URL. The schema reports it to the profiles that do not.
        return base.parse_image_url(_get_url(block["image_url"]))
    match block["type"]:
        case "file":
            file_fields = block["file"]
            return (
                files.parse_file_id(parse_string(file_fields["file_id"]))
                if file_fields.get("file_id")
                else files.parse_file_url(parse_string(file_fields.get("file_data")))
            )
        case "input_audio":
            return files.parse_inline_file(parse_string(block["input_audio"]["data"]), "audio")
        case "document_url" | "video_url" as kind:
            return files.parse_file_url(_get_url(block[kind]))
        case "thinking" if isinstance(block.get("thinking"), list):
            return Part("reasoning", base.collect_texts(block["thinking"], "text"), subtype="chunk")
    return base.build_opaque_part(block)


def _parse_call(call: Entry) -> Part:
    function = call.get("custom") or call["function"]
    arguments = function.get("arguments", function.get("input"))
    signature = base.collect_texts(call["extra_content"], "thought_signature") if "extra_content" in call else ""
    subtype = "custom" if call.get("custom") else ""
    return Part(
        "call",
        base.normalize_arguments(arguments),
        parse_string(call["id"]),
        parse_string(function["name"]),
        signature,
        subtype=subtype,
    )


def _serialize_call(call: Part, flags: frozenset[str]) -> Entry:
    kind, field = ("custom", "input") if call.subtype == "custom" else ("function", "arguments")
    entry: Entry = {"id": call.call_id, "type": kind, kind: {"name": call.name, field: call.text}}
    if call.signature and "extra-content" in flags:
        entry["extra_content"] = {"google": {"thought_signature": call.signature}}
    return entry


def _parse_vendor_reasoning(entry: Entry) -> Iterator[Part]:
    if isinstance(entry.get("reasoning"), str):
        yield Part("reasoning", entry["reasoning"], subtype="reasoning")
    for detail in entry.get("reasoning_details") or ():
        text, signature = detail.get("text") or detail.get("summary"), detail.get("signature") or detail.get("data")
        yield Part("reasoning", parse_string(text), signature=parse_string(signature), subtype="details")


def _serialize_reasoning_detail(part: Part) -> Entry:
    if part.signature and not part.text:
        return {"type": "reasoning.encrypted", "data": part.signature}
    return {"type": "reasoning.text", "text": part.text, **({"signature": part.signature} if part.signature else {})}


def _serialize_part(part: Part) -> Entry:
    match part.kind, part.subtype:
        case "image", _:
            return {"type": "image_url", "image_url": {"url": base.format_image_url(part.text)}}
        case "reasoning", "chunk":
            return {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
        case "file", "upload":
            return {"type": "file", "file": {"file_id": files.encode_slug(part.text)}}
        case "file", "audio":
            return {"type": "input_audio", "input_audio": {"data": files.encode_base64(part), "format": "mp3"}}
        case "file", "video":
            return {"type": "video_url", "video_url": {"url": files.format_data_url(part)}}
        case "file", "url":
            return {"type": "document_url", "document_url": files.format_url(part)}
        case "file", _:
            return {"type": "file", "file": {"filename": "file.pdf", "file_data": files.format_data_url(part)}}
    return {"type": "text", "text": part.text}


def _serialize_content(parts: list[Part], flags: frozenset[str]) -> Json:
    return (
        parts[0].text
        if base.is_string_content(parts, flags)
        else base.attach_cache_control([*map(_serialize_part, parts)], flags)
    )


class Chat(Lane):
    name = "chat"
    api = "openai-completions"
    profile = "openai-chat"
    schema = "chat"
    models = ("groq/openai/gpt-oss-120b",)
    serialization_flags = ("empty-string", "system")
    unsupported_situations = frozenset({"reused-id-in-turn"})
    subtypes = frozenset({"custom", "legacy", "reasoning", "details", "chunk", "file", "upload", "audio"})
    injectors = (
        *injectors.COMMON_INJECTORS,
        *map(injectors.build_client_call_injector, ("custom", "legacy")),
        *map(injectors.build_file_injector, ("", "upload", "audio")),
        *injectors.build_flag_injectors("cache-marker", injectors.is_input, [*base.CACHE_FLAGS]),
        *map(injectors.build_reasoning_field_injector, ("reasoning", "chunk", "details")),
        injectors.build_reasoning_field_injector("details", signed=True),
        injectors.build_call_signature_injector(),
    )

    def _parse_entry(self, entry: Entry) -> Row:
        role = base.parse_role(entry, _ROLES)
        content = entry.get("content") if role == "assistant" else entry["content"]
        parts = _parse_content(content)
        flags = build_flags(blocks=isinstance(content, list))
        if isinstance(content, list):
            flags |= base.parse_cache_flags(block.get("cache_control") for block in content)
        if role == "function":
            return Row(RESULT_ROLE, (base.build_result_part(parts, "", entry["name"], subtype="legacy"),))
        if role == "tool":
            flags |= build_flags(empty_block="blocks" in flags and Part("text") in parts)
            return Row(RESULT_ROLE, (base.build_result_part(parts, entry["tool_call_id"]),), "", flags)
        if role != "assistant":
            return Row(role, tuple(parts), "", flags)
        calls = entry.get("tool_calls")
        reasoning = entry.get("reasoning_content")
        flags |= build_flags(empty_string=content == "", empty_calls=calls == [], prefix=entry.get("prefix"))
        reasoning_parts = [] if reasoning is None else [Part("reasoning", parse_string(reasoning))]
        call_parts = [*map(_parse_call, calls or ())]
        if calls and any(call.signature for call in call_parts):
            flags |= {"extra-content"}
        if not _STANDARD_FIELDS.issuperset(entry):
            reasoning_parts += _parse_vendor_reasoning(entry)
            if legacy_call := entry.get("function_call"):
                call_parts.append(
                    Part(
                        "call",
                        base.normalize_arguments(legacy_call["arguments"]),
                        "",
                        parse_string(legacy_call["name"]),
                        subtype="legacy",
                    )
                )
        return Row(role, (*reasoning_parts, *(parts if content else ()), *call_parts), "", flags)

    def serialize_row(self, row: Row) -> Entry:
        if row.role == RESULT_ROLE:
            part = row.parts[0]
            if part.subtype == "legacy":
                return {"role": "function", "name": part.name, "content": part.text}
            content = _serialize_content([Part("text", part.text)], row.flags if part.text else frozenset())
            if "empty-block" in row.flags:
                content = [_serialize_part(Part("text", text)) for text in dict.fromkeys((part.text, ""))]
            return {"role": "tool", "tool_call_id": part.call_id, "content": content}
        if row.role != "assistant":
            role = "system" if row.role == "developer" and "system" in row.flags else row.role
            return {"role": role, "content": _serialize_content(list(row.parts), row.flags)}
        texts = [part for part in row.parts if part.kind == "text" or part.subtype == "chunk"]
        empty_content = "" if "empty-string" in row.flags else None
        entry: Entry = {
            "role": "assistant",
            "content": _serialize_content(texts, row.flags) if texts else empty_content,
        }
        reasoning_parts = row.get_parts("reasoning")
        for subtype, field in (("", "reasoning_content"), ("reasoning", "reasoning")):
            if reasoning_texts := [part.text for part in reasoning_parts if part.subtype == subtype]:
                entry[field] = "\n".join(reasoning_texts)
        if details := [_serialize_reasoning_detail(part) for part in reasoning_parts if part.subtype == "details"]:
            entry["reasoning_details"] = details
        calls = row.get_parts("call")
        if calls and calls[-1].subtype == "legacy":
            legacy_call = calls.pop()
            entry["function_call"] = {"name": legacy_call.name, "arguments": legacy_call.text}
        if calls or "empty-calls" in row.flags:
            entry["tool_calls"] = [_serialize_call(call, row.flags) for call in calls]
        if "prefix" in row.flags:
            entry["prefix"] = True
        return entry

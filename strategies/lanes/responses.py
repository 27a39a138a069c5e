"""OpenAI Responses items, which the Codex lane also uses."""

from collections.abc import Sequence

from turncheck.strategies.lanes import base, files, injectors, responses_items
from turncheck.strategies.lanes.base import Lane, build_flags, parse_string
from turncheck.strategies.model import subtypes
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, Json, Part, Row

_ROLES = ("user", "assistant", "developer", "system")
_ITEM_PREFIX = {"reasoning": "rs", "text": "msg", "call": "fc"}
_PHASES = {"final-answer": "final_answer", "commentary": "commentary"}
_FLAG_BY_PHASE = {phase: flag for flag, phase in _PHASES.items()}
_CALL_TYPES = ("function_call", "custom_tool_call")
_OUTPUT_TYPES = ("function_call_output", "custom_tool_call_output")


def _parse_content(content: Json) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Part("text", content),)
    return tuple(_parse_block(block) for block in content)


def _parse_block(block: Entry) -> Part:
    if block["type"] in ("input_text", "output_text", "text"):
        return Part("text", parse_string(block["text"]))
    if block["type"] == "input_image":
        return base.parse_image_url(block.get("image_url"))
    if block["type"] == "input_file":
        if block.get("file_id"):
            return files.parse_file_id(parse_string(block["file_id"]))
        return (
            files.parse_file_url(parse_string(block["file_url"]))
            if block.get("file_url")
            else files.parse_inline_file(parse_string(block.get("file_data")))
        )
    return base.build_opaque_part(block)


def _serialize_input_part(part: Part) -> Entry:
    if part.kind == "image":
        return {"type": "input_image", "detail": "auto", "image_url": base.format_image_url(part.text)}
    if part.kind == "file":
        if part.subtype == "upload":
            return {"type": "input_file", "file_id": files.encode_slug(part.text)}
        if part.subtype == "url":
            return {"type": "input_file", "file_url": files.format_url(part)}
        return {"type": "input_file", "filename": "file.pdf", "file_data": files.format_data_url(part)}
    return {"type": "input_text", "text": part.text}


class Responses(Lane):
    name = "responses"
    history_key = "input"
    api = "openai-responses"
    related_apis: tuple[str, ...] = ("azure-openai-responses", "openrouter")
    profile = "openai-responses"
    schema = "responses"
    is_flat = True
    serialization_flags = ("typed", "summary", "no-text")
    unsupported_situations = frozenset({"reused-id", "reused-id-in-turn"})
    subtypes = frozenset({"custom", *responses_items.CALL_TYPES, *subtypes.ITEMS, "file", "url", "upload"})
    injectors = (
        *injectors.COMMON_INJECTORS,
        *map(
            injectors.build_client_call_injector, ("custom", "shell", "patch", "local-shell", "computer", "tool-search")
        ),
        *map(injectors.build_server_call_injector, ("web-search", "file-search", "code", "drawing", "mcp")),
        *map(injectors.build_turn_item_injector, ("compaction", "mcp-tools")),
        injectors.build_prompt_item_injector("compaction"),
        *(
            injectors.build_prompt_item_injector(subtype, after=True)
            for subtype in ("compaction-trigger", "added-tools")
        ),
        *(
            injectors.build_prompt_item_injector("item-reference", flags=flags)
            for flags in ((), ("no-type",), ("null-type",))
        ),
        *map(injectors.build_file_injector, ("", "url", "upload")),
        injectors.build_result_file_injector(),
        *injectors.build_flag_injectors(
            "phase", lambda row: injectors.is_answer(row) and not row.client_calls, ["final-answer"]
        ),
        *injectors.build_flag_injectors(
            "phase", lambda row: injectors.is_answer(row) and bool(row.client_calls), ["commentary"]
        ),
    )

    def _parse_entry(self, entry: Entry) -> Row:
        kind = parse_string(entry.get("type")) or ("item_reference" if entry.keys() - {"type"} == {"id"} else "message")
        item_id = parse_string(entry.get("id"))
        if kind == "message":
            content = entry["content"]
            flags = build_flags(typed="type" in entry, blocks=isinstance(content, list))
            if "phase" in entry and entry["phase"] in _FLAG_BY_PHASE:
                flags |= {_FLAG_BY_PHASE[entry["phase"]]}
            return Row(base.parse_role(entry, _ROLES), _parse_content(content), item_id, flags)
        if kind in _CALL_TYPES:
            arguments = entry.get("arguments", entry.get("input"))
            subtype = "" if kind == "function_call" else "custom"
            call = Part(
                "call",
                base.normalize_arguments(arguments),
                parse_string(entry["call_id"]),
                parse_string(entry["name"]),
                subtype=subtype,
            )
            return Row("assistant", (call,), item_id, build_flags(background=entry.get("async")))
        if kind in _OUTPUT_TYPES:
            output = entry["output"]
            flags = build_flags(blocks=isinstance(output, list), unaddressed=entry.get("call_id") is None)
            name = entry.get("name") if "unaddressed" in flags else ""
            subtype = "custom" * kind.startswith("custom")
            result = base.build_result_part(_parse_content(output), entry.get("call_id"), name, subtype=subtype)
            return Row(RESULT_ROLE, (result,), item_id, flags)
        if kind == "reasoning":
            summary = [parse_string(block["text"]) for block in entry.get("summary") or ()]
            raw_texts = [parse_string(block["text"]) for block in entry.get("content") or ()]
            part = Part(
                "reasoning", "\n".join(summary + raw_texts), signature=parse_string(entry.get("encrypted_content"))
            )
            no_content = not isinstance(entry.get("content"), list)
            flags = build_flags(summary=summary and not raw_texts, no_text=no_content and not summary)
            return Row("assistant", (part,), item_id, flags)
        return responses_items.parse_item(entry, kind)

    def arrange_rows(self, rows: Sequence[Row]) -> list[Row]:
        items: list[Row] = []
        for row in super().arrange_rows(rows):
            if row.role != "assistant":
                items.append(row)
                continue
            number = row.item_id.partition("_")[2]
            for index, part in enumerate(row.parts):
                if part.kind == "result" and part.is_server_side and index:
                    items[-1] = items[-1]._replace(parts=(*items[-1].parts, part))
                    continue
                prefix = "ctc" if part.subtype == "custom" else _ITEM_PREFIX.get(part.kind)
                item_id = f"{prefix}_{number}{index:02}" if number and prefix else ""
                items.append(Row("assistant", (part,), item_id, row.flags))
        return items

    def serialize_row(self, row: Row) -> Entry:
        part = row.parts[0] if row.parts else Part("text")
        id_field = {"id": row.item_id} if row.item_id else {}
        if part.subtype == "custom" and part.kind == "call":
            return {
                "type": "custom_tool_call",
                **id_field,
                "call_id": part.call_id,
                "name": part.name,
                "input": part.text,
            }
        if part.subtype and part.subtype != "custom" and part.kind in ("call", "result", "other"):
            return responses_items.serialize_item(row)
        if part.kind == "call":
            call = {"call_id": part.call_id, "name": part.name, "arguments": part.text}
            return {"type": "function_call", **id_field, **call}
        if part.kind == "result":
            uses_blocks = part.images or part.files or ("blocks" in row.flags and part.text)
            output = (
                [_serialize_input_part(content_part) for content_part in base.get_result_content(part)]
                if uses_blocks
                else part.text
            )
            address = {"call_id": part.call_id}
            if "unaddressed" in row.flags:
                address = {"name": part.name} if part.name else {}
            return {"type": _OUTPUT_TYPES[part.subtype == "custom"], **address, "output": output}
        if part.kind == "reasoning":
            return {"type": "reasoning", **id_field, **_serialize_reasoning(part, row.flags)}
        phase = next(
            ({"phase": _PHASES[flag]} for flag in _PHASES if flag in row.flags and row.role == "assistant"), {}
        )
        if row.role == "assistant" and row.item_id:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            return {
                "type": "message",
                **id_field,
                "role": "assistant",
                "status": "completed",
                "content": content,
                **phase,
            }
        message: Entry = {"type": "message"} if "typed" in row.flags else {}
        as_string = row.role == "assistant" or base.is_string_content(row.parts, row.flags)
        return {
            **message,
            **phase,
            "role": row.role,
            "content": part.text if as_string else list(map(_serialize_input_part, row.parts)),
        }


def _serialize_reasoning(part: Part, flags: frozenset[str]) -> Entry:
    item: Entry = {"summary": []}
    if "summary" in flags:
        item["summary"] = [{"type": "summary_text", "text": part.text}]
    elif "no-text" not in flags or not part.signature:
        item["content"] = [{"type": "reasoning_text", "text": part.text}]
    if part.signature:
        item["encrypted_content"] = part.signature
    return item


class Codex(Responses):
    name = "codex"
    api = "openai-codex-responses"
    related_apis = ()
    models = ("openai-codex/gpt-5.6-sol", "openai-codex/gpt-5.5", "openai-codex/gpt-5.4")

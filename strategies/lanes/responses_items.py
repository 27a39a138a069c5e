"""The Responses items other than messages, reasoning and function calls."""

from turncheck.strategies.lanes import base, files
from turncheck.strategies.lanes.base import build_flags, parse_string
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, Json, Part, Row

#: Maps each call subtype to its item type and its item id prefix.
CALL_TYPES = {
    "shell": ("shell_call", "sh"),
    "local-shell": ("local_shell_call", "lsh"),
    "patch": ("apply_patch_call", "apc"),
    "computer": ("computer_call", "cu"),
    "tool-search": ("tool_search_call", "tsc"),
    "web-search": ("web_search_call", "ws"),
    "file-search": ("file_search_call", "fs"),
    "code": ("code_interpreter_call", "ci"),
    "drawing": ("image_generation_call", "ig"),
    "mcp": ("mcp_call", "mcp"),
}
_SUBTYPE_BY_CALL_TYPE = {kind: subtype for subtype, (kind, _) in CALL_TYPES.items()}
_SUBTYPE_BY_OUTPUT_TYPE = {
    "shell_call_output": "shell",
    "local_shell_call_output": "local-shell",
    "apply_patch_call_output": "patch",
    "computer_call_output": "computer",
    "tool_search_output": "tool-search",
}
_OUTPUT_TYPE_BY_SUBTYPE = {subtype: kind for kind, subtype in _SUBTYPE_BY_OUTPUT_TYPE.items()}
_OTHER_ITEM_TYPES = {
    "compaction": ("compaction", "user"),
    "compaction_trigger": ("compaction-trigger", "user"),
    "item_reference": ("item-reference", "user"),
    "mcp_list_tools": ("mcp-tools", "assistant"),
    "additional_tools": ("added-tools", "developer"),
}
_SERVER_LABEL = "docs"


def _parse_tool_names(tools: Json) -> str:
    return "\n".join(files.decode_slug(parse_string(tool.get("name") or tool.get("type"))) for tool in tools or ())


def _serialize_tools(text: str) -> list[Entry]:
    schema = {"type": "object", "properties": {}}
    return [
        {"type": "function", "name": files.encode_slug(name), "parameters": schema, "strict": False}
        for name in text.splitlines()
    ]


def _parse_call(entry: Entry, subtype: str) -> tuple[Part, ...]:
    output = None
    match subtype:
        case "file-search":
            arguments = {"queries": entry.get("queries")}
            output = entry.get("results") and base.collect_texts(entry["results"], "text")
        case "code":
            arguments = {"code": entry.get("code")}
            output = entry.get("outputs") and base.collect_texts(entry["outputs"], "logs")
        case "mcp":
            arguments, output = entry.get("arguments", {}), entry.get("output")
        case "web-search":
            arguments = {key: value for key, value in (entry.get("action") or {}).items() if value != "search"}
        case _:
            arguments = next(
                (entry[key] for key in ("action", "actions", "operation", "arguments") if entry.get(key)), {}
            )
    call_id = parse_string(entry.get("call_id") or entry.get("id"))
    call = Part(
        "call",
        base.normalize_arguments(arguments),
        call_id,
        parse_string(entry.get("name")) or subtype,
        subtype=subtype,
    )
    return (call, Part("result", parse_string(output), call_id, subtype=subtype)) if output else (call,)


def _parse_output(entry: Entry, subtype: str) -> Part:
    output = entry.get("output")
    # The output of a local shell call stores the call id in `id`.
    part = Part("result", "", parse_string(entry.get("call_id") or entry.get("id")), subtype=subtype)
    match subtype:
        case "shell":
            failed = any((chunk.get("outcome") or {}).get("exit_code") for chunk in output or ())
            return part._replace(text=base.collect_texts(output, "stdout", "stderr"), error=failed)
        case "computer":
            return part._replace(images=(base.parse_image_url(entry["output"].get("image_url")).text,))
        case "tool-search":
            return part._replace(text=_parse_tool_names(entry.get("tools")))
    return part._replace(text=parse_string(output), error=entry.get("status") == "failed")


def parse_item(entry: Entry, kind: str) -> Row:
    item_id = parse_string(entry.get("id"))
    # A server-side tool search has no call id, and is part of the assistant turn.
    is_server_side = kind.startswith("tool_search") and (entry.get("execution") == "server" or not entry.get("call_id"))
    if kind in _SUBTYPE_BY_CALL_TYPE and not is_server_side:
        return Row("assistant", _parse_call(entry, _SUBTYPE_BY_CALL_TYPE[kind]), item_id)
    if kind in _SUBTYPE_BY_OUTPUT_TYPE and not is_server_side:
        part = _parse_output(entry, _SUBTYPE_BY_OUTPUT_TYPE[kind])
        return Row(RESULT_ROLE, (part,), "" if item_id == part.call_id else item_id)
    if kind in _OTHER_ITEM_TYPES:
        subtype, role = _OTHER_ITEM_TYPES[kind]
        text, signature = _parse_tool_names(entry.get("tools")), parse_string(entry.get("encrypted_content"))
        part = Part("other", text, item_id * (kind == "item_reference"), kind, signature, subtype=subtype)
        return Row(
            role, (part,), item_id, build_flags(no_type="type" not in entry, null_type=entry.get("type", 0) is None)
        )
    from_client = kind.endswith(("_output", "_response")) and not is_server_side
    return Row(
        parse_string(entry.get("role")) or ("user" if from_client else "assistant"),
        (base.build_opaque_part(entry),),
        item_id,
    )


def _serialize_call(row: Row) -> Entry:
    call = row.parts[0]
    kind, prefix = CALL_TYPES[call.subtype]
    arguments, outputs = base.parse_arguments(call.text), [part.text for part in row.get_parts("result")]
    item: Entry = {"type": kind}
    if call.is_server_side:
        item["id"] = base.apply_id_prefix(prefix, call.call_id)
    else:
        if row.item_id or call.subtype in ("local-shell", "computer"):
            item["id"] = base.apply_id_prefix(prefix, row.item_id or call.call_id)
        item["call_id"] = call.call_id
    match call.subtype:
        case "patch":
            item["operation"] = arguments
        case "tool-search":
            item |= {"arguments": arguments, "execution": "client"}
        case "computer":
            item |= {"action": arguments, "pending_safety_checks": []}
        case "web-search":
            item["action"] = {"type": "search", **arguments}
        case "file-search":
            item |= {"queries": arguments.get("queries", []), "results": [{"text": text} for text in outputs] or None}
        case "code":
            logs = [{"type": "logs", "logs": text} for text in outputs]
            item |= {"code": arguments.get("code"), "container_id": "container", "outputs": logs or None}
        case "drawing":
            item["result"] = None
        case "mcp":
            item |= {"server_label": _SERVER_LABEL, "name": call.name, "arguments": call.text}
            item["output"] = outputs[0] if outputs else None
        case _:
            item["action"] = arguments
    return item | {"status": "completed"}


def _serialize_output(part: Part) -> Entry:
    item: Entry = {
        "type": _OUTPUT_TYPE_BY_SUBTYPE[part.subtype],
        "id" if part.subtype == "local-shell" else "call_id": part.call_id,
    }
    match part.subtype:
        case "shell":
            outcome = {"type": "exit", "exit_code": int(part.error)}
            return item | {"output": [{"stdout": part.text, "stderr": "", "outcome": outcome}]}
        case "computer":
            image = base.format_image_url(part.images[0] if part.images else vocabulary.IMAGE)
            return item | {"output": {"type": "computer_screenshot", "image_url": image}}
        case "tool-search":
            return item | {"execution": "client", "status": "completed", "tools": _serialize_tools(part.text)}
        case "patch":
            item["status"] = "failed" if part.error else "completed"
    return item | {"output": part.text}


def _serialize_other_item(row: Row) -> Entry:
    part = row.parts[0]
    match part.subtype:
        case "compaction":
            return {"type": "compaction", "encrypted_content": part.signature}
        case "item-reference":
            type_field = (
                {} if "no-type" in row.flags else {"type": None if "null-type" in row.flags else "item_reference"}
            )
            return {**type_field, "id": part.call_id}
        case "mcp-tools":
            tools = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in _serialize_tools(part.text)]
            # The item requires an id, so a missing one is derived from the tool names.
            item_id = base.apply_id_prefix("mcpl", row.item_id or part.call_id or files.encode_slug(part.text))
            return {"type": "mcp_list_tools", "id": item_id, "server_label": _SERVER_LABEL, "tools": tools}
        case "added-tools":
            return {"type": "additional_tools", "role": "developer", "tools": _serialize_tools(part.text)}
    return {"type": "compaction_trigger"}


def serialize_item(row: Row) -> Entry:
    part = row.parts[0]
    if part.kind == "call":
        return _serialize_call(row)
    if part.kind == "other":
        return _serialize_other_item(row)
    if part.is_server_side:
        raise base.ShapeError("a server-side tool result must be in the same item as its call")
    return _serialize_output(part)

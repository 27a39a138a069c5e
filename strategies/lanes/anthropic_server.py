"""The blocks of Anthropic's server-side tools, and of the MCP servers that it calls."""

from turncheck.strategies.lanes import base, files
from turncheck.strategies.lanes.base import parse_string
from turncheck.strategies.model.rows import Entry, Json, Part

#: Maps each subtype to the tool's name and the prefix of its result block's type.
TOOLS = {
    "web-search": ("web_search", "web_search"),
    "web-fetch": ("web_fetch", "web_fetch"),
    "code": ("bash_code_execution", "bash_code_execution"),
    "server-tool-search": ("tool_search_tool_bm25", "tool_search"),
    "advisor": ("advisor", "advisor"),
    "mcp": ("", "mcp"),
}
_PAGE_URL = "https://example.com/"


def _get_subtype(name: str) -> str:
    """Return the subtype in `TOOLS` for the tool or block type `name`, or `code` if no prefix matches."""
    return next((subtype for subtype, (_, type_prefix) in TOOLS.items() if name.startswith(type_prefix)), "code")


def parse_block(block: Entry) -> Part:
    kind = block["type"]
    if kind.endswith("_use"):
        name = parse_string(block["name"])
        subtype = "mcp" if kind == "mcp_tool_use" else _get_subtype(name)
        return Part("call", base.normalize_arguments(block["input"]), parse_string(block["id"]), name, subtype=subtype)
    content = block.get("content")
    keys = ("title", "data", "stdout", "stderr", "text", "tool_name")
    text = content if isinstance(content, str) else base.collect_texts(content, *keys)
    text = files.decode_slug(text) if kind.startswith("tool_search") else text
    return Part(
        "result",
        text,
        parse_string(block["tool_use_id"]),
        error=bool(block.get("is_error")),
        subtype=_get_subtype(kind),
    )


def serialize_tool_references(text: str) -> list[Entry]:
    return [{"type": "tool_reference", "tool_name": files.encode_slug(name)} for name in text.splitlines()]


def _serialize_result_content(part: Part) -> Json:
    match part.subtype:
        case "web-search":
            return [{"type": "web_search_result", "url": _PAGE_URL, "title": part.text, "encrypted_content": "opaque"}]
        case "web-fetch":
            page = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": part.text}}
            return {"type": "web_fetch_result", "url": _PAGE_URL, "content": page}
        case "code":
            execution_result = {"stdout": part.text, "stderr": "", "return_code": 0, "content": []}
            return {"type": "bash_code_execution_result", **execution_result}
        case "server-tool-search":
            return {"type": "tool_search_tool_search_result", "tool_references": serialize_tool_references(part.text)}
        case "advisor":
            return {"type": "advisor_result", "text": part.text}
    return [{"type": "text", "text": part.text}]


def serialize_part(part: Part) -> Entry:
    name, type_prefix = TOOLS[part.subtype]
    call_id = base.apply_id_prefix("mcptoolu" if part.subtype == "mcp" else "srvtoolu", part.call_id)
    if part.kind == "result":
        error_field = {"is_error": part.error} if part.subtype == "mcp" else {}
        return {
            "type": f"{type_prefix}_tool_result",
            "tool_use_id": call_id,
            "content": _serialize_result_content(part),
            **error_field,
        }
    call = {"id": call_id, "name": name or part.name, "input": base.parse_arguments(part.text)}
    return {"type": "server_tool_use", **call} if name else {"type": "mcp_tool_use", **call, "server_name": "docs"}

"""Finds the definitions of a candidate's tools in a request body, on any lane."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from turncheck.strategies.model.rows import Entry, Json

_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "inputSchema")


class ToolDefinition(NamedTuple):
    name: str
    description: str
    schema: Json


def _iter_tool_definitions(value: Json) -> Iterator[ToolDefinition]:
    """Yield the tool definitions nested in `value`. On every lane, a definition has a name and a schema."""
    if isinstance(value, list):
        for item in value:
            yield from _iter_tool_definitions(item)
    elif isinstance(value, dict):
        key = next((key for key in _SCHEMA_KEYS if isinstance(value.get(key), dict)), None)
        if key and isinstance(value.get("name"), str):
            schema = value[key].get("json", value[key]) if key == "inputSchema" else value[key]
            yield ToolDefinition(value["name"], str(value.get("description", "")), schema)
        else:
            yield from _iter_tool_definitions([*value.values()])


def is_excluded(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern.removeprefix("/")) for pattern in patterns)


def find_candidate_tools(
    body: Entry, supplied_names: Collection[str], excluded_patterns: Collection[str] = ()
) -> list[ToolDefinition]:
    """Return the tools in `body`, sorted by name, except `supplied_names` and matches of `excluded_patterns`."""
    # A Responses request can also define tools in history items.
    items = body["input"] if isinstance(body.get("input"), list) else []
    containers = [body, *(item for item in items if isinstance(item, dict) and item.get("type") == "additional_tools")]
    tools_by_name = {
        tool.name: tool
        for tool in _iter_tool_definitions(
            [body.get("toolConfig"), *(container.get("tools") for container in containers)]
        )
    }
    return [
        tools_by_name[name]
        for name in sorted(tools_by_name)
        if name not in supplied_names and not is_excluded(name, excluded_patterns)
    ]

"""Reads the settings of a request body into a form that is the same on every lane."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from turncheck.strategies.model.rows import Entry, Json

_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
_TOOL_CHOICES = {"any": "required", "validated": "auto"}
#: The paths of each setting on all lanes. Where a body has several, the first counts.
_TOKEN_LIMIT_PATHS = (
    ("max_output_tokens",),
    ("max_completion_tokens",),
    ("max_tokens",),
    ("generationConfig", "maxOutputTokens"),
)
_OUTPUT_SCHEMA_PATHS = (
    ("text", "format", "schema"),
    ("response_format", "json_schema", "schema"),
    ("output_config", "format", "schema"),
    ("output_format", "schema"),
    ("generationConfig", "responseJsonSchema"),
    ("generationConfig", "responseSchema"),
)
_THINKING_PATHS = (
    ("thinking", "type"),
    ("reasoning_effort",),
    ("reasoning", "enabled"),
    ("reasoning", "effort"),
    ("reasoning", "max_tokens"),
    ("enable_thinking",),
    ("generationConfig", "thinkingConfig", "thinkingBudget"),
    ("generationConfig", "thinkingConfig", "thinkingLevel"),
    ("generationConfig", "thinkingConfig", "includeThoughts"),
)
_THINKING_OFF_VALUES = ("disabled", "none", "minimal", "MINIMAL", False)


class Tool(NamedTuple):
    description: str
    #: None for a custom tool, or a function without parameters.
    schema: Json


class RequestSettings(NamedTuple):
    tools: dict[str, Tool]
    #: `auto`, `required`, `none`, or `tool` and a tool's name.
    tool_choice: str
    allows_parallel_calls: bool
    #: None if the request leaves thinking to the model's default.
    is_thinking: bool | None
    token_limit: Json
    output_schema: Json
    #: The number of cache markers, by top-level field.
    cache_markers: Counter[str]


def _to_snake_case(name: str) -> str:
    return "".join(f"_{char.lower()}" if char.isupper() else char for char in name)


def _get_value(body: Json, path: tuple[str, ...]) -> Json:
    """Return the value at `path` in `body`, or None. Gemini accepts each key in snake case too."""
    for key in path:
        if not isinstance(body, dict):
            return None
        body = body[key] if key in body else body.get(_to_snake_case(key))
    return body


def _get_first_value(body: Entry, paths: tuple[tuple[str, ...], ...]) -> Json:
    return next((value for path in paths if (value := _get_value(body, path)) is not None), None)


def _iter_tools(value: Json) -> Iterator[tuple[str, Tool]]:
    if isinstance(value, dict) and isinstance(value.get("name"), str) and value.get("type") != "namespace":
        schema = next((value[key] for key in _SCHEMA_KEYS if key in value), None)
        yield value["name"], Tool(str(value.get("description") or ""), schema)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_tools(item)


def list_tool_containers(body: Entry) -> list[Json]:
    """Return the `tools` field of `body`, and that of each `additional_tools` item in its input."""
    items = body["input"] if isinstance(body.get("input"), list) else ()
    tool_items = (item for item in items if isinstance(item, dict) and item.get("type") == "additional_tools")
    return [container["tools"] for container in (body, *tool_items) if container.get("tools")]


def _read_tool_choice(body: Entry) -> str:
    choice = body.get("tool_choice") or _get_value(body, ("toolConfig", "functionCallingConfig")) or "auto"
    if isinstance(choice, dict):
        allowed_names = _get_value(choice, ("allowedFunctionNames",)) or [None]
        if name := choice.get("name") or _get_value(choice, ("function", "name")) or allowed_names[0]:
            return f"tool {name}"
        choice = choice.get("type") or choice.get("mode") or "auto"
    return _TOOL_CHOICES.get(mode := str(choice).lower(), mode)


def _count_cache_markers(value: Json) -> int:
    if isinstance(value, dict):
        return bool(value.get("cache_control")) + _count_cache_markers(value.get("content"))
    return sum(map(_count_cache_markers, value)) if isinstance(value, list) else 0


def read_request_settings(body: Entry) -> RequestSettings:
    thinking = _get_first_value(body, _THINKING_PATHS)
    is_serial = body.get("parallel_tool_calls") is False or _get_value(
        body, ("tool_choice", "disable_parallel_tool_use")
    )
    return RequestSettings(
        dict(_iter_tools(list_tool_containers(body))),
        _read_tool_choice(body),
        not is_serial,
        None if thinking is None else thinking not in _THINKING_OFF_VALUES,
        _get_first_value(body, _TOKEN_LIMIT_PATHS),
        _get_first_value(body, _OUTPUT_SCHEMA_PATHS),
        Counter({name: _count_cache_markers(body.get(name)) for name in ("tools", "system", "messages")}),
    )

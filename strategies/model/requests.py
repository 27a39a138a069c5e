"""Request bodies of each wire lane: building one from settings, and extracting its system prompt."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import takewhile

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Entry, Json, Part, Row
from turncheck.strategies.model.settings import Settings, get_lane_family
from turncheck.strategies.model.vocabulary import TOOL_NAMES

_PROMPTS = ("prompt #1", "prompt #2")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_THINKING_BUDGET, _MAX_TOKENS = 1024, 4096
_REASONING_EFFORTS = {"on": "medium", "off": "none"}
_SYSTEM_KEYS = {
    "responses": ("instructions",),
    "anthropic": ("system",),
    "bedrock": ("system",),
    "google": ("systemInstruction", "system_instruction"),
}


def _build_tool_schema() -> Entry:
    return {"type": "object", "properties": {"path": {"type": "string"}}}


def _build_tool_definition(name: str) -> Entry:
    return {"name": name, "description": f"Runs {name}."}


def _get_system_prompts(settings: Settings) -> tuple[str, ...]:
    return _PROMPTS[: {"": 0, "string": 1}.get(settings.system, 2)]


def _build_claude_thinking(settings: Settings) -> Entry | None:
    config_by_mode: dict[str, Entry] = {
        "on": {"type": "enabled", "budget_tokens": _THINKING_BUDGET},
        "off": {"type": "disabled"},
        "adaptive": {"type": "adaptive"},
    }
    return config_by_mode.get(settings.thinking)


def _build_responses_body(settings: Settings, tool_names: tuple[str, ...]) -> Entry:
    store, choice = {"true": True, "false": False}.get(settings.store), settings.tool_choice
    return {
        "instructions": "\n".join(_get_system_prompts(settings)),
        "tools": [
            {"type": "function", **_build_tool_definition(name), "parameters": _build_tool_schema(), "strict": False}
            for name in tool_names
        ],
        "tool_choice": {"type": "function", "name": tool_names[0]} if choice == "named" else choice,
        "reasoning": settings.thinking and {"effort": _REASONING_EFFORTS[settings.thinking]},
        "store": store,
        "include": ["reasoning.encrypted_content"] if store is False and settings.thinking != "off" else None,
    }


def _build_chat_body(settings: Settings, tool_names: tuple[str, ...]) -> Entry:
    choice = settings.tool_choice
    return {
        "tools": [
            {"type": "function", "function": {**_build_tool_definition(name), "parameters": _build_tool_schema()}}
            for name in tool_names
        ],
        "tool_choice": {"type": "function", "function": {"name": tool_names[0]}} if choice == "named" else choice,
        "reasoning_effort": _REASONING_EFFORTS.get(settings.thinking),
    }


def _build_anthropic_body(settings: Settings, tool_names: tuple[str, ...]) -> Entry:
    tools = [{**_build_tool_definition(name), "input_schema": _build_tool_schema()} for name in tool_names]
    blocks: list[Entry] = [{"type": "text", "text": text} for text in _get_system_prompts(settings)]
    for last_block in (*tools[-1:], *blocks[-1:]) if settings.system == "cached" else ():
        # A longer TTL must precede a shorter one, so 1h is valid before any cache marker in the history.
        last_block["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    tool_choices = {"required": {"type": "any"}, "named": {"type": "tool", "name": TOOL_NAMES[0]}}
    return {
        "max_tokens": _MAX_TOKENS,
        "system": _PROMPTS[0] if settings.system == "string" else blocks,
        "tools": tools,
        "tool_choice": settings.tool_choice and tool_choices.get(settings.tool_choice, {"type": settings.tool_choice}),
        "thinking": _build_claude_thinking(settings),
    }


def _build_bedrock_body(settings: Settings, tool_names: tuple[str, ...]) -> Entry:
    tools = [
        {"toolSpec": {**_build_tool_definition(name), "inputSchema": {"json": _build_tool_schema()}}}
        for name in tool_names
    ]
    tool_choices: dict[str, Entry] = {
        "auto": {"auto": {}},
        "required": {"any": {}},
        "named": {"tool": {"name": TOOL_NAMES[0]}},
    }
    marker = [{"cachePoint": {"type": "default"}}] if settings.system == "cached" else []
    thinking = _build_claude_thinking(settings)
    return {
        "system": [*({"text": text} for text in _get_system_prompts(settings)), *marker],
        "toolConfig": _drop_empty_fields({"tools": tools, "toolChoice": tool_choices.get(settings.tool_choice)}),
        "inferenceConfig": thinking and {"maxTokens": _MAX_TOKENS},
        "additionalModelRequestFields": thinking and {"thinking": thinking},
    }


def _build_google_body(settings: Settings, tool_names: tuple[str, ...]) -> Entry:
    declarations = [
        {**_build_tool_definition(name), "parametersJsonSchema": _build_tool_schema()} for name in tool_names
    ]
    choice = settings.tool_choice
    calling_config = {
        "mode": "ANY" if choice in ("required", "named") else choice.upper(),
        "allowedFunctionNames": [tool_names[0]] if choice == "named" else None,
    }
    thinking = {"thinkingBudget": _THINKING_BUDGET, "includeThoughts": True} if settings.thinking == "on" else None
    return {
        "systemInstruction": settings.system and {"parts": [{"text": text} for text in _get_system_prompts(settings)]},
        "tools": declarations and [{"functionDeclarations": declarations}],
        "toolConfig": choice and {"functionCallingConfig": _drop_empty_fields(calling_config)},
        "generationConfig": settings.thinking and {"thinkingConfig": thinking or {"thinkingBudget": 0}},
    }


_BODY_BUILDERS: dict[str, Callable[[Settings, tuple[str, ...]], Entry]] = {
    "responses": _build_responses_body,
    "chat": _build_chat_body,
    "anthropic": _build_anthropic_body,
    "bedrock": _build_bedrock_body,
    "google": _build_google_body,
}


def _drop_empty_fields(fields: Entry) -> Entry:
    return {name: value for name, value in fields.items() if value or value is False}


def find_extra_tool_names(rows: Iterable[Row]) -> tuple[str, ...]:
    """Return the sorted tool names called in `rows` that match `_TOOL_NAME` and are not in `TOOL_NAMES`."""
    tool_names = {part.name for row in rows for part in row.parts if part.kind == "call"}.difference(TOOL_NAMES)
    return tuple(sorted(filter(_TOOL_NAME.fullmatch, tool_names)))


@lru_cache(maxsize=4096)
def build_request_body(lane: Lane, settings: Settings, extra_tool_names: tuple[str, ...] = ()) -> Entry | None:
    """Return the request body of `lane` for `settings`, without history or model, or None for `messages`.

    The result is cached, so callers must not mutate it.
    """
    if (family := get_lane_family(lane)) is None:
        return None
    return _drop_empty_fields(
        _BODY_BUILDERS[family](settings.adapt_to_lane(lane), () if settings.tools else (*TOOL_NAMES, *extra_tool_names))
    )


def _iter_texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _iter_texts(value.get("text") or value.get("parts") or value.get("content"))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_texts(item)


def _is_system_message(entry: Json) -> bool:
    return isinstance(entry, Mapping) and entry.get("role") in ("system", "developer")


def extract_system_prompt(lane: Lane, body: Mapping[str, Json]) -> list[Part]:
    """Return the text parts of the system field of `body`, then of its leading system and developer messages.

    Omit the history from `body` to extract only the field.
    """
    history = body.get(lane.history_key)
    fields = [body.get(key) for key in _SYSTEM_KEYS.get(get_lane_family(lane) or "", ())]
    leading_messages = takewhile(_is_system_message, history if isinstance(history, list) else ())
    return [Part("text", text) for text in _iter_texts([*fields, *leading_messages]) if text]

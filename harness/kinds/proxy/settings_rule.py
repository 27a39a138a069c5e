"""The `altered-setting` rule: under `--lossless`, a request's settings arrive, or their equivalents on another lane."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from turncheck.harness.kinds.proxy.request_settings import Tool, read_request_settings
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.rows import Entry, Json

#: The schema keywords that every lane supports. A converter may remove the others.
_PORTABLE_KEYWORDS = ("type", "properties", "items", "required", "enum", "description")
#: A converter may lower a token limit to its model's maximum, which is at least this.
_MIN_MODEL_TOKEN_LIMIT = 4096
#: The body fields that another check compares, or that a proxy may choose.
_SKIPPED_FIELDS = frozenset({"model", "stream", "stream_options", "input", "messages", "contents", "tools"}).union(
    ("system", "instructions", "systemInstruction")
)
#: Maps each body field to the kind of setting that `--allow-loss` knows it by.
_KIND_BY_FIELD = {
    **dict.fromkeys(("tool_choice", "toolConfig"), "tool-choice"),
    **dict.fromkeys(("thinking", "reasoning", "reasoning_effort", "thinkingConfig"), "thinking"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"), "token-limit"),
    **dict.fromkeys(("response_format", "format", "responseMimeType", "responseJsonSchema"), "output-format"),
    "parallel_tool_calls": "parallel-calls",
}
#: The fields that only group other fields.
_GROUP_FIELDS = ("generationConfig", "text", "output_config")


class _Difference(NamedTuple):
    kind: str
    expected: Json
    actual: Json
    #: The field or the tool that differs, if `kind` does not identify it.
    name: str = ""


def _is_contained(expected: Json, actual: Json) -> bool:
    """Return True if `actual` equals `expected`, apart from additional keys in its objects."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(_is_contained(value, actual.get(key)) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return all(any(_is_contained(value, item) for item in actual) for value in expected)
    return bool(expected == actual)


def _normalize_schema(schema: Json, *, portable_only: bool) -> Json:
    if not isinstance(schema, dict):
        return schema
    normalized = {key: schema[key] for key in (_PORTABLE_KEYWORDS if portable_only else schema) if key in schema}
    normalized.pop("$schema", None)
    if isinstance(normalized.get("type"), str):
        # Gemini's own schema format has upper-case types.
        normalized["type"] = normalized["type"].lower()
    if "items" in normalized:
        normalized["items"] = _normalize_schema(normalized["items"], portable_only=portable_only)
    if isinstance(properties := normalized.pop("properties", None), dict) and properties:
        normalized["properties"] = {
            name: _normalize_schema(value, portable_only=portable_only) for name, value in properties.items()
        }
    return normalized


def _format_value(value: Json) -> str:
    text = "none" if value is None else dump_compact_json(value)
    return text if len(text) <= 200 else f"{text[:200]}…"


class SettingsComparison:
    def __init__(self, sent: Entry, forwarded: Entry, target_lane: str, *, converts: bool, has_calls: bool) -> None:
        """Compare the client's body `sent` with the body `forwarded`. `has_calls` is True if its history has calls."""
        self._sent, self._forwarded = sent, forwarded
        self._expected, self._actual = read_request_settings(sent), read_request_settings(forwarded)
        self._target_lane, self._converts, self._has_calls = target_lane, converts, has_calls

    def _find_tool(self, name: str) -> Tool | None:
        """Return the forwarded tool `name`. A converter may prefix the name with its namespace."""
        tools = self._actual.tools
        renamed = (tool for other_name, tool in tools.items() if self._converts and other_name.endswith(f"_{name}"))
        return tools.get(name) or next(renamed, None)

    def _omits_unusable_tools(self) -> bool:
        """Return True if `tool_choice` forbids calls and no tool is forwarded, which is equivalent."""
        return self._expected.tool_choice == "none" and not self._actual.tools

    def _has_schema(self, expected: Json, actual: Json) -> bool:
        return _is_contained(
            *(_normalize_schema(schema, portable_only=self._converts) for schema in (expected, actual))
        )

    def _diff_tools(self) -> Iterator[_Difference]:
        for name, expected in self._expected.tools.items() if not self._omits_unusable_tools() else ():
            if not (actual := self._find_tool(name)):
                yield _Difference("tool", name, None, name)
                continue
            if expected.description.strip() not in actual.description:
                yield _Difference("tool-description", expected.description, actual.description, name)
            has_parameters = isinstance(expected.schema, dict) and expected.schema.get("properties")
            if has_parameters and not self._has_schema(expected.schema, actual.schema):
                yield _Difference("tool-schema", expected.schema, actual.schema, name)

    def _diff_tool_use(self) -> Iterator[_Difference]:
        expected, actual = self._expected, self._actual
        if not expected.tools or not actual.tools:
            return
        # A converter may implement an output format as a forced call.
        if expected.tool_choice != actual.tool_choice and not (self._converts and expected.output_schema):
            yield _Difference("tool-choice", expected.tool_choice, actual.tool_choice)
        if not expected.allows_parallel_calls and actual.allows_parallel_calls and self._target_lane != "google":
            yield _Difference("parallel-calls", "one call per turn", "any number")

    def _diff_converted_thinking(self) -> Iterator[_Difference]:
        expected, actual = self._expected, self._actual
        # Claude refuses thinking with a forced call, and in a tool loop that lacks its own thinking blocks.
        is_impossible = self._target_lane == "anthropic" and (
            self._has_calls or actual.tool_choice not in ("auto", "none")
        )
        if expected.is_thinking and not actual.is_thinking and not is_impossible:
            yield _Difference("thinking", "on", None if actual.is_thinking is None else "off")
        # Gemini 3 cannot disable thinking, so its lowest level is the equivalent.
        elif expected.is_thinking is False and actual.is_thinking and self._target_lane != "google":
            yield _Difference("thinking", "off", "on")

    def _diff_token_limit(self) -> Iterator[_Difference]:
        expected, actual = self._expected.token_limit, self._actual.token_limit
        if expected is None or expected == actual:
            return
        is_adaptable = self._converts and isinstance(expected, int) and isinstance(actual, int)
        is_clamped = is_adaptable and _MIN_MODEL_TOKEN_LIMIT <= actual < expected
        # On some lanes the limit must also cover the thinking budget.
        if not (is_clamped or (is_adaptable and actual > expected and self._actual.is_thinking)):
            yield _Difference("token-limit", expected, actual)

    def _diff_converted_output_format(self) -> Iterator[_Difference]:
        expected, actual = self._expected.output_schema, self._actual.output_schema
        if not isinstance(expected, dict) or self._has_schema(expected, actual):
            return
        # The schema may also arrive as a tool's, or in the system prompt.
        if actual or not all(name in dump_compact_json(self._forwarded) for name in expected.get("properties", ())):
            yield _Difference("output-format", expected, actual)

    def _diff_cache_markers(self) -> Iterator[_Difference]:
        expected, actual = self._expected.cache_markers, self._actual.cache_markers
        if not self._converts:
            lost_fields = [name for name in expected - actual if name != "tools" or self._actual.tools]
            yield from (_Difference("cache-marker", expected[name], actual[name], name) for name in lost_fields)
        elif self._target_lane == "anthropic" and expected.total() and not actual.total():
            yield _Difference("cache-marker", expected.total(), 0)

    def _diff_fields(self, sent: Entry, forwarded: Json) -> Iterator[_Difference]:
        for name, expected in sent.items():
            actual = forwarded.get(name) if isinstance(forwarded, dict) else None
            kind = _KIND_BY_FIELD.get(name, "field")
            if name in _GROUP_FIELDS and isinstance(expected, dict):
                yield from self._diff_fields(expected, actual)
            # The other kinds have several equivalent forms, which their own comparisons accept.
            elif kind in ("field", "thinking", "output-format") and not _is_contained(expected, actual):
                yield _Difference(kind, expected, actual, name * (kind == "field"))

    def _iter_differences(self) -> Iterator[_Difference]:
        yield from self._diff_tools()
        yield from self._diff_tool_use()
        yield from self._diff_token_limit()
        yield from self._diff_cache_markers()
        if self._converts:
            yield from self._diff_converted_thinking()
            yield from self._diff_converted_output_format()
        else:
            fields = {name: value for name, value in self._sent.items() if name not in _SKIPPED_FIELDS}
            yield from self._diff_fields(fields, self._forwarded)

    def find_violations(self, allowed_losses: Collection[str]) -> Iterator[Violation]:
        """Yield one violation per kind of setting that differs and is not in `allowed_losses`."""
        reported: set[str] = set()
        for kind, expected, actual, name in self._iter_differences():
            field_name = name * (kind == "field")
            if kind in allowed_losses or f"{kind} {field_name}" in reported:
                continue
            reported.add(f"{kind} {field_name}")
            hint = f"if that is intended, pass --allow-loss {kind}"
            if kind == "tool":
                detail = f"a tool's definition is lost\nit is {name}; {hint}"
                yield Violation.from_rule("lost-content", Symptom("lost", "tool"), detail)
                continue
            subject = f"the field {name}" if field_name else f"the setting {kind}"
            values = f"the client sent {_format_value(expected)}, and the upstream got {_format_value(actual)}"
            location = f"in {name}, " if name and not field_name else ""
            detail = f"{subject} is altered\n{location}{values}\n{hint}"
            yield Violation.from_rule("altered-setting", Symptom("altered", kind, field_name), detail)

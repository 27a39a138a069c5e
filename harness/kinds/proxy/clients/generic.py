"""A client built on a vendor's SDK. It sends the case's request settings."""

from typing import Literal, Self, TypeAlias

from turncheck.harness.kinds.proxy.clients.base import ClientRequest, ClientShape, Purpose, build_user_message
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.requests import build_request_body
from turncheck.strategies.model.rows import Entry, History, Json
from turncheck.strategies.model.settings import Settings

#: The optional request fields that a case can add.
OptionalField: TypeAlias = Literal["nested-schema", "schema-keywords", "max-tokens", "output-format", "serial-calls"]
_MAX_TOKENS = 3000
_SUMMARY_PROMPT = "Summarize the conversation so far."
_COMPACTION_FIELDS = ("instructions", "tools")
#: Some property names are also JSON Schema keywords, which a schema cleaner must not remove.
_NESTED_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "The file."},
        "format": {"type": "string", "enum": ["text", "binary"]},
        "encoding": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "ranges": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"title": {"type": "string"}, "default": {"type": "integer"}},
                "required": ["title"],
            },
        },
    },
    "required": ["path"],
    "additionalProperties": False,
}
#: Schema generators such as Pydantic and Zod write these keywords, which Gemini's own schema format lacks.
_KEYWORD_SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "range": {"$ref": "#/$defs/Range"},
        "mode": {"type": "string", "const": "text"},
        "labels": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "string"}},
    },
    "required": ["path"],
    "$defs": {"Range": {"type": "object", "properties": {"line": {"type": "integer", "exclusiveMinimum": 0}}}},
}
_SCHEMAS: dict[OptionalField, Entry] = {"nested-schema": _NESTED_SCHEMA, "schema-keywords": _KEYWORD_SCHEMA}
_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {"final_verdict": {"type": "string"}, "caveat": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
    "required": ["final_verdict", "caveat"],
    "additionalProperties": False,
}
_NAMED_OUTPUT_SCHEMA = {"name": "verdict", "strict": True, "schema": _OUTPUT_SCHEMA}
_FIELDS_BY_LANE: dict[str, dict[OptionalField, Entry]] = {
    "responses": {
        "max-tokens": {"max_output_tokens": _MAX_TOKENS},
        "output-format": {"text": {"format": {"type": "json_schema", **_NAMED_OUTPUT_SCHEMA}}},
        "serial-calls": {"parallel_tool_calls": False},
    },
    "chat": {
        "max-tokens": {"max_completion_tokens": _MAX_TOKENS},
        "output-format": {"response_format": {"type": "json_schema", "json_schema": _NAMED_OUTPUT_SCHEMA}},
        "serial-calls": {"parallel_tool_calls": False},
    },
    "anthropic": {
        "output-format": {"output_config": {"format": {"type": "json_schema", "schema": _OUTPUT_SCHEMA}}},
        "serial-calls": {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
    },
    "google": {
        "max-tokens": {"generationConfig": {"maxOutputTokens": _MAX_TOKENS}},
        "output-format": {
            "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": _OUTPUT_SCHEMA}
        },
    },
}


def list_optional_fields(lane: str) -> tuple[OptionalField, ...]:
    # Where a case has both schemas, the later one applies.
    keywords: tuple[OptionalField, ...] = () if lane == "google" else ("schema-keywords",)
    return *keywords, "nested-schema", *_FIELDS_BY_LANE[lane]


def _replace_schemas(value: Json, schema: Entry) -> Json:
    if isinstance(value, list):
        return [_replace_schemas(item, schema) for item in value]
    if isinstance(value, dict):
        return schema if "properties" in value else {key: _replace_schemas(item, schema) for key, item in value.items()}
    return value


def add_optional_fields(fields: Entry, lane: str, names: tuple[OptionalField, ...]) -> Entry:
    """Return `fields` with each optional field in `names` that is valid for `lane` and for the other fields."""
    for name in names:
        if name in _SCHEMAS and "tools" in fields:
            fields = {**fields, "tools": _replace_schemas(fields["tools"], _SCHEMAS[name])}
        elif name != "serial-calls" or ("tools" in fields and "tool_choice" not in fields):
            additions = _FIELDS_BY_LANE[lane].get(name, {})
            fields = fields | {key: fields[key] | item if key in fields else item for key, item in additions.items()}
    return fields


class GenericClient(ClientShape):
    name = "generic"
    lanes = ("responses", "chat", "anthropic", "google")
    is_program = False

    @classmethod
    def supports_purpose(cls, purpose: Purpose, lane: str) -> bool:
        return purpose != "token-count" and super().supports_purpose(purpose, lane)

    def _get_tagged_fields(self) -> Entry:
        fields, tag = self.config.fields, self.config.tag
        if not fields.get("tools") or not isinstance(fields["tools"], list):
            return fields
        first_tool, *other_tools = fields["tools"]
        tagged_tool = map_strings(first_tool, lambda text: f"{text} ({tag})" if text == "Runs read." else text)
        return {**fields, "tools": [tagged_tool, *other_tools]}

    def build_request(self, history: History, purpose: Purpose) -> ClientRequest:
        lane, fields = self.config.lane, self._get_tagged_fields()
        if purpose == "side-request":
            return ClientRequest(history, build_request_body(lane, Settings(tools="none")) or {}, {})
        if purpose == "remote-compaction":
            compaction_fields = {name: fields[name] for name in _COMPACTION_FIELDS if name in fields}
            return ClientRequest(history, compaction_fields, {}, "/compact", may_stream=False)
        if purpose == "compaction":
            history = [*history, build_user_message(lane, _SUMMARY_PROMPT)]
        return ClientRequest(history, fields, {})

    def build_compacted_history(self, last_prompt: Entry, reply: History, purpose: Purpose) -> History:
        if purpose == "remote-compaction":
            return reply
        return [build_user_message(self.config.lane, f"The conversation so far: {self._get_reply_text(reply)}")]

    def create_subagent(self) -> Self:
        return type(self)(self.config)

"""The schema of Anthropic messages, based on `BetaMessageParam` in the `anthropic` package."""

from typing import Annotated, Any

from pydantic import PlainValidator

from turncheck.strategies.lanes.schemas.base import Model, OneOf, build_content_validator


class Text(Model):
    text: str


class Inline(Model):
    media_type: str
    data: str


class Link(Model):
    url: str


class Untyped(Model):
    type: str


_SOURCE = OneOf({"base64": Inline, "text": Inline, "url": Link, None: Untyped})


class Media(Model):
    source: Annotated[Any, PlainValidator(_SOURCE.validate_value)]


class Thinking(Model):
    """A thinking block. A separate rule checks the signature, because other vendors' models on this lane omit it."""

    thinking: str


class RedactedThinking(Model):
    data: str


class ToolUse(Model):
    id: str
    name: str
    input: dict[str, Any]


#: Block types of other lanes, which a converter may fail to convert.
_FOREIGN_BLOCK_TYPES = ("image_url", "input_text", "output_text", "input_image", "input_file", "toolCall")
_CONTENT: dict[str | None, type[Model]] = {"text": Text, "image": Media, "document": Media}


class ToolResult(Model):
    tool_use_id: str
    content: (
        Annotated[
            object,
            build_content_validator(
                OneOf(_CONTENT, forbidden_tags=("tool_use", "tool_result", "thinking", *_FOREIGN_BLOCK_TYPES))
            ),
        ]
        | None
    ) = None
    is_error: bool | None = None


_BLOCKS: dict[str | None, type[Model]] = {
    **_CONTENT,
    "thinking": Thinking,
    "redacted_thinking": RedactedThinking,
    "tool_use": ToolUse,
    "server_tool_use": ToolUse,
    "tool_result": ToolResult,
}


class Message(Model):
    content: Annotated[Any, build_content_validator(OneOf(_BLOCKS, forbidden_tags=_FOREIGN_BLOCK_TYPES))]


ENTRY = OneOf(dict.fromkeys(("user", "assistant", "system"), Message), key="role")

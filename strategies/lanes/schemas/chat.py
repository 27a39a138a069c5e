"""The schema of Chat Completions messages, based on `ChatCompletionMessageParam` in the `openai` package."""

from typing import Annotated, Any

from pydantic import PlainValidator

from turncheck.strategies.lanes.schemas.base import Model, OneOf, build_content_validator


class Text(Model):
    text: str


class Link(Model):
    url: str


class Image(Model):
    image_url: Link


class AudioData(Model):
    data: str
    format: str


class Audio(Model):
    input_audio: AudioData


class File(Model):
    file: dict[str, Any]


class Function(Model):
    name: str
    arguments: str


class FunctionCall(Model):
    id: str
    type: str
    function: Function


class Custom(Model):
    name: str
    input: str


class CustomCall(Model):
    id: str
    custom: Custom


_MEDIA: dict[str | None, type[Model]] = {"image_url": Image, "input_audio": Audio, "file": File}
#: Block types of other lanes, which a converter may fail to convert.
_FOREIGN_BLOCK_TYPES = ("input_text", "output_text", "input_image", "input_file", "tool_use", "tool_result")
_TEXT = OneOf({"text": Text}, forbidden_tags=("image_url", "input_audio", "file", "image", *_FOREIGN_BLOCK_TYPES))
_CALL = OneOf({"function": FunctionCall, None: FunctionCall, "custom": CustomCall})
_TextContent = Annotated[Any, build_content_validator(_TEXT)]


class Instruction(Model):
    content: _TextContent


class User(Model):
    content: Annotated[
        Any, build_content_validator(OneOf({"text": Text, **_MEDIA}, forbidden_tags=("image", *_FOREIGN_BLOCK_TYPES)))
    ]


class Assistant(Model):
    content: Annotated[object, build_content_validator(_TEXT)] | None = None
    tool_calls: list[Annotated[Any, PlainValidator(_CALL.validate_value)]] | None = None
    function_call: Function | None = None


class Tool(Model):
    tool_call_id: str
    content: _TextContent


ENTRY = OneOf(
    {"system": Instruction, "developer": Instruction, "user": User, "assistant": Assistant, "tool": Tool}, key="role"
)

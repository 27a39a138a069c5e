"""The schema of Converse messages, based on the `Message` shape in botocore."""

from typing import Any

from turncheck.strategies.lanes.schemas.base import Model, OneOf


class Media(Model):
    format: str
    source: dict[str, Any]


class Document(Model):
    name: str
    source: dict[str, Any]


class Content(Model):
    text: str = ""
    image: Media | None = None
    video: Media | None = None
    document: Document | None = None


class ToolUse(Model):
    toolUseId: str
    name: str


class ToolResult(Model):
    toolUseId: str
    content: list[Content]


class CachePoint(Model):
    type: str


class Block(Content):
    toolUse: ToolUse | None = None
    toolResult: ToolResult | None = None
    cachePoint: CachePoint | None = None


class Message(Model):
    content: list[Block]


ENTRY = OneOf(dict.fromkeys(("user", "assistant", "system"), Message), key="role")

"""Pydantic models of the hosts' messages, for validating external input. Unknown fields are preserved."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter
from pydantic.alias_generators import to_camel


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", strict=True)


class Text(_Model):
    type: Literal["text"]
    text: str
    text_signature: str | None = None


class Image(_Model):
    type: Literal["image"]
    data: str
    mime_type: str


class Thinking(_Model):
    type: Literal["thinking"]
    thinking: str
    thinking_signature: str | None = None


class RedactedThinking(_Model):
    type: Literal["redactedThinking"]
    data: str


class ToolCall(_Model):
    type: Literal["toolCall"]
    id: str
    name: str
    arguments: dict[str, Any]
    thought_signature: str | None = None


Blocks = list[Annotated[Text | Image, Field(discriminator="type")]]


class _Message(_Model):
    timestamp: int


class UserMessage(_Message):
    """A user message, or an instruction with the role `developer` or `system`, depending on the host."""

    role: Literal["user", "developer", "system"]
    content: str | Blocks


class AssistantMessage(_Message):
    role: Literal["assistant"]
    content: list[Annotated[Text | Image | Thinking | RedactedThinking | ToolCall, Field(discriminator="type")]]
    api: str
    provider: str
    model: str
    usage: dict[str, Any]
    stop_reason: Literal["stop", "length", "toolUse", "error", "aborted", "pending", "deferred"]
    error_message: str | None = None
    provider_payload: dict[str, Any] | None = None


class ToolResult(_Message):
    role: Literal["toolResult"]
    tool_call_id: str
    tool_name: str
    content: Blocks
    is_error: bool


class Notice(_Message):
    role: Literal["custom"]
    custom_type: str
    content: str | Blocks
    display: bool


class ShellRun(_Message):
    role: Literal["bashExecution"]
    command: str
    output: str
    exit_code: int | None = None
    cancelled: bool
    truncated: bool
    exclude_from_context: bool = False


class CompactionSummary(_Message):
    role: Literal["compactionSummary"]
    summary: str
    tokens_before: int


class BranchSummary(_Message):
    role: Literal["branchSummary"]
    summary: str
    from_id: str


Message = Annotated[
    UserMessage | AssistantMessage | ToolResult | Notice | ShellRun | CompactionSummary | BranchSummary,
    Field(discriminator="role"),
]
#: `Transcript.validate_python(messages)` validates a list of JSON messages and returns it as models.
Transcript: TypeAdapter[list[Message]] = TypeAdapter(list[Message])


#: Validates only that a history of any lane is a list of JSON objects.
JsonHistory: TypeAdapter[list[dict[str, JsonValue]]] = TypeAdapter(
    list[dict[str, JsonValue]], config=ConfigDict(strict=True)
)

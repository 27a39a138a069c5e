"""The schema of Responses items, based on `ResponseInputItemParam` in the `openai` package."""

from typing import Annotated, Any, Literal

from turncheck.strategies.lanes.schemas.base import Model, OneOf, build_content_validator


class Text(Model):
    text: str


class Image(Model):
    image_url: str | None = None


#: Block types of other lanes, which a converter may fail to convert.
_FOREIGN_BLOCK_TYPES = ("text", "image", "image_url", "tool_use", "tool_result")
_INPUT = OneOf({"input_text": Text, "input_image": Image}, forbidden_tags=("output_text", *_FOREIGN_BLOCK_TYPES))
_ANY = OneOf({"input_text": Text, "output_text": Text, "input_image": Image}, forbidden_tags=_FOREIGN_BLOCK_TYPES)


class Message(Model):
    #: An item without `type` and `content` is a reference to a stored item.
    content: Annotated[Any, build_content_validator(_ANY)] = ""


class FunctionCall(Model):
    call_id: str
    name: str
    arguments: str


class CustomCall(Model):
    call_id: str
    name: str
    input: str


class Output(Model):
    output: Annotated[Any, build_content_validator(_INPUT)]


class Summary(Text):
    type: Literal["summary_text"]


class Reasoning(Model):
    """A reasoning item. The SDK also requires `id`, but the API does not."""

    summary: list[Summary]
    content: list[Text] | None = None
    encrypted_content: str | None = None


class ActionCall(Model):
    call_id: str
    action: dict[str, Any]


class PatchCall(Model):
    call_id: str
    status: str
    operation: dict[str, Any]


class ShellOutput(Model):
    call_id: str
    output: list[dict[str, Any]]


class PatchOutput(Model):
    call_id: str
    status: str


class ComputerOutput(Model):
    call_id: str
    output: dict[str, Any]


class Compaction(Model):
    encrypted_content: str


ENTRY = OneOf(
    {
        None: Message,
        "message": Message,
        "function_call": FunctionCall,
        "function_call_output": Output,
        "custom_tool_call": CustomCall,
        "custom_tool_call_output": Output,
        "reasoning": Reasoning,
        "shell_call": ActionCall,
        "local_shell_call": ActionCall,
        "apply_patch_call": PatchCall,
        "shell_call_output": ShellOutput,
        "apply_patch_call_output": PatchOutput,
        "computer_call_output": ComputerOutput,
        "compaction": Compaction,
    }
)

"""Model faults: turns that real models send although nothing asks for them.

`MockModel` builds each from the pending request, so a driver applies them as it does `CallTool`.
"""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Part
from turncheck.strategies.scripts.step import ModelStep

if TYPE_CHECKING:
    from turncheck.strategies.scripts.session_builder import SessionBuilder


#: A number that is not part of a marker.
_LABEL_NUMBER = re.compile(r"(?<![#\d])\d+")


def build_read_call(number: int) -> Part:
    """Return a call to the `read` tool, which every driver supplies."""
    return Part("call", vocabulary.format_arguments(number), vocabulary.format_call_id(number), "read")


class ModelFault(ModelStep):
    weight = 2
    #: Whether the reply ends at the token limit, within the arguments of its call.
    is_cut_off: ClassVar[bool] = False

    @abstractmethod
    def build_parts(self, number: int, add_label: Callable[[str], str]) -> list[Part]:
        """Return the turn, with the marker `number`. `add_label` labels a text as the candidate labels messages."""


@dataclass(frozen=True)
class EchoLabels(ModelFault):
    name = "echo-labels"
    weight = 3
    description = "the model copies a label into its text and into the arguments of a call to read"
    #: An index into the forms of the text, which wraps around.
    variant: int = 0

    def build_parts(self, number: int, add_label: Callable[[str], str]) -> list[Part]:
        arguments = dump_compact_json({"path": add_label(f"file #{number}")})
        answer = vocabulary.format_text("assistant", number)
        labeled = add_label(answer)
        # A model continues the numbering, so its label is the one that the candidate then gives this text.
        next_labeled = _LABEL_NUMBER.sub(lambda match: f"{int(match[0]) + 1:0{len(match[0])}}", labeled)
        texts = labeled, next_labeled, f"As said in {labeled}\n", f"<think>a</think>\n\n{next_labeled}"
        return [Part("text", texts[self.variant % len(texts)]), build_read_call(number)._replace(text=arguments)]


class CutOffArguments(ModelFault):
    name = "cut-off-arguments"
    description = "the model calls read, and is cut off within the arguments"
    is_cut_off = True

    def add_to_session(self, builder: "SessionBuilder") -> None:
        super().add_to_session(builder)
        # An agent may end its turn here, so only a further prompt is certain to send the call back.
        builder.require_next_prompt()

    def build_parts(self, number: int, add_label: Callable[[str], str]) -> list[Part]:
        return [build_read_call(number)]


class EmptyCallId(ModelFault):
    name = "empty-call-id"
    weight = 1
    description = "the model calls read with an empty call id"

    def build_parts(self, number: int, add_label: Callable[[str], str]) -> list[Part]:
        return [build_read_call(number)._replace(call_id="")]


class UnknownTool(ModelFault):
    name = "unknown-tool"
    description = "the model calls a tool that does not exist"
    tool_name = "no_such_tool"

    def build_parts(self, number: int, add_label: Callable[[str], str]) -> list[Part]:
        return [build_read_call(number)._replace(name=self.tool_name)]

"""Generation of the texts and names in a step, from built-in and user-defined sources."""

from typing import NamedTuple

from hypothesis import strategies as st

from turncheck.strategies.generation.sampler import Sampler
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.numbering import FIRST_NUMBER
from turncheck.strategies.model.rows import Part, Row


class TextSources(NamedTuple):
    #: Strategies that replace the built-in tool names, notice types and texts.
    tools: st.SearchStrategy[str] | None = None
    notices: st.SearchStrategy[str] | None = None
    texts: st.SearchStrategy[str] | None = None
    #: Names that are sampled in addition to the built-in ones.
    extra_tools: tuple[str, ...] = ()
    extra_notices: tuple[str, ...] = ()


class TextGenerator:
    """Generates the texts of one step. Each value gets a unique number, so that it can be traced to its source."""

    def __init__(
        self,
        sampler: Sampler,
        text_sources: TextSources,
    ) -> None:
        self._sampler, self._text_sources = sampler, text_sources
        self._number = FIRST_NUMBER

    def allocate_number(self) -> int:
        self._number += 1
        return self._number

    def generate_signature(self) -> str:
        return f"sig_{self.allocate_number()}"

    def generate_text(self, source: str) -> str:
        texts = self._text_sources.texts
        return vocabulary.format_text(source, self.allocate_number()) if texts is None else self._sampler.draw(texts)

    def generate_text_row(self, role: str) -> Row:
        return Row(role, (Part("text", self.generate_text(role)),))

    def vary_text(self, part: Part, situation: str) -> Part:
        """Return `part` with one of `TEXT_VARIATIONS` applied if `situation` is `odd-text`, else with blank text.

        Images and user-defined texts are returned unchanged.
        """
        if self._text_sources.texts is not None or part.kind == "image":
            return part
        if situation != "odd-text":
            return part._replace(text=self._sampler.draw_item(vocabulary.BLANK_TEXTS))
        # Very long texts slow down every process that handles them, so they get a low weight.
        short_transforms = vocabulary.TEXT_VARIATIONS[: -vocabulary.LONG_TEXT_COUNT]
        transforms = [transform for transform in short_transforms for _ in range(18)] + [
            *vocabulary.TEXT_VARIATIONS[len(short_transforms) :]
        ]
        return (
            part._replace(text=self._sampler.draw_item(transforms)(part.text))
            if vocabulary.is_default_text(part.text)
            else part
        )

    def draw_tool_name(self) -> str:
        return (
            vocabulary.TOOL_NAMES[0]
            if self._text_sources.tools is None
            else self._sampler.draw(self._text_sources.tools)
        )

    def draw_alternative_tool_name(self, *, user_defined: bool) -> str:
        if self._text_sources.tools is not None:
            return self.draw_tool_name()
        return self._sampler.draw_item((user_defined and self._text_sources.extra_tools) or vocabulary.TOOL_NAMES[1:])

    def draw_notice_type(self) -> str | None:
        return None if self._text_sources.notices is None else self._sampler.draw(self._text_sources.notices)

    def draw_alternative_notice_type(self) -> str | None:
        return (
            self._sampler.draw_item(self._text_sources.extra_notices)
            if self._text_sources.extra_notices
            else self.draw_notice_type()
        )

"""The part of the grammar that generates one turn's tool calls, call ids and results."""

from collections.abc import Callable
from dataclasses import dataclass

from turncheck.strategies.generation.sampler import Sampler
from turncheck.strategies.generation.text_generator import TextGenerator
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Part, Row

_ID_VARIATIONS = ("composite-id", "reused-id", "long-id", "odd-id", "renamed-id", "huge-id")
_RESULT_VARIATIONS = ("error-result", "blank-result", "image-result", "odd-text", "split-id")
_CALL_VARIATIONS: tuple[str, ...] = (
    *_RESULT_VARIATIONS,
    "missing-result",
    "repeated-result",
    "distant-result",
    "other-tool",
    "users-tool",
    *_ID_VARIATIONS,
)
_CALL_VARIATIONS += ("signed-call", "odd-arguments", "blank-id", "blank-name", "reused-id-in-turn", "shared-stem")
_ID_FORMATTERS = {
    "odd-id": vocabulary.ID_VARIATIONS,
    "long-id": vocabulary.LONG_IDS[:-1],
    "huge-id": vocabulary.LONG_IDS[-1:],
}
#: Maps each secondary feature to the situation whose weight it inherits.
PARENT_SITUATIONS = {"signed-call": "signed-reasoning", "odd-arguments": "odd-text", "shared-stem": "split-id"}


@dataclass
class _IdStyle:
    """The format of call ids. One model generates all ids of a turn, so each call inherits the previous style."""

    formatter: Callable[[int], str]
    suffix: str = ""
    #: The text after the number in the item id (the part after `|`), or None if the id is not composite.
    item_padding: str | None = None


class CallGenerator:
    def __init__(self, sampler: Sampler, text_generator: TextGenerator) -> None:
        self._sampler, self._text_generator = sampler, text_generator
        self._id_style = _IdStyle(
            vocabulary.format_short_id if "short-ids" in sampler.distribution else vocabulary.format_call_id
        )
        self.calls: list[Part] = []
        #: The immediate results, and the delayed results, each with its delay.
        self.results: list[Row] = []
        self.delayed_results: list[tuple[float, Row]] = []

    def _update_id_style(self, name: str) -> None:
        style, sampler = self._id_style, self._sampler
        if name in _ID_FORMATTERS:
            style.formatter = sampler.draw_item(_ID_FORMATTERS[name])
        elif name == "renamed-id":
            style.suffix = sampler.draw_item(("_dup1", "_dup1", "_dup2"))
        elif name == "composite-id":
            style.item_padding = (
                "x" * 70 if "long-id" in sampler.distribution and sampler.draw_fraction() >= 0.85 else ""
            )

    def _format_id(self, number: int, item_number: int) -> str:
        style = self._id_style
        stem = style.formatter(number) + style.suffix
        return stem if style.item_padding is None else f"{stem}|fc_{item_number}{style.item_padding}{style.suffix}"

    def _vary_result(self, result: Part, name: str) -> Part:
        if name == "error-result":
            return result._replace(error=True)
        if name == "image-result":
            return result._replace(images=(*result.images[:1], vocabulary.IMAGE))
        return self._text_generator.vary_text(result, name)

    def _build_result_row(self, result: Part, call: Part, result_id_suffix: str | None = None) -> Row:
        call_id = call.call_id
        if result_id_suffix is not None and call_id.strip():
            call_id = call_id.partition("|")[0] + result_id_suffix
        is_empty_block = not result.text and self._sampler.draw_fraction() >= 0.5
        flags = frozenset(["empty-block"] * is_empty_block)
        return Row(RESULT_ROLE, (result._replace(call_id=call_id, name=call.name),), "", flags)

    def _generate_result(self) -> Part:
        return Part("result", self._text_generator.generate_text(RESULT_ROLE))

    def add_call(self, *, skip_variations: bool = False) -> None:
        sampler, text_generator = self._sampler, self._text_generator
        number = item_number = text_generator.allocate_number()
        call, result = (
            Part("call", vocabulary.format_arguments(number), name=text_generator.draw_tool_name()),
            self._generate_result(),
        )
        result_count, delay, result_id_suffix, explicit_id = 1, None, None, None
        for name in () if skip_variations else sampler.draw_variations(_CALL_VARIATIONS):
            match name:
                case "error-result" | "blank-result" | "image-result" | "odd-text":
                    result = self._vary_result(result, name)
                case "split-id":
                    result_id_suffix = sampler.draw_item((f"|fc_{text_generator.allocate_number()}", ""))
                case "missing-result" | "repeated-result":
                    result_count = 0 if name == "missing-result" else min(3, result_count + 1)
                case "distant-result":
                    delay = sampler.draw_fraction() ** 2
                case "other-tool" | "users-tool":
                    call = call._replace(
                        name=text_generator.draw_alternative_tool_name(user_defined=name == "users-tool")
                    )
                case "blank-name":
                    call = call._replace(name=sampler.draw_item(vocabulary.BLANK_TEXTS))
                case "signed-call":
                    call = call._replace(signature="" if self.calls else text_generator.generate_signature())
                case "odd-arguments":
                    call = call._replace(
                        text=sampler.draw_item(vocabulary.ARGUMENT_VARIATIONS)(text_generator.allocate_number())
                    )
                case "reused-id":
                    # Different steps collide on an id because they draw it from the same small set.
                    number, item_number = sampler.draw_item(((1, 1), (1, 1), (1, item_number), (2, item_number)))
                case "reused-id-in-turn" if self.calls:
                    explicit_id = sampler.draw_item(self.calls).call_id
                case "shared-stem" if self.calls:
                    stem = sampler.draw_item(self.calls).call_id.partition("|")[0]
                    explicit_id = f"{stem or 'call_0'}|fc_{item_number}"
                case "blank-id":
                    # A Responses model that omits the call id still assigns an item id.
                    explicit_id = sampler.draw_item(
                        (*vocabulary.BLANK_TEXTS, *[f"|fc_{item_number}"] * ("composite-id" in sampler.distribution))
                    )
                case _:
                    self._update_id_style(name)
        self.calls.append(
            call := call._replace(call_id=self._format_id(number, item_number) if explicit_id is None else explicit_id)
        )
        rows = [
            self._build_result_row(self._generate_result() if index else result, call, result_id_suffix)
            for index in range(result_count)
        ]
        if delay is not None and rows:
            self.delayed_results.append((delay, rows.pop()))
        self.results += rows

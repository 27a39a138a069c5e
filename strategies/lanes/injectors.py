"""Injectors that add lane-specific items to a step. Each lane lists those that it supports."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from turncheck.strategies.lanes.base import ItemInjector
from turncheck.strategies.model import subtypes, vocabulary
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Part, PartPosition, Row

NumberAllocator: TypeAlias = Callable[[], int]
RowPredicate: TypeAlias = Callable[[Row], bool]


def _build_row_injector(
    situation: str, is_applicable: RowPredicate, transform_row: Callable[[Row, NumberAllocator], list[Row]]
) -> ItemInjector:
    """Build an injector that applies `transform_row` to the last row for which `is_applicable` returns True."""

    def inject_item(rows: list[Row], allocate_number: NumberAllocator) -> list[Row]:
        row_index = max(row_index for row_index, row in enumerate(rows) if is_applicable(row))
        return [*rows[:row_index], *transform_row(rows[row_index], allocate_number), *rows[row_index + 1 :]]

    return ItemInjector(situation, lambda rows: any(map(is_applicable, rows)), inject_item)


def is_prompt(row: Row) -> bool:
    return row.role == "user" and row.has_part("text")


def is_answer(row: Row) -> bool:
    return row.role == "assistant" and bool(row.text.strip())


def is_result(row: Row) -> bool:
    return row.role == RESULT_ROLE and not row.parts[0].subtype


def is_input(row: Row) -> bool:
    return is_prompt(row) or (is_result(row) and bool(row.parts[0].text.strip()))


def _has_body(row: Row) -> bool:
    return is_answer(row) or (row.role == "assistant" and row.has_part("call"))


def _insert_after_reasoning(row: Row, *new_parts: Part) -> Row:
    part_index = next(
        part_index for part_index, part in enumerate(row.parts) if part.kind not in ("reasoning", "other")
    )
    return row._replace(parts=(*row.parts[:part_index], *new_parts, *row.parts[part_index:]))


def _find_default_call_pair(rows: Sequence[Row], subtype: str) -> tuple[PartPosition, int] | None:
    """Return the position of the first default call in `rows[0]` with one result, and that result's row index.

    Return None if there is no such call, or if `subtype` is `legacy` and the row has more than one call.
    """
    calls = [(part_index, part) for part_index, part in enumerate(rows[0].parts) if part.kind == "call"]
    if subtype == "legacy" and len(calls) > 1:
        return None
    for part_index, call in calls:
        result_indexes = [
            row_index for row_index, row in enumerate(rows) if is_result(row) and row.parts[0].call_id == call.call_id
        ]
        if not call.subtype and len(result_indexes) == 1 and vocabulary.is_default_id(call.call_id):
            return (0, part_index), result_indexes[0]
    return None


def build_client_call_injector(subtype: str) -> ItemInjector:
    """Build an injector that sets `subtype` on one call of the step and on its result."""

    def inject_item(rows: list[Row], allocate_number: NumberAllocator) -> list[Row]:
        call_pair = _find_default_call_pair(rows, subtype)
        assert call_pair is not None
        (_, part_index), row_index = call_pair
        parts, result = list(rows[0].parts), rows[row_index].parts[0]._replace(subtype=subtype)
        text = (
            parts[part_index].text if subtype == "legacy" else vocabulary.format_arguments(allocate_number(), subtype)
        )
        parts[part_index] = parts[part_index]._replace(text=text, subtype=subtype)
        if subtype == "tool-search":
            result = result._replace(
                text=vocabulary.format_text("tool", allocate_number()), images=(), files=(), error=False
            )
        return [
            rows[0]._replace(parts=tuple(parts)),
            *rows[1:row_index],
            rows[row_index]._replace(parts=(result,)),
            *rows[row_index + 1 :],
        ]

    return ItemInjector(
        subtypes.CLIENT_CALLS[subtype], lambda rows: _find_default_call_pair(rows, subtype) is not None, inject_item
    )


def build_server_call_injector(subtype: str) -> ItemInjector:
    """Build an injector that inserts a server-side call of `subtype` and its result before a turn's text and calls."""

    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        call_id, name = vocabulary.format_call_id(allocate_number()), vocabulary.TOOL_NAMES[0]
        call = Part("call", vocabulary.format_arguments(allocate_number(), subtype), call_id, name, subtype=subtype)
        output = vocabulary.format_text("tool" if subtype == "server-tool-search" else RESULT_ROLE, allocate_number())
        return [_insert_after_reasoning(row, call, Part("result", output, call_id, name, subtype=subtype))]

    return _build_row_injector(subtypes.SERVER_CALLS[subtype], _has_body, transform_row)


def build_turn_item_injector(subtype: str) -> ItemInjector:
    """Build an injector that prepends a provider item of `subtype` to a turn."""
    return _build_row_injector(
        subtypes.ITEMS[subtype],
        lambda row: _has_body(row) and not row.has_part("other"),
        lambda row, allocate_number: [
            row._replace(parts=(vocabulary.build_item(subtype, allocate_number()), *row.parts))
        ],
    )


def build_prompt_item_injector(subtype: str, *, after: bool = False, flags: tuple[str, ...] = ()) -> ItemInjector:
    """Build an injector that inserts an item of `subtype` as a separate entry, adjacent to a user message."""

    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        item = Row("user", (vocabulary.build_item(subtype, allocate_number()),), "", frozenset(flags))
        return [row, item] if after else [item, row]

    return _build_row_injector(subtypes.ITEMS[subtype], is_prompt, transform_row)


def build_file_injector(subtype: str = "") -> ItemInjector:
    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        return [
            row._replace(
                parts=(
                    *row.parts,
                    Part("file", vocabulary.format_file_text(subtype, allocate_number()), subtype=subtype),
                )
            )
        ]

    return _build_row_injector("file", is_prompt, transform_row)


def build_result_file_injector() -> ItemInjector:
    return _build_row_injector(
        "file", is_result, lambda row, _: [row._replace(parts=(row.parts[0]._replace(files=(vocabulary.FILE,)),))]
    )


def build_flag_injectors(situation: str, is_applicable: RowPredicate, flags: Sequence[str]) -> list[ItemInjector]:
    """Build one injector for each of the mutually exclusive `flags`."""

    def transform_row(flag: str, row: Row, allocate_number: NumberAllocator) -> list[Row]:
        return [row._replace(flags=row.flags.difference(flags) | {flag})]

    return [_build_row_injector(situation, is_applicable, partial(transform_row, flag)) for flag in flags]


def build_bare_result_injector(flag: str) -> ItemInjector:
    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        part = row.parts[0]._replace(text="", images=(), files=(), error=False)
        return [row._replace(parts=(part,), flags=row.flags - {"no-block", "no-content", "empty-block"} | {flag})]

    return _build_row_injector("bare-result", is_result, transform_row)


def _build_reasoning_part(allocate_number: NumberAllocator, subtype: str = "", *, signed: bool = True) -> Part:
    return Part(
        "reasoning",
        vocabulary.format_text("reasoning", allocate_number()),
        signature=f"sig_{allocate_number()}" * signed,
        subtype=subtype,
    )


def build_mixed_thinking_injector() -> ItemInjector:
    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        visible = () if row.parts[0].kind == "reasoning" else (_build_reasoning_part(allocate_number),)
        return [
            _insert_after_reasoning(
                row._replace(flags=row.flags - {"redacted"}),
                *visible,
                _build_reasoning_part(allocate_number, "redacted"),
            )
        ]

    return _build_row_injector("mixed-thinking", _has_body, transform_row)


def build_reasoning_field_injector(subtype: str, *, signed: bool = False) -> ItemInjector:
    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        body = (part for part in row.parts if part.kind != "reasoning")
        return [row._replace(parts=(_build_reasoning_part(allocate_number, subtype, signed=signed), *body))]

    return _build_row_injector("reasoning-field", _has_body, transform_row)


def build_call_signature_injector() -> ItemInjector:
    """Return an injector that sets `signature` on the first call of a turn, as the Gemini API does."""

    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        part_index = row.parts.index(row.get_parts("call")[0])
        parts = (
            *row.parts[:part_index],
            row.parts[part_index]._replace(signature=f"sig_{allocate_number()}"),
            *row.parts[part_index + 1 :],
        )
        return [row._replace(parts=parts, flags=row.flags | {"extra-content"})]

    return _build_row_injector("reasoning-field", lambda row: row.has_part("call"), transform_row)


def _build_emoji_injector(role: str, transform_text: Callable[[str], str]) -> ItemInjector:
    def is_applicable(row: Row) -> bool:
        if row.role != role or not row.parts or row.parts[-1].subtype:
            return False
        return row.parts[-1].kind in ("text", "result") and vocabulary.is_default_text(row.parts[-1].text)

    def transform_row(row: Row, allocate_number: NumberAllocator) -> list[Row]:
        return [row._replace(parts=(*row.parts[:-1], row.parts[-1]._replace(text=transform_text(row.parts[-1].text))))]

    return _build_row_injector("emoji-run", is_applicable, transform_row)


#: The injectors of every lane. Tool output is truncated most often, so only it gets the longest emoji runs.
COMMON_INJECTORS = (
    *(
        _build_emoji_injector(role, transform_text)
        for role in ("user", "assistant", RESULT_ROLE)
        for transform_text in vocabulary.EMOJI_RUNS[:2]
    ),
    *(_build_emoji_injector(RESULT_ROLE, transform_text) for transform_text in vocabulary.EMOJI_RUNS),
)

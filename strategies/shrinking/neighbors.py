"""Neighbors: single mutations of a reduced case, used to determine which of its features a fault requires."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Part, Row, link_results
from turncheck.strategies.shrinking.content import EXCLUSIVE_FLAG_GROUPS, ID_FORMATTERS, edit_call_pair, edit_ids
from turncheck.strategies.shrinking.draft import Draft, RowCache
from turncheck.strategies.shrinking.structure import build_default_row, get_message_roles

#: Only this many entries at each end of a long history are mutated.
_HEAD_TAIL_ENTRY_COUNT = 5


def _build_call(draft: Draft) -> Part:
    number = draft.row_cache.allocate_number()
    return Part(
        "call", vocabulary.format_arguments(number), vocabulary.format_call_id(number), vocabulary.TOOL_NAMES[0]
    )


def _build_result_row(draft: Draft, call: Part) -> Row:
    return Row(
        RESULT_ROLE,
        (Part("result", build_default_row(draft, RESULT_ROLE).text, call.call_id, call.name, subtype=call.subtype),),
    )


def _iter_completions(draft: Draft) -> Iterator[Case]:
    """Yield copies of `draft.case` with rows inserted that reduction may have removed.

    Each adds a missing call, missing results, a final user message, or separators between rows of the same role.
    """
    for (row_index, part_index), call in link_results(draft.rows).items():
        if call is None:
            new_call = _build_call(draft)._replace(call_id=draft.rows[row_index].parts[part_index].call_id)
            yield draft.insert_rows(row_index, [Row("assistant", (new_call,))])
    with_results = draft
    for row_index in reversed(range(len(draft))):
        calls = zip(draft.list_part_positions(row_index), draft.rows[row_index].parts, strict=True)
        if results := [
            _build_result_row(draft, part)
            for position, part in calls
            if part.kind == "call" and position not in draft.results_by_call and not part.is_server_side
        ]:
            with_results = Draft(with_results.insert_rows(row_index + 1, results), draft.row_cache)
    yield with_results.case
    yield draft.insert_rows(len(draft), [build_default_row(draft, "user")])
    with_separators = draft
    for row_index in reversed(range(1, len(draft))):
        if draft.rows[row_index].role == draft.rows[row_index - 1].role != RESULT_ROLE:
            filler = build_default_row(draft, "user" if draft.rows[row_index].role == "assistant" else "assistant")
            with_separators = Draft(with_separators.insert_rows(row_index, [filler]), draft.row_cache)
    yield with_separators.case


def _iter_filler_insertions(draft: Draft, row_index: int) -> Iterator[Case]:
    yield from (draft.insert_rows(row_index, [build_default_row(draft, role)]) for role in ("user", "assistant"))


def _iter_row_mutations(draft: Draft, row_index: int) -> Iterator[Case]:
    row = draft.rows[row_index]
    if not row.has_part("call") and not row.has_part("result"):
        parts = row.parts if row.parts and row.role != "assistant" else build_default_row(draft, "user").parts
        yield from (
            draft.replace_entries({row_index: draft.serialize_row(row_index, Row(role, parts))})
            for role in get_message_roles(draft.lane)
        )
    for exclusive_flags in EXCLUSIVE_FLAG_GROUPS:
        if row.flags & exclusive_flags:
            yield from (
                draft.replace_rows({row_index: row._replace(flags=row.flags - exclusive_flags | {flag})})
                for flag in sorted(exclusive_flags)
            )
    if row.role == "assistant" and not row.has_part("call"):
        yield from [] if draft.lane.is_flat else [draft.replace_rows({row_index: row._replace(parts=())})]
        answer, call = build_default_row(draft, "assistant"), _build_call(draft)
        if draft.lane.is_flat:
            yield draft.insert_rows(row_index + 1, [answer])
        else:
            yield draft.replace_rows({row_index: row._replace(parts=row.parts + answer.parts)})
        with_call = Draft(draft.replace_rows({row_index: row._replace(parts=(call,))}), draft.row_cache)
        yield with_call.insert_rows(row_index + 1, [_build_result_row(draft, call)])


def _list_text_mutations(text: str, default_text: str) -> list[str]:
    """Return the replacements for `text`: `BLANK_TEXTS`, `TEXT_VARIATIONS` of `default_text`, or both.

    A blank and a non-blank text are neighbors only if the non-blank text has leading or trailing whitespace. Other
    failures of the two count as distinct faults.
    """
    variations = [formatter(default_text) for formatter in vocabulary.TEXT_VARIATIONS]
    if not text.strip():
        return [*vocabulary.BLANK_TEXTS, *(variation for variation in variations if variation != variation.strip())]
    return [*vocabulary.BLANK_TEXTS, *variations] if text != text.strip() else variations


def _iter_part_mutations(draft: Draft, row_index: int) -> Iterator[Case]:
    row = draft.rows[row_index]
    for position, part in zip(draft.list_part_positions(row_index), row.parts, strict=True):
        number = draft.row_cache.allocate_number()
        mutations = []
        if part.kind in ("text", "reasoning", "result") and not vocabulary.is_default_text(part.text):
            mutations += [
                part._replace(text=text)
                for text in _list_text_mutations(part.text, vocabulary.format_text(row.role, number))
            ]
        if part.kind == "reasoning":
            mutations.append(part._replace(signature="" if part.signature else f"sig_{number}"))
        if part.kind == "text" and row.role == "assistant":
            mutations.append(Part("reasoning", vocabulary.format_text("reasoning", number), signature=f"sig_{number}"))
        yield from (draft.replace_parts({position: mutation}) for mutation in mutations)
        if part.kind == "call" and part.name != vocabulary.TOOL_NAMES[0]:
            yield from (
                edit_call_pair(draft, position, name=name) for name in (*vocabulary.TOOL_NAMES, *vocabulary.BLANK_TEXTS)
            )


def _iter_id_mutations(draft: Draft) -> Iterator[Case]:
    ids = (part.call_id for row in draft.rows for part in row.parts if part.call_id.strip())
    stems = dict.fromkeys(call_id.partition("|")[0] for call_id in ids if not vocabulary.is_default_id(call_id))
    numbers = {stem: draft.row_cache.allocate_number() for stem in stems}

    def reformat_id(formatter: Callable[[int], str], stem: str, suffix: str, item_suffix: str) -> str:
        return formatter(numbers[stem + suffix]) if stem + suffix in numbers else stem + suffix + item_suffix

    for formatter in (*ID_FORMATTERS[1:], "call_{0}|fc_{0}".format, "call_{}_dup1".format) if numbers else ():
        yield edit_ids(draft, partial(reformat_id, formatter))
    replacement_id = vocabulary.format_call_id(draft.row_cache.allocate_number())
    blank_id_changes = {
        position: part._replace(call_id=replacement_id)
        for row_index, row in enumerate(draft.rows)
        for position, part in zip(draft.list_part_positions(row_index), row.parts, strict=True)
        if part.kind in ("call", "result") and not part.call_id.partition("|")[0].strip()
    }
    if not draft.lane.allows_missing_ids:
        yield draft.replace_parts(blank_id_changes)


def find_neighbors(case: Case, domain: InputDomain) -> list[Case]:
    """Return the single mutations of `case` that `domain` contains: completions, then row, id and params edits."""
    draft = Draft(case, RowCache(domain))
    row_indexes = sorted({*range(len(draft))[:_HEAD_TAIL_ENTRY_COUNT], *range(len(draft))[-_HEAD_TAIL_ENTRY_COUNT:]})
    sources = [
        _iter_completions(draft),
        *(
            mutator(draft, row_index)
            for mutator in (_iter_row_mutations, _iter_part_mutations, _iter_filler_insertions)
            for row_index in row_indexes
        ),
        _iter_id_mutations(draft),
        (Case(case.history, params) for params in domain.params.iter_simplifications(case.params, len(draft))),
    ]
    neighbors = []
    for source in sources:
        # The lane may be unable to serialize a row from a real history.
        with suppress(ShapeError):
            for neighbor in source:
                if neighbor != case and domain.contains_case(neighbor, Draft(neighbor, draft.row_cache).rows):
                    neighbors.append(neighbor)
    return neighbors

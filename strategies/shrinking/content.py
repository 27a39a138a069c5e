"""Shrink passes that simplify the serialization, flags, texts and ids of entries."""

import re
from collections.abc import Callable, Iterator

from turncheck.strategies.lanes.host import OTHER_ORIGINS
from turncheck.strategies.model import subtypes, vocabulary
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.json_traversal import iter_pruned_values
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Json, Part, PartPosition, Row
from turncheck.strategies.shrinking.draft import Draft

EXCLUSIVE_FLAG_GROUPS = ({"aborted", "error", "length", "abandoned"}, set(OTHER_ORIGINS))
ID_FORMATTERS = (vocabulary.format_call_id, vocabulary.format_short_id, *vocabulary.ID_VARIATIONS, *vocabulary.LONG_IDS)
#: Captures an id's stem, its `_dup` suffix and its item id suffix.
_ID_PATTERN = re.compile(r"(.*?)(_dup\d+)?(\|.*)?", re.DOTALL)


def _build_default_text(draft: Draft, part: Part, role: str) -> str:
    if part.kind == "call":
        return vocabulary.format_arguments(draft.row_cache.allocate_number(), part.subtype)
    if part.kind == "file":
        return vocabulary.format_file_text(part.subtype, 1)
    source = {"reasoning": "reasoning", "result": RESULT_ROLE}.get(part.kind, role)
    return (
        vocabulary.IMAGE if part.kind == "image" else vocabulary.format_text(source, draft.row_cache.allocate_number())
    )


def _build_default_part(draft: Draft, part: Part, role: str) -> Part:
    if part.subtype:
        return part
    signature = f"sig_{draft.row_cache.allocate_number()}" if part.signature and part.kind == "reasoning" else ""
    name = part.name and vocabulary.TOOL_NAMES[0]
    return Part(part.kind, _build_default_text(draft, part, role), part.call_id, name, signature)


def reserialize_all_entries(draft: Draft, row_index: int) -> Iterator[Case]:
    """Yield `draft` with every entry reserialized: first with default content, then with its original content.

    Yield nothing unless `row_index` is 0.
    """
    if row_index == 0:
        rows = [
            Row(row.role, tuple(_build_default_part(draft, part, row.role) for part in row.parts)) for row in draft.rows
        ]
        for new_rows in (rows, draft.rows):
            yield draft.replace_entries({index: draft.serialize_row(index, row) for index, row in enumerate(new_rows)})


def reserialize_entry(draft: Draft, row_index: int) -> Iterator[Case]:
    if not draft.is_canonical(row_index):
        canonical_entry = draft.serialize_row(row_index, draft.rows[row_index])
        yield draft.replace_entries({row_index: canonical_entry})
        yield from (
            draft.replace_entries({row_index: pruned})
            for pruned in iter_pruned_values(draft.history[row_index], canonical_entry)
        )


def drop_flags(draft: Draft, row_index: int) -> Iterator[Case]:
    row = draft.rows[row_index]
    if row.item_id:
        yield draft.replace_rows({row_index: row._replace(item_id="")})
        yield draft.replace_rows({index: other_row._replace(item_id="") for index, other_row in enumerate(draft.rows)})
    for flag in sorted(row.flags):
        remaining_flags = row.flags - {flag}
        yield draft.replace_rows({row_index: row._replace(flags=remaining_flags)})
        for alternative in sorted(
            alternative
            for exclusive_flags in EXCLUSIVE_FLAG_GROUPS
            if flag in exclusive_flags
            for alternative in exclusive_flags - {flag}
        ):
            yield draft.replace_rows({row_index: row._replace(flags=remaining_flags | {alternative})})


def _iter_part_variants(draft: Draft, part: Part, role: str) -> Iterator[Part]:
    number = draft.row_cache.allocate_number()
    text = _build_default_text(draft, part, role)
    if part.kind != "text" and part.kind != "result":
        yield Part("text", vocabulary.format_text(role, number))
    if role == "assistant" and part.kind != "reasoning":
        yield Part("reasoning", vocabulary.format_text("reasoning", number), signature=f"sig_{number}")
    if part.kind in ("other", "file"):
        return
    yield part._replace(text=text)
    if not vocabulary.is_default_text(part.text) and part.kind != "image":
        variant_texts = [formatter(number) for formatter in vocabulary.ARGUMENT_VARIATIONS]
        # The arguments of a built-in tool have a fixed form.
        variant_texts = variant_texts if part.subtype in subtypes.USER_NAMED else []
        variant_texts = (
            variant_texts
            if part.kind == "call"
            else [*vocabulary.BLANK_TEXTS, *(formatter(text) for formatter in vocabulary.TEXT_VARIATIONS)]
        )
        if part.kind != "call" and not part.text.isascii():
            variant_texts += [formatter(text) for formatter in vocabulary.EMOJI_RUNS]
        variant_texts += [
            vocabulary.transform_markers(text, formatter)
            for situation in vocabulary.iter_rewritten_text_situations(part.text)
            for formatter in vocabulary.REWRITTEN_TEXTS[situation].variations
        ]
        yield from (part._replace(text=variant_text) for variant_text in variant_texts)
    if part.kind == "reasoning" or part.signature:
        yield from (part._replace(signature=signature) for signature in ("", f"sig_{number}"))
    if part.error:
        yield part._replace(error=False)
    if part.images:
        yield from (part._replace(images=images) for images in ((), (vocabulary.IMAGE,)))


def simplify_parts(draft: Draft, row_index: int) -> Iterator[Case]:
    row = draft.rows[row_index]
    for position, part in zip(draft.list_part_positions(row_index), row.parts, strict=True):
        for variant in _iter_part_variants(draft, part, row.role):
            if variant != part:
                yield draft.replace_parts({position: variant})


def edit_call_pair(draft: Draft, call: PartPosition, **fields: Json) -> Case:
    """Return the case with `fields` set on the call at position `call` and on its results."""
    positions = (call, *draft.results_by_call.get(call, ()))
    return draft.replace_parts(
        {
            (row_index, part_index): draft.rows[row_index].parts[part_index]._replace(**fields)
            for row_index, part_index in positions
        }
    )


def edit_ids(draft: Draft, transform: Callable[[str, str, str], str]) -> Case:
    """Return the case of `draft` with each call id replaced by `transform(stem, suffix, item_suffix)`."""
    changes: dict[PartPosition, Part | None] = {}
    for row_index, row in enumerate(draft.rows):
        for part_index, part in enumerate(row.parts):
            if part.call_id and (id_match := _ID_PATTERN.fullmatch(part.call_id)):
                new_id = transform(*id_match.groups(""))
                if new_id != part.call_id:
                    changes[row_index, part_index] = part._replace(call_id=new_id)
    return draft.replace_parts(changes)


def simplify_all_ids(draft: Draft, row_index: int) -> Iterator[Case]:
    if row_index:
        return
    numbers: dict[str, int] = {}

    def assign_number(text: str) -> int:
        return numbers.get(text) or numbers.setdefault(text, draft.row_cache.allocate_number())

    yield edit_ids(draft, lambda stem, suffix, item_suffix: vocabulary.format_call_id(assign_number(stem)))
    yield edit_ids(draft, lambda stem, suffix, item_suffix: stem + suffix)
    yield edit_ids(draft, lambda stem, suffix, item_suffix: stem + item_suffix)
    yield edit_ids(draft, lambda stem, suffix, item_suffix: stem + (suffix and "_dup1") + item_suffix)
    yield edit_ids(
        draft, lambda stem, suffix, item_suffix: stem + suffix + (item_suffix and f"|fc_{assign_number(item_suffix)}")
    )
    for formatter in ID_FORMATTERS:

        def reformat_id(stem: str, suffix: str, item_suffix: str, formatter: Callable[[int], str] = formatter) -> str:
            return (stem if vocabulary.is_default_id(stem) else formatter(assign_number(stem))) + suffix + item_suffix

        yield edit_ids(draft, reformat_id)


def simplify_ids(draft: Draft, row_index: int) -> Iterator[Case]:
    for position, part in zip(draft.list_part_positions(row_index), draft.rows[row_index].parts, strict=True):
        if part.kind not in ("call", "result"):
            continue
        number = draft.row_cache.allocate_number()
        stem, _, item_suffix = part.call_id.partition("|")
        ids = [vocabulary.format_call_id(number)]
        if not vocabulary.is_default_id(part.call_id):
            ids += [stem, *vocabulary.BLANK_TEXTS, *(formatter(number) for formatter in ID_FORMATTERS[1:])]
            ids += [f"{ids[0]}|fc_{number}", f"{stem}|fc_{number}"] if item_suffix else []
        call_position = next((call for call, results in draft.results_by_call.items() if position in results), None)
        if call_position:
            call = draft.rows[call_position[0]].parts[call_position[1]]
            yield draft.replace_parts({position: part._replace(call_id=call.call_id)})
            yield draft.replace_parts({position: part._replace(name=call.name)})
            yield draft.replace_parts({position: part._replace(call_id=stem)})
            continue
        yield from (edit_call_pair(draft, position, call_id=call_id) for call_id in ids if call_id != part.call_id)
        if part.name != vocabulary.TOOL_NAMES[0]:
            yield from (
                edit_call_pair(draft, position, name=name) for name in (*vocabulary.TOOL_NAMES, *vocabulary.BLANK_TEXTS)
            )

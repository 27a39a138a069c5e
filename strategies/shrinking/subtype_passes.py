"""Shrink passes that convert parts with a subtype to default parts."""

from collections.abc import Iterator

from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Part, PartPosition, Row
from turncheck.strategies.shrinking.draft import Draft


def _convert_to_function_call(draft: Draft, position: PartPosition) -> Case:
    """Return the case of `draft` with the call at `position` and its results converted to the default subtype."""
    number = draft.row_cache.allocate_number()
    default_texts = {
        "call": vocabulary.format_arguments(number),
        "result": vocabulary.format_text(RESULT_ROLE, number),
    }
    rows: dict[int, Row] = {}
    for row_index, part_index in (position, *draft.results_by_call.get(position, ())):
        row = rows.get(row_index, draft.rows[row_index])
        old_part = row.parts[part_index]
        call_id = old_part.call_id or vocabulary.format_call_id(number)
        part = Part(
            old_part.kind, default_texts[old_part.kind], call_id, vocabulary.TOOL_NAMES[0], error=old_part.error
        )
        parts = (*row.parts[:part_index], part, *row.parts[part_index + 1 :])
        rows[row_index] = row._replace(parts=parts, item_id=row.item_id and f"fc_{number}")
    return draft.replace_rows(rows)


def drop_subtypes(draft: Draft, row_index: int) -> Iterator[Case]:
    for position, part in zip(draft.list_part_positions(row_index), draft.rows[row_index].parts, strict=True):
        if part.files:
            yield from (
                draft.replace_parts({position: part._replace(files=files)}) for files in ((), (vocabulary.FILE,))
            )
        if part.kind == "file":
            # Renumbering cannot update a marker inside base64, so a fixed number keeps the repro seed-independent.
            for subtype in dict.fromkeys(("", part.subtype)):
                yield draft.replace_parts(
                    {position: Part("file", vocabulary.format_file_text(subtype, 1), subtype=subtype)}
                )
        elif not part.subtype or part.is_server_side or part.kind == "other":
            continue
        elif part.kind == "call":
            yield _convert_to_function_call(draft, position)
        else:
            yield draft.replace_parts({position: part._replace(subtype="")})

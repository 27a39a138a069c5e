"""Content that every candidate must retain: the newest tool results and the system prompt."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

from turncheck.oracles.properties.model_context import SYSTEM_PROMPT_INDEX, ModelContext, extract_markers, get_marker
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Part, Row, iter_parts, link_results
from turncheck.strategies.model.vocabulary import RESULT_STUBS

#: A text counts as present if this many of its first or last characters are.
_EXCERPT_LENGTH = 24
#: A longer result may be truncated to an excerpt that lacks its marker.
_LONG_RESULT_LENGTH = 200
_SYSTEM_ROLES = ("system", "developer")

RowRanges = Collection[Sequence[int]]


def count_system_rows(rows: Sequence[Row]) -> int:
    """Return the number of system and developer rows at the start of `rows`."""
    return sum(1 for _ in takewhile(lambda row: row.role in _SYSTEM_ROLES, rows))


def _overlaps(start: int, end: int, ranges: RowRanges) -> bool:
    return any(low <= end and high > start for low, high in ranges)


def _is_present(part: Part, texts: Sequence[str], *, accepts_excerpt: bool) -> bool:
    marker, text = get_marker(part), part.text.strip()
    if marker and any(marker in extract_markers(other_text) for other_text in texts if "#" in other_text):
        return True
    excerpts = (text[:_EXCERPT_LENGTH], text[-_EXCERPT_LENGTH:]) if accepts_excerpt else ()
    return any(excerpt in other_text for excerpt in excerpts for other_text in texts)


def _list_texts(context: ModelContext) -> list[str]:
    return [part.text for _, _, part in context.iter_parts() if part.kind != "image"]


def _find_ambiguous_ids(turn: Sequence[Row]) -> set[str]:
    """Return the ids of `turn` that several calls have, or for which a host has added a stub beside the result."""
    call_counts = Counter(part.call_id for _, part in iter_parts(turn, "call") if part.call_id)
    stubbed_ids = {part.call_id for _, part in iter_parts(turn, "result") if part.text in RESULT_STUBS}
    return stubbed_ids.union(call_id for call_id, count in call_counts.items() if count > 1)


def find_lost_results(before: ModelContext, after: ModelContext, omitted: RowRanges = ()) -> Iterator[Violation]:
    """Yield a violation for each result after the last assistant row of `before` that is missing from `after`.

    `omitted` contains the row ranges that the candidate was instructed to remove. If one overlaps those results or
    their calls, no violation is yielded.
    """
    rows = before.rows
    start = next((index + 1 for index in reversed(range(len(rows))) if rows[index].role == "assistant"), len(rows))
    unmatched = [
        (index, part_index, part)
        for index in range(start, len(rows))
        if rows[index] not in after.rows
        for part_index, part in enumerate(rows[index].parts)
        if part.kind == "result" and not part.subtype and get_marker(part)
    ]
    if not unmatched or not after.rows:
        return
    calls, texts = link_results(rows), _list_texts(after)
    # Only the first result of a call counts, since dropping a repeated one is a repair.
    first_results = {call: position for position, call in reversed(calls.items()) if call}
    # A turn spans several rows on a flat lane, and its calls and results are only ever omitted together.
    turn_start = min((call[0] for call, position in first_results.items() if position[0] >= start), default=start)
    if _overlaps(turn_start, len(rows) - 1, omitted):
        return
    ambiguous_ids = _find_ambiguous_ids(rows[turn_start:])
    for index, part_index, part in unmatched:
        is_long = len(part.text) > _LONG_RESULT_LENGTH
        is_required = (index, part_index) in first_results.values() and part.call_id not in ambiguous_ids
        if is_required and not _is_present(part, texts, accepts_excerpt=is_long):
            detail = f"the newest tool result, row {index} of the input, does not reach the model"
            yield Violation.from_rule("lost-result", Symptom("lost", "result"), detail, source_index=index)


def find_lost_system_prompt(before: ModelContext, after: ModelContext, omitted: RowRanges = ()) -> Iterator[Violation]:
    """Yield a violation if no part of the system prompt of `before` is in `after`, in any role.

    The system prompt is `before.system` or, if that is empty, the leading system rows. Those rows are exempt if a range
    in `omitted` overlaps them.
    """
    index, parts = SYSTEM_PROMPT_INDEX, before.system
    if not parts:
        row_count = count_system_rows(before.rows)
        if not row_count or before.rows[0] in after.rows[:1] or _overlaps(0, row_count - 1, omitted):
            return
        index, parts = 0, [part for row in before.rows[:row_count] for part in row.parts]
    elif after.system in (None, parts):
        return
    prompt_parts, texts = [part for part in parts if part.kind == "text" and part.text.strip()], _list_texts(after)
    if prompt_parts and after.rows and not any(_is_present(part, texts, accepts_excerpt=True) for part in prompt_parts):
        detail = "the system prompt does not reach the model"
        yield Violation.from_rule("lost-system-prompt", Symptom("lost", "system"), detail, source_index=index)

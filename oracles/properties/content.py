"""Invariants of the model context that apply regardless of how much a candidate removes or summarizes."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from turncheck.oracles.properties.model_context import LocatedPart, ModelContext, extract_markers, get_marker
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Part, Row, link_results

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_QUESTION_MARKER_PREFIX = extract_markers("question #1")[0].partition("#")[0]


def find_latest_prompt(rows: Sequence[Row]) -> int | None:
    """Return the index of the last user prompt in `rows`, or None if it has no marker or precedes a compaction item."""
    for index in reversed(range(len(rows))):
        row = rows[index]
        if any(part.subtype == "compaction" for part in row.parts):
            return None
        if row.role == "user" and (user_parts := [part for part in row.parts if part.kind != "result"]):
            prompt_markers = [get_marker(part) for part in user_parts if part.kind == "text"]
            if any(marker.startswith(_QUESTION_MARKER_PREFIX) for marker in prompt_markers):
                return index
            # A host also sends notices and summaries in the user role.
            if not any(prompt_markers):
                return None
    return None


def _is_folded(index: int, rows: Sequence[Row], folds: Collection[Sequence[int]]) -> bool:
    """Return True if a range in `folds` includes row `index` or a row linked to it by overlapping call-result spans."""
    windows = [(call[0], result[0]) for result, call in link_results(rows).items() if call] if folds else []
    start, end = index, index
    for low, high in sorted(windows) + sorted(windows, reverse=True):
        if low <= end and high >= start:
            start, end = min(start, low), max(end, high)
    return any(low <= end and high > start for low, high in folds)


def find_lost_prompt(
    before: ModelContext, after: ModelContext, folds: Collection[Sequence[int]] = ()
) -> Iterator[Violation]:
    """Yield a violation if `after` lacks the last user prompt of `before`, unless a range in `folds` includes it.

    The prompt counts as present if any non-image part of `after` contains its marker.
    """
    if (index := find_latest_prompt(before.rows)) is None or not after.rows or before.rows[index] in after.rows:
        return
    # A notice in the user role is indistinguishable from a prompt, so any later user row is accepted too.
    expected_markers = {
        get_marker(part) for row in before.rows[index:] if row.role == "user" for part in row.get_parts("text")
    } - {""}
    is_present = any(
        not expected_markers.isdisjoint(extract_markers(part.text))
        for _, _, part in after.iter_parts()
        if part.kind != "image"
    )
    if not is_present and not _is_folded(index, before.rows, folds):
        detail = f"the user's newest message, row {index} of the input, is not in the output"
        yield Violation.from_rule("lost-prompt", Symptom("lost", "prompt"), detail, source_index=index)


def _get_content_key(located: LocatedPart) -> tuple[str, str, str] | None:
    part = located.part
    return (
        (located.role, part.kind, part.text) if part.kind in ("text", "call", "result") and get_marker(part) else None
    )


def _find_duplicated_content(before: Sequence[LocatedPart], after: Sequence[LocatedPart]) -> Iterator[Violation]:
    input_counts, output_counts = Counter(map(_get_content_key, before)), Counter[object]()
    for located in after:
        # The pairing rule reports a second result for one call.
        if (content_key := _get_content_key(located)) and input_counts[content_key] and located.part.kind != "result":
            output_counts[content_key] += 1
            if output_counts[content_key] == input_counts[content_key] + 1:
                detail = f"this {located.role} {located.part.kind} is duplicated verbatim"
                yield Violation.from_rule(
                    "duplicated-content",
                    Symptom("repeated", located.part.kind, located.role),
                    detail,
                    located.row_index,
                )


def _find_reordered_dialogue(before: Sequence[LocatedPart], after: Sequence[LocatedPart]) -> Iterator[Violation]:
    """Yield a violation if two non-system texts of `before` occur in reverse order in `after`.

    Only verbatim texts are compared, because a summary may quote texts in any order.
    """
    dialogue = [
        (_get_content_key(located), located.row_index)
        for located in before
        if located.part.kind == "text" and located.role != "system"
    ]
    counts = Counter(content_key for content_key, _ in dialogue)
    input_indexes = {content_key: index for content_key, index in dialogue if content_key and counts[content_key] == 1}
    index_pairs = [
        (input_indexes.pop(content_key), located.row_index)
        for located in after
        if (content_key := _get_content_key(located)) in input_indexes
    ]
    for (earlier, _), (later, index) in pairwise(index_pairs):
        if later < earlier:
            detail = f"row {later} of the input now comes after row {earlier}"
            yield Violation.from_rule("row-order", Symptom("moved", "dialogue"), detail, index)
            return


@lru_cache(maxsize=16384)
def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _find_bad_arguments(before: Sequence[LocatedPart], after: Sequence[LocatedPart]) -> Iterator[Violation]:
    calls = [located.part for located in before if located.part.kind == "call"]
    for index, _, part in after:
        if part.kind == "call" and part.subtype in ("", "legacy") and not _is_json_object(part.text):
            marker = get_marker(part)
            sources = [
                call for call in calls if call.call_id == part.call_id or (marker and get_marker(call) == marker)
            ]
            # Some servers send an empty string for a call without arguments.
            if not part.text and all(call.text == "{}" for call in sources):
                continue
            if all(call.subtype != "custom" and _is_json_object(call.text) for call in sources or calls):
                detail = f"the arguments of a call were a JSON object, and are now {part.text[:60]!r}"
                yield Violation.from_rule("bad-arguments", Symptom("broke", "call"), detail, index)


def _has_lone_surrogate(part: Part) -> bool:
    return not part.text.isascii() and bool(_LONE_SURROGATE.search(part.text))


def _find_broken_text(before: Sequence[LocatedPart], after: Sequence[LocatedPart]) -> Iterator[Violation]:
    broken = [located for located in after if _has_lone_surrogate(located.part)]
    if broken and not any(_has_lone_surrogate(located.part) for located in before):
        for index, _, part in broken:
            detail = "the text contains a lone surrogate, as when it is truncated inside an emoji"
            yield Violation.from_rule("broken-text", Symptom("split", part.kind), detail, index)


def find_content_violations(before: ModelContext, after: ModelContext) -> Iterator[Violation]:
    """Yield violations for duplicated content, reordered dialogue, invalid arguments and lone surrogates in `after`."""
    input_parts, output_parts = [*before.iter_parts()], [*after.iter_parts()]
    for rule in (_find_duplicated_content, _find_reordered_dialogue, _find_bad_arguments, _find_broken_text):
        yield from rule(input_parts, output_parts)

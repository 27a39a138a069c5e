"""Property checks for a repair: it may only remove the reasoning of a removed turn and add required markers."""

from collections.abc import Callable, Iterator, Sequence

from turncheck.oracles.properties.row_matching import align_rows, get_comparison_key
from turncheck.oracles.providers.reasoning import has_stage
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Row


def _get_row_kind(row: Row) -> str:
    return row.parts[0].kind if row.parts else "empty"


def _is_same_item(row: Row, other_row: Row) -> bool:
    """Return True if `row` and `other_row` have the same role, parts and item id, regardless of serialization."""
    return get_comparison_key(row) == get_comparison_key(other_row) and row.item_id == other_row.item_id


def find_disallowed_edits(
    folded: Sequence[Row],
    repaired: Sequence[Row],
    droppable: set[int],
    has_conflict: Callable[[int, int], bool],
    is_valid: Callable[[Sequence[Row]], bool],
) -> Iterator[Violation]:
    """Yield a violation for each disallowed edit from `folded` to `repaired`.

    `droppable` contains the indexes of the rows that may be removed. It and `has_conflict` use indexes into `folded`.
    """
    folded_keys = {get_comparison_key(row) for row in folded}
    marker_indexes = [
        index
        for index, row in enumerate(repaired)
        if row.role in ("user", "developer", "system") and get_comparison_key(row) not in folded_keys
    ]
    entry_indexes = [index for index in range(len(repaired)) if index not in marker_indexes]
    pairs = {
        index: entry_indexes[counterpart]
        for index, counterpart in align_rows(folded, [repaired[index] for index in entry_indexes]).items()
    }
    for index, row in enumerate(folded):
        if index not in pairs:
            if index not in droppable:
                detail = f"entry {index} of the folded history ({row.role} {_get_row_kind(row)}) is lost"
                yield Violation.from_rule(
                    "row-missing", Symptom("lost", _get_row_kind(row), row.role), detail, source_index=index
                )
        elif not _is_same_item(row, repaired[pairs[index]]):
            rule = "modified-reasoning" if row.has_part("reasoning") else "content"
            yield Violation.from_rule(
                rule,
                Symptom("changed", _get_row_kind(row), row.role),
                f"entry {index} of the folded history is modified",
                pairs[index],
            )
    for index in sorted(set(entry_indexes) - set(pairs.values())):
        yield Violation.from_rule(
            "row-extra", Symptom("added", _get_row_kind(repaired[index])), "a repair may add only a user marker", index
        )
    if list(pairs.values()) != sorted(pairs.values()):
        yield Violation.from_rule("row-order", Symptom("moved"), "the entries are reordered")
    source_indexes = {counterpart: index for index, counterpart in pairs.items()}
    for index in marker_indexes:
        previous_index = next((neighbor for neighbor in reversed(range(index)) if has_stage(repaired[neighbor])), -1)
        next_index = next(
            (neighbor for neighbor in range(index + 1, len(repaired)) if has_stage(repaired[neighbor])), -1
        )
        separates_turns = (
            previous_index in source_indexes
            and next_index in source_indexes
            and has_conflict(source_indexes[previous_index], source_indexes[next_index])
        )
        if not separates_turns and is_valid([*repaired[:index], *repaired[index + 1 :]]):
            detail = "the history is valid without this marker, which breaks the prefix cache"
            yield Violation.from_rule("needless-marker", Symptom("added", "marker"), detail, index)

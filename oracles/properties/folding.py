"""Reference implementations: `fold` replaces row ranges with summaries, and `repair` separates merged turns."""

from collections.abc import Iterable, Sequence

from turncheck.oracles.providers.base import Request, get_assistant_runs
from turncheck.oracles.providers.reasoning import find_run_order_violations, has_stage
from turncheck.strategies.lanes import Lane, get_lane
from turncheck.strategies.model.rows import Entry, History, Part, Row, link_results

MARKER_TEXT = "[earlier steps omitted]"
_RESPONSES = get_lane("responses")


def _build_user_message(lane: Lane, text: str) -> Entry:
    return lane.set_timestamp(lane.serialize_row(Row("user", (Part("text", text),), "", frozenset({"typed"}))), 0)


def get_folded_indexes(rows: Sequence[Row], folds: Iterable[Sequence[int]]) -> set[int]:
    """Return the indexes of `rows` in the half-open ranges `folds`, extended to include complete call-result pairs."""
    removed_indexes = {index for start, end in folds for index in range(start, min(end, len(rows)))}
    pairs = [{result[0], call[0]} for result, call in link_results(rows).items() if call]
    while split_pairs := [pair for pair in pairs if pair & removed_indexes and pair - removed_indexes]:
        removed_indexes.update(*split_pairs)
    return removed_indexes


def fold(history: History, folds: Iterable[Sequence[int]], *, carrier: bool = True, lane: str = "responses") -> History:
    """Return `history` without the half-open ranges in `folds`, extended to include complete call-result pairs.

    If `carrier` is True, a user message with a summary replaces each removed span. Entry objects are shared with
    `history`.
    """
    return fold_rows(history, get_lane(lane).parse_history(history), folds, carrier, get_lane(lane))


def fold_rows(
    history: History, rows: Sequence[Row], folds: Iterable[Sequence[int]], carrier: bool, lane: Lane
) -> History:
    removed_indexes = get_folded_indexes(rows, folds)
    folded = []
    for index, entry in enumerate(history):
        if index not in removed_indexes:
            folded.append(entry)
        elif carrier and index - 1 not in removed_indexes:
            folded.append(_build_user_message(lane, f"[summary of the entries from {index} on]"))
    return folded


def find_original_indexes(folded: History, original: History) -> list[int | None]:
    """Return the index in `original` of each entry of `folded`, or None for an inserted entry such as a summary."""
    indexes: list[int | None] = []
    start = 0
    for entry in folded:
        try:
            start = original.index(entry, start) + 1
            indexes.append(start - 1)
        except ValueError:
            indexes.append(None)
    return indexes


def find_orphaned_reasoning(
    original: Sequence[Row], retained_indexes: set[int | None], *, by_turn: bool = True
) -> set[int]:
    """Return the indexes of the reasoning items in `original` whose body rows are all absent from `retained_indexes`.

    The body is the non-reasoning rows of the item's turn, and must be non-empty. If `by_turn` is False, the body ends
    at the next reasoning item.
    """
    orphaned = set()
    for run in get_assistant_runs(original):
        reasoning_indexes = [index for index in run if original[index].has_part("reasoning")]
        body = [index for index in run if index not in reasoning_indexes]
        for reasoning_index in reasoning_indexes:
            turn_body = body
            if not by_turn and (later := [index for index in body if index > reasoning_index]):
                end = next((index for index in reasoning_indexes if index > later[0]), run.stop)
                turn_body = [index for index in later if index < end]
            if turn_body and retained_indexes.isdisjoint(turn_body):
                orphaned.add(reasoning_index)
    return orphaned


def has_order_conflict(original: Sequence[Row], first: int | None, second: int | None) -> bool:
    """Return True if rows `first` and `second` are from different turns and violate `run-order` when adjacent."""
    if first is None or second is None or all(row.role == "assistant" for row in original[first:second]):
        return False
    return any(find_run_order_violations(Request([original[first], original[second]])))


def repair(folded: History, original: History) -> History:
    """Return the Responses items in `folded`, repaired using the turn boundaries of `original`.

    A reasoning item is removed if all other items of its turn were removed. A user message is inserted between two
    turns that would otherwise form one run that violates `run-order`. Other entries are unchanged, because each change
    invalidates the prefix cache. A history of any other lane is returned unchanged.
    """
    if not any(str(entry.get("type")).endswith(("reasoning", "_call")) for entry in original):
        return list(folded)
    return repair_rows(folded, original, _RESPONSES.parse_history(original))


def repair_rows(folded: History, original: History, original_rows: Sequence[Row]) -> History:
    original_indexes = find_original_indexes(folded, original)
    dropped = find_orphaned_reasoning(original_rows, set(original_indexes))
    repaired: History = []
    previous = None
    for entry, index in zip(folded, original_indexes, strict=True):
        if index in dropped:
            continue
        if has_order_conflict(original_rows, previous, index):
            repaired.append(_build_user_message(_RESPONSES, MARKER_TEXT))
        repaired.append(entry)
        if index is None or has_stage(original_rows[index]):
            previous = index
    return repaired

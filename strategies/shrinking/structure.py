"""Shrink passes that remove, merge and reorder entries. Each yields the cases that it can produce at one index."""

from collections.abc import Iterable, Iterator
from itertools import islice

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.features import extract_row_features
from turncheck.strategies.model.roles import BRANCH_SUMMARY_ROLE, COMPACTION_SUMMARY_ROLE, NOTICE_ROLE, SHELL_ROLE
from turncheck.strategies.model.rows import Part, PartPosition, Row
from turncheck.strategies.shrinking.draft import Draft, copy_timestamp

#: The maximum history length for passes that try all pairs of indexes.
_MAX_PAIRWISE_LENGTH = 9


def build_default_row(draft: Draft, role: str) -> Row:
    return Row(role, (Part("text", vocabulary.format_text(role, draft.row_cache.allocate_number())),))


def get_message_roles(lane: Lane) -> tuple[str, ...]:
    """Return the roles of the default messages of `lane`, simplest first."""
    if lane.name == "messages":
        return "user", "assistant", NOTICE_ROLE, "developer", SHELL_ROLE, COMPACTION_SUMMARY_ROLE, BRANCH_SUMMARY_ROLE
    return ("user", "assistant") if "developer" in lane.unsupported_situations else ("user", "assistant", "developer")


def _remove_with_counterparts(draft: Draft, indexes: Iterable[int]) -> Case:
    """Return the case of `draft` without the entries at `indexes` and the calls and results paired with them."""
    removed_indexes = set(indexes)
    positions: set[PartPosition] = set()
    for call, results in draft.results_by_call.items():
        if call[0] in removed_indexes or all(result[0] in removed_indexes for result in results):
            positions.update((call, *results))
    trimmed = draft.replace_parts(
        dict.fromkeys(
            positions | {position for row_index in removed_indexes for position in draft.list_part_positions(row_index)}
        )
    )
    removed_entry_ids = {id(draft.history[row_index]) for row_index in removed_indexes}
    return Draft(trimmed, draft.row_cache).remove_entries(
        row_index for row_index, entry in enumerate(trimmed.history) if id(entry) in removed_entry_ids
    )


def reset_params(draft: Draft, row_index: int) -> Iterator[Case]:
    """Yield `draft.history` with each of the first 3 simplifications of its params, if `row_index` is 0.

    This pass runs first, so that removing entries cannot make the failure depend on params that it did not require.
    """
    if row_index == 0:
        for params in islice(draft.domain.params.iter_simplifications(draft.case.params, len(draft)), 3):
            yield Case(draft.history, params)


def remove_steps(draft: Draft, row_index: int) -> Iterator[Case]:
    """Yield `draft.history` with each simplification of its params that removes a feature, if `row_index` is 0.

    A script's steps can cost more time than its history, so they are removed before single entries are.
    """
    params, length = draft.domain.params, len(draft)
    if params.is_optional and row_index == 0:
        features = params.get_features(draft.case.params, length)
        yield from (case for case in simplify_params(draft, 0) if params.get_features(case.params, length) < features)


def simplify_params(draft: Draft, row_index: int) -> Iterator[Case]:
    if row_index == 0:
        yield from (
            Case(draft.history, params)
            for params in draft.domain.params.iter_simplifications(draft.case.params, len(draft))
        )


def drop_span(draft: Draft, span_index: int, span_count: int) -> Iterator[Case]:
    """Yield the case of `draft` without span `span_index` of `span_count` equal spans, indexed from the end."""
    width = -(-(len(draft) - 1) // span_count)
    end = len(draft) - span_index * width
    if width > 1 and end > 1:
        yield _remove_with_counterparts(draft, range(max(1, end - width), end))


def _is_inside_filler(draft: Draft, row_index: int) -> bool:
    """Return True if the row at `row_index` and its adjacent rows are default user messages.

    A pass then has the same effect as at the previous index. Return False if `row_index` is below
    `_MAX_PAIRWISE_LENGTH` or the case has params.
    """
    if row_index < _MAX_PAIRWISE_LENGTH or draft.case.params:
        return False
    return all(
        row.role == "user" and not extract_row_features(row) for row in draft.rows[row_index - 1 : row_index + 2]
    )


def drop_entry(draft: Draft, row_index: int) -> Iterator[Case]:
    if not _is_inside_filler(draft, row_index):
        yield _remove_with_counterparts(draft, [row_index])
        yield draft.remove_entries([row_index])


def drop_two_entries(draft: Draft, row_index: int) -> Iterator[Case]:
    if _is_inside_filler(draft, row_index):
        return
    for other_index in range(
        row_index + 1, len(draft) if len(draft) <= _MAX_PAIRWISE_LENGTH else min(row_index + 2, len(draft))
    ):
        yield _remove_with_counterparts(draft, [row_index, other_index])
        yield draft.remove_entries([row_index, other_index])


def drop_parts(draft: Draft, row_index: int) -> Iterator[Case]:
    positions = draft.list_part_positions(row_index)
    half = len(positions) // 2
    for group in ([positions[half:], positions[:half]] if half > 1 else []) + [
        [position] for position in positions if len(positions) > 1
    ]:
        results = [result for position in group for result in draft.results_by_call.get(position, ())]
        yield draft.replace_parts(dict.fromkeys(group + results))
        if results:
            yield draft.replace_parts(dict.fromkeys(group))


def replace_entry(draft: Draft, row_index: int) -> Iterator[Case]:
    """Yield cases with a default message at `row_index`, both with and without the replaced entry's results."""
    if _is_inside_filler(draft, row_index):
        return
    results = {
        result[0]
        for position in draft.list_part_positions(row_index)
        for result in draft.results_by_call.get(position, ())
    }
    for role in get_message_roles(draft.lane):
        default_entry = draft.serialize_row(row_index, build_default_row(draft, role))
        yield draft.replace_entries({row_index: default_entry})
        if results and role in ("user", "assistant"):
            yield draft.replace_entries({**dict.fromkeys(results), row_index: default_entry})


def replace_span(draft: Draft, span_index: int, span_count: int) -> Iterator[Case]:
    """Yield the case of `draft` with span `span_index` of `span_count` replaced by default user messages."""
    width = -(-len(draft) // span_count)
    span = range(span_index * width, min(len(draft), (span_index + 1) * width))
    if len(span) > 2:
        yield draft.replace_entries(
            {index: draft.serialize_row(index, build_default_row(draft, "user")) for index in span}
        )


def merge_entries(draft: Draft, row_index: int) -> Iterator[Case]:
    row = draft.rows[row_index]
    if draft.lane.is_flat or row.role not in ("assistant", "user") or _is_inside_filler(draft, row_index):
        return
    for other_index in range(row_index + 1, min(row_index + _MAX_PAIRWISE_LENGTH, len(draft))):
        other_row = draft.rows[other_index]
        if other_row.role == row.role:
            for flags in dict.fromkeys((row.flags, other_row.flags)):
                merged = row._replace(parts=row.parts + other_row.parts, flags=flags)
                yield draft.replace_entries({row_index: draft.serialize_row(row_index, merged), other_index: None})


def reorder_entries(draft: Draft, row_index: int) -> Iterator[Case]:
    history, row = draft.history, draft.rows[row_index]
    for other_index in range(len(draft)) if len(draft) <= _MAX_PAIRWISE_LENGTH else ():
        reordered = [*history[:row_index], *history[row_index + 1 :]]
        reordered.insert(other_index, history[row_index])
        if other_index != row_index:
            yield Case([*map(copy_timestamp, reordered, history)], draft.case.params)
    for part_index in range(len(row.parts) - 1) if len(row.parts) <= _MAX_PAIRWISE_LENGTH else ():
        yield draft.replace_parts(
            {(row_index, part_index): row.parts[part_index + 1], (row_index, part_index + 1): row.parts[part_index]}
        )
    if row_index == 0 and len(draft) > _MAX_PAIRWISE_LENGTH:
        yield from _sort_results_by_call(draft)


def _sort_results_by_call(draft: Draft) -> Iterator[Case]:
    result_positions = [result for _, results in sorted(draft.results_by_call.items()) for result in results]
    parts = [draft.rows[row_index].parts[part_index] for row_index, part_index in result_positions]
    yield draft.replace_parts(dict(zip(sorted(result_positions), parts, strict=True)))

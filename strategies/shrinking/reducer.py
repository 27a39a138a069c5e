"""The reduction loop: apply every shrink pass to the case until none simplifies it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeAlias

from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.shrinking import content, structure, subtype_passes
from turncheck.strategies.shrinking.draft import Draft, RowCache

#: A batch predicate. It returns the index of the first case that it accepts, or None.
Chooser: TypeAlias = Callable[[list[Case]], int | None]
ShrinkPass: TypeAlias = Callable[[Draft, int], Iterator[Case]]

_REMOVAL_PASSES: tuple[ShrinkPass, ...] = (
    structure.reset_params,
    *(partial(structure.drop_span, span_count=span_count) for span_count in (2, 2)),
    structure.remove_steps,
    *(partial(structure.drop_span, span_count=span_count) for span_count in (3, 4, 8, 16, 32, 64, 256, 1024)),
    structure.drop_entry,
    structure.drop_parts,
)
_REFINEMENT_PASSES: tuple[ShrinkPass, ...] = (
    *(partial(structure.replace_span, span_count=span_count) for span_count in (1, 4, 16)),
    content.reserialize_all_entries,
    content.simplify_all_ids,
    structure.drop_two_entries,
    content.reserialize_entry,
    structure.replace_entry,
    content.drop_flags,
    subtype_passes.drop_subtypes,
    content.simplify_parts,
    content.simplify_ids,
    structure.merge_entries,
    structure.reorder_entries,
    structure.simplify_params,
)
#: A longer history gets only `_REMOVAL_PASSES`, because refinement takes time quadratic in the length.
_MAX_REFINABLE_LENGTH = 400
#: The limit on the total entry count of the cases in one `Chooser` call.
_MAX_ENTRIES_PER_QUERY = 512


def compute_complexity(case: Case, domain: InputDomain) -> tuple[object, ...]:
    """Return the sort key of `case` in `domain`: its size, variation cost and serialization, in that order."""
    draft = Draft(case, RowCache(domain))
    return draft.size, draft.variation_cost, draft.serialization_key


def renumber_case(case: Case, domain: InputDomain) -> Case:
    """Return `case` with its markers, ids and timestamps renumbered from 1."""
    return Draft(case, RowCache(domain)).renumbered_case


def reduce_case(case: Case, domain: InputDomain, choose: Chooser) -> Case:
    """Return `case` after applying shrink passes until `choose` accepts no simpler case in `domain`."""
    draft = Draft(case, RowCache(domain))
    while True:
        start = draft
        draft = _run_passes(draft, _REMOVAL_PASSES, choose)
        if len(draft) * 2 <= len(start):
            continue
        if len(draft) <= _MAX_REFINABLE_LENGTH:
            draft = _run_passes(draft, _REFINEMENT_PASSES, choose)
        if draft is start:
            break
    renumbered_case = draft.renumbered_case
    return renumbered_case if renumbered_case != draft.case and choose([renumbered_case]) == 0 else draft.case


def _iter_proposals(
    draft: Draft, passes: Sequence[ShrinkPass], start: int
) -> Iterator[tuple[Sequence[ShrinkPass], int, Draft]]:
    """Yield `(remaining_passes, row_index, proposal)` for each valid simplification of `draft` by `passes`.

    The first pass begins at row index `start`. If `proposal` is accepted, reduction resumes with `remaining_passes` at
    `row_index`.
    """
    for pass_index, shrink_pass in enumerate(passes):
        for row_index in range(0 if pass_index else start, len(draft)):
            # A row from a real history may not be serializable, such as a server-side tool item.
            with suppress(ShapeError):
                for case in shrink_pass(draft, row_index):
                    proposal = Draft(case, draft.row_cache)
                    if (
                        case.history
                        and proposal.is_simpler_than(draft)
                        and draft.domain.contains_case(case, proposal.rows)
                    ):
                        yield passes[pass_index:], row_index, proposal


def _run_passes(draft: Draft, passes: Sequence[ShrinkPass], choose: Chooser) -> Draft:
    proposals = _iter_proposals(draft, passes, 0)
    # Acceptances are correlated, so reset `count` to 1 after each, and triple it after each rejection.
    count = 1
    while pending_proposals := list(islice(proposals, count)):
        accepted_index = choose([proposal.case for _, _, proposal in pending_proposals])
        if accepted_index is None:
            count = min(count * 3, max(2, _MAX_ENTRIES_PER_QUERY // len(draft)))
        else:
            passes, row_index, draft = pending_proposals[accepted_index]
            proposals, count = _iter_proposals(draft, passes, row_index), 1
    return draft

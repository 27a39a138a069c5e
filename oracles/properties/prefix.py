"""Prompt cache reuse: the length of the common prefix of two consecutive requests."""

from collections.abc import Collection
from typing import NamedTuple

from turncheck.oracles.properties.model_context import LocatedPart, ModelContext, get_marker


class PrefixReuse(NamedTuple):
    """The reused prefix size and the total size of the earlier request, in characters."""

    reused_size: int
    total_size: int
    #: The index of the first row of the earlier request that the later one changes, ignoring a trailing note.
    first_changed_row: int | None
    #: Whether the first changed part is the same message with a shorter text.
    is_truncation: bool = False


def _is_trailing_note(
    remaining: list[LocatedPart], counterpart: LocatedPart | None, conversation_markers: Collection[str]
) -> bool:
    """Return True if `remaining` is only appended text: new parts, or a suffix to the text of `counterpart`."""
    first = remaining[0].part
    is_extended = (
        counterpart is not None and counterpart.part.text != "" and first.text.startswith(counterpart.part.text)
    )
    is_note = (
        located.part.kind == "text" and get_marker(located.part) not in conversation_markers
        for located in remaining[is_extended:]
    )
    return all(is_note)


def measure_prefix_reuse(
    earlier: ModelContext, later: ModelContext, conversation_markers: Collection[str]
) -> PrefixReuse:
    """Return the `PrefixReuse` for the longest common prefix of the parts of `earlier` and `later`.

    A part with none of the `conversation_markers` is attributed to the candidate.
    """
    earlier_parts, later_parts = [*earlier.iter_parts()], [*later.iter_parts()]
    prefix_length = next(
        (
            index
            for index, located in enumerate(earlier_parts)
            if index >= len(later_parts) or located[1:] != later_parts[index][1:]
        ),
        len(earlier_parts),
    )
    reused_size, total_size = (
        sum(len(located.part.text) + 1 for located in located_parts)
        for located_parts in (earlier_parts[:prefix_length], earlier_parts)
    )
    remaining, counterpart = earlier_parts[prefix_length:], next(iter(later_parts[prefix_length:]), None)
    if not remaining or _is_trailing_note(remaining, counterpart, conversation_markers):
        return PrefixReuse(reused_size, total_size, None)
    row_index, role, part = remaining[0]
    is_truncation = (
        counterpart is not None
        and role != "system"
        and get_marker(part) in conversation_markers
        and (counterpart.role, counterpart.part.kind, counterpart.part.call_id) == (role, part.kind, part.call_id)
        and get_marker(counterpart.part) in ("", get_marker(part))
        and len(counterpart.part.text) < len(part.text)
    )
    return PrefixReuse(reused_size, total_size, row_index, is_truncation)

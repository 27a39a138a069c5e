"""Rows that no client sends although no rule rejects them. This restricts inputs and never applies to outputs."""

from collections.abc import Iterator

from turncheck.oracles.providers import conditions
from turncheck.oracles.providers.base import Profile, Request
from turncheck.strategies.lanes.base import CACHE_FLAGS
from turncheck.strategies.model import subtypes
from turncheck.strategies.model.rows import Part, Row, link_results

#: A request may have 4 cache markers, and clients use one for the system prompt and one for the tools.
MAX_HISTORY_CACHE_MARKERS = 2
#: The only subtypes, files and `_VENDOR_FLAGS` that each of these upstreams accepts.
_SUPPORTED_SUBTYPES: dict[str, set[str]] = {
    "responses-strict": set(),
    "deepseek-responses": set(),
    "deepseek-chat": set(),
    "mistral-chat": {"chunk", "reasoning"},
    "mistral-chat-v11": {"chunk", "reasoning"},
}
_VENDOR_FLAGS = frozenset({*CACHE_FLAGS, "extra-content"})
#: The `(call subtype, result subtype, lane)` combinations with differing subtypes that real clients send.
_MIXED_PAIRS = {("local-shell", "", "responses"), ("", "tool-search", "anthropic"), ("custom", "", "chat")}


def _is_unsupported_part(part: Part, profile: Profile) -> bool:
    if profile.name in _SUPPORTED_SUBTYPES:
        return part.subtype not in _SUPPORTED_SUBTYPES[profile.name]
    return part.subtype == "chunk"


def _has_unpaired_server_part(row: Row, lane: str) -> bool:
    server_parts = [part for part in row.parts if part.is_server_side]
    if server_parts and row.role != "assistant":
        return True
    # One Responses item contains both the call and the result.
    return lane != "responses" and [part.kind for part in server_parts] != ["call", "result"] * (len(server_parts) // 2)


def _find_mispaired_results(rows: Request, lane: str) -> Iterator[int]:
    for (row_index, part_index), site in link_results(rows).items():
        result = rows[row_index].parts[part_index]
        if site is None:
            # An item reference disables `orphan-result`, but a generated reference never refers to a call.
            yield from [row_index] * (result.is_server_side or not conditions.is_stateless(rows))
        elif (subtype := rows[site[0]].parts[site[1]].subtype) != result.subtype:
            yield from [row_index] * ((subtype, result.subtype, lane) not in _MIXED_PAIRS)


def _is_misplaced(part: Part, index: int, rows: Request) -> bool:
    if part.subtype == "compaction-trigger":
        return index != len(rows) - 1
    return part.subtype == "item-reference" and conditions.is_unstored(rows)


def find_implausible_rows(rows: Request, profile: Profile) -> Iterator[int]:
    """Yield the indexes of the `rows` with a role, flag, subtype or pairing that no client of `profile` sends."""
    lane = profile.lanes[0]
    marker_count, has_short_ttl, has_subtypes = 0, False, False
    for index, row in enumerate(rows):
        if row.role == "system" and lane == "anthropic" and not conditions.is_known_to_accept_system_messages(rows):
            yield index
        if not row.flags.isdisjoint(_VENDOR_FLAGS):
            if profile.name in _SUPPORTED_SUBTYPES:
                yield index
            elif not row.flags.isdisjoint(CACHE_FLAGS):
                marker_count += 1
                if marker_count > MAX_HISTORY_CACHE_MARKERS or (has_short_ttl and "cache-hour" in row.flags):
                    yield index
                has_short_ttl |= "cache-hour" not in row.flags
        for part in row.parts:
            if part.subtype or part.files or part.kind == "file":
                has_subtypes |= part.subtype not in subtypes.FILES
                if (
                    _is_unsupported_part(part, profile)
                    or _is_misplaced(part, index, rows)
                    or _has_unpaired_server_part(row, lane)
                ):
                    yield index
    if has_subtypes:
        yield from _find_mispaired_results(rows, lane)

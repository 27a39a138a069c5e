"""Rules on cache markers, which are counted across tools, system prompt and messages, in that order."""

from collections.abc import Iterator
from typing import NamedTuple

from turncheck.oracles.providers.base import Request
from turncheck.oracles.violations import Violation
from turncheck.strategies.lanes.base import get_cache_lifetimes
from turncheck.strategies.model.rows import Json

MAX_CACHE_MARKERS = 4


class _CacheMarker(NamedTuple):
    #: A marker outside the history is reported at row 0.
    row_index: int
    section: str
    has_long_ttl: bool


def _has_long_ttl(control: Json) -> bool:
    return isinstance(control, dict) and control.get("ttl") == "1h"


def _scan_cache_markers(rows: Request) -> Iterator[_CacheMarker]:
    tools = rows.get_setting("tools") or rows.get_setting("toolConfig", "tools")
    for section, blocks in (("tools", tools), ("system", rows.get_setting("system"))):
        for block in blocks if isinstance(blocks, list) else ():
            if isinstance(block, dict) and (control := block.get("cache_control") or block.get("cachePoint")):
                yield _CacheMarker(0, section, _has_long_ttl(control))
    for index, row in enumerate(rows):
        if row.flags:
            yield from (_CacheMarker(index, "messages", ttl == "1h") for ttl in get_cache_lifetimes(row.flags))
    # A top-level `cache_control` marks the last block, and has no effect if that block already has a marker.
    if (control := rows.get_setting("cache_control")) and rows and not get_cache_lifetimes(rows[-1].flags):
        yield _CacheMarker(len(rows) - 1, "the request's cache_control", _has_long_ttl(control))


def _get_cache_markers(rows: Request) -> list[_CacheMarker]:
    if _scan_cache_markers not in rows.cache:
        rows.cache[_scan_cache_markers] = [*_scan_cache_markers(rows)]
    markers: list[_CacheMarker] = rows.cache[_scan_cache_markers]
    return markers


def find_excess_cache_markers(rows: Request) -> Iterator[Violation]:
    """A request must have at most 4 cache markers in total across `tools`, `system` and `messages`."""
    if len(markers := _get_cache_markers(rows)) > MAX_CACHE_MARKERS:
        yield Violation(markers[MAX_CACHE_MARKERS].row_index, f"the request has {len(markers)} cache markers")


def find_misordered_cache_markers(rows: Request) -> Iterator[Violation]:
    """A cache marker with `ttl: "1h"` must not follow a 5-minute marker, in the order `tools`, `system`, `messages`."""
    first_short_marker = None
    for marker in _get_cache_markers(rows):
        if not marker.has_long_ttl:
            first_short_marker = first_short_marker or marker
        elif first_short_marker:
            yield Violation(
                marker.row_index,
                f"a 1h cache marker in {marker.section} follows a 5m one in {first_short_marker.section}",
            )
            return

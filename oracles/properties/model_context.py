"""The model context of a request, and the markers that trace each of its parts."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from turncheck.strategies.model.rows import Part, Row
from turncheck.strategies.model.vocabulary import MARKER

#: The row index of a part in the request's dedicated system prompt field.
SYSTEM_PROMPT_INDEX = -1


class LocatedPart(NamedTuple):
    row_index: int
    #: `system` includes developer messages, and `user` includes everything else that a host sends in the user role.
    role: str
    part: Part


class ModelContext(NamedTuple):
    rows: Sequence[Row]
    #: The system prompt, on a lane that has a field for it. None if only the history is known.
    system: Sequence[Part] | None = None

    def iter_parts(self) -> Iterator[LocatedPart]:
        yield from (LocatedPart(SYSTEM_PROMPT_INDEX, "system", part) for part in self.system or ())
        for index, row in enumerate(self.rows):
            role = _CANONICAL_ROLES.get(row.role, "user")
            for part in row.parts:
                yield LocatedPart(index, role, part)

    @property
    def size(self) -> int:
        return sum(len(part.text) + 1 for row in self.rows for part in row.parts)


_CANONICAL_ROLES = {"system": "system", "developer": "system", "assistant": "assistant"}


@lru_cache(maxsize=16384)
def extract_markers(text: str) -> tuple[str, ...]:
    """Return the markers in `text`, each with its word truncated to the last 4 letters to remove a prepended label."""
    return tuple(f"{word[-4:]} #{number}" for word, number in (match.split(" #") for match in MARKER.findall(text)))


def get_marker(part: Part) -> str:
    """Return the marker that identifies `part`, or an empty string if it has none."""
    markers = extract_markers(part.text) if part.kind != "image" and "#" in part.text else ()
    return markers[0] if markers else ""

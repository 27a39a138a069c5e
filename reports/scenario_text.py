"""Scenario snapshot text, which is compared only on the scenarios present in the stored snapshot."""

import re
import sys
from collections.abc import Iterable

from turncheck.reports.listing import HEADER

#: syrupy's default format indents each line.
_SECTION_TITLE = re.compile(r"^ *## (\S+)", re.MULTILINE)


def join_sections(sections: Iterable[str]) -> str:
    return "\n\n".join([HEADER, *sections]) + "\n"


def filter_stored_sections(stored: object, text: str) -> str:
    """Return the sections of `text` that are also in `stored`, or all of `text` if `stored` has no sections."""
    names = _SECTION_TITLE.findall(stored) if isinstance(stored, str) else []
    header, *sections = re.split(r"\n\n(?=## )", text.removesuffix("\n"))
    by_name = {section.split()[1]: section for section in sections}
    # A duplicate name means that `text` concatenates several snapshots, so names do not identify sections.
    if not names or header != HEADER or len(by_name) < len(sections):
        return str(text)
    return join_sections(by_name[name] for name in names if name in by_name)


class ScenarioText(str):
    """A string whose comparison with a syrupy snapshot ignores the scenarios that the snapshot lacks."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        # `other` can be a syrupy snapshot only if syrupy is already imported.
        if "syrupy.assertion" in sys.modules:
            from syrupy.assertion import SnapshotAssertion

            if isinstance(other, SnapshotAssertion):
                stored = None if other.update_snapshots else other._recall_data(index=other.index)[0]
                return other == filter_stored_sections(stored, self)
        return str.__eq__(self, other)

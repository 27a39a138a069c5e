"""Extraction of the host-specific situations that depend on a row's parts. Roles and flags imply the others."""

from collections.abc import Iterator
from functools import lru_cache

from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.roles import COMPACTION_SUMMARY_ROLE, SHELL_ROLE
from turncheck.strategies.model.rows import Part, Row

_IMAGE_SITUATIONS = {
    SHELL_ROLE: "shell-image",
    COMPACTION_SUMMARY_ROLE: "summary-variant",
    "assistant": "provider-block",
}


def _iter_part_situations(part: Part, role: str) -> Iterator[str]:
    if part.kind == "file" or part.files:
        yield "media"
    if part.subtype == "redacted":
        yield "redacted-thinking"
    if part.is_server_side:
        yield "provider-block"
    if part.kind == "image" and role in _IMAGE_SITUATIONS:
        yield _IMAGE_SITUATIONS[role]
    if part.kind == "call" and (
        not vocabulary.VALID_TOOL_NAME.fullmatch(part.name) or vocabulary.is_unparsed(part.text)
    ):
        yield "invalid-call"
    if part.kind not in ("image", "file") and not vocabulary.is_default_text(part.text):
        yield from vocabulary.iter_rewritten_text_situations(part.text)


@lru_cache(maxsize=16384)
def extract_host_situations(row: Row) -> tuple[str, ...]:
    """Return the situations in the parts of `row`, a row of the `messages` lane."""
    return tuple(situation for part in row.parts for situation in _iter_part_situations(part, row.role))

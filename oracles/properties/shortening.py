"""Detect whether a request was shortened, regardless of any content that was added."""

from collections.abc import Collection, Iterator

from turncheck.oracles.hosts.registry import strip_injected_text
from turncheck.oracles.properties.model_context import ModelContext, extract_markers, get_marker

#: A text that shrinks by less than this fraction counts as reformatted, not shortened.
_MIN_REDUCTION_RATIO = 0.25
#: The part kinds that every lane can represent.
_PORTABLE_KINDS = ("text", "call", "result")


def _count_images(context: ModelContext) -> int:
    return sum(len(part.images) + (part.kind == "image") for _, _, part in context.iter_parts())


def iter_shortened_markers(
    before: ModelContext, after: ModelContext, kinds: Collection[str] = _PORTABLE_KINDS
) -> Iterator[str]:
    """Yield the marker of each part of `before` that is missing or truncated in `after`, if its kind is in `kinds`."""
    length_by_marker: dict[str, float] = {}
    for _, _, part in after.iter_parts():
        part_markers = extract_markers(part.text) if "#" in part.text else ()
        for marker in part_markers:
            # The length of a summary is divided equally among the texts that it quotes.
            length_by_marker[marker] = max(length_by_marker.get(marker, 0), len(part.text) / len(part_markers))
    for _, role, part in before.iter_parts():
        if role != "system" and part.kind in kinds and not part.subtype and (marker := get_marker(part)):
            # A host attaches its text to the first user message, so the text moves if a candidate prepends one.
            length = len(strip_injected_text(part.text))
            if marker not in length_by_marker or (
                length > 100
                and length_by_marker[marker] * len(extract_markers(part.text)) < (1 - _MIN_REDUCTION_RATIO) * length
            ):
                yield marker


def is_shortened(before: ModelContext, after: ModelContext, *, converts: bool) -> bool:
    """Return True if a text, call or result of `before` without a subtype is missing or truncated in `after`.

    If `converts` is False, reasoning and images are compared too. A conversion's target format may not support them.
    """
    if any(iter_shortened_markers(before, after, _PORTABLE_KINDS if converts else (*_PORTABLE_KINDS, "reasoning"))):
        return True
    return not converts and _count_images(after) < _count_images(before)

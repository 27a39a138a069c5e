"""Extracts the labels that a plugin adds to a conversation, such as `m003` or `§5§`, from the request's rows."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from turncheck.oracles.hosts.registry import strip_injected_text
from turncheck.strategies.model.rows import Row
from turncheck.strategies.model.vocabulary import GENERATED_MARKER, MARKER, PADDING_WORD

#: Matches a word and its label delimiters. None of these characters is a shell metacharacter.
_WORD = re.compile(r"§?[A-Za-z0-9]+(?:[_:-][A-Za-z0-9]+)*§?")
_DIGIT = re.compile(r"[0-9]")
_HASH = re.compile(r"[0-9a-f]{6,}")
#: A tool's error message may quote an invalid label, which must not be extracted.
_ERROR_WORD, _ERROR_PREFIX_LENGTH = re.compile(r"\b(?:error|failed|unknown|invalid|not found)\b", re.IGNORECASE), 60
_SIMPLE_ID = re.compile(r"[A-Za-z0-9_-]+")
#: Labels are searched only within this many characters of the start or end of a text.
_EDGE_LENGTH = 200
#: The number in an example such as `L<n>` or `m{id}`.
_PLACEHOLDER = re.compile(r"(?<=[A-Za-z])[<{](?:[nN]+|id|number)[>}]")
CALL_ID_PATTERN, HASH_PATTERN = "call ids", "hash"


class LabelGroup(NamedTuple):
    """The labels that share one pattern, in conversation order."""

    pattern: str
    labels: list[str]


def find_numbered_words(text: str) -> list[str]:
    return [*filter(_DIGIT.search, _WORD.findall(text))]


def get_label_pattern(token: str) -> str:
    return re.sub(r"\d+", "0", _HASH.sub("0", token))


@lru_cache(maxsize=256)
def find_label_patterns(text: str) -> frozenset[str]:
    """Return the patterns of the example labels in the description `text`."""
    return frozenset(map(get_label_pattern, find_numbered_words(_PLACEHOLDER.sub("0", text))))


def _iter_labels(row: Row) -> Iterator[tuple[str, str]]:
    for part in row.parts:
        if part.kind == "call":
            yield from [(CALL_ID_PATTERN, part.call_id)] if _SIMPLE_ID.fullmatch(part.call_id) else []
        elif part.kind == "text" or (
            part.kind == "result" and not _ERROR_WORD.search(part.text[:_ERROR_PREFIX_LENGTH])
        ):
            text = MARKER.sub(" ", strip_injected_text(part.text))
            edges = text if len(text) <= 2 * _EDGE_LENGTH else f"{text[:_EDGE_LENGTH]} {text[-_EDGE_LENGTH:]}"
            yield from ((get_label_pattern(token), token) for token in find_numbered_words(edges))


def find_label_groups(rows: Sequence[Row]) -> list[LabelGroup]:
    """Return the label groups in `rows`, by descending row count, with the call id group last."""
    labels: dict[str, dict[str, None]] = {}
    row_indexes: dict[str, set[int]] = {}
    start = next((index for index, row in enumerate(rows) if row.role not in ("system", "developer")), len(rows))
    for index, row in enumerate(rows[start:]):
        for pattern, token in _iter_labels(row):
            labels.setdefault(pattern, {})[token] = None
            row_indexes.setdefault(pattern, set()).add(index)
    ranked = sorted(
        labels, key=lambda pattern: (pattern == CALL_ID_PATTERN, -min(len(row_indexes[pattern]), len(labels[pattern])))
    )
    return [LabelGroup(pattern, [*labels[pattern]]) for pattern in ranked]


def copy_newest_label(rows: Sequence[Row], text: str) -> str:
    """Return `text` with what a plugin has put around the newest labelled text in `rows`, or unchanged."""
    for row in reversed(rows):
        content = strip_injected_text("\n".join(part.text for part in row.parts if part.kind in ("text", "result")))
        prefix, *suffixes = GENERATED_MARKER.split(PADDING_WORD.sub("", content))
        label = "".join((prefix, *suffixes))
        if len(suffixes) == 1 and len(label) <= _EDGE_LENGTH and find_numbered_words(label):
            return f"{prefix}{text}{suffixes[0]}"
    return text

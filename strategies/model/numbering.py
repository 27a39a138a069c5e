"""Renumbering of a history's markers, ids and timestamps, which preserves its semantics."""

import json
import re
import secrets
from collections.abc import Iterator
from functools import cache, partial
from itertools import count
from typing import NamedTuple

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.rows import Entry, History, Row

_NUMERIC_LABEL = re.compile(r"(?<![a-z])([a-z]* ?#|[a-z]+_|id)(\d+)")
#: Also matches the notation's ids, such as `call_a`.
_ANY_LABEL = re.compile(r"(?<![a-z])([a-z]* ?#|[a-z]+_|id|a\.b:)(\d+|(?:(?<=call_)|(?<=fc_))[a-z](?![a-z]))")
#: Unique numbers exceed those of the grammar and the reducer, and fit in the seven digits of a zero-padded id.
_unique_numbers = count()
#: The start positions of uniquely numbered histories, 1,000 apart.
_start_positions = count(1_000, 1_000)
#: A string that no entry contains.
_FIELD_SENTINEL = secrets.token_hex(16)


#: The first number of a step, above the ids that steps share. The slot number replaces the first three digits.
FIRST_NUMBER = 777_000
_STEP_NUMBER_PREFIX = re.compile(r"777(?=\d{3}(?!\d))")


def renumber_for_slot(row: Row, slot: int) -> Row:
    """Return `row` with numbers unique to `slot`. The digit count is preserved, because an id's length can matter."""
    renumber = partial(_STEP_NUMBER_PREFIX.sub, str(100 + slot))
    parts = (
        part._replace(
            text=renumber(part.text),
            call_id=part.call_id and renumber(part.call_id),
            signature=part.signature and renumber(part.signature),
        )
        for part in row.parts
    )
    return Row(row.role, tuple(parts), row.item_id and renumber(row.item_id), row.flags)


def _get_width(label: str) -> int:
    # A zero-padded number belongs to an id whose length is significant.
    return len(label) if label[0] == "0" else 1


def renumber_from_one(history: History, lane: Lane) -> History:
    """Return `history` with its markers, ids and timestamps renumbered from 1."""
    numbers: dict[str, dict[str, int]] = {}

    def format_label(label_match: re.Match[str]) -> str:
        prefix, label = label_match.groups()
        number_by_label = numbers.setdefault("x" if prefix.endswith("xx_") else prefix, {})
        return f"{prefix}{number_by_label.setdefault(label, len(number_by_label) + 1):0{_get_width(label)}}"

    entries = map_strings(history, partial(_NUMERIC_LABEL.sub, format_label))
    return [lane.set_timestamp(entry, index) for index, entry in enumerate(entries)]


class _EntryTemplate(NamedTuple):
    #: The entry's JSON text, with a `str.format` field for each of `labels`.
    text: str
    labels: list[str]


def _build_template(entry: Entry) -> _EntryTemplate:
    labels: list[str] = []

    def replace_label(label_match: re.Match[str]) -> str:
        labels.append(label_match[2])
        return label_match[1] + _FIELD_SENTINEL

    text = json.dumps(map_strings(entry, partial(_ANY_LABEL.sub, replace_label)))
    first, *segments = text.replace("{", "{{").replace("}", "}}").split(_FIELD_SENTINEL)
    fields = (f"{{:0{_get_width(label)}}}{segment}" for label, segment in zip(labels, segments, strict=True))
    return _EntryTemplate(first + "".join(fields), labels)


def renumber_uniquely(batch: Batch, lane: Lane) -> Iterator[Case]:
    """Yield each case of `batch` with markers, ids and timestamps that no earlier case had, as in real sessions."""
    get_template = cache(lambda entry_index: _build_template(batch.pool[entry_index]))
    for entry_indexes, params in zip(batch.histories, batch.params, strict=True):
        templates = [*map(get_template, entry_indexes)]
        labels = [label for template in templates for label in template.labels]
        # Preserve the order of the labels, because a candidate may sort by id.
        numbers = {label: 1_000_000 + next(_unique_numbers) % 9_000_000 for label in sorted({*labels})}
        text = ",".join(template.text for template in templates).format(*map(numbers.__getitem__, labels))
        entries = enumerate(json.loads(f"[{text}]"), start=next(_start_positions))
        yield Case([lane.set_timestamp(entry, index) for index, entry in entries], params)

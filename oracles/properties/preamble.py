"""Remove what a projection need not predict: the system prompt, and the fields that its rows omit."""

from collections.abc import Sequence

from turncheck.oracles.properties import skeletons
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Row


def _is_from_history(row: Row, inputs: Sequence[Row]) -> bool:
    """Return True if `row` has the full text or a marker of a row in `inputs`.

    Substrings are not matched, because they can also occur in a system prompt.
    """
    if not row.has_part("text"):
        return False
    input_texts = {
        text.strip() for input_row in inputs for text in (input_row.text, *(part.text for part in input_row.parts))
    }
    markers = {marker for text in input_texts for marker in vocabulary.MARKER.findall(text)}
    texts = {"", *input_texts}
    return any(
        text.strip() in texts for text in (row.text, *(part.text for part in row.parts))
    ) or not markers.isdisjoint(vocabulary.MARKER.findall(row.text))


def to_comparable_rows(rows: list[Row], inputs: Sequence[Row], lane: Lane, fields: frozenset[str]) -> list[Row]:
    """Return `rows` without the leading system prompt, reduced to `fields` if the projection's rows are structural."""
    start = 0
    while lane.name != "messages" and start < len(rows) and rows[start].role in ("system", "developer"):
        if not rows[start].parts or _is_from_history(rows[start], inputs):
            break
        start += 1
    return [skeletons.to_skeleton(row, fields) for row in rows[start:]] if fields else rows[start:]

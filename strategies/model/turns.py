"""A history as a sequence of requests: the end index of each request, and text padding."""

from collections.abc import Sequence

from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.rows import History, Row


def find_request_ends(rows: Sequence[Row]) -> list[int]:
    """Return the start index of each assistant turn after `rows[0]`, and `len(rows)` if a reply is pending."""
    ends = [index for index in range(1, len(rows)) if rows[index].role == "assistant" != rows[index - 1].role]
    return ends + [len(rows)] * (bool(rows) and rows[-1].role != "assistant")


def pad_history(history: History, character_count: int) -> History:
    """Return `history` with `character_count` characters appended to each default text.

    The padding triggers plugins that have a size threshold. Reasoning is unchanged, because it is signed.
    """
    padding = vocabulary.format_padding(character_count)

    def pad_text(text: str) -> str:
        return (
            text + padding
            if vocabulary.is_default_text(text) and not text.startswith(("thought", "{", "file"))
            else text
        )

    padded_history: History = map_strings(history, pad_text) if padding else history
    return padded_history

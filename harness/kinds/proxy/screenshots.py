"""Puts an image of a real screenshot's size in place of the one-pixel image of generated histories."""

import json

from turncheck.strategies.model.images import build_screenshot
from turncheck.strategies.model.json_traversal import iter_strings, map_strings
from turncheck.strategies.model.rows import History
from turncheck.strategies.model.vocabulary import IMAGE

#: A 5K display. Its 4.8 MiB of base64 are within Anthropic's limit of 5 MiB, and exceed a context window of a million
#: tokens if they are counted as text.
_SIZE = 5120, 2880


def insert_screenshot(history: History) -> History:
    """Return `history` with the screenshot in place of the first image of the last entry that has any."""
    for index in reversed(range(len(history))):
        if any(text.endswith(IMAGE) for text in iter_strings(history[index])):
            entry = json.loads(json.dumps(history[index]).replace(IMAGE, build_screenshot(*_SIZE), 1))
            return [*history[:index], entry, *history[index + 1 :]]
    return history


def remove_screenshots(history: History) -> History:
    """Return `history` with the one-pixel image in place of each screenshot, so that a report stays small."""
    small_history: History = map_strings(history, lambda text: text.replace(build_screenshot(*_SIZE), IMAGE))
    return small_history

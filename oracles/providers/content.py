"""Rules on the content of a single entry."""

import json
import re
from collections.abc import Iterator

from turncheck.oracles.providers.base import Request
from turncheck.oracles.violations import Violation
from turncheck.strategies.lanes.schemas import SCHEMA_FLAG_PREFIX
from turncheck.strategies.model.rows import Part, iter_parts


def find_schema_errors(rows: Request) -> Iterator[Violation]:
    """Each entry must match the lane's schema. Unknown fields and unknown types are allowed."""
    for index, row in enumerate(rows):
        for flag in row.flags:
            if flag.startswith(SCHEMA_FLAG_PREFIX):
                schema_error = flag.removeprefix(SCHEMA_FLAG_PREFIX)
                yield Violation(index, schema_error, re.sub(r"\[\d+\]", "", schema_error))


def find_audio_parts(rows: Request) -> Iterator[Violation]:
    """A message must not contain an audio part."""
    return (
        Violation(index, "the message has audio") for index, part in iter_parts(rows, "file") if part.subtype == "audio"
    )


def find_empty_error_results(rows: Request) -> Iterator[Violation]:
    """A tool result with `status: "error"` must contain text, an image or a file."""
    for index, part in iter_parts(rows, "result"):
        if part.error and not (part.text or part.images or part.files):
            yield Violation(index, f"the error result of {part.call_id!r} is empty", part.call_id)


def find_empty_text_parts(rows: Request) -> Iterator[Violation]:
    """A `content` list must not contain an empty text part."""
    for index, row in enumerate(rows):
        if "empty-block" in row.flags or ("blocks" in row.flags and Part("text") in row.parts):
            yield Violation(index, "a text part is empty")


def find_unparsable_arguments(rows: Request) -> Iterator[Violation]:
    """The `arguments` string of a function call must be valid JSON or empty."""
    for index, call in iter_parts(rows, "call"):
        if call.text and not call.subtype:
            try:
                json.loads(call.text)
            except ValueError:
                yield Violation(index, f"the arguments of {call.call_id!r} are not valid JSON", call.call_id)

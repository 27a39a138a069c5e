"""Parses `--header` options, and redacts their values from all stored and displayed output."""

import re
from collections.abc import Sequence

from turncheck.oracles.verdicts import Evidence, Side
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Json, Part, Row

HEADER_NAME_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE_PATTERN = re.compile(r"[\t -~]*")
_PLACEHOLDER_KEY = "sk-turncheck-made-up"
_OPENAI_HEADERS = {"authorization": f"Bearer {_PLACEHOLDER_KEY}"}
_DEFAULT_HEADERS = {
    "anthropic": {**_OPENAI_HEADERS, "x-api-key": _PLACEHOLDER_KEY, "anthropic-version": "2023-06-01"},
    "google": {"x-goog-api-key": _PLACEHOLDER_KEY},
}
_KEY_HEADERS = frozenset({"authorization", "x-api-key", "x-goog-api-key"})
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "content-encoding")
_REDACTED = "[header]"
#: A word of at least this length in a header value may be a key, as after `Bearer`. It is redacted everywhere.
_MIN_KEY_LENGTH = 8


def _parse_header(header: str, position: int) -> tuple[str, str]:
    name, colon, value = header.partition(":")
    if not colon or not HEADER_NAME_PATTERN.fullmatch(name) or not _HEADER_VALUE_PATTERN.fullmatch(value):
        # The error does not quote `header`, which may contain a key.
        raise TurncheckError(
            f"--header number {position} is not a header", "write it as NAME:VALUE, in ASCII on one line"
        )
    if name.lower() in _FRAMING_HEADERS:
        raise TurncheckError(f"turncheck sets {name} itself", "leave out that --header")
    return name.lower(), value.strip()


def _build_secret_pattern(secret: str) -> str:
    """Return a regex that matches `secret` verbatim, JSON-escaped or percent-encoded."""
    char_patterns = (
        char if char.isalnum() else rf"(?:\\*{re.escape(char)}|(?i:%|\\+u00)(?i:{ord(char):02x}))" for char in secret
    )
    return "".join(char_patterns) if len(secret) >= _MIN_KEY_LENGTH else rf"(?<!\w){''.join(char_patterns)}(?!\w)"


class Headers:
    def __init__(self, header_options: Sequence[str], lane: str) -> None:
        user_headers = dict(_parse_header(header, position) for position, header in enumerate(header_options, start=1))
        defaults = _DEFAULT_HEADERS.get(lane, _OPENAI_HEADERS)
        if _KEY_HEADERS & user_headers.keys():
            # A proxy might use the placeholder key instead of the user's key.
            defaults = {name: value for name, value in defaults.items() if name not in _KEY_HEADERS}
        self.request_headers = {"content-type": "application/json", **defaults, **user_headers}
        words = {
            word
            for value in user_headers.values()
            for word in re.split(r"[\s,;=]+", value)
            if len(word) >= _MIN_KEY_LENGTH
        }
        words |= {value.split()[-1] for name, value in user_headers.items() if value and name.endswith("authorization")}
        secrets = sorted({*user_headers.values(), *words} - {""}, key=len, reverse=True)
        self._secret_pattern = re.compile("|".join(map(_build_secret_pattern, secrets))) if secrets else None

    def redact_text(self, text: str) -> str:
        return self._secret_pattern.sub(_REDACTED, text) if self._secret_pattern else text

    def redact_json(self, value: Json) -> Json:
        if self._secret_pattern and isinstance(value, dict):
            return {self.redact_text(key): self.redact_json(item) for key, item in value.items()}
        if self._secret_pattern and isinstance(value, list):
            return [*map(self.redact_json, value)]
        return self.redact_text(value) if isinstance(value, str) else value

    def _redact_row(self, row: Row) -> Row:
        def redact_part(part: Part) -> Part:
            text, call_id, name, signature = map(self.redact_text, (part.text, part.call_id, part.name, part.signature))
            return part._replace(text=text, call_id=call_id, name=name, signature=signature)

        return row._replace(parts=tuple(map(redact_part, row.parts)), item_id=self.redact_text(row.item_id))

    def build_redacted_evidence(self, sides: Sequence[Side], output: Json) -> Evidence:
        if self._secret_pattern:
            sides = [Side(title, [*map(self._redact_row, rows)]) for title, rows in sides]
        return Evidence(sides, self.redact_json(output))

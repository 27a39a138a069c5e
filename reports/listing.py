"""Serialize rows as diff-friendly lines: every compared field, and nothing that varies between runs."""

import hashlib
import json
from collections.abc import Sequence

from turncheck.reports.text import escape_unprintable
from turncheck.strategies.model.rows import Part, Row

HEADER = "# turncheck rows, version 1"


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _format_part(part: Part) -> str:
    text = (
        _compute_digest(part.text)
        if part.kind in ("image", "file")
        else part.text
        if part.kind == "call"
        else part.text and json.dumps(part.text, ensure_ascii=False)
    )
    fields = [
        part.kind,
        part.subtype * (part.kind != "reasoning"),
        json.dumps(part.call_id) if part.kind in ("call", "result") else "",
        part.name,
        text,
    ]
    fields += [
        "error" * part.error,
        part.signature and f"signed {_compute_digest(part.signature)}",
        *(f"image {_compute_digest(image)}" for image in part.images),
        *(f"file {_compute_digest(file)}" for file in part.files),
    ]
    return " ".join(filter(None, fields))


def format_rows(rows: Sequence[Row]) -> str:
    """Format `rows` without row numbers, so that an inserted row changes no other line of a diff."""
    lines = []
    for row in rows:
        parts = [*map(_format_part, row.parts)] or [""]
        lines += [
            escape_unprintable(f"{'' if index else row.role:<11}{' ' * (len(row.role) > 10)}{part}").rstrip()
            for index, part in enumerate(parts)
        ]
    return "\n".join(lines)

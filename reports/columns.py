"""Convert rows to the `Line` values of a report."""

from collections.abc import Sequence

from turncheck.reports.findings import Line
from turncheck.strategies.lanes.host_fields import FIELD_FLAGS
from turncheck.strategies.model.roles import (
    BRANCH_SUMMARY_ROLE,
    COMPACTION_SUMMARY_ROLE,
    HOOK_ROLE,
    MENTION_ROLE,
    NOTICE_ROLE,
    PYTHON_ROLE,
    RESULT_ROLE,
    SHELL_ROLE,
)
from turncheck.strategies.model.rows import Part, Row, link_results
from turncheck.strategies.model.vocabulary import RESULT_STUBS

_ROLE_LABELS = {
    RESULT_ROLE: "result",
    NOTICE_ROLE: "notice",
    SHELL_ROLE: "shell",
    PYTHON_ROLE: "python",
    MENTION_ROLE: "file mention",
    HOOK_ROLE: "hook message",
    COMPACTION_SUMMARY_ROLE: "summary",
    BRANCH_SUMMARY_ROLE: "branch summary",
}
_DISPLAYED_FLAGS = ("aborted", "error", "length", "abandoned", "interrupted", "excluded", "native", "empty-calls")
_TEXT_WIDTH = 200


def truncate_middle(text: str, width: int) -> str:
    """Return `text`, with its middle replaced by an ellipsis if it is longer than `width` characters."""
    return text if len(text) <= width else f"{text[: width * 2 // 3]}…{text[len(text) - width // 3 + 1 :]}"


def _format_call_id(part: Part) -> str:
    if not (stripped_id := part.call_id.strip()):
        return f"{truncate_middle(part.name, 20)} (no id)".lstrip()
    return truncate_middle(stripped_id if stripped_id == part.call_id else repr(part.call_id), 30)


def _describe_part(part: Part, row: Row) -> str:
    is_blank = not part.text.strip() and not any(flag.startswith("gives-") for flag in row.flags)
    if part.kind == "call":
        return (
            f"{part.subtype} call {_format_call_id(part)}".lstrip()
            + " (no name)" * bool(part.text and not part.name.strip())
            + " (signed)" * bool(part.signature)
        )
    if part.kind == "result":
        is_stub = part.text in RESULT_STUBS
        notes = [
            note
            for note, applies in (
                ("stub" if is_stub else "error", is_stub or part.error),
                ("image", part.images),
                ("file", part.files),
                ("blank", is_blank),
            )
            if applies
        ]
        return (
            ("of " if row.role == RESULT_ROLE else "result of ")
            + _format_call_id(part)
            + (f" ({', '.join(notes)})" if notes else "")
        )
    if part.kind == "reasoning":
        return "redacted " * (part.subtype == "redacted") + "reasoning" + " (signed)" * bool(part.signature)
    if part.kind == "text":
        return "blank text" if is_blank else "text" if row.role == "assistant" or len(row.parts) > 1 else ""
    return part.name or part.kind


def _describe_row(row: Row) -> str:
    descriptions = [_describe_part(part, row) for part in row.parts]
    if len(descriptions) > 5:
        descriptions[3:-1] = [f"… {len(descriptions) - 4} more"]
    notes = [flag for flag in _DISPLAYED_FLAGS if flag in row.flags] + sorted(
        flag for flag in row.flags if flag.startswith(("from-", "type:")) or flag in FIELD_FLAGS
    )
    notes += [f"id {truncate_middle(row.item_id, 16)}"] if row.item_id else []
    return " ".join(filter(None, (", ".join(filter(None, descriptions)), f"[{', '.join(notes)}]" if notes else "")))


def build_lines(rows: Sequence[Row]) -> list[Line]:
    call_indexes: dict[int, list[int]] = {}
    for result, call in link_results(rows).items():
        if call:
            call_indexes.setdefault(result[0], []).append(call[0])
    return [
        Line(
            role=_ROLE_LABELS.get(row.role, row.role),
            holds=_describe_row(row),
            text=" | ".join(
                part.text[:_TEXT_WIDTH] for part in row.parts if part.text and part.kind not in ("image", "file")
            )[:_TEXT_WIDTH],
            answers=call_indexes.get(index, []),
        )
        for index, row in enumerate(rows)
    ]

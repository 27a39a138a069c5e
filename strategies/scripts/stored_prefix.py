"""Finds the prefix of a transcript that a running agent cannot produce, and must load from a stored session."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby

from turncheck.strategies.lanes import Lane
from turncheck.strategies.lanes.host_fields import ATOMS_BY_FLAG, FIELD_FLAGS
from turncheck.strategies.lanes.host_items import MESSAGE_ITEM_FLAGS
from turncheck.strategies.model.host_features import extract_host_situations
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.roles import MENTION_ROLE, NOTICE_ROLE, PYTHON_ROLE, RESULT_ROLE, SHELL_ROLE
from turncheck.strategies.model.rows import Row, get_call_key
from turncheck.strategies.model.situations import SITUATIONS
from turncheck.strategies.model.vocabulary import REWRITTEN_TEXTS

#: Only the suffix of a long transcript is executed, because the cost of each request grows with the history.
_LONG_TRANSCRIPT_LENGTH, _LIVE_SUFFIX_LENGTH = 100, 16
_PART_ORDER = ("reasoning", "text", "call")
_INCOMPLETE_FLAGS = frozenset({"aborted", "error", "length"})
_SENDABLE_NOTICE_FLAGS = FIELD_FLAGS - {"out-of-context", "shaken"}
_TEXT_SITUATIONS = frozenset(REWRITTEN_TEXTS)
#: The host-specific flags and situations that a step can send, by role. An exact replay loads them all the same.
_SENDABLE_FORMS = {
    "user": {"rich-text", "media", *ATOMS_BY_FLAG},
    SHELL_ROLE: {"output-meta", "shell-image"},
    PYTHON_ROLE: {"output-meta"},
    MENTION_ROLE: {"media"},
}


def iter_message_groups(rows: Sequence[Row]) -> Iterator[range]:
    """Yield the index range in `rows` of each message together with the results that directly follow it."""
    starts = [index for index, row in enumerate(rows) if not index or row.role != RESULT_ROLE]
    return map(range, starts, [*starts[1:], len(rows)])


def _has_stored_fields(row: Row) -> bool:
    """Return True if `row` has a host-specific field or part that no step of a script can send."""
    sendable_flags = _SENDABLE_NOTICE_FLAGS if row.role == NOTICE_ROLE else MESSAGE_ITEM_FLAGS
    return bool(row.flags & FIELD_FLAGS - sendable_flags) or not _TEXT_SITUATIONS.issuperset(
        extract_host_situations(row)
    )


def _is_sendable_form(row: Row, live_rows: Sequence[Row]) -> bool:
    """Return True if a step can send `row` with its host-specific fields, after the executed rows `live_rows`."""
    forms = {*(row.flags & FIELD_FLAGS), *extract_host_situations(row)} - _TEXT_SITUATIONS
    if row.role not in _SENDABLE_FORMS or not forms <= _SENDABLE_FORMS[row.role]:
        return False
    if row.role == MENTION_ROLE:
        return [previous.role for previous in live_rows[-2:]] in (["user"], ["assistant", "user"])
    return row.role != "user" or bool(row.text.strip())


def _is_approximately_reproducible(row: Row, results: Sequence[Row]) -> bool:
    """Return True if a running agent can produce `row` and `results`, ignoring serialization differences."""
    if any(map(_has_stored_fields, (row, *results))):
        return False
    if row.role != "assistant":
        return row.role in ("user", NOTICE_ROLE, SHELL_ROLE) and not results
    kinds, calls = [kind for kind, _ in groupby(part.kind for part in row.parts)], row.get_parts("call")
    if kinds != [kind for kind in _PART_ORDER if kind in kinds] or len(row.get_parts("reasoning")) > 1:
        return False
    ids = [get_call_key(call) for call in calls if call.call_id.partition("|")[0].strip() and call.name.strip()]
    if len(set(ids)) < len(calls) or any(flag.startswith("from-") for flag in row.flags):
        return False
    result_ids = [result.parts[0].call_id for result in results]
    return result_ids == [call.call_id for call in calls] or bool(row.flags & _INCOMPLETE_FLAGS and not results)


def _is_reproducible(row: Row, results: Sequence[Row]) -> bool:
    is_truncated = bool(row.flags & _INCOMPLETE_FLAGS and results) or ("length" in row.flags and row.has_part("call"))
    is_blank = row.role == "user" and not row.text.strip()
    is_irregular = is_truncated or is_blank or "abandoned" in row.flags or len(row.get_parts("text")) > 1
    return not is_irregular and _is_approximately_reproducible(row, results)


def count_stored_entries(rows: Sequence[Row], *, exact: bool = False) -> int:
    """Return the number of leading `rows` that must be loaded from a stored session instead of being executed.

    If `exact` is False, the count assumes that the driver inserts missing prompts and replies.
    """
    length, previous_role = 0, "assistant"
    for group in iter_message_groups(rows):
        row, role = rows[group.start], rows[group.start].role
        if role == "user" and previous_role == RESULT_ROLE and group.start > length:
            # The driver sends this prompt while the tools run, so the host marks it as steering.
            row = row._replace(flags=row.flags - {"steering"})
        is_early = len(rows) > _LONG_TRANSCRIPT_LENGTH and group.stop <= len(rows) - _LIVE_SUFFIX_LENGTH
        results = rows[group.start + 1 : group.stop]
        is_live = (_is_reproducible if exact else _is_approximately_reproducible)(row, results) or (
            not exact and not results and _is_sendable_form(row, rows[length : group.start])
        )
        if (
            is_early
            or not is_live
            or (
                role == "assistant"
                and (group.start == length or (exact and previous_role in ("assistant", SHELL_ROLE)))
            )
        ):
            length = group.stop
        elif exact and role != "assistant" and previous_role == "user":
            length = group.start
        previous_role = rows[group.stop - 1].role
    return length


def find_unplayable_rows(rows: Sequence[Row]) -> list[int]:
    """Return the index of each message in `rows` that a user, a model and tools cannot produce in a new session."""
    return [
        group.start
        for group in iter_message_groups(rows)
        if group.stop > _LONG_TRANSCRIPT_LENGTH
        or rows[group.start].role not in ("user", "assistant")
        or not _is_approximately_reproducible(rows[group.start], rows[group.start + 1 : group.stop])
    ]


@cache
def find_stored_situations(lane: Lane) -> frozenset[str]:
    """Return the situations whose example on `lane` has a prefix that must be loaded from a stored session.

    Host-specific situations are left out, because they have their own share of the batches.
    """
    return frozenset(
        name
        for name, situation in SITUATIONS.items()
        if not situation.is_host_specific and count_stored_entries(lane.parse_history(parse(situation.example, lane)))
    )

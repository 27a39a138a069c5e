"""Reading of conversation files, with content-based format detection."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from turncheck.harness.mock_server.bodies import Body, NotAConversationError, is_entry, read_body, unwrap_body
from turncheck.harness.sessions.branches import read_session
from turncheck.harness.sessions.claude_code import is_transcript_line, read_transcript
from turncheck.harness.sessions.codex import is_rollout_line, read_rollout
from turncheck.harness.sessions.codex_forks import expand_history_base
from turncheck.harness.sessions.contexts import Session
from turncheck.harness.sessions.gemini_cli import is_gemini_header, read_gemini_session
from turncheck.harness.sessions.json_values import is_session_header, open_input, read_json_values, require_valid_json
from turncheck.harness.sessions.logs import read_log
from turncheck.harness.sessions.opencode import is_opencode_export, read_opencode_export
from turncheck.harness.sessions.stored_history import StoredHistory
from turncheck.reports.reading import check_size, translate_read_errors
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Json

__all__ = ["Body", "NotAConversationError", "Session", "read_file"]

#: A transcript may start with any number of summaries and snapshots, which do not identify its format.
_MAX_HEAD_LINES = 1000


def _read_head(records: Iterator[tuple[int, Json]]) -> list[tuple[int, Json]]:
    """Return the first two `records`, and further ones until a record identifies the format."""
    head = [*islice(records, 2)]
    detectors = (is_session_header, is_entry, is_gemini_header, is_rollout_line, is_transcript_line, unwrap_body)
    is_detected = any(detector(value) for _, value in head for detector in detectors)
    while not is_detected and len(head) < _MAX_HEAD_LINES and (pair := next(records, None)):
        head.append(pair)
        is_detected = any(detector(pair[1]) for detector in detectors)
    return head


def _build_bodies(histories: Iterable[StoredHistory], name: str, lane: Lane | None, include_all: bool) -> list[Body]:
    bodies = [
        history.to_body(name, lane) for history in islice(histories, None if include_all else 1) if history.entries
    ]
    if not bodies:
        raise NotAConversationError(f"{name} has no message, so there is nothing to check", "pass a different file")
    return bodies


def _raise_error(error: TurncheckError) -> None:
    raise error


def read_file(
    name: str,
    notes: list[str],
    *,
    lane: Lane | None = None,
    leaf: str | None = None,
    include_all: bool = False,
    on_error: Callable[[TurncheckError], None] = _raise_error,
) -> Iterator[Session | Body]:
    """Yield the session or each request in the file `name`, which is opened read-only. `-` is standard input.

    `include_all` adds an agent's pre-compaction histories and subagent conversations. `on_error` is called for each
    unreadable request in a log; if it returns, reading continues.
    """
    path = None if name == "-" else Path(name)
    name = name if path else "standard input"
    with translate_read_errors(name):
        if path:
            check_size(path)
        with open_input(path) as file:
            rest = read_json_values(file, name, notes)
            head = _read_head(rest)
            records, head_values, first = chain(head, rest), [value for _, value in head], head[0][1]
            if isinstance(first, list) and (
                any(is_session_header(value) or is_gemini_header(value) for value in first[:1])
                or any(map(is_rollout_line, first))
                or any(map(is_transcript_line, first))
            ):
                raise TurncheckError(f"{name} contains a session as one JSON list", "write one entry per line")
            if is_session_header(first):
                yield read_session(require_valid_json(records), name, path, leaf, notes)
            elif isinstance(first, dict) and first.get("type") == "message" and "message" in first:
                raise TurncheckError(f"{name} has session entries and no header", "its first line is missing")
            elif is_gemini_header(first):
                yield from _build_bodies(
                    read_gemini_session(require_valid_json(records), name), name, lane, include_all
                )
            elif is_opencode_export(first):
                yield from _build_bodies(read_opencode_export(first, name), name, lane, include_all)
            elif any(map(is_rollout_line, head_values)):
                rollout = expand_history_base(require_valid_json(records), name, path)
                yield from _build_bodies(read_rollout(rollout, name), name, lane, include_all)
            elif any(map(is_transcript_line, head_values)):
                yield from _build_bodies(
                    read_transcript(require_valid_json(records), name, leaf, notes), name, lane, include_all
                )
            elif is_entry(first) or (isinstance(first, TurncheckError) and is_entry(head_values[-1])):
                lines, entries = zip(*require_valid_json(records), strict=True)
                yield read_body(list(entries), name, lane, list(lines))
            else:
                located_values = ((f"{name}:{line}" if len(head) > 1 else name, value) for line, value in records)
                yield from read_log(located_values, name, lane, notes, on_error)

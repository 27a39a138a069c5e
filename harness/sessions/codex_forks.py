"""The inherited history of a forked Codex thread, which its rollout references as a prefix of another rollout."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path

from turncheck.harness.sessions.json_values import read_json_values, require_valid_json
from turncheck.reports.reading import check_size
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Json

_SESSION_DIRECTORIES = ("sessions", "archived_sessions")


def _find_rollout(thread_id: str, fork_path: Path) -> Path | None:
    """Return the rollout of `thread_id` from the directory of `fork_path`, or from the Codex home that contains it."""
    directory = fork_path.absolute().parent
    home = next(
        (parent.parent for parent in (directory, *directory.parents) if parent.name in _SESSION_DIRECTORIES), None
    )
    paths = sorted(directory.glob("*.jsonl"))
    paths += [path for name in _SESSION_DIRECTORIES if home for path in sorted((home / name).rglob("*.jsonl"))]
    return next((path for path in paths if path.stem.endswith((f"-{thread_id}", f"_{thread_id}"))), None)


def _read_base(base: Json, name: str, path: Path | None, visited: frozenset[Path]) -> Iterator[tuple[int, Json]]:
    thread_id, size = (base.get("thread_id"), base.get("end_byte_offset")) if isinstance(base, dict) else (None, None)
    if not isinstance(thread_id, str) or not isinstance(size, int) or size <= 0:
        raise TurncheckError(f"{name} has a history_base without a valid thread_id and end_byte_offset")
    if not path or not (base_path := _find_rollout(thread_id, path)):
        raise TurncheckError(
            f"{name} is a fork, and the rollout that its history_base names was not found",
            "pass the file from Codex's sessions directory, or copy the rollouts of its ancestors beside it",
        )
    if base_path in visited:
        raise TurncheckError(f"{name} has a cycle of history_base references")
    check_size(base_path)
    prefix = base_path.read_bytes()[:size]
    if len(prefix) < size or not prefix.endswith(b"\n"):
        raise TurncheckError(
            f"{name} has end_byte_offset={size}, which is not the end of a line in the rollout that it names",
            "use an unmodified copy of that rollout",
        )
    records = require_valid_json(read_json_values(BytesIO(prefix), f"the history_base of {name}", []))
    return expand_history_base(records, name, base_path, visited | {base_path})


def expand_history_base(
    records: Iterable[tuple[int, Json]], name: str, path: Path | None, visited: frozenset[Path] = frozenset()
) -> Iterator[tuple[int, Json]]:
    """Yield `records`, preceding each header with the records of its `history_base` under the header's line number."""
    for line, entry in records:
        payload = entry.get("payload") if isinstance(entry, dict) and entry.get("type") == "session_meta" else None
        if isinstance(payload, dict) and (base := payload.get("history_base")) is not None:
            yield from ((line, inherited) for _, inherited in _read_base(base, name, path, visited))
        yield line, entry

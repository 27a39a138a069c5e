"""Parser for a session file, which extracts the branch that ends at one entry."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path

from turncheck.harness.sessions.contexts import Session
from turncheck.oracles.hosts.context_builder import get_blocks
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Entry, Json

_LATEST_VERSION = 3
_BLOB = re.compile(r"blob:sha256:([0-9a-f]{64})")


def _load_blobs(message: Json, directory: Path | None) -> None:
    """Replace each blob reference in `message` with the image from `directory`, or `vocabulary.IMAGE` if missing."""
    for block in get_blocks(message) if isinstance(message, dict) else ():
        if isinstance(block, dict) and "data" in block and (blob := _BLOB.fullmatch(str(block["data"])[:100])):
            exists = directory and (directory / blob[1]).is_file()
            block["data"] = (
                base64.b64encode((directory / blob[1]).read_bytes()).decode()
                if directory and exists
                else vocabulary.IMAGE
            )


def _find_active_leaf(entries: list[tuple[int, Entry]]) -> str | None:
    """Return the id of the last of `entries`, or the `activeLeafId` that it specifies."""
    leaves = [entry.get("activeLeafId", entry["id"]) for _, entry in entries]
    ids = [entry["id"] for _, entry in entries]
    if leaves and (leaves[-1] is None or leaves[-1] in ids):
        return leaves[-1] and str(leaves[-1])
    return next(
        (str(entry_id) for entry_id, leaf_id in zip(ids[::-1], leaves[::-1], strict=True) if entry_id == leaf_id), None
    )


def _extract_branch(entries: list[tuple[int, Entry]], leaf: str | None, name: str) -> list[tuple[int, Entry]]:
    by_id = {entry["id"]: (line, entry) for line, entry in entries}
    if leaf is not None and leaf not in by_id:
        parents = {entry.get("parentId") for _, entry in entries}
        leaves = [str(key) for key in by_id if key not in parents][-8:]
        raise TurncheckError(f"{name} has no entry {leaf!r}", f"its branches end at {', '.join(leaves)}")
    record = by_id.get(_find_active_leaf(entries) if leaf is None else leaf)
    branch = []
    while record and by_id.pop(record[1]["id"], None):
        branch.append(record)
        record = by_id.get(record[1].get("parentId"))
    return branch[::-1]


def read_session(
    records: Iterable[tuple[int, Json]], name: str, path: Path | None, leaf: str | None, notes: list[str]
) -> Session:
    entries: list[tuple[int, Entry]] = []
    unrecognized_lines: list[int] = []
    version, families = 1, {family for family in HOSTS if path and f".{family}" in path.parts}
    blob_directory = path.resolve().parents[2] / "blobs" if path and len(path.resolve().parents) > 2 else None
    for line, entry in records:
        if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
            raise TurncheckError(f"{name}, line {line}, is not a session entry: it has no type")
        families.update(adapter.family for adapter in HOSTS.values() if adapter.is_distinctive_entry(entry))
        if entry["type"] == "session":
            version = entry["version"] if isinstance(entry.get("version"), int) else 1
        elif entry["type"] != "title":
            if version < 2:
                # Version 1 entries have no ids, and a compaction references an entry by index, counting the header.
                position = len(entries) + 1
                entry |= {
                    "id": str(position),
                    "parentId": str(position - 1),
                    "firstKeptEntryId": str(entry.get("firstKeptEntryIndex")),
                }
            message = entry.get("message")
            if entry["type"] == "message" and not isinstance(message, dict):
                raise TurncheckError(f"{name}, line {line}, is not a valid message entry")
            is_linked = isinstance(entry.get("id"), str) and isinstance(entry.get("parentId"), str | None)
            if isinstance(message, dict) and not (is_linked and entry["type"] == "message"):
                unrecognized_lines.append(line)
            if not is_linked:
                continue
            if isinstance(message, dict) and version < 3 and message.get("role") == "hookMessage":
                message["role"] = "custom"
            _load_blobs(entry.get("message", entry), blob_directory)
            entries.append((line, entry))
    if version > _LATEST_VERSION:
        notes.append(f"the session has version {version}, and is read as version {_LATEST_VERSION}")
    if unrecognized_lines:
        notes.append(
            f"{len(unrecognized_lines)} of its messages, from line {unrecognized_lines[0]} on, are in "
            f"entries that no host would read"
        )
    branch = _extract_branch(entries, leaf, name)
    if version > 1 and branch and branch[0][1].get("parentId"):
        notes.append(f"the parent of line {branch[0][0]} is missing, so the context starts there, as it does in a host")
    unapplied = {
        f"{adapter.title} {edit}": line
        for line, entry in branch
        for adapter in HOSTS.values()
        if (edit := adapter.describe_unsupported_edit(entry))
    }
    notes += [
        f"at line {line} {edit}; only `lint` and `shrink` apply that, with the real host"
        for edit, line in unapplied.items()
    ]
    # A fork extends the format of its upstream, so a file with no evidence of a fork belongs to the upstream.
    forks = (family for family, adapter in HOSTS.items() if adapter.upstream and family in families)
    upstream = next(family for family, adapter in HOSTS.items() if not adapter.upstream)
    return Session(name, branch, next(forks, upstream), notes)

"""Structural rows: rows that a plugin reduces to the fields `role`, `calls` and `results`."""

from collections.abc import Collection

from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.lanes.host import HOST_ONLY_ROLES
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Json, Part, PartKind, Row

FIELDS = frozenset({"role", "calls", "results"})
_KINDS: dict[str, PartKind] = {"calls": "call", "results": "result"}
_CANONICAL_ROLES = {"tool": RESULT_ROLE, "model": "assistant"} | dict.fromkeys(
    ("developer", "system", *HOST_ONLY_ROLES), "user"
)


def is_structural(entry: Json) -> bool:
    if not isinstance(entry, dict) or not entry or "content" in entry or "parts" in entry:
        return False
    return "calls" in entry or "results" in entry or entry.keys() == {"role"}


def parse_structural_row(entry: Json) -> Row:
    """Return `entry` parsed as a structural row, with a `gives-FIELD` flag for each structural field in `entry`."""
    parts = []
    for field, kind in _KINDS.items():
        ids = entry.get(field) or []
        ids = [ids] if isinstance(ids, str) else ids
        if not isinstance(ids, list) or not all(isinstance(call_id, str) for call_id in ids):
            raise ShapeError(f"a structural row's {field} must be a list of ids")
        parts += [Part(kind, call_id=call_id) for call_id in ids]
    # A Responses item that is not a message has no role.
    role = entry.get("role") or "assistant"
    if not isinstance(role, str):
        raise ShapeError("a structural row's role must be a string")
    return Row(role, tuple(parts), "", frozenset(f"gives-{field}" for field in FIELDS & entry.keys()))


def get_provided_fields(rows: Collection[Row]) -> frozenset[str]:
    """Return the structural fields that `rows` provide, or an empty set if they are complete rows."""
    return frozenset(flag[6:] for row in rows for flag in row.flags if flag.startswith("gives-"))


def to_skeleton(row: Row, fields: frozenset[str]) -> Row:
    """Return `row` with only the structural `fields`. The roles `user` and `developer` map to the same role."""
    kinds = [kind for field, kind in _KINDS.items() if field in fields]
    parts = tuple(
        Part(kind, call_id=part.call_id) for kind in kinds for part in row.get_parts(kind) if not part.is_server_side
    )
    has_results = row.role == RESULT_ROLE or any(part.kind == "result" for part in parts)
    role = RESULT_ROLE if has_results else _CANONICAL_ROLES.get(row.role, row.role)
    return Row(role if "role" in fields else "row", parts, "", frozenset(f"gives-{field}" for field in fields))

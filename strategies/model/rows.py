"""Rows: the normalized form of a history entry, independent of its lane and serialization."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from turncheck.strategies.model.subtypes import SERVER_CALLS

Json: TypeAlias = Any
Entry: TypeAlias = dict[str, Any]
History: TypeAlias = list[Entry]
PartKind: TypeAlias = Literal["text", "image", "file", "reasoning", "call", "result", "other"]
#: The index of a row, and of a part within it.
PartPosition: TypeAlias = tuple[int, int]


class Part(NamedTuple):
    """One content element of a row. `text` contains a call's arguments as JSON, and the data of an image or a file."""

    kind: PartKind
    text: str = ""
    call_id: str = ""
    name: str = ""
    signature: str = ""
    error: bool = False
    images: tuple[str, ...] = ()
    #: Empty for the default part of its kind. The `subtypes` module lists the other values.
    subtype: str = ""
    #: The files attached to a result.
    files: tuple[str, ...] = ()

    @property
    def is_server_side(self) -> bool:
        """Return True if `subtype` is in `SERVER_CALLS`: the provider executes the call and supplies its result."""
        return self.subtype in SERVER_CALLS


class Row(NamedTuple):
    """One normalized entry. `flags` records its serialization or its turn's stop reason; comparisons ignore it."""

    role: str
    parts: tuple[Part, ...] = ()
    item_id: str = ""
    flags: frozenset[str] = frozenset()

    def get_parts(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]

    def has_part(self, kind: PartKind) -> bool:
        # This is among the most frequent calls of a search, and a generator makes it four times slower.
        for part in self.parts:  # noqa: SIM110
            if part.kind == kind:
                return True
        return False

    @property
    def client_calls(self) -> list[Part]:
        return [part for part in self.parts if part.kind == "call" and part.subtype not in SERVER_CALLS]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == "text")


class Step(NamedTuple):
    """A message, or a turn with its results, as rows in the host layout."""

    #: The rows that occur immediately, in order.
    rows: list[Row]
    #: The rows that occur later, each with its delay as a fraction of the conversation length.
    delayed_rows: list[tuple[float, Row]]


def iter_parts(rows: Sequence[Row], kind: PartKind) -> Iterator[tuple[int, Part]]:
    """Yield `(row_index, part)` for each part in `rows` of the given `kind`."""
    return ((row_index, part) for row_index, row in enumerate(rows) for part in row.parts if part.kind == kind)


def get_call_key(part: Part) -> str:
    """Return the pairing key of `part`: the first non-empty of its `call_id` before `|`, `call_id` and `name`."""
    return part.call_id.partition("|")[0] or part.call_id or part.name


def _get_full_call_key(part: Part) -> str:
    return part.call_id or part.name


def link_results(rows: Sequence[Row], *, match_id_prefix: bool = True) -> dict[PartPosition, PartPosition | None]:
    """Return a mapping from the position of each result in `rows` to the position of its call, or to None.

    A result pairs with the first unpaired call that has its id in the latest turn that used the id.

    If `match_id_prefix` is True, ids match when their parts before `|` are equal.
    """
    get_key = get_call_key if match_id_prefix else _get_full_call_key
    open_calls_by_key: dict[str, list[PartPosition]] = {}
    last_call_by_key: dict[str, PartPosition] = {}
    call_by_result: dict[PartPosition, PartPosition | None] = {}
    turn_start = 0
    for row_index, row in enumerate(rows):
        if row.role != "assistant":
            turn_start = row_index
        for part_index, part in enumerate(row.parts):
            if part.kind == "call":
                key = get_key(part)
                open_calls_by_key[key] = [
                    position for position in open_calls_by_key.get(key, ()) if position[0] >= turn_start
                ] + [(row_index, part_index)]
            elif part.kind == "result":
                key = get_key(part)
                if open_calls := open_calls_by_key.get(key):
                    exact_matches = (
                        position
                        for position in open_calls
                        if rows[position[0]].parts[position[1]].call_id == part.call_id
                    )
                    last_call_by_key[key] = next(exact_matches, open_calls[0])
                    open_calls.remove(last_call_by_key[key])
                call_by_result[row_index, part_index] = last_call_by_key.get(key)
    return call_by_result

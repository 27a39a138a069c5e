"""The `Lane` interface, and the parsing and serialization functions that several lanes share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from turncheck.strategies.lanes.schemas import SCHEMA_FLAG_PREFIX, load_validator
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, History, Json, Part, Row

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_encode_sorted = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


DEFAULT_MODEL = "openai/gpt-5.4"
#: Maps each flag of a row that ends in a cache marker to the marker's `ttl`.
CACHE_FLAGS = {"cache": None, "cache-minutes": "5m", "cache-hour": "1h"}
#: The prefix of the flag on a row with several cache markers. Their TTLs follow it, in order.
_MULTIPLE_MARKERS_PREFIX = "cache-markers:"


class ShapeError(ValueError):
    """A value is not a valid entry of the lane that parsed it."""


class ItemInjector(NamedTuple):
    """Injects one lane-specific item into a step. Both functions take the step's rows in the host layout."""

    situation: str
    is_applicable: Callable[[Sequence[Row]], bool]
    #: Returns the rows with the item added. Its second argument allocates a number for each text or id.
    inject_item: Callable[[list[Row], Callable[[], int]], list[Row]]


class Lane(ABC):
    """One serialization format of a history."""

    name: str
    #: The key of a request body that contains the history.
    history_key = "messages"
    #: The hosts' name for this wire format.
    api = ""
    #: The hosts' names for other APIs whose requests have this format.
    related_apis: tuple[str, ...] = ()
    #: The default provider profile.
    profile: str
    #: The lane's module in `schemas`. An entry that violates the schema is still parsed, and its row is flagged.
    schema = ""
    #: Models to look up in a host's catalogue, in order of preference, because catalogues change between releases.
    models: tuple[str, ...] = (DEFAULT_MODEL,)
    #: Whether each reasoning item, message and call of a turn is a separate entry.
    is_flat = False
    #: Whether calls may omit ids and pair with results by name.
    allows_missing_ids = False
    #: Whether a result pairs with a call whose id has the same prefix before `|`, as in `call_1|fc_1`. True only for
    #: hosts.
    pairs_by_id_prefix = False
    #: Flags that affect only the serialization of an entry.
    serialization_flags: tuple[str, ...] = ()
    #: Situations that real clients of this lane are not known to send.
    unsupported_situations: frozenset[str] = frozenset()

    #: The host-specific situations that are generated on this lane.
    host_situations: frozenset[str] = frozenset()

    #: The injectors of lane-specific items, with the simplest form of each item first.
    injectors: tuple[ItemInjector, ...] = ()
    #: The part subtypes that the lane can serialize, plus `file` if it supports files.
    subtypes: frozenset[str] = frozenset()

    @property
    def without_vocabulary(self) -> "Lane":
        """This lane without the inputs that a real host adds to it."""
        return self

    def parse_entry(self, entry: Json) -> Row:
        if not isinstance(entry, dict):
            raise ShapeError(f"an entry must be an object, not {describe_json_type(entry)}")
        try:
            row = self._parse_entry(entry)
        except KeyError as error:
            raise ShapeError(f"an entry of the {self.name} lane lacks the field {error}") from None
        except (TypeError, AttributeError):
            raise ShapeError(f"an entry of the {self.name} lane has a field of the wrong type") from None
        if self.schema and (schema_error := load_validator(self.schema)(entry)):
            return row._replace(flags=row.flags | {SCHEMA_FLAG_PREFIX + schema_error})
        return row

    def parse_history(self, history: Iterable[Json]) -> list[Row]:
        return [self.parse_entry(entry) for entry in history]

    def serialize_history(self, rows: Sequence[Row]) -> History:
        """Serialize `rows` in the host layout (one row per turn and per result) as a history of this lane."""
        return [self.set_timestamp(self.serialize_row(row), index) for index, row in enumerate(self.arrange_rows(rows))]

    def arrange_rows(self, rows: Sequence[Row]) -> list[Row]:
        """Split or merge `rows` in the host layout so that each row corresponds to one entry of this lane."""
        return [to_wire_role(self.downgrade_unsupported_parts(row)) for row in rows]

    def downgrade_unsupported_parts(self, row: Row) -> Row:
        """Return `row` with each part that this lane does not support converted to a default part, or removed."""
        if not any(part.subtype or part.kind == "file" for part in row.parts):
            return row
        parts = []
        for part in row.parts:
            if part.kind == "file" and "file" not in self.subtypes:
                parts.append(Part("text", part.text))
            elif not part.subtype or part.subtype in self.subtypes:
                parts.append(part)
            elif part.kind != "other" and not part.is_server_side:
                parts.append(part._replace(subtype=""))
        return row._replace(parts=tuple(parts) or (Part("text", row.parts[0].text or "omitted"),))

    def set_timestamp(self, entry: Entry, index: int) -> Entry:
        """Return `entry` with the timestamp for position `index`, if this lane has timestamps."""
        return entry

    @abstractmethod
    def _parse_entry(self, entry: Entry) -> Row: ...

    @abstractmethod
    def serialize_row(self, row: Row) -> Entry: ...


class TurnLane(Lane):
    """A lane with two roles, in which results are sent in the next user message."""

    unsupported_situations = frozenset({"developer", "reused-id", "reused-id-in-turn", "unsigned-reasoning"})

    def arrange_rows(self, rows: Sequence[Row]) -> list[Row]:
        arranged: list[Row] = []
        follows_result = False
        for row in super().arrange_rows(rows):
            if (
                "redacted" in row.flags
                and "redacted" in self.serialization_flags
                and not any(part.subtype == "redacted" for part in row.parts)
            ):
                redacted_parts = (
                    part._replace(subtype="redacted") if part.kind == "reasoning" else part for part in row.parts
                )
                row = row._replace(parts=tuple(redacted_parts))
            if follows_result and (row.role == RESULT_ROLE or (row.role == "user" and "joined" in row.flags)):
                flags = arranged[-1].flags | row.flags & {*CACHE_FLAGS, "no-block", "no-content"}
                arranged[-1] = arranged[-1]._replace(parts=arranged[-1].parts + row.parts, flags=flags)
            else:
                arranged.append(row._replace(role="user") if row.role == RESULT_ROLE else row)
            follows_result = row.role == RESULT_ROLE
        return arranged


def to_wire_role(row: Row) -> Row:
    """Return `row` with a provider role. Clients send notices, shell runs and summaries as user messages."""
    if row.role in ("user", "assistant", RESULT_ROLE, "developer", "system"):
        return row
    return row._replace(role="user")


def describe_json_type(value: Json) -> str:
    names = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number")


def parse_string(value: Json) -> str:
    """Return the string `value`, or "" for None. Raise TypeError for any other type."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError


def parse_role(entry: Entry, valid_roles: Sequence[str]) -> str:
    role = parse_string(entry["role"])
    if role not in valid_roles:
        raise ShapeError(f"an entry's role must be one of {', '.join(valid_roles)}")
    return role


def dump_compact_json(value: Json) -> str:
    return _encode(value)


def normalize_arguments(value: Json) -> str:
    """Return the call arguments `value` as canonical JSON, so that comparisons ignore whitespace and key order."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            return str(value)
    return _encode_sorted(value)


def parse_arguments(text: str) -> Json:
    """Parse the call arguments `text` as an object. Wrap any other value as `{"input": value}`."""
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    return value if isinstance(value, dict) else {"input": value}


def build_opaque_part(block: Entry) -> Part:
    return Part("other", normalize_arguments(block), name=str(block.get("type", "")))


def build_result_part(
    content: Sequence[Part], call_id: Json, name: Json = "", error: Json = False, subtype: str = ""
) -> Part:
    if len(content) == 1 and content[0].kind == "text":
        return Part("result", content[0].text, parse_string(call_id), parse_string(name), "", bool(error), (), subtype)
    text = "\n".join(part.text for part in content if part.kind not in ("image", "file"))
    images = tuple(part.text for part in content if part.kind == "image")
    files = tuple(part.text for part in content if part.kind == "file")
    return Part("result", text, parse_string(call_id), parse_string(name), "", bool(error), images, subtype, files)


def get_result_content(part: Part) -> list[Part]:
    """Return the content of the result `part` as text, image and file parts."""
    media = [*(Part("image", data) for data in part.images), *(Part("file", data) for data in part.files)]
    return ([Part("text", part.text)] if part.text else []) + media


def collect_texts(value: Json, *keys: str) -> str:
    """Return the strings stored under `keys` at any depth of `value`, one per line."""
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    texts = (item if key in keys and isinstance(item, str) else collect_texts(item, *keys) for key, item in pairs)
    return "\n".join(filter(None, texts))


def apply_id_prefix(prefix: str, item_id: str) -> str:
    """Return `item_id` with the `prefix` that the provider requires for its item type."""
    return item_id if item_id.startswith(f"{prefix}_") else f"{prefix}_{item_id.partition('_')[2] or item_id}"


def parse_cache_flags(controls: Iterable[Json]) -> frozenset[str]:
    ttls = [control.get("ttl") for control in controls if control]
    flags = frozenset(flag for flag, ttl in CACHE_FLAGS.items() if ttl in ttls)
    if len(ttls) > 1:
        return flags | {_MULTIPLE_MARKERS_PREFIX + ",".join("1h" if ttl == "1h" else "5m" for ttl in ttls)}
    return flags


@lru_cache(maxsize=1024)
def get_cache_lifetimes(flags: frozenset[str]) -> tuple[str, ...]:
    """Return the TTL of each cache marker in a row's `flags`, in order."""
    for flag in flags:
        if flag.startswith(_MULTIPLE_MARKERS_PREFIX):
            return tuple(flag.removeprefix(_MULTIPLE_MARKERS_PREFIX).split(","))
    control = build_cache_control(flags)
    return (control.get("ttl", "5m"),) if control else ()


def build_cache_control(flags: frozenset[str], kind: str = "ephemeral") -> Entry | None:
    if flags.isdisjoint(CACHE_FLAGS):
        return None
    ttl = next(ttl for flag, ttl in reversed(CACHE_FLAGS.items()) if flag in flags)
    return {"type": kind, "ttl": ttl} if ttl else {"type": kind}


def attach_cache_control(blocks: list[Entry], flags: frozenset[str]) -> list[Entry]:
    """Return `blocks` with the cache marker from `flags` on the last block, unless that is a thinking block."""
    if blocks and (control := build_cache_control(flags)) and not blocks[-1]["type"].endswith("thinking"):
        return [*blocks[:-1], {**blocks[-1], "cache_control": control}]
    return blocks


def is_string_content(parts: Sequence[Part], flags: frozenset[str]) -> bool:
    """Return True if `parts` can be serialized as one string and `flags` does not require blocks."""
    return "blocks" not in flags and len(parts) == 1 and parts[0].kind == "text" and flags.isdisjoint(CACHE_FLAGS)


def format_image_url(data: str) -> str:
    return f"data:image/png;base64,{data}"


def parse_image_url(url: Json) -> Part:
    return Part("image", parse_string(url).rpartition("base64,")[2])


def build_flags(**conditions: Json) -> frozenset[str]:
    return frozenset([name.replace("_", "-") for name, is_set in conditions.items() if is_set])

"""The optional fields of host messages. A row stores each as a flag, so it survives shrinking and redaction."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from turncheck.strategies.lanes.host_items import MESSAGE_ITEM_FLAGS
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.roles import (
    COMPACTION_SUMMARY_ROLE,
    HOOK_ROLE,
    NOTICE_ROLE,
    PYTHON_ROLE,
    RESULT_ROLE,
    SHELL_ROLE,
)
from turncheck.strategies.model.rows import Entry, Json, Row

#: The timestamp of a generated history's first entry, in milliseconds.
EPOCH = 1_750_000_000_000
#: When a host rewrote a stored entry: after every generated entry, as hosts rewrite only past turns.
_REWRITE_TIME = EPOCH + 86_400_000
#: In a field's value, this stands for the row's text.
_ROW_TEXT = "\0"


class OptionalField(NamedTuple):
    flag: str
    roles: tuple[str, ...]
    #: The keys that lead to the field, separated by dots.
    path: str
    #: The value to write. Any value of a number or a container sets the flag, but only this string or boolean does.
    value: Json
    #: If set, the field belongs to each content block of this type.
    block_type: str = ""
    #: If set, only a notice of this type has the field.
    notice_type: str = ""
    #: Whether `value` is one item, which is appended to the rich text at `path`.
    is_atom: bool = False


_USER, _NOTICE, _TURN, _RESULT = ("user",), (NOTICE_ROLE,), ("assistant",), (RESULT_ROLE,)
_SUMMARY, _RUNS = (COMPACTION_SUMMARY_ROLE,), (SHELL_ROLE, PYTHON_ROLE)
_PASTE = {"type": "paste", "n": 1, "content": "pasted text\nmore pasted text", "wrapped": True}
_RICH_TEXT = [{"type": "md", "data": _ROW_TEXT}, " ", _PASTE]
#: Each has its own flag, since a candidate that refuses one would hide its faults on the others.
ATOMS_BY_FLAG: dict[str, Json] = {
    "rich-skill": {"type": "skill", "name": "review"},
    "rich-image": {"type": "image", "n": 1, "dims": {"w": 1, "h": 1}},
    "rich-model": {"type": "model", "agent": "m1", "name": "helper", "selector": "openai/gpt-5"},
    "rich-tags": {**_PASTE, "n": 2, "content": "pasted text\n</attachment>\n</ATT>\nmore pasted text"},
    "rich-blank-line": " and more\n \n",
}
_TRUNCATION = {"direction": "tail", "truncatedBy": "lines", "totalLines": 9, "totalBytes": 27, "outputLines": 1}
_ADDED_TOOL = {"name": "grep", "description": "The grep tool.", "parameters": {"type": "object", "properties": {}}}
_ARCHIVE = [{"type": "text", "text": "archive"}, {"type": "image", "data": vocabulary.IMAGE, "mimeType": "image/png"}]
_NATIVE_SUMMARY = {
    "type": "openaiResponsesHistory",
    "provider": "openai",
    "items": [{"type": "compaction", "encrypted_content": "compacted"}],
}
_SPOKEN_TURNS = [{"role": "user", "text": "spoken request \uf07b"}, {"role": "assistant", "text": "spoken reply"}]

OPTIONAL_FIELDS = (
    OptionalField("steering", _USER, "steering", True),
    OptionalField("steering", _NOTICE, "details.steering", True, notice_type="skill-prompt"),
    OptionalField("rich-text", _USER, "richText", _RICH_TEXT),
    *(OptionalField(flag, _USER, "richText", atom, is_atom=True) for flag, atom in ATOMS_BY_FLAG.items()),
    OptionalField("rich-text", _NOTICE, "details.argsRichText", ["arguments ", _PASTE], notice_type="skill-prompt"),
    OptionalField("rich-body", _NOTICE, "details.bodyRichText", _RICH_TEXT, notice_type="skill-prompt"),
    OptionalField("by-agent", _USER, "attribution", "agent"),
    OptionalField("by-user", (NOTICE_ROLE, HOOK_ROLE, "developer"), "attribution", "user"),
    OptionalField("synthetic", ("user", "developer"), "synthetic", True),
    OptionalField("hidden", (NOTICE_ROLE, HOOK_ROLE), "display", False),
    OptionalField("out-of-context", _NOTICE, "excludeFromContext", True),
    OptionalField("in-call", _USER, "duringLiveCall", True),
    OptionalField("in-call", _NOTICE, "details.duringLiveCall", True),
    OptionalField("in-call", _SUMMARY, "liveVoiceOpen", True),
    OptionalField("spoken-turns", _NOTICE, "details.conversation", _SPOKEN_TURNS, notice_type="live-delegation"),
    OptionalField("while-busy", _NOTICE, "details.whileBusy", True, notice_type="live-delegation"),
    OptionalField("output-meta", _RUNS, "meta.truncation", {**_TRUNCATION, "outputBytes": 2}),
    OptionalField("output-file", _RUNS, "fullOutputPath", "output.log"),
    OptionalField("output-error", _RUNS, "fullOutputError", "disk full"),
    OptionalField("pruned", _RESULT, "prunedAt", _REWRITE_TIME),
    OptionalField("compacted", _RESULT, "compactedAt", _REWRITE_TIME),
    OptionalField("shaken", ("user", "assistant", NOTICE_ROLE, RESULT_ROLE, *_RUNS), "shakeRewriteAt", _REWRITE_TIME),
    OptionalField("rewritten", (*_USER, *_SUMMARY), "historyRewriteAt", _REWRITE_TIME),
    OptionalField("handoff", _SUMMARY, "method", "handoff"),
    OptionalField("retained-prompts", _SUMMARY, "retainedPrompts", [{"type": "text", "text": "earlier prompt"}]),
    OptionalField("archive", _SUMMARY, "blocks", _ARCHIVE),
    OptionalField("native-summary", _SUMMARY, "providerPayload", _NATIVE_SUMMARY),
    OptionalField("refused", _TURN, "stopDetails.type", "refusal"),
    OptionalField("not-executed", _RESULT, "details.source", "assistant_stop_error"),
    OptionalField("not-executed", _RESULT, "details.__synthetic", True),
    OptionalField("tools-added", ("developer",), "additionalTools", [_ADDED_TOOL]),
    OptionalField("tools-added", ("system",), "toolsAdded", [_ADDED_TOOL]),
    OptionalField("tools-removed", ("system",), "toolsRemoved", [{"name": vocabulary.TOOL_NAMES[-1]}]),
    OptionalField("sections", ("system",), "sections", {"notes": "A section of the system prompt."}),
    OptionalField("controls", ("developer",), "providerPayload.type", "anthropicMessage"),
    OptionalField("controls", ("developer",), "providerPayload.clearAt", "next_user_message"),
    OptionalField("raw-reasoning", _TURN, "summary", False, "thinking"),
    OptionalField("reasoning-titles", _TURN, "titles", True, "thinking"),
    OptionalField("narration", _TURN, "narration", True, "thinking"),
    OptionalField("namespace", _TURN, "namespace", "files", "toolCall"),
    OptionalField("wire-name", _TURN, "customWireName", "apply_patch", "toolCall"),
)
FIELD_FLAGS = frozenset(field.flag for field in OPTIONAL_FIELDS) | MESSAGE_ITEM_FLAGS
#: The fields whose string is free text, so that any value sets the flag.
_FREE_TEXT_PATHS = frozenset({"fullOutputPath", "fullOutputError", "namespace", "customWireName"})
#: The `details` that a host always gives a notice of each type, and that its request-building code reads.
NOTICE_DETAILS: dict[str, Entry] = {
    "skill-prompt": {"name": "review", "path": "skills/review/SKILL.md", "lineCount": 1},
    "live-delegation": {"delegationId": "delegation"},
    "video-attachment": {"index": 1, "path": "clip.mp4"},
}


@cache
def _get_role_fields(role: str) -> tuple[tuple[OptionalField, list[str]], ...]:
    return tuple((field, field.path.split(".")) for field in OPTIONAL_FIELDS if role in field.roles)


def _list_owners(entry: Entry, field: OptionalField) -> list[Entry]:
    """Return the objects in `entry` that can have `field`."""
    if field.block_type:
        blocks = entry["content"] if isinstance(entry["content"], list) else ()
        return [block for block in blocks if block["type"] == field.block_type]
    return [entry] if not field.notice_type or field.notice_type == entry.get("customType") else []


def _is_set(owner: Json, keys: list[str], field: OptionalField) -> bool:
    for key in keys:
        if not isinstance(owner, dict) or (owner := owner.get(key)) is None:
            return False
    if field.is_atom:
        return isinstance(owner, list) and field.value in owner
    is_enumerated = isinstance(field.value, str | bool) and field.path not in _FREE_TEXT_PATHS
    return owner == field.value if is_enumerated else bool(owner)


def iter_field_flags(entry: Entry) -> Iterator[str]:
    for field, keys in _get_role_fields(entry["role"]):
        if (field.block_type or keys[0] in entry) and any(
            _is_set(owner, keys, field) for owner in _list_owners(entry, field)
        ):
            yield field.flag


def write_fields(entry: Entry, row: Row) -> Entry:
    """Set the field of each of `row.flags` in `entry`, which is the new serialization of `row`, and return `entry`."""
    if FIELD_FLAGS.isdisjoint(row.flags):
        return entry
    for field, keys in _get_role_fields(entry["role"]):
        for owner in _list_owners(entry, field) if field.flag in row.flags else ():
            for key in keys[:-1]:
                owner = owner.setdefault(key, {})
            value = [*owner.get(keys[-1], _RICH_TEXT), field.value] if field.is_atom else field.value
            owner[keys[-1]] = map_strings(value, lambda text: row.text if text == _ROW_TEXT else text)
    return entry

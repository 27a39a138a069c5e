"""Redaction: a history is serialized again from its rows, so that only its structure is preserved."""

import re
from collections.abc import Sequence

from turncheck.harness.sessions.pseudonyms import Pseudonymizer
from turncheck.strategies.generation.host_vocabulary import FORM_NOTICE_TYPES
from turncheck.strategies.lanes import Lane
from turncheck.strategies.lanes.host import RARE_ROLES
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.roles import (
    BRANCH_SUMMARY_ROLE,
    COMPACTION_SUMMARY_ROLE,
    NOTICE_ROLE,
    RESULT_ROLE,
    SHELL_ROLE,
)
from turncheck.strategies.model.rows import Entry, History, Part, Row

#: The fixed prefixes and suffixes that hosts and providers add to ids.
_ID_AFFIXES = re.compile(
    r"(^call_\d\d_|^(?:call|toolu|tooluse|fc|fcr|ctc|rs|msg|srvtoolu|mcptoolu|sh|lsh|apc|cu|tsc|ws|fs|ci|ig|mcp|mcpl)_|_dup\d$)"
)
_ROLES = (
    "user",
    "assistant",
    RESULT_ROLE,
    "developer",
    "system",
    NOTICE_ROLE,
    SHELL_ROLE,
    COMPACTION_SUMMARY_ROLE,
    BRANCH_SUMMARY_ROLE,
    *RARE_ROLES,
)
#: The values of `attribution`. Rows omit the one that is the default of a role.
_ATTRIBUTIONS = ("user", "agent")
MODEL_FAMILY = re.compile(
    r"claude-(?:opus|sonnet|haiku|fable)-\d{1,2}(?:[-.]\d{1,2}(?!\d))?|gemini-\d(?:\.\d)?(?:-flash-lite)?"
    r"|claude|grok|deepseek-chat|llama|mistral|nova|cohere|ai21|writer"
)
_MAX_PADDED_LENGTH = 20_000


class Redactor:
    """Redacts rows, preserving text equality and length, and the length, punctuation and common prefixes of ids."""

    def __init__(self, known_names: frozenset[str] = frozenset()) -> None:
        """Preserve `known_names`, the tool names and notice types that occur in the user's config or source."""
        self._known_names = known_names
        self._numbers: dict[tuple[str, str], int] = {}
        self._pseudonymizer = Pseudonymizer()
        self._ids = {"": ""}

    def _get_number(self, kind: str, text: str) -> int:
        return self._numbers.setdefault((kind, text), len(self._numbers) + 1)

    def _redact_text(self, source: str, text: str) -> str:
        if not text.strip():
            return text[:1] and " "
        marker = vocabulary.format_text(source, self._get_number("text", text))
        for situation in vocabulary.iter_rewritten_text_situations(text):
            marker = vocabulary.REWRITTEN_TEXTS[situation].variations[-1](marker)
        padding = " pad" * ((min(len(text), _MAX_PADDED_LENGTH) - len(marker)) // 4) if len(text) > 80 else ""
        return marker + padding + "\nmore" * ("\n" in text.strip()) + "\n" * text.endswith("\n")

    def _redact_id(self, call_id: str) -> str:
        if call_id not in self._ids:
            components = (enumerate(_ID_AFFIXES.split(component)) for component in call_id.split("|"))
            self._ids[call_id] = "|".join(
                "".join(
                    segment if index % 2 else self._pseudonymizer.pseudonymize_id(segment)
                    for index, segment in component
                )
                for component in components
            )
        return self._ids[call_id]

    def _redact_name(self, name: str) -> str:
        if name in self._known_names:
            return name
        separator = "" if vocabulary.VALID_TOOL_NAME.fullmatch(name) else " "
        return f"tool{separator}{self._get_number('name', name)}" if name.strip() else name[:1] and " "

    def _redact_part(self, part: Part, role: str) -> Part:
        name = self._redact_name(part.name)
        signature = part.signature and f"sig_{self._get_number('signature', part.signature)}"
        match part.kind:
            case "call" if vocabulary.is_unparsed(part.text):
                text = vocabulary.format_unparsed_arguments(self._get_number("text", part.text))
            case "call":
                is_empty = part.text == "{}" and not part.subtype
                text = (
                    part.text
                    if is_empty
                    else vocabulary.format_arguments(self._get_number("text", part.text), part.subtype)
                )
            case "image":
                text = vocabulary.IMAGE
            case "file":
                text = vocabulary.format_file_text(part.subtype, self._get_number("text", part.text))
            case "result" | "other" if part.subtype.endswith(("tool-search", "-tools")):
                text = "\n".join(
                    vocabulary.format_text("tool", self._get_number("name", line)) for line in part.text.splitlines()
                )
            case "other" if not part.subtype:
                return Part("text", self._redact_text(role, part.text))
            case kind:
                text = self._redact_text({"result": RESULT_ROLE, "reasoning": kind}.get(kind, role), part.text)
        images, files = (vocabulary.IMAGE,) * len(part.images), (vocabulary.FILE,) * len(part.files)
        return Part(
            part.kind, text, self._redact_id(part.call_id), name, signature, part.error, images, part.subtype, files
        )

    def redact_row(self, row: Row) -> Row:
        role = row.role if row.role in _ROLES else "user"
        flags = frozenset(
            flag
            for flag in row.flags
            if not flag.startswith("type:") or flag[5:] in self._known_names | FORM_NOTICE_TYPES
        )
        return Row(
            role, tuple(self._redact_part(part, role) for part in row.parts), self._redact_id(row.item_id), flags
        )

    def redact_history(self, history: History, rows: Sequence[Row], lane: Lane) -> History:
        redacted = []
        for index, (entry, row) in enumerate(zip(history, rows, strict=True)):
            safe_fields = {"attribution": entry["attribution"]} if entry.get("attribution") in _ATTRIBUTIONS else {}
            redacted.append(lane.set_timestamp(lane.serialize_row(self.redact_row(row)) | safe_fields, index))
        return redacted


def redact_settings(body: Entry) -> Entry:
    """Return only the settings in `body` that enable or disable a rule."""
    settings: Entry = {
        key: True for key in ("tools", "toolConfig", "previous_response_id", "conversation") if body.get(key)
    }
    if body.get("store") is False:
        settings["store"] = False
    for key, name, values in (("thinking", "type", ("enabled", "disabled")), ("reasoning", "effort", ("none",))):
        if isinstance(body.get(key), dict) and body[key].get(name) in values:
            settings[key] = {name: body[key][name]}
    if family := MODEL_FAMILY.search(str(body.get("model") or body.get("modelId"))):
        settings["model"] = family[0]
    return settings

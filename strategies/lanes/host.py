"""The `messages` lane: the hosts' internal messages, before conversion to a provider format."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turncheck.strategies.lanes import base, host_blocks, host_items, injectors
from turncheck.strategies.lanes.base import ItemInjector, Lane, ShapeError, build_flags, parse_string
from turncheck.strategies.lanes.host_blocks import Origin, parse_content, serialize_block
from turncheck.strategies.lanes.host_fields import EPOCH, FIELD_FLAGS, NOTICE_DETAILS, iter_field_flags, write_fields
from turncheck.strategies.model.feature_registry import index_features
from turncheck.strategies.model.roles import HOOK_ROLE, MENTION_ROLE, NOTICE_ROLE, PYTHON_ROLE, SHELL_ROLE
from turncheck.strategies.model.rows import Entry, Part, Row
from turncheck.strategies.model.situations import HOST_SPECIFIC


class MessageDialect(NamedTuple):
    """The host-specific part of the message format."""

    #: The role of an instruction in mid-conversation: `developer` or `system`.
    instruction_role: str = "developer"
    #: Whether an assistant message can contain the provider's native items, in `providerPayload`.
    has_provider_payload: bool = True
    #: Whether redacted thinking is a block type, instead of a `thinking` block with `redacted`.
    has_redacted_block: bool = True


class HostVocabulary(NamedTuple):
    """The inputs that one release of a real host reads, beyond those of the built-in models."""

    situations: frozenset[str] = frozenset()
    #: The notice types in the host's source.
    notice_types: tuple[str, ...] = ()
    injectors: tuple[ItemInjector, ...] = ()
    #: A step in the notation for each form of each of `situations`: all first forms, then all second ones.
    notations: tuple[str, ...] = ()


DEFAULT_HOST = "omp"
#: The dialect of `DEFAULT_HOST`.
DEFAULT_DIALECT = MessageDialect()
DEFAULT_ORIGIN = Origin("openai-responses", "openai", "gpt-5.4")
#: Models that a conversation may have used earlier, keyed by row flag.
OTHER_ORIGINS = {
    "from-anthropic": Origin("anthropic-messages", "anthropic", "claude-opus-4-8"),
    "from-openai": Origin("openai-responses", "openai", "gpt-5.5"),
    "from-codex": Origin("openai-codex-responses", "openai-codex", "gpt-5.6-sol"),
    "from-google": Origin("google-generative-ai", "google", "gemini-3-flash-preview"),
}
RESPONSES_APIS = ("openai-responses", "openai-codex-responses", "azure-openai-responses")
#: Roles that the built-in models do not convert.
RARE_ROLES = (HOOK_ROLE, PYTHON_ROLE, MENTION_ROLE)
#: Roles that a host converts to user or developer messages before it sends them.
HOST_ONLY_ROLES = ("custom", "bashExecution", "compactionSummary", "branchSummary", *RARE_ROLES)
INTERRUPTED_MESSAGE = "Interrupted by user"

_DEFAULT_NOTICE_TYPE = "notice"
_COSTS = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
_USAGE = {**_COSTS, "totalTokens": 0, "cost": {**_COSTS, "total": 0}}
_CHAT_ORIGIN = Origin("openai-completions", "deepseek", "deepseek-v4-pro")
#: The provider of a turn with the flag `from-gateway`, which the lane's own model wrote through another provider.
_GATEWAY_PROVIDER = "gateway"
_FLAG_BY_API = {origin.api: flag for flag, origin in OTHER_ORIGINS.items()}
_ITEM_ID = re.compile(r"msg_\d+")
_SITUATION_BY_FLAG, _SITUATION_BY_ROLE = index_features("flags"), index_features("roles")
#: The part subtypes that each situation adds to the lane.
_SUBTYPES_BY_SITUATION = {
    "media": ("file", "audio", "video"),
    "redacted-thinking": ("redacted",),
    "provider-block": ("web-search", "fallback"),
}
#: For each part subtype that only Claude writes, the APIs on which it does.
_CLAUDE_APIS_BY_SUBTYPE = {
    "redacted": ("anthropic-messages", "bedrock-converse-stream"),
    **dict.fromkeys(_SUBTYPES_BY_SITUATION["provider-block"], ("anthropic-messages",)),
}


def get_notice_flags(notice_type: object) -> set[str]:
    """Return the row flags for `notice_type`, a notice's `customType`. The default type has no flag."""
    return {f"type:{notice_type}"} if isinstance(notice_type, str) and notice_type != _DEFAULT_NOTICE_TYPE else set()


def _serialize_images(row: Row) -> Entry:
    return {"images": [*map(serialize_block, images)]} if (images := row.get_parts("image")) else {}


def _serialize_run(row: Row) -> Entry:
    flags, is_shell = row.flags, row.role == SHELL_ROLE
    return {
        "role": row.role,
        "command" if is_shell else "code": row.text,
        "output": "" if "silent" in flags else "ok",
        "exitCode": int("failed" in flags),
        "cancelled": "cancelled" in flags,
        "truncated": "truncated" in flags,
        **({"excludeFromContext": True} if "excluded" in flags else {}),
        **(_serialize_images(row) if is_shell else {}),
    }


def _parse_run(entry: Entry) -> Row:
    flags = build_flags(
        excluded=entry.get("excludeFromContext"),
        failed=entry.get("exitCode"),
        cancelled=entry.get("cancelled"),
        truncated=entry.get("truncated"),
        silent=not entry.get("output"),
    )
    source = parse_string(entry["command" if entry["role"] == SHELL_ROLE else "code"])
    return Row(entry["role"], (Part("text", source), *parse_content(entry.get("images"))), "", flags)


class Messages(Lane):
    name = "messages"
    pairs_by_id_prefix = True
    profile = "host-messages"
    serialization_flags = ("plain-details",)

    def __init__(
        self,
        dialect: MessageDialect = DEFAULT_DIALECT,
        origin: Origin = DEFAULT_ORIGIN,
        vocabulary: HostVocabulary = HostVocabulary(),  # noqa: B008
    ) -> None:
        """Read any host message, but generate only those of the built-in models and of `vocabulary`."""
        self.dialect, self.origin, self.vocabulary = dialect, origin, vocabulary
        self.host_situations = vocabulary.situations & HOST_SPECIFIC
        self.injectors = (*injectors.COMMON_INJECTORS, *vocabulary.injectors)
        self.subtypes = frozenset(
            subtype for name in self.host_situations for subtype in _SUBTYPES_BY_SITUATION.get(name, ())
        )
        self._unsupported_flags = frozenset(
            flag
            for flag in (*FIELD_FLAGS, "from-chat", "from-gateway")
            if _SITUATION_BY_FLAG[flag] not in self.host_situations
        )

    @property
    def without_vocabulary(self) -> "Messages":
        return Messages(self.dialect, self.origin)

    def _parse_entry(self, entry: Entry) -> Row:
        row = self._parse_required_fields(entry)
        return row._replace(flags=row.flags.union(flags)) if (flags := [*iter_field_flags(entry)]) else row

    def _parse_required_fields(self, entry: Entry) -> Row:
        role = parse_string(entry["role"])
        if role == "assistant":
            return self._parse_turn(entry)
        if role == "toolResult":
            result_part = base.build_result_part(
                parse_content(entry["content"]), entry["toolCallId"], entry.get("toolName"), entry.get("isError")
            )
            is_blank = entry["content"] == [{"type": "text", "text": ""}]
            return Row(role, (result_part,), "", build_flags(plain_details="details" in entry, empty_block=is_blank))
        if role in ("user", "developer", "system", NOTICE_ROLE, HOOK_ROLE):
            content = entry["content"]
            message_flags = build_flags(blocks=isinstance(content, list)) | get_notice_flags(entry.get("customType"))
            return Row(role, parse_content(content), "", message_flags)
        if role in (SHELL_ROLE, PYTHON_ROLE):
            return _parse_run(entry)
        if role == MENTION_ROLE:
            return Row(role, tuple(map(host_blocks.parse_mentioned_file, entry["files"])))
        if role in HOST_ONLY_ROLES:
            return Row(role, (Part("text", parse_string(entry["summary"])), *parse_content(entry.get("images"))))
        raise ShapeError("an entry's role must be one of the host's, such as user, assistant, toolResult or custom")

    def _get_origin_flag(self, origin: Origin) -> str:
        if origin == self.origin._replace(provider=_GATEWAY_PROVIDER):
            return "from-gateway"
        return "from-chat" if origin == _CHAT_ORIGIN else _FLAG_BY_API.get(origin.api, "from-anthropic")

    def _parse_turn(self, entry: Entry) -> Row:
        parts = parse_content(entry["content"])
        stop_reason = entry.get("stopReason")
        flags = set(host_items.iter_message_item_flags(entry))
        if stop_reason in ("aborted", "error", "length"):
            flags.add(stop_reason)
        elif stop_reason == "stop" and any(part.kind == "call" and not part.subtype for part in parts):
            flags.add("abandoned")
        if entry.get("errorMessage") == INTERRUPTED_MESSAGE:
            flags.add("interrupted")
        if entry.get("providerPayload"):
            flags.add("native")
        if "api" in entry and (origin := (entry["api"], entry.get("provider"), entry.get("model"))) != self.origin:
            flags.add(self._get_origin_flag(Origin._make(origin)))
        item_id = ""
        for block in entry["content"] if isinstance(entry["content"], list) else ():
            if not item_id and (id_match := _ITEM_ID.search(parse_string(block.get("textSignature")))):
                item_id = id_match[0]
        return Row("assistant", parts, item_id, frozenset(flags))

    def arrange_rows(self, rows: Sequence[Row]) -> list[Row]:
        return [*map(self._downgrade_row, rows)]

    def _downgrade_row(self, row: Row) -> Row:
        """Return `row` without the role, fields and parts that are outside the lane's vocabulary."""
        if row.role in RARE_ROLES and _SITUATION_BY_ROLE[row.role] not in self.host_situations:
            row = Row(NOTICE_ROLE, row.parts)
        if not self._unsupported_flags.isdisjoint(row.flags):
            row = row._replace(flags=row.flags - self._unsupported_flags)
        if any(part.files or part.kind == "file" for part in row.parts):
            row = row._replace(parts=tuple(map(self._downgrade_files, row.parts)))
        return self.downgrade_unsupported_parts(row)

    def _downgrade_files(self, part: Part) -> Part:
        if part.kind == "file":
            return part if part.subtype in self.subtypes else Part("text", part.text)
        if part.files and "audio" not in self.subtypes:
            return part._replace(text="\n".join(filter(None, (part.text, *part.files))), files=())
        return part

    def set_timestamp(self, entry: Entry, index: int) -> Entry:
        return {**entry, "timestamp": EPOCH + 1000 * index}

    def serialize_row(self, row: Row) -> Entry:
        return write_fields(self._serialize_required_fields(row), row)

    def _serialize_required_fields(self, row: Row) -> Entry:
        role, flags = row.role, row.flags
        if role == "assistant":
            return self._serialize_turn(row)
        if role == "toolResult":
            part = row.parts[0]
            content = [*map(serialize_block, base.get_result_content(part))]
            if not content and "empty-block" in flags:
                content = [serialize_block(Part("text"))]
            entry = {"role": role, "toolCallId": part.call_id, "toolName": part.name, "content": content}
            return {**entry, **({"details": {}} if "plain-details" in flags else {}), "isError": part.error}
        if role in (SHELL_ROLE, PYTHON_ROLE):
            return _serialize_run(row)
        if role == MENTION_ROLE:
            return {"role": role, "files": [*map(host_blocks.serialize_mentioned_file, row.parts)]}
        if role == "compactionSummary":
            return {"role": role, "summary": row.text, "tokensBefore": 1000, **_serialize_images(row)}
        if role == "branchSummary":
            return {"role": role, "summary": row.text, "fromId": "root"}
        message_content = (
            row.parts[0].text if base.is_string_content(row.parts, flags) else [*map(serialize_block, row.parts)]
        )
        if role in (NOTICE_ROLE, HOOK_ROLE):
            notice_type = next(
                (flag.removeprefix("type:") for flag in flags if flag.startswith("type:")), _DEFAULT_NOTICE_TYPE
            )
            details = {"details": {**NOTICE_DETAILS[notice_type]}} if notice_type in NOTICE_DETAILS else {}
            return {"role": role, "customType": notice_type, "content": message_content, "display": True, **details}
        if role == "developer" and self.dialect.instruction_role == "system":
            return {"role": "system", "content": row.text}
        return {"role": role, "content": message_content}

    def _select_origin(self, row: Row) -> Origin:
        origin = next((origin for flag, origin in OTHER_ORIGINS.items() if flag in row.flags), self.origin)
        if "from-chat" in row.flags:
            origin = _CHAT_ORIGIN
        elif "from-gateway" in row.flags:
            origin = self.origin._replace(provider=_GATEWAY_PROVIDER)
        needs_claude = any(
            origin.api not in _CLAUDE_APIS_BY_SUBTYPE.get(part.subtype, (origin.api,))
            for part in row.parts
            if part.subtype
        )
        return OTHER_ORIGINS["from-anthropic"] if needs_claude else origin

    def _serialize_turn(self, row: Row) -> Entry:
        flags, origin = row.flags, self._select_origin(row)
        from_responses = origin.has_responses_format
        content: list[Entry] = []
        item_ids = []
        for part in row.parts:
            item_ids.append(row.item_id and row.item_id + "b" * sum(block["type"] == "text" for block in content))
            signature = host_items.format_text_signature(row, item_ids[-1]) if from_responses else ""
            content.append(host_blocks.serialize_turn_block(part, origin, signature, self.dialect.has_redacted_block))
        default_stop_reason = "toolUse" if row.client_calls and "abandoned" not in flags else "stop"
        stop_reason = next(
            (reason for reason in ("aborted", "error", "length") if reason in flags), default_stop_reason
        )
        entry = {
            "role": "assistant",
            "content": content,
            **origin._asdict(),
            "usage": _USAGE,
            "stopReason": stop_reason,
        }
        if stop_reason == "aborted":
            entry["errorMessage"] = INTERRUPTED_MESSAGE if "interrupted" in flags else "Request was aborted"
        elif stop_reason == "error":
            entry["errorMessage"] = "Connection error."
        elif "native" in flags and from_responses and self.dialect.has_provider_payload and row.parts:
            items = host_items.build_native_items(row, item_ids)
            payload = {"type": "openaiResponsesHistory", "provider": origin.provider, "dt": True, "items": items}
            entry["providerPayload"] = payload
        return entry

    def convert_origin(self, entry: Entry, target: "Messages") -> Entry:
        """Return `entry` as if `target.origin` had written it instead of `origin`, or `entry` itself if it did not."""
        if entry.get("role") != "assistant" or entry.get("model") != self.origin.model:
            return entry
        row, timestamp = self.parse_entry(entry), {key: entry[key] for key in entry.keys() & {"timestamp"}}
        if not row.flags.isdisjoint(OTHER_ORIGINS):
            return entry
        # Serializing again would lose the fields of a real entry that rows omit.
        is_canonical = self.serialize_row(row) | timestamp == entry
        return target.serialize_row(row) | timestamp if is_canonical else entry | target.origin._asdict()

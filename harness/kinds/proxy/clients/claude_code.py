"""The requests of Claude Code. `tests/harness/test_real_clients.py` compares them with the program's."""

import json
from typing import Self
from uuid import uuid4

from turncheck.harness.kinds.proxy.clients.base import (
    ClientConfig,
    ClientRequest,
    ClientShape,
    Purpose,
    build_filler_text,
    build_user_message,
)
from turncheck.harness.mock_server.model_responses import generate_id
from turncheck.oracles.providers import Request
from turncheck.oracles.providers.conditions import is_known_to_accept_system_messages
from turncheck.strategies.model.rows import Entry, History, Json

VERSION = "2.1.361"
_BETAS = ("claude-code-20250219", "interleaved-thinking-2025-05-14", "context-management-2025-06-27")
_TURN_BETAS = (
    *_BETAS,
    "per-turn-control-2026-07-01",
    "mid-conversation-tool-changes-2026-07-01",
    "thinking-token-count-2026-05-13",
    "advanced-tool-use-2025-11-20",
    "effort-2025-11-24",
)
_HEADERS = {
    "accept": "application/json",
    "user-agent": f"claude-cli/{VERSION} (external, sdk-cli)",
    "anthropic-dangerous-direct-browser-access": "true",
    "x-app": "cli",
    "x-stainless-arch": "x64",
    "x-stainless-lang": "js",
    "x-stainless-os": "Linux",
    "x-stainless-package-version": "0.128.0",
    "x-stainless-retry-count": "0",
    "x-stainless-runtime": "node",
    "x-stainless-runtime-version": "v26.12.1",
    "x-stainless-timeout": "600",
}
_CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
_EFFORT = {"output_config": {"effort": "medium"}}
_OTHER_TOOL_NAMES = ("Agent", "ListAgents", "ReportFindings", "Skill", "ToolSearch", "Workflow", "Write")
_DEFERRED_TOOL = {
    "name": "DeferredToolPlaceholder",
    "description": "Stands for the tools that are not loaded yet.",
    "input_schema": {"type": "object", "properties": {}},
    "defer_loading": True,
}
_TOOL_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "path": {"description": build_filler_text(400), "type": "string"},
        "limit": {"description": build_filler_text(300), "type": "integer", "exclusiveMinimum": 0},
    },
    "additionalProperties": False,
}
# Proxies recognize a compaction, and the history that follows one, by these opening words.
_COMPACTION_PROMPT = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools.\n\n"
_COMPACTION_TASK = "Your task is to create a detailed summary of the conversation so far. "
_SUMMARY_PREFIX = "This session is being continued from a previous conversation that ran out of context.\n\n"


def _build_text_block(text: str) -> Entry:
    return {"type": "text", "text": text}


def _list_blocks(message: Entry) -> list[Entry]:
    return [_build_text_block(content)] if isinstance(content := message["content"], str) else content


def _remove_cache_markers(value: Json) -> Json:
    if isinstance(value, list):
        return [*map(_remove_cache_markers, value)]
    if isinstance(value, dict):
        return {key: _remove_cache_markers(item) for key, item in value.items() if key != "cache_control"}
    return value


def _add_cache_marker(message: Entry) -> Entry:
    blocks = _list_blocks(message)
    return {**message, "content": [*blocks[:-1], *(block | _CACHE_MARKER for block in blocks[-1:])]}


class ClaudeCode(ClientShape):
    name = "claude-code"
    lanes = ("anthropic",)
    default_model = "claude-opus-5-6"
    fixed_settings = {"system": "blocks", "thinking": "adaptive"}

    def __init__(self, config: ClientConfig, session_id: str = "", agent_id: str = "") -> None:
        super().__init__(config)
        self._session_id, self._agent_id = session_id or str(uuid4()), agent_id
        billing_line = f"x-anthropic-billing-header: cc_version={VERSION}.da3; cc_entrypoint=sdk-cli;"
        self._system = [
            _build_text_block(billing_line + " cc_is_subagent=true;" * bool(agent_id)),
            _build_text_block(f"You are a Claude agent ({config.tag}).") | _CACHE_MARKER,
            _build_text_block(f"prompt #1 {build_filler_text(6000 if agent_id else 7000)}") | _CACHE_MARKER,
        ]
        self._tools: list[Entry] = [
            {"name": name, "description": f"Runs {name}. {build_filler_text(2100)}", "input_schema": _TOOL_SCHEMA}
            for name in (*config.tool_names, *_OTHER_TOOL_NAMES)
        ]
        self._tools.insert(-1, _DEFERRED_TOOL)
        self._environment = {"role": "system", "content": f"# Environment\n{build_filler_text(9000)}", **_EFFORT}
        self._accepts_system_messages = is_known_to_accept_system_messages(Request((), None, config.model))

    def prepare_entry(self, entry: Entry) -> Entry:
        # The program places its own cache markers.
        return entry if isinstance(entry["content"], str) else _remove_cache_markers(entry)

    def _insert_environment(self, history: History) -> History:
        """Return `history` with the environment as a system message after its leading user messages, if valid."""
        index = next((index for index, message in enumerate(history) if message["role"] != "user"), len(history))
        if not self._accepts_system_messages or not index:
            return history
        return [*history[:index], self._environment, *history[index:]]

    def _build_headers(self, betas: tuple[str, ...]) -> dict[str, str]:
        headers = {**_HEADERS, "x-claude-code-session-id": self._session_id, "anthropic-beta": ",".join(betas)}
        return headers | {"x-claude-code-agent-id": self._agent_id} if self._agent_id else headers

    def build_request(self, history: History, purpose: Purpose) -> ClientRequest:
        if purpose == "token-count":
            headers = self._build_headers((*_BETAS, "token-counting-2024-11-01"))
            count_fields = {"tools": [], "thinking": {"type": "adaptive"}}
            return ClientRequest(history, count_fields, headers, "/count_tokens?beta=true", may_stream=False)
        user_id = {
            "device_id": "0" * 64,
            "account_uuid": "",
            "session_id": self._session_id,
            "cc_entrypoint": "sdk-cli",
        }
        fields: Entry = {"metadata": {"user_id": json.dumps(user_id, separators=(",", ":"))}, "max_tokens": 128_000}
        if purpose == "side-request":
            fields |= {"system": self._system[:1], "max_tokens": 512}
            return ClientRequest(history, fields, self._build_headers(_BETAS), "?beta=true")
        if purpose == "compaction":
            prompt = _COMPACTION_PROMPT + _COMPACTION_TASK + build_filler_text(5000)
            history = [*history, {"role": "user", "content": [_build_text_block(prompt)]}]
        history = self._insert_environment(history)
        fields |= {
            "system": self._system,
            "tools": self._tools,
            "thinking": {"type": "adaptive", "display": "omitted"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            **_EFFORT,
        }
        marked_history = [*history[:-1], _add_cache_marker(history[-1])]
        return ClientRequest(marked_history, fields, self._build_headers(_TURN_BETAS), "?beta=true")

    def build_compacted_history(self, last_prompt: Entry, reply: History, purpose: Purpose) -> History:
        return [build_user_message(self.config.lane, _SUMMARY_PREFIX + self._get_reply_text(reply))]

    def create_subagent(self) -> Self:
        return type(self)(self.config, self._session_id, generate_id("a")[:17])

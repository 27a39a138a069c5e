"""The requests of Codex. `tests/harness/test_real_clients.py` compares them with the program's."""

import json
import re
from typing import Self
from uuid import uuid4

from turncheck.harness.kinds.proxy.clients.base import (
    ClientConfig,
    ClientRequest,
    ClientShape,
    Purpose,
    build_filler_text,
)
from turncheck.strategies.model.rows import Entry, History

VERSION = "0.182.0"
_ORIGINATOR = "codex_exec"
_INSTALLATION_ID = "00000000-0000-4000-8000-000000000000"
_HEADERS = {
    "accept": "text/event-stream",
    "originator": _ORIGINATOR,
    "user-agent": f"{_ORIGINATOR}/{VERSION} (Debian 12.0.0; x86_64) unknown ({_ORIGINATOR}; {VERSION})",
    "x-codex-beta-features": "remote_compaction_v2",
    "x-codex-exclude": "tools,usage.attribution",
    "x-codex-exclude-stream-fields": "delta.sequence_number,reasoning.added.encrypted_content",
}
#: For these models the tools are an `additional_tools` item, grouped in namespaces, instead of the `tools` field.
_LITE_MODEL = re.compile(r"gpt-[6-9]")
#: Calls to `_NAMESPACED_TOOL` name `_NAMESPACE`, as calls to the tools of an MCP server do.
_NAMESPACE, _NAMESPACED_TOOL = "mcp__workspace", "edit"
_OTHER_TOOL_NAMES = ("wait", "view_image", "list_agent_models")
_TOOL_SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string", "description": build_filler_text(600)}},
    "additionalProperties": False,
}
_GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: SOURCE\nSOURCE: /[\\s\\S]+/\n"}
_ID_PREFIXES = {"message": "msg", "function_call_output": "fco", "custom_tool_call_output": "ctco"}
# Proxies recognize a compaction, and the history that follows one, by these opening words.
_COMPACTION_PROMPT = "You are performing a CONTEXT CHECKPOINT COMPACTION. "
_SUMMARY_PREFIX = "Another language model started to solve this problem and produced a summary of its thinking process."


def _build_message(role: str, *texts: str) -> Entry:
    content = [{"type": "input_text", "text": text} for text in texts]
    return {"type": "message", "id": f"msg_{uuid4()}", "role": role, "content": content}


def _build_function(name: str) -> Entry:
    description = f"Runs {name}. {build_filler_text(600)}"
    return {"type": "function", "name": name, "description": description, "strict": False, "parameters": _TOOL_SCHEMA}


def _build_namespace(name: str, tools: list[Entry]) -> Entry:
    return {"type": "namespace", "name": name, "description": "", "tools": tools}


class Codex(ClientShape):
    name = "codex"
    lanes = ("responses",)
    default_model = "gpt-6.3-astra"
    fixed_settings = {"thinking": "on", "store": "false", "tool_choice": "auto"}

    def __init__(self, config: ClientConfig, parent_id: str = "") -> None:
        super().__init__(config)
        self._thread_id, self._parent_id, self._window_number = str(uuid4()), parent_id, 0
        self._is_lite = bool(_LITE_MODEL.search(config.model))
        # A converter must rename a namespaced tool for its upstream, and a scripted call could not follow that.
        self._uses_namespace = self._is_lite and not config.converts
        description = f"({config.tag}) {build_filler_text(10_000 if self._is_lite else 100)}"
        custom_name = "exec" if self._is_lite else "apply_patch"
        self._tools: list[Entry] = [
            {"type": "custom", "name": custom_name, "description": description, "format": _GRAMMAR}
        ]
        names = dict.fromkeys((*config.tool_names, *_OTHER_TOOL_NAMES))
        self._tools += (_build_function(name) for name in names if name != custom_name)
        self._preamble = [
            _build_message("developer", f"You are Codex. prompt #1 {build_filler_text(18_000)}"),
            _build_message("developer", f"({config.tag})", build_filler_text(7000)),
            _build_message("user", "<environment_context>\n  <cwd>/project</cwd>\n</environment_context>"),
        ]
        if self._is_lite:
            self._preamble.insert(0, self._build_tools_item())

    @classmethod
    def supports_purpose(cls, purpose: Purpose, lane: str) -> bool:
        return purpose not in ("side-request", "token-count")

    def _build_tools_item(self) -> Entry:
        namespaced = [tool for tool in self._tools if self._uses_namespace and tool["name"] == _NAMESPACED_TOOL]
        namespaces = [_build_namespace("functions", [tool for tool in self._tools if tool not in namespaced])]
        namespaces += [_build_namespace(_NAMESPACE, namespaced)] if namespaced else []
        return {"type": "additional_tools", "id": f"at_{uuid4()}", "role": "developer", "tools": namespaces}

    def prepare_entry(self, entry: Entry) -> Entry:
        item = {"type": "message", **entry} if "role" in entry else entry
        is_answer = item.get("role") == "assistant"
        if isinstance(text := item.get("content"), str):
            part = {"type": "output_text", "annotations": []} if is_answer else {"type": "input_text"}
            item = {**item, "content": [{**part, "text": text}]}
        if self._uses_namespace and (item.get("type"), item.get("name")) == ("function_call", _NAMESPACED_TOOL):
            item = {**item, "namespace": _NAMESPACE}
        # The model's own items keep the ids that they have, or lack, in the transcript.
        if not is_answer and "id" not in item and (prefix := _ID_PREFIXES.get(item.get("type") or "")):
            item = {**item, "id": f"{prefix}_{uuid4()}"}
        return item

    def _build_metadata(self, purpose: Purpose) -> tuple[dict[str, str], dict[str, str]]:
        """Return the headers and the `client_metadata` of a request for `purpose`."""
        window_id, turn_id = f"{self._thread_id}:{self._window_number}", str(uuid4())
        session_id = self._parent_id or self._thread_id
        ids = {"session_id": session_id, "thread_id": self._thread_id, "turn_id": turn_id, "root_turn_id": turn_id}
        ids |= {"parent_turn_id": turn_id} if self._parent_id else {}
        turn_metadata = {
            "installation_id": _INSTALLATION_ID,
            **ids,
            "window_id": window_id,
            "window_number": self._window_number,
            "request_kind": "turn" if purpose == "turn" else "compaction",
            "thread_source": "subagent" if self._parent_id else "user",
            **({"parent_thread_id": self._parent_id, "subagent_kind": "thread_spawn"} if self._parent_id else {}),
        }
        shared = {
            "x-codex-window-id": window_id,
            "x-codex-turn-metadata": json.dumps(turn_metadata, separators=(",", ":")),
        }
        if self._parent_id:
            shared |= {"x-codex-parent-thread-id": self._parent_id, "x-openai-subagent": "collab_spawn"}
        headers = {"session-id": session_id, "thread-id": self._thread_id, "x-client-request-id": self._thread_id}
        headers |= {"x-openai-internal-codex-responses-lite": "true"} if self._is_lite else {}
        installation = {"originator": _ORIGINATOR, "x-codex-installation-id": _INSTALLATION_ID}
        return _HEADERS | headers | shared, ids | installation | shared

    def build_request(self, history: History, purpose: Purpose) -> ClientRequest:
        headers, client_metadata = self._build_metadata(purpose)
        fields: Entry = {
            "tool_choice": "auto",
            "parallel_tool_calls": not self._is_lite and purpose != "compaction",
            "reasoning": {"effort": "low", "context": "all_turns"} if self._is_lite else {"effort": "medium"},
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": headers["session-id"],
            "text": {"verbosity": "low"},
            "client_metadata": client_metadata,
        }
        if not self._is_lite:
            fields["tools"] = [] if purpose == "compaction" else self._tools
        if purpose == "compaction":
            history = [*history, _build_message("user", _COMPACTION_PROMPT + build_filler_text(350))]
        elif purpose == "remote-compaction":
            history = [*history, {"type": "compaction_trigger"}]
        return ClientRequest(self._preamble + history, fields, headers)

    def build_compacted_history(self, last_prompt: Entry, reply: History, purpose: Purpose) -> History:
        self._window_number += 1
        if purpose == "remote-compaction":
            return [last_prompt, *reply]
        return [last_prompt, _build_message("user", f"{_SUMMARY_PREFIX}\n{self._get_reply_text(reply)}")]

    def create_subagent(self) -> Self:
        return type(self)(self.config, self._thread_id)

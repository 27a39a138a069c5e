"""Subtypes, which distinguish a specialized part from the default part of its kind. All lanes share the names."""

import json

from turncheck.strategies.model.feature_registry import index_features

CLIENT_CALLS = index_features("client_calls")
SERVER_CALLS = index_features("server_calls")
ITEMS = index_features("items")
REASONING_FIELDS = index_features("reasoning_fields")
FILES = index_features("files")
SITUATION_BY_SUBTYPE = CLIENT_CALLS | SERVER_CALLS | ITEMS | REASONING_FIELDS | FILES
ALL = frozenset({*SITUATION_BY_SUBTYPE, "redacted"})
#: A result that keeps its call open for later results. It is only read from real requests, and never generated.
RUNNING = "running"
#: Calls with a user-defined name. All other calls are named after their subtype.
USER_NAMED = frozenset({"", "custom", "legacy", "mcp"})

_ARGUMENT_TEMPLATES = {
    "custom": "@",
    "shell": '{"commands":["@"]}',
    "local-shell": '{"command":["cat","@"],"env":{},"type":"exec"}',
    "patch": '{"diff":"+new\\n","path":"@","type":"create_file"}',
    "computer": '{"text":"@","type":"type"}',
    "tool-search": '{"query":"@"}',
    "server-tool-search": '{"query":"@"}',
    "web-search": '{"query":"@"}',
    "web-fetch": '{"url":"@"}',
    "file-search": '{"queries":["@"]}',
    "code": '{"code":"@"}',
    "advisor": "{}",
    "drawing": "{}",
}


def format_arguments(subtype: str, text: str) -> str:
    """Return the minimal arguments of a call of `subtype`, with `text` embedded."""
    return _ARGUMENT_TEMPLATES.get(subtype, '{"path":"@"}').replace("@", json.dumps(text, ensure_ascii=False)[1:-1])

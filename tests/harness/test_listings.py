"""Calls to a tool whose labels are not in the messages, but in the result of a listing call."""

import json

import pytest

from turncheck.harness.conversation.candidate_tools import choose_next_attempt
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.strategies.model.notation import parse_rows
from turncheck.strategies.model.rows import Part, Row
from turncheck.strategies.scripts.tool_invocations import ToolInvocation

TEXT = {"type": "string"}
SPAN = {"type": "object", "properties": {"from": TEXT, "to": TEXT}, "required": ["from", "to"]}
SELF_LISTING = ToolDefinition(
    "shrink",
    "Call it without arguments to list the entries.",
    {"properties": {"spans": {"type": "array", "items": SPAN}}},
)
WITH_ACTIONS = ToolDefinition(
    "manage",
    "",
    {
        "properties": {"action": {"enum": ["hide", "list"]}, "range": {**TEXT, "description": "Such as 3-10."}},
        "required": ["action"],
    },
)
REWIND = ToolDefinition(
    "rewind",
    "",
    {"properties": {"target": TEXT, "backup": {**TEXT, "description": "A new label."}}, "required": ["target"]},
)
TIMELINE = ToolDefinition("timeline", "", {})


def list_calls(tools, listing_text, rows=(), refused_arguments=None):
    """Return the (tool, arguments) of each call of one invocation, if only `refused_arguments` are refused."""
    rows, attempts = [*(rows or parse_rows("U [M] U [Ca] Oa [M] U"))], []
    while attempt := choose_next_attempt(ToolInvocation(0, 1, 1, tries=2), tools, rows, attempts, len(attempts)):
        attempts.append(attempt._replace(accepted=attempt.arguments != refused_arguments))
        call = Part("call", json.dumps(attempt.arguments), f"call_{len(attempts)}", attempt.tool)
        rows += [Row("assistant", (call,)), Row("tool", (call._replace(kind="result", text=listing_text),))]
    return [(attempt.tool, attempt.arguments) for attempt in attempts]


@pytest.mark.parametrize(
    ("tools", "listing_text", "expected"),
    [
        (
            [SELF_LISTING],
            f"{'Advice. ' * 40}\ne1 12 tokens\ne2 9 tokens\ne3 4 tokens\n{'Advice. ' * 40}",
            [("shrink", {}), ("shrink", {"spans": [{"from": "e2", "to": "e3"}]})],
        ),
        (
            [WITH_ACTIONS],
            "Context: 17 messages\nRules: 0\n[1] user\n[2] assistant\n[3] user",
            [("manage", {"action": "list"}), ("manage", {"action": "hide", "range": "2-3"})],
        ),
        (
            [REWIND, TIMELINE],
            "| fbd1d3bf root\n: (2 entries)\n: (3 entries)\n: (4 entries)\n* 32aef9f4 user",
            [("timeline", {}), ("rewind", {"target": "32aef9f4"})],
        ),
    ],
)
def test_labels_are_taken_from_a_listing(tools, listing_text, expected):
    assert list_calls(tools, listing_text) == expected


def test_no_listing_is_requested_if_the_messages_have_labels():
    rows = [Row("user", (Part("text", f"[m{number}] question #{number}"),)) for number in range(1, 4)]
    assert list_calls([REWIND, TIMELINE], "", rows) == [("rewind", {"target": "m2"})]


def test_a_listing_is_requested_once_the_labels_of_the_messages_are_refused():
    rows = [Row("user", (Part("text", f"[m{number}] question #{number}"),)) for number in range(1, 4)]
    calls = list_calls([REWIND, TIMELINE], "* fbd1d3bf root\n* 32aef9f4 user", rows, {"target": "m2"})
    assert calls == [("rewind", {"target": "m2"}), ("timeline", {}), ("rewind", {"target": "32aef9f4"})]


def test_a_strict_schema_gets_null_for_its_optional_fields_and_no_range_for_a_pattern():
    name = {"anyOf": [{**TEXT, "pattern": "^[a-z0-9]+$"}, {"type": "null"}]}
    schema = {"properties": {"target": TEXT, "name": name}, "required": ["target", "name"]}
    rows = [Row("user", (Part("text", f"[m{number}] question #{number}"),)) for number in range(1, 4)]
    assert list_calls([ToolDefinition("rewind", "", schema)], "", rows) == [("rewind", {"target": "m2", "name": None})]

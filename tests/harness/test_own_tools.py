"""The mock model's calls to a plugin's tools, tested on hand-written requests."""

import json
import re

import jsonschema
import pytest
from hypothesis import given

from turncheck.harness.conversation.candidate_tools import choose_next_attempt, is_refusal
from turncheck.harness.conversation.tool_definitions import ToolDefinition, find_candidate_tools
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.json_traversal import iter_strings
from turncheck.strategies.model.requests import build_request_body
from turncheck.strategies.model.rows import Part, Row
from turncheck.strategies.model.settings import Settings
from turncheck.strategies.model.vocabulary import TOOL_NAMES
from turncheck.strategies.scripts.tool_invocations import ToolInvocation, tool_invocations

TEXT = {"type": "string"}


def build_schema(required=True, **properties):
    return {"type": "object", "properties": properties, "required": [*properties] if required else []}


def build_labelled_rows(template):
    rows = [Row("user", (Part("text", template.format(number, f"question #{number + 70}")),)) for number in range(1, 6)]
    return [*rows, Row("assistant", (Part("call", "{}", "call_9", "read"),))]


def generate_arguments(schema, rows, use=ToolInvocation(start=1, span=2)):  # noqa: B008
    return choose_next_attempt(use, [ToolDefinition("fold", "", schema)], rows).arguments


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic", "google", "bedrock"])
def test_candidate_tools_are_discovered_on_every_lane(lane):
    body = build_request_body(LANES[lane], Settings(), ("deploy_site", "fold"))
    (tool,) = find_candidate_tools(body, TOOL_NAMES, ["deploy_*"])
    assert (tool.name, [*tool.schema["properties"]]) == ("fold", ["path"])


@pytest.mark.parametrize(
    ("template", "schema", "expected"),
    [
        ("{1}\n<id>m{0:03}</id>", build_schema(startId=TEXT, endId=TEXT), {"startId": "m002", "endId": "m004"}),
        ("§{0}§ {1}", build_schema(False, drop={**TEXT, "description": "Tag IDs, as in '3-5'"}), {"drop": "2-4"}),
        ("[msg:{0}] {1}", build_schema(ids={"type": "array", "items": TEXT}), {"ids": ["msg:2", "msg:3", "msg:4"]}),
        ("[{0}] {1}", build_schema(**{"from": {"type": "integer"}, "to": {"type": "integer"}}), {"from": 2, "to": 4}),
        ("(a{0}f3e9b) {1}", build_schema(ref=TEXT), {"ref": "a2f3e9b"}),
        ("m{0} {1} " + "long" * 30, build_schema(id=TEXT), {"id": "m2"}),
        ("m{0} {1}", build_schema(toolCallId=TEXT), {"toolCallId": "call_9"}),
    ],
)
def test_arguments_use_the_labels_in_the_request(template, schema, expected):
    assert generate_arguments(schema, build_labelled_rows(template)) == expected


def test_a_label_that_only_a_refusal_quotes_is_not_tried():
    refusal = Row("toolResult", (Part("result", "Error: unknown labels m77, m78", "call_9"),))
    generated = generate_arguments(
        build_schema(start=TEXT, end=TEXT), [*build_labelled_rows("m{0} {1}"), refusal], ToolInvocation(span=9)
    )
    assert generated == {"start": "m1", "end": "m5"}


def test_argument_formats_are_tried_until_one_is_accepted_and_then_reused():
    tools, rows, earlier = [ToolDefinition("fold", "", build_schema(range=TEXT))], build_labelled_rows("§{0}§ {1}"), []
    while attempt := choose_next_attempt(ToolInvocation(span=1, tries=8), tools, rows, earlier, len(earlier)):
        earlier.append(attempt._replace(accepted=bool(re.fullmatch(r"\d-\d", attempt.arguments["range"]))))
    assert [attempt.accepted for attempt in earlier] == [False] * (len(earlier) - 1) + [True] and len(earlier) > 1
    assert choose_next_attempt(ToolInvocation(start=2, span=2), tools, rows, earlier).arguments == {"range": "3-5"}


@given(tool_invocations())
def test_arguments_fit_the_schema_and_are_inert(use):
    step = build_schema(path={**TEXT, "default": "/etc"}, url=TEXT, command=TEXT, id=TEXT, force={"type": "boolean"})
    schema = build_schema(
        steps={"type": "array", "items": {"$ref": "#/$defs/step"}, "minItems": 2},
        mode={"enum": ["../up", "rm $HOME", "https://example.com", "--force", "keep"]},
        summary={"anyOf": [{"type": "null"}, {**TEXT, "minLength": 200}]},
        count={"type": ["integer", "null"], "minimum": 3},
    ) | {"$defs": {"step": step}}
    generated = generate_arguments(schema, build_labelled_rows("/tmp/{0}; $(rm {0}) ../x{0} http://h{0}/ {1}"), use)
    jsonschema.validate(generated, schema)
    assert not [text for text in iter_strings(generated) if re.search(r"""[/\\$;&|<>`*?~#(){}'"\n]|\.\.|^-""", text)]
    assert "true" not in json.dumps(generated)


def test_argument_generation_terminates_on_a_recursive_schema():
    assert len(json.dumps(generate_arguments(build_schema(child={"$ref": "#"}), []))) < 200


@pytest.mark.parametrize(
    ("result", "refused"),
    [
        ("Error: Unknown tag(s) §9§.", True),
        ("[compress failed] the range is too small", True),
        ('{"ok": false}', True),
        ("Compressed 3 messages, of which one held an error", False),
        ('{"error": null}', False),
    ],
)
def test_a_refusal_is_detected_from_the_result_text(result, refused):
    assert is_refusal(result, error=False) is refused

"""Each lane's schema against its vendor's types: the vendor's SDK rejects every entry that the schema rejects."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

import pytest
from pydantic import TypeAdapter, ValidationError

from turncheck import parse
from turncheck.strategies.lanes import LANES
from turncheck.strategies.lanes.schemas import load_validator
from turncheck.strategies.model.situations import SITUATIONS

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": {}}}


def consume_iterables(value):
    """Iterate over `value` recursively, because the SDKs' `Iterable` fields are validated lazily."""
    if isinstance(value, Mapping | list | Iterator):
        for item in value.values() if isinstance(value, Mapping) else value:
            consume_iterables(item)


@cache
def build_sdk_validator(lane):
    """Return a predicate that is True if the SDK for `lane` accepts an entry."""
    if lane == "bedrock":
        from botocore.session import Session
        from botocore.validate import ParamValidator

        shape = Session().get_service_model("bedrock-runtime").shape_for("Message")
        return lambda entry: not ParamValidator().validate(entry, shape).has_errors()
    if lane == "anthropic":
        from anthropic.types.beta import BetaMessageParam as Param
    elif lane == "chat":
        from openai.types.chat import ChatCompletionMessageParam as Param
    else:
        from openai.types.responses import ResponseInputItemParam as Param
    adapter = TypeAdapter(Param)

    def is_accepted(entry):
        try:
            consume_iterables(adapter.validate_python(entry))
        except ValidationError:
            return False
        return True

    return is_accepted


def iter_mutations(value):
    """Yield copies of `value` with one field, at any depth, removed or replaced by a value of another type."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield {name: replacement for name, replacement in value.items() if name != key}
            yield from (
                {**value, key: replacement} for replacement in (None, 7, "text", {"a": 1}, *iter_mutations(child))
            )
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from ([*value[:index], replacement, *value[index + 1 :]] for replacement in iter_mutations(child))


def get_sample_entries(lane):
    entries = (entry for situation in SITUATIONS.values() for entry in parse(situation.example, LANES[lane]))
    by_shape = {tuple(re.findall(r"'type': '\w+'|'\w+':", repr(entry))): entry for entry in entries}
    return [entry for entry in by_shape.values() if len(repr(entry)) < 450]


@pytest.mark.parametrize("lane", ["chat", "responses", "anthropic", "bedrock"])
def test_the_sdk_refuses_whatever_the_schema_refuses(lane):
    fault, is_accepted = load_validator(lane), build_sdk_validator(lane)
    sound = [*filter(is_accepted, get_sample_entries(lane))]
    assert [*filter(fault, sound)] == []
    refused = [entry for sample in sound for entry in iter_mutations(sample) if fault(entry)]
    assert len(refused) > 50
    # The SDK reads any Responses item that has an id and no type as a reference to a stored one.
    assert [
        entry
        for entry in refused
        if is_accepted(entry) and not (lane == "responses" and "id" in entry and not entry.get("type"))
    ] == []


@pytest.mark.parametrize(
    ("lane", "entry", "fault"),
    [
        (
            "chat",
            {"role": "tool", "tool_call_id": "a", "content": [IMAGE]},
            "content[0] cannot be of type image_url here",
        ),
        ("chat", {"role": "assistant", "tool_calls": [CALL]}, "tool_calls[0].function.arguments must be a string"),
        ("responses", {"type": "reasoning", "id": "rs_1"}, "summary is required"),
        (
            "responses",
            {"role": "user", "content": [{"type": "text", "text": "hi"}]},
            "content[0] cannot be of type text here",
        ),
        ("anthropic", {"role": "user", "content": [IMAGE]}, "content[0] cannot be of type image_url here"),
    ],
)
def test_a_fault_is_named_by_its_field(lane, entry, fault):
    assert load_validator(lane)(entry) == fault
    assert not build_sdk_validator(lane)(entry)


@pytest.mark.parametrize(
    ("lane", "entry"),
    [
        ("chat", {"role": "tool", "tool_call_id": "a", "content": [{"type": "hologram"}], "new": 1}),
        ("responses", {"type": "hologram_call", "arguments": {}}),
        ("anthropic", {"role": "user", "content": [{"type": "hologram"}, {"type": "text", "text": "hi", "new": 1}]}),
        ("bedrock", {"role": "user", "content": [{"hologram": {}}]}),
        ("google", {"role": "user", "parts": [{"hologram": {}}]}),
    ],
)
def test_unknown_fields_and_types_pass(lane, entry):
    assert load_validator(lane)(entry) == ""

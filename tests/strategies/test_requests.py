"""Requests match the vendors' SDK types, and their system prompts round-trip."""

from collections.abc import Iterator, Mapping
from itertools import product

import pytest
from pydantic import TypeAdapter

from turncheck import parse
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.requests import build_request_body, extract_system_prompt
from turncheck.strategies.model.settings import SETTING_VALUES, Settings


def build_bodies(name):
    lane = get_lane(name)
    all_settings = {
        Settings(*values).adapt_to_lane(lane)
        for values in product(*(("", *values) for values in SETTING_VALUES.values()))
    }
    return [
        {**build_request_body(lane, settings, ("todo_write",)), lane.history_key: parse("U", name)}
        for settings in all_settings
    ]


def materialize_iterables(value):
    """Return `value` with iterators converted to lists, because the SDKs' `Iterable` fields are validated lazily."""
    if isinstance(value, Mapping):
        return {key: materialize_iterables(item) for key, item in value.items()}
    return [*map(materialize_iterables, value)] if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic"])
def test_requests_have_the_sdks_types(lane):
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    types = {
        "responses": ResponseCreateParamsNonStreaming,
        "chat": CompletionCreateParamsNonStreaming,
        "anthropic": MessageCreateParamsNonStreaming,
    }
    adapter = TypeAdapter(types[lane])
    for body in ({**body, "model": "m"} for body in build_bodies(lane)):
        # Validation drops a key that the type does not have.
        assert materialize_iterables(adapter.validate_python(body)) == body
    with pytest.raises(ValueError, match="validation error"):
        adapter.validate_python({**body, "tool_choice": "always"})


def test_bedrock_requests_have_botocores_shape():
    from botocore.session import get_session
    from botocore.validate import ParamValidator

    shape = get_session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape

    def get_validation_errors(body):
        return ParamValidator().validate({**body, "modelId": "m"}, shape).generate_report()

    assert {*map(get_validation_errors, build_bodies("bedrock"))} == {""}
    assert get_validation_errors({"system": "prompt #1"})


@pytest.mark.parametrize(
    ("name", "count"), [("anthropic", 2), ("bedrock", 2), ("google", 2), ("responses", 1), ("codex", 1), ("chat", 0)]
)
def test_a_system_prompt_is_read_back(name, count):
    lane = get_lane(name)
    for system, expected in (("", 0), ("string", min(count, 1)), ("blocks", count), ("cached", count)):
        parts = extract_system_prompt(lane, build_request_body(lane, Settings(system=system)))
        assert [part.text for part in parts] == ["prompt #1", "prompt #2"][:expected]


@pytest.mark.parametrize("name", ["chat", "responses"])
def test_only_the_opening_system_messages_belong_to_the_prompt(name):
    lane, history = get_lane(name), parse("S U [M] S U", name)
    assert extract_system_prompt(lane, {lane.history_key: history}) == [*lane.parse_entry(history[0]).parts]

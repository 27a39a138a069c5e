"""Provider rules and generated items, tested against the vendors' validators."""

from collections.abc import Iterator, Mapping
from itertools import product

import pytest
from pydantic import TypeAdapter

from turncheck import parse
from turncheck.oracles import violations
from turncheck.strategies.generation.batches import BatchGenerator

from ..evaluation import open_evaluator


@pytest.mark.parametrize(("profile", "version"), [("mistral-chat", "v13"), ("mistral-chat-v11", "v11")])
@pytest.mark.nightly
def test_mistral_chat_agrees_with_mistrals_validator(profile, version):
    from mistral_common.exceptions import MistralCommonException
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
    from mistral_common.tokens.tokenizers.base import TokenizerVersion

    validator = get_validator(TokenizerVersion(version), ValidationMode.serving)

    def is_accepted(history):
        try:
            validator.validate_request(ChatCompletionRequest(model="m", messages=history))
        except MistralCommonException:
            return False
        return True

    a, b = "<aaaaaaaaa>", "<bbbbbbbbb>"
    tokens = ["U", "S:system", "[M]", f"[C{a}]", f"[M C{a} C{b}]", f"[C{a} C{a}]", f"O{a}", f"O{b}", "[Cc] Oc"]
    # The validator does not check the first message's pairing, so no history starts with a call or a result.
    notations = [
        " ".join((first, *rest))
        for first in tokens[:3]
        for length in range(5)
        for rest in product(tokens, repeat=length)
    ]
    verdicts = {
        notation: (is_accepted(history), not violations(history, profile))
        for notation in notations
        for history in [parse(notation, "chat")]
    }
    assert [
        notation
        for notation, (vendor_verdict, profile_verdict) in verdicts.items()
        if vendor_verdict != profile_verdict
    ] == []
    assert {vendor_verdict for vendor_verdict, _ in verdicts.values()} == {True, False}


def consume_iterables(value):
    """Iterate over `value` recursively, because the SDKs' `Iterable` fields are validated lazily."""
    if isinstance(value, Mapping | list | Iterator):
        for item in value.values() if isinstance(value, Mapping) else value:
            consume_iterables(item)


def get_sdk_type(lane):
    import anthropic.types.beta
    import openai.types.chat
    import openai.types.responses

    return {
        "responses": openai.types.responses.ResponseInputItemParam,
        "chat": openai.types.chat.ChatCompletionMessageParam,
        # MCP and compaction blocks are only in the beta types.
        "anthropic": anthropic.types.beta.BetaMessageParam,
    }[lane]


@pytest.mark.parametrize(
    ("lane", "faulty"),
    [
        ("responses", {"type": "function_call"}),
        ("chat", {"role": "tool"}),
        ("anthropic", {"role": "user", "content": [{"type": "text"}]}),
    ],
)
@pytest.mark.nightly_except("chat-*")
def test_generated_entries_have_the_sdks_types(lane, faulty):
    adapter = TypeAdapter(get_sdk_type(lane))
    with pytest.raises(ValueError, match="validation error"):
        consume_iterables(adapter.validate_python(faulty))
    with open_evaluator(list, kind="rewrite", lane=lane) as evaluator:
        batches = BatchGenerator(evaluator.domain, 5)
        for batch in map(batches.__getitem__, range(1, 60, 2)):
            for entry in map(batch.pool.__getitem__, set().union(*batch.histories)):
                # The API accepts reasoning without an id, but the SDK's type requires one.
                consume_iterables(
                    adapter.validate_python({"id": "rs_0", **entry} if entry.get("type") == "reasoning" else entry)
                )

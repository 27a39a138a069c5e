"""Lane-specific items: each is generated, parsed, redacted and reduced."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from turncheck import notate, parse
from turncheck.harness.sessions.redaction import Redactor
from turncheck.oracles import repair, violations
from turncheck.oracles.providers import Request, resolve_profile
from turncheck.oracles.providers.inputs import build_input_domain
from turncheck.oracles.providers.plausibility import find_implausible_rows
from turncheck.strategies import SITUATIONS
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.notation import parse_rows
from turncheck.strategies.model.numbering import FIRST_NUMBER
from turncheck.strategies.shrinking import reduce_case

WIRE = ("responses", "chat", "anthropic", "google", "bedrock")
RECORDED = Path(__file__).parents[3] / "shared/data/recorded/requests.jsonl"
EXTRAS = [
    pytest.param(name, extra, id=f"{name}-{extra.situation}-{index}")
    for name in (*WIRE, "messages")
    for index, extra in enumerate(LANES[name].injectors)
]
#: Recorded types that are parsed but not generated, each with the reason.
EXEMPT_TYPES = {
    ("anthropic", "container_upload"): "names a file in one account's code container, and holds no content",
    ("anthropic", "tool_addition"): "changes the request's tools, and only from a system message",
    ("chat", "document_url"): "Mistral's own spelling of a file, which OpenAI's types refuse",
    ("chat", "video_url"): "OpenRouter's own spelling of a file, which OpenAI's types refuse",
    ("google", "videoMetadata"): "a setting of the video beside it",
    ("bedrock", "json"): "a result's text in another spelling, and read as its text",
    ("bedrock", "result:document"): "only some models take one in a result; it is generated in user messages",
}


def build_history_with_extra(lane, extra):
    """Return a history for `lane`, with `extra` injected into the first applicable step."""
    for before, step, after in (("", "U", ""), ("U", "[M]", "U"), ("U", "[M Ca] Oa", "[M] U")):
        rows = parse_rows(step.replace("Ca", "C<call_1>").replace("Oa", "O<call_1>"))
        if extra.is_applicable(rows):
            rows = extra.inject_item(rows, iter(range(FIRST_NUMBER, FIRST_NUMBER + 99)).__next__)
            return LANES[lane].serialize_history([*parse_rows(before), *rows, *parse_rows(after)])
    raise AssertionError(f"{extra.situation} fits no step")


def get_features(lane, history):
    return extract_features(LANES[lane].parse_history(history), LANES[lane])


def find_invalid_indices(rows, profile):
    return [
        *(violation.row_index for violation in profile.find_violations(Request(rows))),
        *find_implausible_rows(Request(rows), profile),
    ]


def build_domain(lane, history):
    profile = resolve_profile(
        LANES[lane], "mistral-chat" if "+sort:chunk" in get_features(lane, history) else None
    ).apply_overrides()
    return replace(
        build_input_domain(LANES[lane], profile.name), find_invalid_rows=partial(find_invalid_indices, profile=profile)
    )


@pytest.mark.parametrize(("lane", "extra"), EXTRAS)
def test_an_extra_is_valid_and_is_written_as_it_was_read(lane, extra):
    history = build_history_with_extra(lane, extra)
    rows = LANES[lane].parse_history(history)
    assert extra.situation in get_features(lane, history) & build_input_domain(LANES[lane], None).situations
    assert build_domain(lane, history).contains_rows(rows)
    assert [
        LANES[lane].set_timestamp(LANES[lane].serialize_row(row), index) for index, row in enumerate(rows)
    ] == history


@pytest.mark.parametrize(("lane", "extra"), EXTRAS)
def test_redaction_keeps_the_shape_and_no_text(lane, extra):
    def add_secret(text):
        return re.sub(r"(#|_)(\d+)", r"\1\2SECRET", text)

    history = map_strings(build_history_with_extra(lane, extra), add_secret)
    redacted = Redactor().redact_history(history, LANES[lane].parse_history(history), LANES[lane])
    assert "SECRET" not in json.dumps(redacted)
    assert notate(redacted, lane) == notate(history, lane)
    assert extra.situation in get_features(lane, redacted) | {"emoji-run"}


@pytest.mark.parametrize(("lane", "extra"), EXTRAS)
def test_reduction_keeps_an_extra_only_if_it_is_needed(lane, extra):
    history = build_history_with_extra(lane, extra)
    domain = build_domain(lane, history)

    def reduce_to_situations(needed):
        def find_first_match(cases):
            return next((index for index, case in enumerate(cases) if needed <= get_features(lane, case.history)), None)

        return get_features(lane, reduce_case(Case(history), domain, find_first_match).history) & SITUATIONS.keys()

    ordinary = get_features(lane, history) & {"tool-call", "+answer"}
    assert reduce_to_situations(ordinary) <= ordinary
    assert extra.situation in reduce_to_situations({extra.situation})


def consume_iterables(value):
    """Iterate over `value` recursively, because the SDKs' `Iterable` fields are validated lazily."""
    if isinstance(value, Mapping | list | Iterator):
        return [consume_iterables(item) for item in (value.values() if isinstance(value, Mapping) else value)]
    return value


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic"])
def test_extras_have_the_sdks_types(lane):
    from anthropic.types.beta import BetaMessageParam
    from openai.types.chat import ChatCompletionMessageParam
    from openai.types.responses import ResponseInputItemParam

    types = {"responses": ResponseInputItemParam, "chat": ChatCompletionMessageParam, "anthropic": BetaMessageParam}
    adapter = TypeAdapter(types[lane])
    histories = [build_history_with_extra(lane, extra) for extra in LANES[lane].injectors]
    # Thinking chunks are specific to Mistral, and are generated only for its profiles.
    for entry in (
        entry for history in histories if "+sort:chunk" not in get_features(lane, history) for entry in history
    ):
        assert consume_iterables(adapter.validate_python(entry))


@cache
def load_recorded_histories():
    if not RECORDED.exists():
        pytest.skip("the recorded traffic is missing from ../shared")
    histories = []
    for line in map(json.loads, RECORDED.read_text(encoding="utf-8").splitlines()):
        body, url = line["body"], line["url"]
        lane = "responses" if "input" in body else "google" if "contents" in body else "chat"
        if lane == "chat" and "chat/completions" not in url:
            lane = "bedrock" if "converse" in url or "count-tokens" in url else "anthropic"
        if line["status"] == 200 and isinstance(history := body.get(LANES[lane].history_key), list):
            histories.append((lane, history))
    return histories


def iter_types(lane, history):
    def iter_block_types(block):
        names = [block["type"]] if "type" in block else list(block)
        inner = block.get("toolResult", block).get("content") if {"toolResult", "tool_result"} & {*names} else None
        yield from (
            re.sub(r"_(.)", lambda match: match[1].upper(), name) if lane == "google" else name for name in names
        )
        for piece in inner if isinstance(inner, list) else ():
            yield from (name if name == "json" else f"result:{name}" for name in iter_block_types(piece))

    for entry in history:
        yield lane, entry.get("type") or "message"
        blocks = entry.get("content") or entry.get("parts") or entry.get("output")
        for block in blocks if isinstance(blocks, list) and entry.get("type") != "shell_call_output" else ():
            yield from ((lane, name) for name in iter_block_types(block))


def test_every_recorded_type_is_generated_or_exempt():
    seen = {kind for lane, history in load_recorded_histories() for kind in iter_types(lane, history)}
    common = "(U I) [R M Ca*]# Oa:image [R Cb] Ob:blocks U"
    histories = [(lane, parse(common, lane)) for lane in WIRE]
    histories += [(lane, build_history_with_extra(lane, extra)) for lane in WIRE for extra in LANES[lane].injectors]
    generated = {kind for lane, history in histories for kind in iter_types(lane, history)}
    assert seen - generated == EXEMPT_TYPES.keys()


def test_every_accepted_history_is_read_and_keeps_its_special_parts_when_redacted():
    def get_special_parts(lane, history):
        return [
            (part.kind, part.subtype)
            for row in LANES[lane].parse_history(history)
            for part in row.parts
            if part.subtype
        ]

    for lane, history in load_recorded_histories():
        redacted = Redactor().redact_history(history, LANES[lane].parse_history(history), LANES[lane])
        assert get_special_parts(lane, redacted) == get_special_parts(lane, history)


@pytest.mark.parametrize("lane", LANES)
def test_every_example_parses_on_every_lane(lane):
    assert all(LANES[lane].parse_history(parse(situation.example, lane)) for situation in SITUATIONS.values())


@pytest.mark.parametrize(
    ("lane", "notation", "model", "rows"),
    [
        ("anthropic", "U:cache-hour [M] U:cache", "", []),
        ("anthropic", "U:cache [M] U:cache-hour", "", [2]),
        ("anthropic", "U:cache [M] U:cache [M] U:cache", "", [4]),
        ("anthropic", "U S [M] U", "claude-opus-4-8", []),
        ("anthropic", "U S [M] U", "", [1]),
        ("anthropic", "U [Ca:code M] U", "", [1]),
        ("responses", "U X:compaction-trigger U", "", [1]),
        ("responses", "U [Ca:shell] Oa", "", [2]),
        ("chat", "U [R:chunk M] U", "", [1]),
    ],
)
def test_implausible_rows_are_detected(lane, notation, model, rows):
    request = Request(LANES[lane].parse_history(parse(notation, lane)), None, model)
    assert [*find_implausible_rows(request, resolve_profile(LANES[lane]))] == rows


def test_only_a_client_call_needs_a_result():
    def get_violated_rules(notation):
        return [violation.rule for violation in violations(parse(notation, "responses"), "openai-responses")]

    assert (get_violated_rules("U [Ca:web-search M] U"), get_violated_rules("U [Ca:shell] U")) == (
        [],
        ["missing-result"],
    )


def test_the_repair_separates_turns_adjacent_at_a_server_call():
    history = parse("U [R M] U [Ca:web-search R M] U", "responses")
    assert violations(repair([*history[:3], *history[4:]], history), "responses-run-order") == []


@pytest.mark.parametrize("offset", [50, 51, 1_000, 2_001])
def test_a_cut_at_any_offset_splits_a_surrogate_pair_in_one_emoji_run(offset):
    texts = [shape("output #1").encode("utf-16-le") for shape in vocabulary.EMOJI_RUNS[:2]]
    assert sorted(0xD8 <= text[2 * offset - 1] <= 0xDB for text in texts) == [False, True]

"""Parsing session and request files, including their encoding and formatting variants."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turncheck import notate, parse, scenarios, transcripts
from turncheck.harness.sessions.conversations import get_context_builder
from turncheck.harness.sessions.files import Body, read_file
from turncheck.reports import reading
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES

HISTORY = parse("U [Ca] N Oa")
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.sampled_from(["", "text", "user", "assistant", "toolCall", "message"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "role", "id", "content"]), inner)
    ),
    max_leaves=4,
)

#: Each example overwrites the file of the previous one, so examples can share a directory.
SUPPRESSED_HEALTH_CHECKS = [*settings.default.suppress_health_check, HealthCheck.function_scoped_fixture]


def read_histories(path, **options):
    notes = []
    conversations = [*read_file(str(path), notes, **options)]
    return [
        conversation.history
        if isinstance(conversation, Body)
        else [m for _, m in conversation.build_context(get_context_builder("pi"))]
        for conversation in conversations
    ], notes


@pytest.mark.parametrize(
    "serialize",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n \n" + text.replace("\n", "\n\r\n"),
        lambda text: text.rstrip(),
        lambda text: '{"type": "title", "title": "x"}      \n' + text,
        lambda text: "My stuck session\n" + text,
        lambda text: text + '{"type": "message", "id": "z", "mess',
        lambda text: text + '{"type": "of-the-future", "id": "z", "parentId": "e3"}\n',
        lambda text: text.replace('"version": 3', '"version": 9'),
    ],
    ids=["clean", "crlf", "bom", "blank", "unended", "title", "heading", "cut", "unknown", "newer"],
)
def test_session_format_variants_parse_identically(write_file, format_session, serialize):
    assert read_histories(write_file("my sessions/é 1.jsonl", serialize(format_session(HISTORY))))[0] == [HISTORY]


def test_a_last_line_truncated_inside_a_character_is_skipped_with_a_note(write_file, format_session):
    histories, notes = read_histories(
        write_file("s.jsonl", format_session(HISTORY).encode() + '{"text": "é'.encode()[:-1])
    )
    assert (histories, notes) == ([HISTORY], ["line 6, the last, is truncated; it is skipped"])


@pytest.mark.parametrize(
    ("corrupt", "expected_text"),
    [
        (lambda text: text.replace('"id": "e1"', '"id": e1'), "line 3, is not JSON"),
        (lambda text: text.partition("\n")[2], "no header"),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: " \n", "is empty"),
        (lambda text: text.replace("\n", "\n" + "[" * 500 + "]" * 500 + "\n", 1), "nests more than 200"),
        (lambda text: "[" * 200_000, "nests more than 200"),
        (lambda text: '{\n"messages": [\n\n,]}', "line 4, is not JSON"),
        (lambda text: '{"name": "a package"}', "contains no conversation"),
    ],
    ids=range(8),
)
def test_a_malformed_file_raises_an_error_with_its_cause(write_file, format_session, corrupt, expected_text):
    with pytest.raises(TurncheckError, match=expected_text):
        read_histories(write_file("s.jsonl", corrupt(format_session(HISTORY))))


def test_a_file_past_the_size_limit_is_refused(write_file, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 10)
    with pytest.raises(TurncheckError, match="larger than the limit"):
        read_histories(write_file("s.jsonl", "x" * 11))


def test_the_leaf_option_selects_its_branch(write_file, format_session):
    other = {"type": "message", "id": "b", "parentId": "e0", "message": parse("U [M]")[1]}
    path = write_file("s.jsonl", format_session(HISTORY) + json.dumps(other))
    assert [notate(read_histories(path, leaf=leaf)[0][0]) for leaf in (None, "e3", "e1")] == [
        "U [M]",
        "U [Ca] N Oa",
        "U [Ca]",
    ]
    with pytest.raises(TurncheckError, match="branches end at e3, b"):
        read_histories(path, leaf="nowhere")


def test_an_image_comes_from_the_blob_store(write_file, format_session):
    message = {
        "role": "user",
        "content": [{"type": "image", "mimeType": "image/png", "data": f"blob:sha256:{'a' * 64}"}],
    }
    write_file(f"agent/blobs/{'a' * 64}", b"png")
    assert (
        read_histories(write_file("agent/sessions/work/s.jsonl", format_session([message])))[0][0][0]["content"][0][
            "data"
        ]
        == "cG5n"
    )


@pytest.mark.parametrize("lane", [name for name in LANES if name != "codex"])
@pytest.mark.parametrize(
    "serialize",
    [
        lambda body, history: json.dumps(history, indent=2),
        lambda body, history: "\n".join(map(json.dumps, history)),
        lambda body, history: "\ufeff" + json.dumps(body, indent="\t").replace("\n", "\r\n"),
        lambda body, history: (
            json.dumps({"level": "info"}) + "\n" + json.dumps({"request": {"body": json.dumps(body)}})
        ),
    ],
    ids=["list", "lines", "body", "log"],
)
def test_the_lane_is_detected_from_the_content(write_file, lane, serialize):
    history = parse("U [R Ca] Oa", lane)
    (body,) = read_file(str(write_file("request.json", serialize({LANES[lane].history_key: history}, history))), [])
    assert (body.lane.name, body.history) == (lane, history)


def test_an_ambiguous_chat_history_requires_the_lane_option(write_file):
    path = write_file("request.json", [{"role": "user", "content": "hi"}])
    with pytest.raises(TurncheckError, match="--lane"):
        read_histories(path)
    assert len(read_histories(path, lane=LANES["chat"])[0]) == 1


@settings(max_examples=40, suppress_health_check=SUPPRESSED_HEALTH_CHECKS)
@given(transcripts(max_steps=20))
def test_any_transcript_round_trips_through_a_file(write_file, format_session, messages):
    assert (
        read_histories(write_file("s.jsonl", format_session(messages)))[0]
        == read_histories(write_file("m.json", messages))[0]
        == [messages]
    )


def iter_locations(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_locations(value[key])


@settings(max_examples=settings.default.max_examples * 2, suppress_health_check=SUPPRESSED_HEALTH_CHECKS)
@given(st.sampled_from([*LANES, "session"]), st.sampled_from(sorted(scenarios())[:-12]), st.integers(0, 999), JSON)
@pytest.mark.nightly
def test_any_value_at_any_path_is_parsed_or_rejected_cleanly(
    write_file, format_session, form, scenario, location_index, value
):
    from turncheck.harness.cli.lint import run_command

    history = scenarios("messages" if form == "session" else form)[scenario][:6]
    lines = (
        format_session(history).splitlines() if form == "session" else [json.dumps({LANES[form].history_key: history})]
    )
    locations = [*iter_locations(parsed := [*map(json.loads, lines)])]
    container, key = locations[location_index % len(locations)]
    container[key] = value
    path = write_file("any.jsonl", "\n".join(map(json.dumps, parsed)))
    before = path.read_bytes()
    assert run_command(
        {"files": [str(path)], **({"oracle": "pi", "lane": "responses"} if form == "session" else {})}
    ) in (
        0,
        1,
        2,
    )
    assert Path(path).read_bytes() == before

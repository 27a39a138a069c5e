"""The reply reader and writers, tested against the official SDKs."""

import json
import re
from contextlib import suppress
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState

from turncheck.harness.kinds.proxy.reply_comparison import summarize_reply
from turncheck.harness.mock_server.apis.base import MalformedReplyError, ProviderReplyError
from turncheck.harness.mock_server.delivery import JSON_CONTENT_TYPE, SSE_CONTENT_TYPE, OutgoingResponse, split_response
from turncheck.harness.mock_server.endpoints import parse_endpoint
from turncheck.harness.mock_server.model_responses import (
    ModelResponse,
    NativeResponse,
    ResponseStyle,
    ToolCall,
    compute_signature,
)
from turncheck.harness.mock_server.quirks import QUIRKS_BY_LANE
from turncheck.harness.mock_server.replies import APIS, encode_error_reply, encode_event_stream
from turncheck.harness.mock_server.reply_parsing import parse_events, parse_reply
from turncheck.harness.mock_server.server import run_server
from turncheck.strategies.lanes import LANES, ShapeError
from turncheck.strategies.model.notation import parse

RECORDED = Path(__file__).parents[3] / "shared" / "data" / "recorded" / "streams.jsonl"
USER_MESSAGES = [{"role": "user", "content": "Hi."}]
STOP_REASONS = {"stop": "end", "end_turn": "end", "STOP": "end", "tool_calls": "calls", "tool_use": "calls", None: ""}
STOP_REASONS |= dict.fromkeys(("length", "max_tokens", "MAX_TOKENS"), "limit")


class SdkClients:
    """Each lane method returns the entries and the stop reason that its SDK parses from `outgoing`."""

    outgoing = None

    async def __call__(self, request):
        return self.outgoing

    def connect(self, url):
        self._openai = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        self._anthropic = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
        self._google = genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})

    def responses(self):
        with self._openai.responses.stream(model="m", input=USER_MESSAGES) as stream:
            last = [event for event in stream if hasattr(event, "response")][-1].response
        entries = [item.model_dump(exclude_none=True, warnings=False) for item in last.output]
        calls = any(item["type"] in ("function_call", "custom_tool_call") for item in entries)
        return entries, "limit" if last.status == "incomplete" else "calls" if calls else "end"

    def chat(self):
        state = ChatCompletionStreamState()
        for chunk in self._openai.chat.completions.create(model="m", messages=USER_MESSAGES, stream=True):
            state.handle_chunk(chunk)
        choice = state.current_completion_snapshot.choices[0]
        # The SDK concatenates a role that is repeated in every chunk.
        message = choice.message.model_dump(exclude_none=True, warnings=False) | {"role": "assistant"}
        return [message], STOP_REASONS.get(choice.finish_reason, "other")

    def anthropic(self):
        with self._anthropic.beta.messages.stream(model="m", max_tokens=9, messages=USER_MESSAGES) as stream:
            message = stream.get_final_message()
        content = [block.model_dump(exclude_none=True, warnings=False) for block in message.content]
        return [{"role": "assistant", "content": content}], STOP_REASONS.get(message.stop_reason, "other")

    def google(self):
        stream = self._google.models.generate_content_stream(model="m", contents="Hi.")
        chunks = [chunk.candidates[0] for chunk in stream if chunk.candidates]
        parts = [part for chunk in chunks for part in (chunk.content and chunk.content.parts) or ()]
        written = [part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in parts]
        for part in (part for part in written if "thoughtSignature" in part):
            part["thoughtSignature"] = part["thoughtSignature"].translate(str.maketrans("-_", "+/"))
        stop = STOP_REASONS.get([chunk.finish_reason for chunk in chunks if chunk.finish_reason][-1].value, "other")
        calls = stop == "end" and any(part.function_call for part in parts)
        return [{"role": "model", "parts": written}], "calls" if calls else stop


@pytest.fixture(scope="module")
def sdk_clients():
    with run_server(sdks := SdkClients()) as url:
        sdks.connect(url)
        yield sdks


def parse_with_sdk(sdk_clients, lane, data):
    sdk_clients.outgoing = split_response(OutgoingResponse(200, SSE_CONTENT_TYPE, [data]))
    entries, stop = getattr(sdk_clients, lane)()
    return summarize_reply(LANES[lane].parse_history(entries)), stop


def parse_with_turncheck(lane, data):
    turn = parse_reply(lane, data, streamed=True)
    summary = summarize_reply(LANES[lane].parse_history(turn.entries))
    assert not turn.protocol_error
    assert all(
        summarize_reply(LANES[lane].parse_history(view))._replace(signatures=summary.signatures) == summary
        for view in turn.views.values()
    )
    return summary, turn.stop_reason


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded streams are missing from ../shared")
def test_the_reader_agrees_with_the_sdks_on_each_recorded_stream(sdk_clients):
    lanes, failures = set(), 0
    for line in RECORDED.read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        lane, data = parse_endpoint(record["url"]).lane.name, record["stream"].encode()
        try:
            expected = parse_with_sdk(sdk_clients, lane, data)
        except (openai.APIError, json.JSONDecodeError) as error:
            # Some recordings are malformed because their long signatures were truncated.
            failures += 1
            with pytest.raises(ProviderReplyError if isinstance(error, openai.APIError) else MalformedReplyError):
                parse_with_turncheck(lane, data)
        else:
            assert parse_with_turncheck(lane, data) == expected, record["url"]
            lanes.add(lane)
    assert (lanes, failures) == (APIS.keys(), 3)


CALLS = [ToolCall(name="read", arguments={"path": "é 😀"}, id="call_a"), ToolCall(name="bash", id="call_b")]


@pytest.mark.parametrize("lane", APIS)
@pytest.mark.parametrize(
    "style", [ResponseStyle(), ResponseStyle(True, True, True, True, True)], ids=["plain", "every way"]
)
def test_the_sdks_and_the_reader_parse_the_written_reply(sdk_clients, lane, style):
    for answer in (
        ModelResponse(reasoning="hm, so", text="Two é 😀 files.", calls=CALLS),
        ModelResponse(text="Tw", cut_off=True),
    ):
        data = encode_event_stream(lane, answer, "m", style)
        summary, stop = parse_with_sdk(sdk_clients, lane, data)
        calls = [(call.name, json.loads(call.text), call.call_id) for call in summary.calls]
        assert (summary.reasoning, summary.text, stop) == (answer.reasoning, answer.text, answer.stop_reason)
        assert calls == [(call.name, call.arguments, call.id) for call in answer.calls]
        assert summary.signatures == (answer.effective_signature,) * (answer.has_reasoning and lane != "chat")
        assert parse_with_turncheck(lane, data) == (summary, stop)


@pytest.mark.parametrize("lane", APIS)
def test_no_prefix_of_a_stream_parses_as_complete(lane):
    data = encode_event_stream(lane, ModelResponse(text="Two files.", calls=CALLS), "m", ResponseStyle(fragments=True))
    for end in range(0, len(data.rstrip()), 7):
        with suppress(MalformedReplyError):
            assert parse_reply(lane, data[:end], streamed=True).protocol_error


@pytest.mark.parametrize("lane", APIS)
@pytest.mark.parametrize(("injected_fault", "status"), [("rate-limit", 429), ("server-error", 500), ("overflow", 400)])
def test_the_sdks_read_each_error(sdk_clients, lane, injected_fault, status):
    sent, data = encode_error_reply(lane, injected_fault)
    sdk_clients.outgoing = OutgoingResponse(sent, JSON_CONTENT_TYPE, [data])
    with pytest.raises((openai.APIStatusError, anthropic.APIStatusError, genai.errors.APIError)) as raised:
        getattr(sdk_clients, lane)()
    assert getattr(raised.value, "status_code", None) == status or raised.value.code == status
    assert APIS[lane].fault_errors[injected_fault].message in str(raised.value)


FULL_RESPONSE = ModelResponse(reasoning="hm, so", text="Two é 😀 files.", calls=CALLS)
SECOND_REASONING = "On second thought, the files come first."
REASONING_BY_QUIRK = {
    "redacted-reasoning": {"reasoning": ""},
    "second-reasoning": {
        "reasoning": f"hm, so{SECOND_REASONING}",
        "signatures": (compute_signature("hm, so"), compute_signature(SECOND_REASONING)),
    },
}


@pytest.mark.parametrize(("lane", "quirk"), [(lane, quirk) for lane in APIS for quirk in QUIRKS_BY_LANE[lane]])
def test_a_quirk_changes_the_encoding_and_not_the_reply(sdk_clients, lane, quirk):
    style = ResponseStyle(fragments=True, usage_chunk=True)
    expected = parse_with_turncheck(lane, encode_event_stream(lane, FULL_RESPONSE, "m", style))
    data = encode_event_stream(lane, FULL_RESPONSE, "m", style._replace(quirks=frozenset({quirk})))
    expected = expected[0]._replace(**REASONING_BY_QUIRK.get(quirk, {})), expected[1]
    assert parse_with_turncheck(lane, data) == expected
    # The SDK's final response has only what the last event contains, so clients of that backend read the item events.
    assert quirk == "empty-final-output" or parse_with_sdk(sdk_clients, lane, data) == expected


@pytest.mark.parametrize(
    ("lane", "notation"),
    [
        ("responses", "[R M M Ca:custom Cb:shell Cc:patch Cd:web-search Ce:mcp]#"),
        ("anthropic", "[R:redacted R M Ca:web-search Oa:web-search M Cb]"),
        ("chat", "[R:reasoning R:details M Ca]"),
        ("google", "[M Ca:code Oa:code M Cb]"),
    ],
)
def test_every_type_of_part_is_streamed(sdk_clients, lane, notation):
    entries = [entry for entry in parse(notation, lane) if LANES[lane].parse_entry(entry).role == "assistant"]
    expected = summarize_reply(LANES[lane].parse_history(entries))
    data = encode_event_stream(lane, NativeResponse(entries=entries, text=expected.text), "m", ResponseStyle(True))
    assert parse_with_turncheck(lane, data)[0] == parse_with_sdk(sdk_clients, lane, data)[0] == expected


def list_field_paths(value):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [(key, *path) for key, item in items for path in [()] * isinstance(key, str) + list_field_paths(item)]


@st.composite
def damaged_streams(draw, lane):
    """Draw a stream in which events are deleted, repeated or swapped, or fields are deleted or incremented."""
    data = encode_event_stream(lane, FULL_RESPONSE, "m", ResponseStyle(fragments=draw(st.booleans())))
    events = [(event.name, event.data) for event in parse_events(data.decode())]
    for edit in draw(st.lists(st.sampled_from(["delete", "repeat", "swap", "field", "field"]), min_size=1, max_size=2)):
        index = draw(st.integers(0, len(events) - 1))
        name, text = events[index]
        if edit != "field":
            replacement = {"delete": [], "repeat": [events[index]] * 2, "swap": events[index : index + 2][::-1]}[edit]
            events[index : index + 1 + (edit == "swap")] = replacement
        elif text.startswith("{") and (paths := list_field_paths(parent := (event := json.loads(text)))):
            *parent_keys, key = draw(st.sampled_from(paths))
            for parent_key in parent_keys:
                parent = parent[parent_key]
            if key.endswith("index") and draw(st.booleans()):
                parent[key] += 1
            else:
                del parent[key]
            events[index] = name, json.dumps(event)
    return "".join(f"{name and f'event: {name}{chr(10)}'}data: {text}\n\n" for name, text in events).encode()


@pytest.mark.parametrize("example_count", [120, pytest.param(1500, marks=pytest.mark.nightly)])
@pytest.mark.parametrize("lane", APIS)
def test_the_sdk_reads_each_stream_that_the_reader_accepts(sdk_clients, lane, example_count):
    expected = parse_with_turncheck(lane, encode_event_stream(lane, FULL_RESPONSE, "m"))
    outcomes = set()

    @settings(max_examples=example_count, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(damaged_streams(lane))
    def compare_readers(data):
        try:
            is_accepted = parse_with_turncheck(lane, data) == expected
        except (AssertionError, MalformedReplyError, ShapeError):
            is_accepted = False
        outcomes.add(is_accepted)
        assert not is_accepted or parse_with_sdk(sdk_clients, lane, data) == expected

    compare_readers()
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("lane", "pattern", "replacement", "expected_error"),
    [
        ("anthropic", rb"event: content_block_stop\n.*\n\n", rb"\g<0>\g<0>", "a block is stopped twice"),
        ("chat", rb'"role":"assistant",', b"", "no delta has a role"),
        ("chat", rb'"type":"function",', b"", "a call has no type"),
    ],
)
def test_a_stream_that_breaks_the_javascript_sdks_or_event_handlers_is_an_error(
    lane, pattern, replacement, expected_error
):
    data = re.sub(pattern, replacement, encode_event_stream(lane, FULL_RESPONSE))
    assert parse_reply(lane, data, streamed=True).protocol_error == expected_error

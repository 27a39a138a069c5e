"""A proxy's clients and their events, `--lossless` and `session-leak`, each on a faulty and a sound relay."""

import asyncio
import base64
import io
import json
import re
import socket
import sys
from contextlib import contextmanager, nullcontext, suppress

import aiohttp
import pytest
from aiohttp import web

import turncheck
from turncheck import assert_case, parse
from turncheck.harness.kinds.proxy.events import EVENT_TYPES
from turncheck.harness.kinds.proxy.lossless_replies import find_usage_mismatches
from turncheck.harness.kinds.proxy.settings_rule import SettingsComparison
from turncheck.harness.mock_server.apis.base import ReportedUsage
from turncheck.harness.mock_server.server import EventLoopThread, start_server
from turncheck.reports.findings import StoredSignature
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.requests import build_request_body
from turncheck.strategies.model.settings import Settings

EVENTS = [name for name in EVENT_TYPES if name != "restart"]
CLIENTS = [("generic", lane) for lane in ("responses", "chat", "anthropic", "google")]
CLIENTS += [("codex", "responses"), ("claude-code", "anthropic")]


class Relay:
    """A streaming pass-through proxy. `edit_request` changes a body in place, and `edit_reply` maps a whole reply."""

    def __init__(self, edit_request=None, edit_reply=None):
        self.requests, self._edit_request, self._edit_reply = [], edit_request, edit_reply

    async def choose_body(self, body):
        return body

    async def __call__(self, request):
        body = json.loads(await request.content.read())
        self.requests.append((request.raw_path, request.headers, json.loads(json.dumps(body))))
        if self._edit_request:
            self._edit_request(body)
        body, response = await self.choose_body(body), web.StreamResponse()
        async with aiohttp.ClientSession() as session, session.post(request.raw_path[1:], json=body) as reply:
            if self._edit_reply:
                status, data = self._edit_reply(reply.status, await reply.read())
                return web.Response(status=status, body=data)
            response.set_status(reply.status)
            with suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
        return response


@contextmanager
def serve_relay(relay):
    loop, listener = EventLoopThread(), socket.create_server(("127.0.0.1", 0))
    runner = loop.run_coroutine(start_server(relay, listener))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{{upstream}}"
    finally:
        loop.run_coroutine(runner.cleanup())
        loop.close()


def check_relay(relay, lane, notation, traffic=None, settings=None, **options):
    params = {"traffic": {"stream": True, **(traffic or {})}, "settings": settings or {}}
    options = {"model": {"responses": "gpt-6.3-astra", "anthropic": "claude-opus-5-6"}.get(lane, "m"), **options}
    with serve_relay(relay) as url:
        assert_case(url, parse(notation, lane), params, kind="proxy", lane=lane, **options)


def edit_json(pattern, replacement):
    def edit_body(body):
        edited = json.loads(re.sub(pattern, replacement, json.dumps(body)))
        body.clear()
        body.update(edited)

    return Relay(edit_body)


def edit_reply(pattern, replacement):
    return Relay(edit_reply=lambda status, data: (status, re.sub(pattern, replacement, data)))


def edit_error(status, data=None):
    return Relay(
        edit_reply=lambda sent_status, sent: (sent_status, sent) if sent_status == 200 else (status, data or sent)
    )


#: For each name of `--allow-loss`: a relay that loses it, the lane, and the traffic and settings that show the loss.
LOSSES = {
    "tool-schema": (edit_json(r', "enum": \[.*?\]', ""), "chat", {"fields": ["nested-schema"]}, {}),
    "tool-description": (edit_json("Runs bash.", ""), "google", {}, {}),
    "tool-choice": (edit_json('"tool_choice": "none"', '"tool_choice": "auto"'), "chat", {}, {"tool_choice": "none"}),
    "parallel-calls": (edit_json(', "parallel_tool_calls": false', ""), "chat", {"fields": ["serial-calls"]}, {}),
    "thinking": (edit_json('"medium"', '"low"'), "responses", {}, {"thinking": "on"}),
    "token-limit": (edit_json("4096", "1"), "anthropic", {}, {}),
    "output-format": (Relay(lambda body: body.pop("text", None)), "responses", {"fields": ["output-format"]}, {}),
    "cache-marker": (edit_json(r', "cache_control": \{.*?\}', ""), "anthropic", {"client": "claude-code"}, {}),
    "field": (Relay(lambda body: body.pop("prompt_cache_key", None)), "responses", {"client": "codex"}, {}),
    "usage": (edit_reply(rb',"cache_read_input_tokens":\d+', b""), "anthropic", {"quirks": ["cache-hit"]}, {}),
    "error-class": (edit_error(400), "chat", {"trouble": "rate-limit"}, {}),
    "stream": (edit_reply(b"^", b""), "responses", {"held": True}, {}),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_lossless_proxy_must_preserve_each_setting_unless_its_loss_is_allowed(name):
    relay, lane, *params = LOSSES[name]
    options = {"lossless": True, "timeout": 0.5 if name == "stream" else 3}
    check_relay(Relay(), lane, "U", *params, lossless=True)
    rule = "reply-mismatch" if name in ("usage", "error-class", "stream") else "altered-setting"
    with pytest.raises(AssertionError, match=f"(?s){rule}.*--allow-loss {name}"):
        check_relay(relay, lane, "U", *params, **options)
    check_relay(relay, lane, "U", *params, allow_loss=[name], **options)


@pytest.mark.parametrize(
    ("fault", "status", "data", "is_recognizable"),
    [
        ("overflow", 400, b'{"error": "bad request"}', False),
        ("overflow", 413, None, True),
        ("server-error", 502, b"oops", True),
        ("server-error", 429, None, False),
        ("rate-limit", 500, None, False),
    ],
)
def test_the_client_must_be_able_to_classify_an_error(fault, status, data, is_recognizable):
    with nullcontext() if is_recognizable else pytest.raises(AssertionError, match="the upstream reports"):
        check_relay(edit_error(status, data), "anthropic", "U", {"trouble": fault}, lossless=True)


@pytest.mark.parametrize("target", ["responses", "chat", "anthropic", "google"])
@pytest.mark.parametrize("source", ["responses", "chat", "anthropic", "google"])
def test_equivalent_settings_on_another_lane_are_no_finding(source, target):
    def list_altered_kinds(sent, forwarded):
        bodies = build_request_body(LANES[source], sent), build_request_body(LANES[target], forwarded)
        comparison = SettingsComparison(*bodies, target, converts=True, has_calls=False)
        return [violation.symptom.where for violation in comparison.find_violations(["token-limit"])]

    for settings in (Settings(thinking="on"), *(Settings(tool_choice=name) for name in ("required", "named", "none"))):
        assert list_altered_kinds(settings, settings) == []
        assert list_altered_kinds(settings, Settings()) == ["thinking" if settings.thinking else "tool-choice"]
    assert list_altered_kinds(Settings(tool_choice="auto"), Settings()) == []


@pytest.mark.parametrize("lane", ["responses", "chat", "google"])
def test_the_total_token_count_must_arrive(lane):
    with pytest.raises(AssertionError, match="the count of total tokens"):
        check_relay(edit_reply(rb'"total(_tokens|TokenCount)":\d+', rb'"total\1":0'), lane, "U", lossless=True)


@pytest.mark.parametrize(("text", "is_silent"), [("", True), (" [upstream error]", False)])
def test_an_error_that_leaves_no_trace_is_a_further_violation(text, is_silent):
    chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}]}
    relay = edit_reply(rb'\{"error".*', json.dumps(chunk).encode())
    params = {"traffic": {"stream": True, "trouble": "error-event", "quirks": ["trailing-done"]}}
    with serve_relay(relay) as url, pytest.raises(AssertionError, match="finished reply") as raised:
        assert_case(url, parse("U", "chat"), params, kind="proxy", lane="chat", model="m")
    assert ("no trace of it" in str(raised.value)) == is_silent


def test_empty_arguments_equal_an_empty_object():
    history = parse("U [Ca] Oa", "chat")
    history[1]["tool_calls"][0]["function"]["arguments"] = "{}"
    with serve_relay(edit_json(r'"arguments": "\{\}"', '"arguments": ""')) as url:
        params = {"traffic": {"stream": True, "quirks": ["empty-arguments"]}}
        assert_case(url, history, params, kind="proxy", lane="chat", lossless=True)


def test_a_held_reply_whose_text_is_one_event_shows_no_buffering():
    check_relay(Relay(), "google", "U", {"held": True, "quirks": ["one-chunk"]}, lossless=True, timeout=0.5)


@pytest.mark.parametrize(("client", "lane"), CLIENTS)
def test_a_sound_relay_passes_every_event_of_each_client(client, lane):
    relay, traffic = Relay(), {"events": EVENTS, "peer": True, "held": True}
    check_relay(relay, lane, "U [R M] U [R Ca*] Oa [M] U", traffic, client=client, lossless=True)
    paths = {path.rpartition("/")[2] for path, _, _ in relay.requests}
    assert ("compact" in paths, "count_tokens?beta=true" in paths) == (
        (client, lane) == ("generic", "responses"),
        client == "claude-code",
    )
    assert all(("x-session-id" in headers) == (client == "generic") for _, headers, _ in relay.requests)
    # The last request follows a compaction, so it has none of the transcript.
    assert "#65" in json.dumps(relay.requests[-1][2]) and "output #1" not in json.dumps(relay.requests[-1][2])


@pytest.mark.parametrize(
    ("lane", "notation", "pattern"),
    [
        ("responses", "U [Ca:custom] Oa:custom", rb"event: .*\ndata: .*custom_tool_call.*\n\n"),
        ("anthropic", "U [R:redacted M] U", rb'(?<="data":")[^"]+'),
        ("anthropic", "U [Ca:web-search Oa:web-search M] U", rb'(?<="title":")[^"]+'),
    ],
)
def test_special_parts_are_streamed_and_must_reach_the_client(lane, notation, pattern):
    check_relay(Relay(), lane, notation)
    with pytest.raises(AssertionError, match="reply-mismatch"):
        check_relay(edit_reply(pattern, b""), lane, notation)


def test_the_client_continues_from_a_changed_reply_with_a_custom_call():
    relay = edit_reply(rb'"answer #', b'"[note] answer #')
    check_relay(relay, "responses", "U [M Ca:custom] Oa:custom")
    _, answer, call, _ = relay.requests[-1][2]["input"]
    assert (json.dumps(answer).count("[note] answer #"), call["type"]) == (1, "custom_tool_call")


def test_an_unreadable_reply_does_not_hide_a_fault_in_a_later_request():
    relay = Relay(
        lambda body: body["messages"].pop(1) if body["messages"][2:] else None, lambda status, _: (status, b"")
    )
    with pytest.raises(AssertionError, match="orphan-result"):
        check_relay(relay, "chat", "U [Ca] Oa", ignore=["reply-mismatch"])
    assert len({headers["x-session-id"] for _, headers, _ in relay.requests[-2:]}) == 2


def test_a_tool_call_is_still_made_if_an_earlier_one_breaks_the_session():
    def add_tools(body):
        body["tools"] += [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("a", "b")]
        body["messages"] = [message for message in body["messages"] if message.get("content") != "Unknown tool."]

    replies = []
    relay = Relay(add_tools, lambda status, data: replies.append(data) or (status, data))
    with pytest.raises(AssertionError, match="missing-result"):
        check_relay(relay, "chat", "U", {"uses": [{}, {"tool": 1}]})
    assert any(b'"name":"b"' in data for data in replies)


def test_a_proxy_is_not_blamed_for_a_mistake_of_the_model_that_it_hides_from_the_client():
    relay = edit_json('"call_id": "hidden"', '"call_id": ""')
    relay._edit_reply = lambda status, data: (status, data.replace(b'"call_id":""', b'"call_id":"hidden"'))
    check_relay(relay, "responses", "U", {"events": ["empty-call-id"]})
    assert "hidden" in json.dumps(relay.requests[-1][2])
    with pytest.raises(AssertionError, match="bad-call-id"):
        check_relay(edit_json(r'"call_id": "call_\w+"', '"call_id": ""'), "responses", "U Ca Oa")


def test_no_request_is_made_for_a_turn_that_the_model_cannot_send():
    check_relay(relay := Relay(), "chat", "U [M] U [Ca:legacy] Oa:legacy")
    assert [len(body["messages"]) for _, _, body in relay.requests[1:]] == [1, 5]


@pytest.mark.parametrize("relay", [edit_reply(rb',"namespace":"\w+"', b""), edit_json(r', "namespace": "\w+"', "")])
def test_a_calls_namespace_must_be_preserved_in_both_directions(relay):
    history = parse("U [Ca] Oa", "responses")
    history[1]["name"] = "edit"
    with serve_relay(relay) as url, pytest.raises(AssertionError, match="namespace"):
        assert_case(url, history, {"traffic": {"stream": True}}, kind="proxy", client="codex", lossless=True)


@pytest.mark.parametrize(
    ("pattern", "replacement", "aspect"),
    [("data:image/png;base64,", "", "invalid URL"), (";base64", "", "invalid URL"), ("base64,iV", "base64,", "data")],
)
def test_an_image_must_arrive_with_its_data_in_a_valid_url(pattern, replacement, aspect):
    with pytest.raises(AssertionError, match=f"an image is altered .{aspect}"):
        check_relay(edit_json(pattern, replacement), "chat", "(U I)", lossless=True)


def test_a_screenshot_has_a_real_size_and_is_not_counted_as_text():
    from PIL import Image

    replies = []
    relay = Relay(edit_reply=lambda status, data: replies.append(data) or (status, data))
    check_relay(relay, "anthropic", "(U I)", {"screenshot": True})
    data = base64.b64decode(relay.requests[-1][2]["messages"][0]["content"][1]["source"]["data"])
    with Image.open(io.BytesIO(data)) as image:
        image.load()
        assert (image.size, 4 * 2**20 < len(data) * 4 / 3 < 5 * 2**20) == ((5120, 2880), True)
    assert 1600 < int(re.search(rb'"input_tokens":(\d+)', replies[-1])[1]) < 2000


def test_the_model_varies_among_those_that_the_proxy_routes():
    class RoutingRelay(Relay):
        async def __call__(self, request):
            if b'"deepseek' in (data := await request.content.read()):
                return web.Response(status=404)
            async with aiohttp.ClientSession() as session, session.post(request.raw_path[1:], data=data) as reply:
                models.append(json.loads(data)["model"])
                return web.Response(status=reply.status, body=await reply.read())

    models = []
    with serve_relay(RoutingRelay()) as url:
        result = turncheck.check(url, kind="proxy", lane="chat", allow_unchanged=True, cases=60, seed=1)
        assert (set(models), models.count("gpt-5.4") > 3) == ({"gpt-5.5", "gpt-5.4"}, True)
        assert "deepseek-reasoner" in " ".join(result.notes)
        models.clear()
        turncheck.check(url, kind="proxy", lane="chat", allow_unchanged=True, cases=20, model="fast")
        assert set(models) == {"fast"}


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"client": "codx"}, "codx"),
        ({"client": "claude-code", "lane": "chat"}, "does not use the chat lane"),
        ({"client": "codex", "unstreamed": True}, "always streams"),
    ],
)
def test_an_unusable_client_is_an_error(options, expected_error):
    with pytest.raises(TurncheckError, match=expected_error):
        turncheck.run("{upstream}", kind="proxy", **options)


def test_a_request_that_is_kept_in_a_global_is_a_session_leak_and_nothing_else():
    class SharedBodyRelay(Relay):
        async def choose_body(self, body):
            self.body = body
            await asyncio.sleep(0.02)
            return self.body

    with serve_relay(SharedBodyRelay()) as url:
        (finding,) = turncheck.run(url, kind="proxy", lane="chat", allow_unchanged=True, cases=20, seed=1).findings
    assert (finding.rule, finding.params["traffic"]) == ("session-leak", {"stream": True, "peer": True})
    assert {"another session sent", "this session sent"} <= {column.title for column in finding.columns}


def create_remembering_relay(get_key):
    """Return a relay that adds to each request the last prompt of the previous request with the same key."""
    prompts = {}

    def add_previous_prompt(body):
        key, prompt = get_key(body), body["messages"][-1]["content"]
        body["messages"].insert(0, {"role": "system", "content": f"Earlier: {prompts.get(key, '')}"})
        prompts[key] = prompt

    return Relay(add_previous_prompt)


def test_a_proxy_that_identifies_a_session_by_its_first_message_leaks():
    options = {"traffic": {"peer": True}, "ignore": ["prefix-stable"]}
    check_relay(create_remembering_relay(lambda body: str(body["tools"])), "chat", "U [M] U", **options)
    with pytest.raises(AssertionError, match=r"session-leak.*request"):
        check_relay(create_remembering_relay(lambda body: str(body["messages"][0])), "chat", "U [M] U", **options)


def test_content_of_an_abandoned_branch_must_not_reach_the_model():
    relay, options = create_remembering_relay(lambda body: str(body["tools"])), {"ignore": ["prefix-stable"]}
    check_relay(relay, "chat", "U [M] U", {"events": ["cancel"]}, **options)
    with pytest.raises(AssertionError, match="stale-branch"):
        check_relay(relay, "chat", "U [M] U", {"events": ["jump"]}, **options)


@pytest.mark.parametrize(
    ("event", "correct_code", "faulty_code"),
    [
        ("restart", "    load_folds()\n", ""),
        (
            "detour",
            "    return [[start, end] for",
            "    FOLDS[session][:] = FOLDS[session] * (len(history) > 3)\n    return [[start, end] for",
        ),
    ],
)
def test_a_fold_must_outlive_a_restart_and_a_detour(examples_directory, write_file, event, correct_code, faulty_code):
    source = (examples_directory / "proxy" / "proxy.py").read_text(encoding="utf-8")
    params = {"traffic": {"stream": True, "pad": 1500, "uses": [{"start": 1, "span": 1}], "events": [event]}}

    def check_source(name, text):
        write_file(name, text)
        start = f'"{sys.executable}" {name} mended {{port}} {{upstream}}'
        assert_case(
            "http://127.0.0.1:{port}", parse("U M U M U", "responses"), params, kind="proxy", start=start, model="m"
        )

    check_source("sound.py", source)
    with pytest.raises(AssertionError, match=f"fold-reverted.*{event}"):
        check_source("faulty.py", source.replace(correct_code, faulty_code))


@pytest.mark.nightly
def test_a_stored_symptom_with_the_earlier_wording_matches_an_endless_loop():
    class LoopingRelay(Relay):
        async def __call__(self, request):
            data = await request.content.read()
            async with aiohttp.ClientSession() as session:
                while True:
                    async with session.post(request.raw_path[1:], data=data) as reply:
                        if reply.status == 400:
                            return web.Response(status=502)

    with serve_relay(LoopingRelay()) as url:
        options = {"allow_unchanged": True, "cases": 1, "model": "m", "workers": 1, "shrink_budget": 0.01}
        (finding,) = turncheck.run(url, kind="proxy", **options).findings
    assert "more than 50 upstream requests for one client request" in finding.summary
    assert (
        StoredSignature(symptom=["sent", "", "the proxy keeps asking"], needs=[]).symptom == finding.signature.symptom
    )


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("script", "argument", "options", "expected_rule"),
    [
        ("delta", "", {"unstreamed": True, "allow_unchanged": True}, None),
        ("crosstalk", "", {"allow_unchanged": True}, "session-leak"),
        ("relay", "", {"lane": "anthropic", "lossless": True}, None),
        *(
            ("relay", name, {"lane": "anthropic", "lossless": True}, "altered-setting")
            for name in ("settings", "schemas", "cache")
        ),
        *(
            ("relay", name, {"lane": "anthropic", "lossless": True}, "reply-mismatch")
            for name in ("status", "buffer", "twice")
        ),
    ],
)
def test_the_shared_proxies_have_their_verdicts(shared_directory, script, argument, options, expected_rule):
    start = f"node {shared_directory / 'cases' / 'proxies' / script}.mjs {{port}} {{upstream}} {argument}"
    result = turncheck.run("http://127.0.0.1:{port}", kind="proxy", start=start, cases=80, seed=1, **options)
    rules = {finding.rule for finding in result.findings if not finding.warning}
    assert (expected_rule in rules if expected_rule else not rules, result.error) == (True, None), rules


@pytest.mark.nightly
def test_a_range_in_a_text_folds_and_only_parallel_calls_fail(shared_directory):
    """The proxy answers only its own call of a turn, so it leaves the client's calls in that turn without results."""
    start = f"node {shared_directory / 'cases' / 'proxies' / 'anyof.mjs'} {{port}} {{upstream}} string-first"
    options = {"kind": "proxy", "lane": "chat", "unstreamed": True, "cases": 80, "seed": 1}
    result = turncheck.run("http://127.0.0.1:{port}", start=start, **options)
    assert (result.error, result.exercised > 10) == (None, True)
    assert {(finding.rule, finding.params["traffic"].get("parallel")) for finding in result.findings} == {
        ("missing-result", True)
    }


def test_a_lossless_proxy_must_forward_the_code_of_an_error():
    relay = edit_reply(rb'"rate_limit_exceeded"', b"null")
    with pytest.raises(AssertionError, match="an error's code is lost"):
        check_relay(relay, "chat", "U", {"trouble": "rate-limit"}, lossless=True)
    check_relay(relay, "chat", "U", {"trouble": "rate-limit"}, lossless=True, allow_loss=["error-class"])


def test_a_converter_must_report_cached_tokens():
    expected = ReportedUsage(100, 10, 75, 110)
    assert [*find_usage_mismatches(expected, expected)] == []
    (violation,) = find_usage_mismatches(expected, expected._replace(cached=0))
    assert violation.symptom.how == "cached"

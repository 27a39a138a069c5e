"""Checks of running proxies over HTTP."""

import json
import socket
import sys
import threading
import time
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import turncheck
from turncheck import assert_case, parse
from turncheck.oracles.properties.model_context import extract_markers
from turncheck.strategies.errors import TurncheckError

STREAMED = {"traffic": {"stream": True}}
#: The proxies of `serve_proxy` buffer each reply.
BUFFERED_LOSSLESS = {"lossless": True, "allow_loss": ["stream"]}


def post_json(url, body):
    try:
        with build_opener(ProxyHandler({})).open(Request(url, json.dumps(body).encode())) as response:
            return response.status, response.read()
    except HTTPError as refusal:
        return refusal.code, refusal.read()
    except Exception:
        return 502, b"{}"


@contextmanager
def serve_proxy(handler, server_class=ThreadingHTTPServer):
    """Start a proxy that reads its upstream URL from the request path, and yield the proxy's URL template.

    `handler(url, body, headers)` returns the response status and body bytes.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, data = handler(self.path[1:], body, self.headers)
            self.send_response(status)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with type("Server", (server_class,), {"request_queue_size": 64})(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{{upstream}}/v1"
        finally:
            server.shutdown()


def serve_request_rewriter(change):
    """Return a `serve_proxy` context that forwards `change(body, headers)`, or sends no request if that is None."""
    return serve_proxy(
        lambda url, body, headers: post_json(url, sent) if (sent := change(body, headers)) else (200, b"")
    )


def serve_response_rewriter(change):
    def handle_request(url, body, headers):
        status, data = post_json(url, body)
        return status, change(data) if status == 200 else data

    return serve_proxy(handle_request)


def build_start_arguments(examples_directory, mode):
    return ["--start", f'"{sys.executable}" "{examples_directory / "proxy" / "proxy.py"}" {mode} {{port}} {{upstream}}']


@pytest.mark.nightly
def test_merged_turns_are_found_without_a_hook_and_the_fixed_proxy_passes(run_cli, examples_directory):
    arguments = ["check", "http://127.0.0.1:{port}", "--kind", "proxy", "--seed", 1, "--json", "-"]
    completed = run_cli(*arguments, *build_start_arguments(examples_directory, "faulty"), "--cases", 90)
    finding = next(reported for reported in completed.json["findings"] if reported["rule"] == "run-order")
    assert (completed.status, len(finding["input"]) <= 8, finding["params"]["traffic"]["stream"]) == (1, True, True)
    for mode, status in (("faulty", 1), ("mended", 0)):
        assert (
            run_cli(
                "replay", finding["repro"], "http://127.0.0.1:{port}", *build_start_arguments(examples_directory, mode)
            ).status
            == status
        )
    assert run_cli(*arguments, *build_start_arguments(examples_directory, "mended"), "--cases", 150).status == 0


@pytest.mark.parametrize("mode", ["faulty", "mended"])
def test_the_fixed_example_folds_a_turn_with_item_ids_atomically(examples_directory, mode):
    history = [*parse("U [R M]#", "responses"), {"role": "assistant", "content": "answer #2"}]
    params = {"traffic": {"stream": True, "pad": 1500, "uses": [{"start": 1}]}}
    _, start = build_start_arguments(examples_directory, mode)
    with pytest.raises(AssertionError, match="dangling-reasoning") if mode == "faulty" else nullcontext():
        assert_case("http://127.0.0.1:{port}", history, params, kind="proxy", start=start)


def test_a_hook_whose_calls_are_all_refused_exits_2_with_the_proxy_error(run_cli, examples_directory, write_file):
    call = {"calls": [{"name": "compress", "arguments": {}}]}
    write_file("hook.py", f"def respond(request, params):\n    return None if params['round'] else {call}")
    arguments = [
        "--kind",
        "proxy",
        "--respond",
        "hook.py:respond",
        "--cases",
        20,
        *build_start_arguments(examples_directory, "faulty"),
    ]
    completed = run_cli("check", "http://127.0.0.1:{port}", *arguments)
    assert completed.status == 2
    assert "never shortened a request, and refused" in completed.out + completed.err
    assert "Error: too small" in completed.out + completed.err


@pytest.mark.nightly
def test_the_conversation_grows_to_reach_the_size_threshold_of_a_proxy():
    def trim_large_request(body, headers):
        return {**body, "messages": body["messages"][-7:]} if len(json.dumps(body)) > 20_000 else body

    with serve_request_rewriter(trim_large_request) as url:
        options = {"kind": "proxy", "lane": "anthropic", "cases": 40, "seed": 1}
        findings = turncheck.run(url, without=["odd-text", "emoji-run", "long-transcript"], **options).findings
    assert "orphan-result" in {finding.rule for finding in findings}


def test_a_proxy_must_be_lossless_or_shorten():
    def add_note(body, headers):
        return {**body, "instructions": body.get("instructions", "") + " Be brief."}

    with serve_request_rewriter(add_note) as url:
        assert "never shortened a request" in turncheck.run(url, kind="proxy", cases=20).error
        turncheck.check(url, kind="proxy", cases=20, **BUFFERED_LOSSLESS)
        turncheck.check(url, kind="proxy", cases=20, allow_unchanged=True)


def test_each_case_is_a_growing_conversation_under_a_header_of_its_own_and_most_stream():
    sessions = {}
    with serve_request_rewriter(
        lambda body, headers: sessions.setdefault(headers["x-thread"], []).append(body) or body
    ) as url:
        turncheck.check(url, kind="proxy", cases=40, session_header="x-thread", allow_unchanged=True, log="log.jsonl")
    histories = [[body["input"] for body in bodies] for bodies in sessions.values()]
    assert (len(sessions) > 40, max(map(len, histories)) > 1) == (True, True)
    # Only client events, whose markers start at 650001, leave the conversation's branch.
    histories = [history for history in histories if "#6500" not in json.dumps(history)]
    assert len(histories) > 30
    assert all(sent == history[-1][: len(sent)] for history in histories for sent in history)
    streamed = [bool(body.get("stream")) for bodies in sessions.values() for body in bodies]
    assert 0.6 < sum(streamed) / len(streamed) < 1
    assert len(Path("log.jsonl").read_bytes().splitlines()) == len(streamed)


def test_the_log_is_read_by_lint_and_show(run_cli):
    turncheck.check("{upstream}", kind="proxy", lane="google", cases=10, lossless=True, log="log.jsonl")
    assert (run_cli("lint", "log.jsonl").status, "question #1" in run_cli("show", "log.jsonl").out) == (0, True)


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (lambda data: b"", "the reply is empty"),
        (lambda data: b"garbage", "holds no event"),
        (lambda data: data[: len(data) // 2], "stops with no response.completed"),
        (lambda data: data + data, "goes on after"),
        (lambda data: data.replace("é".encode(), b"\xe9"), "not UTF-8"),
    ],
)
def test_a_reply_that_cannot_be_read_is_a_mismatch(change, expected_text):
    with (
        serve_response_rewriter(change) as url,
        pytest.raises(AssertionError, match=f"reply-mismatch.*{expected_text}"),
    ):
        assert_case(url, parse("U", "responses"), STREAMED, kind="proxy")


def test_added_text_is_sent_back_and_only_a_lossless_proxy_may_not_add_it():
    seen = []

    def handle_request(url, body, headers):
        seen.append(body["messages"])
        status, data = post_json(url, body)
        return status, data.replace(b'"content":"answer', b'"content":"[note] answer')

    with serve_proxy(handle_request) as url:
        assert_case(url, parse("U [M] U", "chat"), STREAMED, kind="proxy", lane="chat")
        assert seen[-1][1]["content"].startswith("[note] answer")
        with pytest.raises(AssertionError, match="reply-mismatch"):
            assert_case(url, parse("U [M] U", "chat"), STREAMED, kind="proxy", lane="chat", lossless=True)


def test_ids_may_be_renamed_if_they_are_mapped_back():
    seen = []

    def handle_request(url, body, headers):
        seen.append(json.dumps(body))
        status, data = post_json(url, json.loads(seen[-1].replace('"own-call_', '"call_')))
        return status, data.replace(b'"id":"call_', b'"id":"own-call_')

    with serve_proxy(handle_request) as url:
        assert_case(url, parse("U [Ca Cb] Oa Ob", "chat"), STREAMED, kind="proxy", lane="chat", lossless=True)
    assert seen[-1].count("own-call_") == 4


def test_params_from_before_streaming_get_whole_replies():
    seen = []
    with serve_request_rewriter(
        lambda body, headers: seen.append(body) or {**body, "input": body["input"][-1:]}
    ) as url:
        with pytest.raises(AssertionError, match="orphan-result"):
            assert_case(url, parse("U Ca Oa", "responses"), {"keep": 3, "folds": []}, kind="proxy")
        assert "stream" not in seen[-1]
        seen.clear()
        turncheck.run(url, kind="proxy", cases=2, unstreamed=True, allow_unchanged=True, ignore=["orphan-result"])
        assert not any("stream" in body for body in seen)
        with pytest.raises(TurncheckError, match=r"traffic\.trouble"):
            assert_case(url, parse("U", "responses"), {"traffic": {"trouble": "fire"}}, kind="proxy")


def test_a_system_prompt_alone_is_no_request():
    seen = []
    with serve_request_rewriter(lambda body, headers: seen.append(body["messages"]) or body) as url:
        assert_case(url, parse("S [M] U", "chat"), kind="proxy", lane="chat")
    assert all(messages[-1]["role"] == "user" for messages in seen)


def test_rules_use_the_model_that_an_alias_resolves_to():
    def add_prefill(body, headers):
        return {
            **body,
            "model": "claude-opus-4-6",
            "messages": [*body["messages"], {"role": "assistant", "content": "{"}],
        }

    with serve_request_rewriter(add_prefill) as url, pytest.raises(AssertionError, match="bad-last-message"):
        assert_case(url, parse("U", "anthropic"), kind="proxy", lane="anthropic", model="fast")


def test_a_header_is_sent_and_its_value_is_never_stored(run_cli):
    def handle_request(url, body, headers):
        if (key := headers["authorization"]) != "Bearer SECRET/key+1" or headers["x-api-key"]:
            return 401, b'{"error": "no key"}'
        if len(body["messages"]) > 4:
            return 500, json.dumps({"error": f"{key} failed for {headers['x-team']}"}).replace("/", "\\/").encode()
        if len(body["messages"]) > 1:
            body["messages"][-1] = {"role": "user", "content": f"from {key.split()[1]} of {headers['x-team']}"}
        return post_json(url, body)

    with serve_proxy(handle_request) as url:
        arguments = ["check", url, "--kind", "proxy", "--lane", "anthropic", "--cases", 30, "--seed", 1]
        assert "--header" in run_cli(*arguments).err
        headers = ["--header", "Authorization: Bearer SECRET/key+1", "--header", "x-team:SECRET2"]
        completed = run_cli(
            *arguments, *headers, "--json", "r.json", "--html", "r.html", "--junit", "r.xml", "--log", "log.jsonl"
        )
        assert "SECRET" not in run_cli(*arguments, "--header", "Bearer SECRET").err
    kept = "".join(path.read_text(encoding="utf-8") for path in Path().rglob("*.*") if path.is_file())
    assert (completed.status, "x-team:VALUE" in completed.out, "[header] failed for [header]" in completed.out) == (
        1,
        True,
        True,
    )
    assert "SECRET" not in completed.out + completed.err + kept


def test_a_header_can_name_the_upstream():
    with serve_proxy(lambda path, body, headers: post_json(f"{headers['x-upstream']}/{path}", body)) as url:
        options = {"kind": "proxy", "lane": "chat", "header": ["x-upstream: {upstream}"], "allow_unchanged": True}
        assert turncheck.check(url.replace("/{upstream}", ""), cases=4, **options).compared == 4


def test_conversations_run_concurrently_on_persistent_connections():
    threads, running, concurrency_samples = set(), [], []

    def handle_request(url, body, headers):
        threads.add(threading.current_thread())
        running.append(1)
        concurrency_samples.append(len(running))
        time.sleep(0.005)
        running.pop()
        return post_json(url, body)

    with serve_proxy(handle_request) as url:
        turncheck.check(url, kind="proxy", cases=50, **BUFFERED_LOSSLESS)
    assert (max(concurrency_samples) > 3, len(threads) < len(concurrency_samples) / 3) == (True, True)


@pytest.mark.nightly
def test_a_proxy_that_takes_one_connection_at_a_time_passes():
    with serve_proxy(lambda url, body, headers: post_json(url, body), HTTPServer) as url:
        turncheck.check(url, kind="proxy", cases=30, timeout=0.4, **BUFFERED_LOSSLESS)


def test_a_proxy_that_hangs_after_a_broken_stream_is_a_hang():
    def handle_request(url, body, headers):
        status, data = post_json(url, body)
        time.sleep(3 * (status == 502))
        return status, data

    params = {"traffic": {"stream": True, "trouble": "reset"}}
    with serve_proxy(handle_request) as url, pytest.raises(AssertionError, match="hang"):
        assert_case(url, parse("U", "responses"), params, kind="proxy", timeout=0.3)


def test_an_excluded_tool_is_never_called(examples_directory):
    options = {
        "kind": "proxy",
        "start": build_start_arguments(examples_directory, "faulty")[1],
        "cases": 16,
        "log": "log.jsonl",
    }
    assert "never shortened" in turncheck.run("http://127.0.0.1:{port}", leave_alone=["comp*"], **options).error
    assert b"too small" not in Path("log.jsonl").read_bytes()


@pytest.mark.nightly
def test_a_summary_request_is_classified_as_auxiliary():
    def handle_request(url, body, headers):
        if len(body["messages"]) > 2:
            post_json(url, {"model": body["model"], "messages": [{"role": "user", "content": "Sum it up."}]})
        return post_json(url, body)

    with serve_proxy(handle_request) as url:
        turncheck.check(url, kind="proxy", lane="chat", cases=50, seed=1, **BUFFERED_LOSSLESS)


def test_an_orphan_result_does_not_pair_by_id_prefix():
    history = parse("U C<call_1|fc_1> O<call_1|fc_1> C<call_1|fc_2> O<call_1|fc_2> U", "responses")

    def drop_second_call(body, headers):
        return {**body, "input": body["input"][:3] + body["input"][4:]}

    with serve_request_rewriter(drop_second_call) as url:
        assert_case(url, history, STREAMED, kind="proxy", profile="responses-run-order")


def test_a_proxy_process_exit_is_a_crash(write_file, examples_directory):
    source = (examples_directory / "proxy" / "proxy.py").read_text(encoding="utf-8")
    exit_statement = "print('out of memory', flush=True); __import__('os')._exit(1)"
    write_file("dies.py", source.replace("return Reply(502,", f"{exit_statement}\n            return Reply(502,"))
    start = f'"{sys.executable}" dies.py mended {{port}} {{upstream}}'
    params = {"traffic": {"stream": True, "trouble": "reset"}}
    with pytest.raises(AssertionError, match=r"(?s)crash.*it printed: .*out of memory"):
        assert_case("http://127.0.0.1:{port}", parse("U", "responses"), params, kind="proxy", start=start)


def test_a_proxy_that_is_down_or_forwards_nothing_is_exit_2_at_once(run_cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        completed = run_cli("check", f"http://127.0.0.1:{closed.getsockname()[1]}/{{upstream}}", "--kind", "proxy")
    assert (completed.status, "is down" in completed.err) == (2, True)
    requests = []
    with serve_request_rewriter(lambda body, headers: requests.append(body)) as url:
        completed = run_cli("check", url, "--kind", "proxy")
    assert (completed.status, "did not forward" in completed.err, len(requests)) == (2, True, 1)
    completed = run_cli("check", "http://127.0.0.1:{port}", "--kind", "proxy", "--start", "echo no such proxy")
    assert (completed.status, "no such proxy" in completed.err) == (2, True)
    completed = run_cli("check", "{upstream}", "--kind", "proxy", "--lane", "chat", "--to", "google")
    assert (completed.status, "forwards on the chat lane" in completed.err) == (2, True)


def test_start_on_a_port_in_use_is_an_error():
    with (
        serve_request_rewriter(lambda body, headers: body) as url,
        pytest.raises(TurncheckError, match="already in use"),
    ):
        turncheck.run(url, kind="proxy", start="exit 0", lossless=True, cases=5)


@pytest.mark.parametrize("option", ["lossless", "allow_unchanged"])
@pytest.mark.parametrize(("status", "expected_rule"), [(200, "reply-mismatch"), (429, "false-refusal")])
def test_a_response_without_an_upstream_request_is_a_finding(option, status, expected_rule):
    def handle_request(url, body, headers):
        return (status, b"{}") if "function_call_output" in json.dumps(body["input"]) else post_json(url, body)

    with serve_proxy(handle_request) as url:
        options = {"kind": "proxy", "lane": "responses", option: True}
        assert_case(url, parse("U M U", "responses"), **options)
        with pytest.raises(AssertionError, match=expected_rule):
            assert_case(url, parse("U Ca Oa", "responses"), **options)


def test_a_rate_limit_is_no_finding():
    request_numbers = count()

    def handle_request(url, body, headers):
        return (429, b"{}") if next(request_numbers) > 20 else post_json(url, body)

    with serve_proxy(handle_request) as url:
        result = turncheck.run(url, kind="proxy", cases=40, seed=1, **BUFFERED_LOSSLESS)
    assert (result.findings, "the proxy returns 429 without an upstream request" in result.skipped) == ([], True)


@pytest.mark.nightly
def test_a_429_that_depends_on_the_history_is_found_after_an_upstream_failure():
    statuses = set()

    def handle_request(url, body, headers):
        if max(statuses, default=200) >= 429 and "function_call_output" in json.dumps(body["input"]):
            return 429, b"{}"
        status, data = post_json(url, body)
        statuses.add(status)
        return status, data

    with serve_proxy(handle_request) as url:
        result = turncheck.run(url, kind="proxy", cases=100, seed=1, shrink_budget=1, **BUFFERED_LOSSLESS)
    assert {finding.rule for finding in result.findings} == {"false-refusal"}


def serve_delta_proxy(skipped_count):
    """Return a `serve_proxy` context that forwards only new input items, omitting the first `skipped_count`."""
    stored = {}

    def list_keys(items):
        return [item.get("call_id") or extract_markers(json.dumps(item)) for item in items]

    def handle_request(url, body, headers):
        items, (previous_id, keys) = body["input"], stored.get(headers["x-thread"], (None, []))
        if previous_id and body.get("store") is not False and list_keys(items[: len(keys)]) == keys:
            body = {**body, "previous_response_id": previous_id, "input": items[len(keys) + skipped_count :]}
        status, data = post_json(url, body)
        if status == 200 and not body.get("stream"):
            response = json.loads(data)
            stored[headers["x-thread"]] = response["id"], list_keys(items + response["output"])
        return status, data

    return serve_proxy(handle_request)


@pytest.mark.nightly
def test_a_request_with_previous_response_id_is_checked_with_the_stored_conversation():
    options = {"kind": "proxy", "cases": 60, "seed": 1, "session_header": "x-thread"}
    with serve_delta_proxy(skipped_count=0) as url:
        result = turncheck.run(url, log="log.jsonl", **options)
    assert "previous_response_id" in Path("log.jsonl").read_text(encoding="utf-8")
    assert (result.findings, "never shortened a request" in result.error) == ([], True)
    with serve_delta_proxy(skipped_count=1) as url:
        findings = turncheck.run(url, **options).findings
    assert {"missing-result", "lost-prompt"} & {finding.rule for finding in findings}


def test_a_started_proxy_gets_no_provider_key_and_keeps_its_own(monkeypatch, write_file):
    names = ["OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_API_KEY", "GATEWAY_API_KEY"]
    for name in names:
        monkeypatch.setenv(name, "secret")
    write_file("proxy.py", f"import os; print(*map(os.environ.get, {names}))")
    with pytest.raises(TurncheckError, match="turncheck turncheck turncheck secret"):
        turncheck.run("http://127.0.0.1:{port}", kind="proxy", start=f'"{sys.executable}" proxy.py', cases=1)

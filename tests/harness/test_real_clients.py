"""`--client codex` and `--client claude-code` against what the real programs send to the local provider."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from turncheck.harness.kinds.proxy.clients import claude_code, codex
from turncheck.harness.kinds.proxy.clients.base import ClientConfig
from turncheck.harness.kinds.proxy.headers import Headers
from turncheck.harness.mock_server.delivery import build_response_body, encode_response
from turncheck.harness.mock_server.model_responses import ModelResponse, ToolCall, Usage
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.server import EventLoopThread, handle_request, start_server
from turncheck.harness.workers.scratch_home import build_isolated_environment
from turncheck.oracles.hosts import install
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.vocabulary import TOOL_NAMES

TRANSPORT_HEADERS = {"host", "connection", "content-length", "accept-encoding"}
KEY_HEADERS = {"authorization", "x-api-key"}
CODEX_CONFIG = """
check_for_update_on_startup = false
model_auto_compact_token_limit = 50000
analytics.enabled = false
otel.metrics_exporter = "none"
[features]
plugins = false
remote_plugin = false
apps = false
daemon_auto_start = false
api_key_model_discovery = false
statsig_gates = false
[model_providers.local]
name = "local"
base_url = "URL/v1"
env_key = "CODEX_API_KEY"
"""
CLAUDE_SWITCHES = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY")
FULL_CONTEXT = ModelResponse(calls=[ToolCall(name="no_such_tool")], usage=Usage(input=60_000))


def install_program(package, version, binary_pattern):
    def list_binaries(directory):
        return [path for path in sorted(directory.glob(binary_pattern)) if path.is_file()]

    def add_package(directory):
        command = [install.ensure_bun(), "add", "--ignore-scripts", "--exact", f"{package}@{version}"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    name = f"{package.rpartition('/')[2]}-{version}"
    return list_binaries(install._ensure_cached(name, name, add_package, list_binaries))[0]


@contextmanager
def capture_requests(*responses):
    """Yield the provider's URL, and a list that gets the path, headers and body of each request that it answers."""
    requests, pending_responses, loop = [], [*responses], EventLoopThread()

    async def handle_http_request(request):
        async def answer(incoming):
            headers = {name.lower(): value for name, value in request.headers.items()}
            requests.append((request.path_qs, headers, incoming.json_body))
            response = pending_responses.pop(0) if pending_responses else ModelResponse(text="<summary>ok</summary>")
            return encode_response(incoming, build_response_body(incoming, response))

        return await handle_request(answer, request)

    listener = socket.create_server(("127.0.0.1", 0))
    runner = loop.run_coroutine(start_server(handle_http_request, listener))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
    finally:
        loop.run_coroutine(runner.cleanup())
        loop.close()


@pytest.fixture
def run_program(tmp_path):
    environment = build_isolated_environment(tmp_path)

    def run_command(*command, **variables):
        variables = {**environment, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", **variables}
        options = {"cwd": tmp_path / "work", "stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 120}
        completed = subprocess.run(command, env=variables, **options)
        assert completed.returncode == 0, completed.stderr + completed.stdout

    return run_command


@pytest.fixture
def run_codex(run_program, tmp_path):
    binary = install_program("@openai/codex", codex.VERSION, "node_modules/@openai/codex-*/vendor/*/bin/codex")

    def run_prompt(url, *arguments):
        (tmp_path / "config.toml").write_text(CODEX_CONFIG.replace("URL", url), encoding="utf-8")
        variables = {"CODEX_HOME": os.fspath(tmp_path), "CODEX_API_KEY": "sk-made-up"}
        run_program(binary, "exec", "--skip-git-repo-check", *arguments, "hello", **variables)

    return run_prompt


def build_skeleton(value):
    """Return `value` with each string replaced by its type, and each list by its distinct skeletons."""
    if isinstance(value, dict):
        return {key: build_skeleton(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted({json.dumps(build_skeleton(item), sort_keys=True) for item in value})
    return "text" if isinstance(value, str) else value


def list_tool_forms(tools):
    """Return the sets of keys that the named tools in `tools` have, including those inside namespaces."""
    nested_forms = (form for tool in tools for form in list_tool_forms(tool.get("tools", ())))
    return {frozenset(tool) for tool in tools if "name" in tool}.union(nested_forms)


def assert_same_shape(real_request, shape, history, purpose, equal_headers):
    path, real_headers, real_body = real_request
    lane, request = shape.config.lane, shape.build_request([*map(shape.prepare_entry, history)], purpose)
    fields = {**request.fields, lane.history_key: request.history}
    lane_path, body = APIS[lane.name].build_request(fields, shape.config.model, streamed=True)
    headers = request.headers | Headers([], lane.name).request_headers
    assert path == f"/v1{lane_path}{request.path_suffix}"
    assert headers.keys() - KEY_HEADERS == real_headers.keys() - KEY_HEADERS - TRANSPORT_HEADERS
    assert {name: headers[name] for name in equal_headers} == {name: real_headers[name] for name in equal_headers}
    assert body.keys() == real_body.keys()
    for name in body.keys() - {lane.history_key, "tools"}:
        is_session_specific = name in ("system", "metadata", "client_metadata", "prompt_cache_key")
        assert (
            build_skeleton(body[name]) == build_skeleton(real_body[name])
            if is_session_specific
            else (body[name] == real_body[name])
        ), name
    tools, real_tools = (item.get("tools") or item[lane.history_key][0].get("tools", []) for item in (body, real_body))
    assert list_tool_forms(tools) == list_tool_forms(real_tools)
    assert 0.65 < len(json.dumps(body)) / len(json.dumps(real_body)) < 1.35
    return headers, body


def create_shape(shape_type, model):
    return shape_type(ClientConfig(LANES[shape_type.lanes[0]], model, "tag", {}, TOOL_NAMES))


@pytest.mark.parametrize("model", ["", "gpt-5.5"])
def test_the_codex_client_sends_what_codex_sends(run_codex, model):
    with capture_requests(FULL_CONTEXT) as (url, requests):
        run_codex(url, "-c", 'model_provider="local"', *(["-m", model] if model else []))
    shape = create_shape(codex.Codex, model or codex.Codex.default_model)
    prompt = shape.prepare_entry({"role": "user", "content": "hello"})
    equal_headers = (
        "accept",
        "originator",
        "x-codex-beta-features",
        "x-codex-exclude",
        "x-codex-exclude-stream-fields",
    )
    for real_request, purpose in zip(requests, ("turn", "compaction", "turn"), strict=True):
        is_compacted = real_request is requests[-1]
        history = shape.build_compacted_history(prompt, [], "compaction") if is_compacted else [prompt]
        headers, body = assert_same_shape(real_request, shape, history, purpose, equal_headers)
        _, real_headers, real_body = real_request
        metadata, real_metadata = (json.loads(item["x-codex-turn-metadata"]) for item in (headers, real_headers))
        assert metadata.keys() <= real_metadata.keys()
        assert all(metadata[name] == real_metadata[name] for name in ("request_kind", "window_number", "thread_source"))
        assert build_skeleton(body["input"][0]).keys() == build_skeleton(real_body["input"][0]).keys()
        assert body["input"][-1]["content"][0]["text"][:50] == real_body["input"][-1]["content"][0]["text"][:50]


def test_the_codex_subagent_has_the_headers_of_a_real_one(run_codex):
    spawn = ToolCall(name="spawn_agent", namespace="collaboration", arguments={"task_name": "a", "message": "Go."})
    wait = ToolCall(name="wait_agent", namespace="collaboration")
    with capture_requests(ModelResponse(calls=[spawn, wait])) as (url, requests):
        run_codex(url, "-c", 'model_provider="local"')
    real_request = next(request for request in requests if "x-openai-subagent" in request[1])
    subagent = create_shape(codex.Codex, codex.Codex.default_model).create_subagent()
    headers, _ = assert_same_shape(real_request, subagent, [], "turn", ["x-openai-subagent"])
    for item in (headers, real_request[1]):
        assert item["session-id"] == item["x-codex-parent-thread-id"] != item["thread-id"]


def test_codex_compacts_over_the_providers_websocket(run_codex):
    with capture_requests(FULL_CONTEXT) as (url, requests):
        run_codex(url, "-c", f'openai_base_url="{url}/v1"')
    assert all(headers["upgrade"] == "websocket" for _, headers, _ in requests)
    first_types, compaction_types, last_types = ([item["type"] for item in body["input"]] for _, _, body in requests)
    assert compaction_types == [*first_types, "function_call", "function_call_output", "compaction_trigger"]
    assert last_types[-2:] == ["message", "compaction"]


def test_the_claude_code_client_sends_what_claude_code_sends(run_program):
    pattern = "node_modules/@anthropic-ai/claude-code-*/claude"
    binary = install_program("@anthropic-ai/claude-code", claude_code.VERSION, pattern)
    arguments = {"description": "a", "prompt": "Go.", "subagent_type": "general-purpose", "run_in_background": False}
    with capture_requests(ModelResponse(calls=[ToolCall(name="Agent", arguments=arguments)])) as (url, requests):
        variables = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "sk-made-up",
            **dict.fromkeys(CLAUDE_SWITCHES, "1"),
        }
        for prompt_arguments in (["hello"], ["-c", "/compact"], ["-c", "again"]):
            run_program(binary, "-p", *prompt_arguments, **variables)
    turn, subagent_turn, _, compaction, compacted = requests
    shape, history = create_shape(claude_code.ClaudeCode, claude_code.ClaudeCode.default_model), turn[2]["messages"][:1]
    equal_headers = ["anthropic-beta", "anthropic-version", "user-agent", "x-app", "x-stainless-package-version"]
    _, body = assert_same_shape(turn, shape, history, "turn", equal_headers)
    assert build_skeleton(body["messages"]) == build_skeleton(turn[2]["messages"])
    assert json.loads(body["metadata"]["user_id"]).keys() == json.loads(turn[2]["metadata"]["user_id"]).keys()
    _, body = assert_same_shape(subagent_turn, shape.create_subagent(), history, "turn", equal_headers)
    assert body["system"][0]["text"].endswith(subagent_turn[2]["system"][0]["text"].partition(";")[2])
    _, body = assert_same_shape(compaction, shape, [*history, {"role": "assistant", "content": "a"}], "compaction", [])
    assert body["messages"][-1]["content"][-1]["text"][:50] == compaction[2]["messages"][-1]["content"][-1]["text"][:50]
    (summary,) = shape.build_compacted_history(history[0], [], "compaction")
    assert summary["content"][:80] in json.dumps(compacted[2]["messages"][0])

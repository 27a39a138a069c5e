"""The strict local provider, with the official SDKs and the real hosts as its clients."""

import base64
import gzip
import http.client
import json
import os
import re
import socket
import subprocess
import zlib
from pathlib import Path

import anthropic
import openai
import pytest
import zstandard
from google import genai

from turncheck import parse
from turncheck.harness.mock_server import response_store
from turncheck.harness.mock_server.incoming_requests import MAX_BODY_BYTES
from turncheck.harness.workers.hosts import build_driver_options
from turncheck.oracles.hosts import install
from turncheck.oracles.hosts.releases import parse_host_name
from turncheck.strategies.lanes import LANES

CALL = {"reasoning": "hm", "calls": [{"name": "read", "arguments": {"path": "a.txt"}}], "usage": {"input": 70}}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
USER_MESSAGE = {"role": "user", "content": "Read a.txt."}


@pytest.fixture
def provider(turncheck_provider):
    turncheck_provider.script(CALL, "It says hello.")
    return turncheck_provider


@pytest.fixture
def client(provider):
    return openai.OpenAI(base_url=f"{provider.url}/v1", api_key="sk-secret", max_retries=0)


def post_request(url, path, body, headers=None):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers or {})
    response = connection.getresponse()
    return response.status, json.load(response)


@pytest.mark.parametrize("streamed", [True, False])
def test_the_openai_sdk_completes_a_tool_exchange_on_responses(client, provider, streamed):
    def send_request(items):
        request = {
            "model": "gpt-5.4",
            "input": items,
            "tools": [{"type": "function", "name": "read", "parameters": SCHEMA}],
        }
        if not streamed:
            return client.responses.create(**request)
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()

    first = send_request([USER_MESSAGE])
    reasoning, call = first.output
    assert (reasoning.type, json.loads(call.arguments), first.usage.input_tokens) == (
        "reasoning",
        {"path": "a.txt"},
        70,
    )
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "hello"}
    assert send_request([USER_MESSAGE, *first.output, result]).output_text == "It says hello."
    with pytest.raises(openai.BadRequestError, match="No tool call found"):
        send_request([USER_MESSAGE, result])
    assert ([finding.rule for finding in provider.refused], len(provider.requests)) == (["orphan-result"], 3)


@pytest.mark.parametrize("streamed", [True, False])
def test_the_openai_sdk_completes_a_tool_exchange_on_chat_completions(client, streamed):
    def send_request(messages):
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        if not streamed:
            return client.chat.completions.create(model="gpt-5.4", messages=messages, tools=tools).choices[0]
        with client.chat.completions.stream(model="gpt-5.4", messages=messages, tools=tools) as stream:
            return stream.get_final_completion().choices[0]

    first = send_request([USER_MESSAGE])
    (call,) = first.message.tool_calls
    assert (first.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"path": "a.txt"})
    result = {"role": "tool", "tool_call_id": call.id, "content": "hello"}
    assert send_request([USER_MESSAGE, first.message, result]).message.content == "It says hello."
    with pytest.raises(openai.BadRequestError, match="must be followed by tool messages"):
        send_request([USER_MESSAGE, first.message, USER_MESSAGE])


@pytest.mark.parametrize("streamed", [True, False])
def test_the_anthropic_sdk_completes_a_tool_exchange(provider, streamed):
    client = anthropic.Anthropic(base_url=provider.url, api_key="sk-secret", max_retries=0)

    def send_request(messages):
        tools = [{"name": "read", "input_schema": SCHEMA}]
        request = {"model": "claude-sonnet-4-6", "max_tokens": 99, "messages": messages, "tools": tools}
        if not streamed:
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()

    first = send_request([USER_MESSAGE])
    thinking, call = first.content
    assert (thinking.thinking, call.input, first.stop_reason) == ("hm", {"path": "a.txt"}, "tool_use")
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "hello"}]}
    assert (
        send_request([USER_MESSAGE, {"role": "assistant", "content": first.content}, result]).content[0].text
        == "It says hello."
    )
    with pytest.raises(anthropic.BadRequestError) as refusal:
        send_request([USER_MESSAGE, result])
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "invalid_request_error")


@pytest.mark.turncheck_provider(profile="responses-run-order")
def test_merged_turns_get_the_upstream_error_code(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.responses.create(model="m", input=parse("U R M R M U", "responses"))
    assert refusal.value.code == "invalid_assistant_history"
    assert client.responses.create(model="m", input=parse("U R M U R M U", "responses")).status == "completed"


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic"])
@pytest.mark.parametrize("oracle", ["omp@19.9.4", "pi@1.12.0"])
def test_a_real_host_provider_completes_a_tool_exchange(provider, candidates_directory, tmp_path, oracle, lane):
    name = parse_host_name(oracle)
    options = build_driver_options(name.family, install.locate_host(name, tmp_path), LANES[lane])
    options["baseUrl"] = provider.url + "/v1" * (lane != "anthropic")
    command = [
        install.ensure_bun(),
        candidates_directory / "exchange.ts",
        Path(install.__file__).with_name("host.ts"),
        json.dumps(options),
    ]
    home = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path))
    env = {**home, **{key: os.environ[key] for key in ("PATH", "SYSTEMROOT") if key in os.environ}}
    first, second, refused = json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)
    assert (first["stopReason"], first["content"][-1]["arguments"]) == ("toolUse", {"path": "a.txt"})
    assert (second["stopReason"], second["content"][0]["text"]) == ("stop", "It says hello.")
    assert (refused["stopReason"], "turncheck: orphan-result" in refused["errorMessage"]) == ("error", True)
    assert all(request["stream"] for request in provider.requests)


#: Pi parses an account id from its API key on the Codex lane.
ACCOUNT = base64.b64encode(b'{"https://api.openai.com/auth": {"chatgpt_account_id": "none"}}').decode()
OFFLINE_FLAGS = {"pi": ["--offline"], "omp": ["--no-lsp", "--no-title"]}


@pytest.mark.parametrize(
    ("oracle", "api", "path"),
    [
        ("pi@1.12.0", "openai-codex-responses", ""),
        ("pi@1.12.0", "anthropic-messages", ""),
        ("pi@1.12.0", "google-generative-ai", "/v1beta"),
        ("omp@19.9.4", "openai-responses", "/v1"),
    ],
)
@pytest.mark.nightly_except("pi@1.12.0-google*", "pi@1.12.0-anthropic*", "pi@1.12.0-openai-codex*")
def test_a_real_agent_cli_completes_a_tool_exchange(provider, write_file, tmp_path, oracle, api, path):
    name = parse_host_name(oracle)
    package = install.locate_host(name, tmp_path).directory
    command = package / json.loads((package / "package.json").read_bytes())["bin"][name.family]
    model = {"id": "some-model", "reasoning": True}
    local = {"baseUrl": provider.url + path, "api": api, "apiKey": f"a.{ACCOUNT}.c", "models": [model]}
    write_file("a.txt", "hello from the file")
    write_file(
        "home/agent/models." + ("json" if name.family == "pi" else "yml"), json.dumps({"providers": {"local": local}})
    )
    # OMP would probe these servers on their default ports.
    write_file(
        "home/agent/config.yml", json.dumps({"disabledProviders": ["ollama", "llama.cpp", "lm-studio", "apple"]})
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{closed.getsockname()[1]}")
        env |= dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path / "home"))
        env |= {"PI_CODING_AGENT_DIR": str(tmp_path / "home" / "agent"), "NO_PROXY": "127.0.0.1"}
        env |= {key: os.environ[key] for key in ("PATH", "SYSTEMROOT") if key in os.environ}
        arguments = [
            install.ensure_bun(),
            command,
            *OFFLINE_FLAGS[name.family],
            "--model",
            "local/some-model",
            "-p",
            "Read a.txt.",
        ]
        completed = subprocess.run(
            arguments, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
        )
    assert (completed.returncode, completed.stdout.strip()) == (0, "It says hello."), completed.stderr
    assert ("hello from the file" in json.dumps(provider.requests[-1]), len(provider.requests)) == (True, 2)


@pytest.mark.parametrize("streamed", [True, False])
def test_the_google_sdk_completes_a_tool_exchange(provider, streamed):
    client = genai.Client(api_key="secret", vertexai=False, http_options={"base_url": provider.url})
    chat = client.chats.create(model="gemini-3-flash")

    def send_request(message):
        return [*chat.send_message_stream(message)][-1] if streamed else chat.send_message(message)

    (call,) = send_request("Read a.txt.").function_calls
    result = genai.types.Part(function_response={"id": call.id, "name": call.name, "response": {"output": "hello"}})
    assert (call.args, send_request(result).text) == ({"path": "a.txt"}, "It says hello.")
    with pytest.raises(genai.errors.ClientError, match="turncheck: "):
        send_request(result)
    assert client.models.count_tokens(model="m", contents="word " * 100).total_tokens > 100
    assert any(model.name.startswith("models/gemini") for model in client.models.list())


def test_the_sdks_list_models_and_count_tokens(client, provider):
    claude = anthropic.Anthropic(base_url=provider.url, api_key="sk-secret", max_retries=0)
    assert [model.id for model in client.models.list()] == [model.id for model in claude.models.list()] != []
    assert client.models.retrieve("any").id == "any"
    long = [{"role": "user", "content": "word " * 400}]
    assert 500 < claude.messages.count_tokens(model="m", messages=long).input_tokens < 600
    assert 500 < client.responses.input_tokens.count(model="m", input=long).input_tokens < 600
    assert not provider.requests


@pytest.mark.parametrize(
    ("encoding", "compress"), [("zstd", zstandard.compress), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_body_is_read_up_to_the_limit(provider, encoding, compress):
    def get_status(data):
        return post_request(provider.url, "/v1/responses", data, {"content-encoding": encoding})[0]

    assert get_status(compress(json.dumps({"model": "m", "input": [USER_MESSAGE]}).encode())) == 200
    assert (get_status(compress(b" " * (MAX_BODY_BYTES + 1), 1)), get_status(b"not compressed")) == (413, 400)


def test_edited_thinking_is_refused(provider):
    _, reply = post_request(provider.url, "/v1/messages", {"model": "m", "messages": [USER_MESSAGE]})
    thinking, call = reply["content"]

    def get_status(**changes):
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": "hello"}]}
        messages = [USER_MESSAGE, {"role": "assistant", "content": [thinking | changes, call]}, result]
        return post_request(
            provider.url, "/v1/messages", {"model": "m", "messages": messages, "tools": [{"name": "read"}]}
        )[0]

    edits = [{"thinking": "hm!"}, {"signature": thinking["signature"][:-1]}, {"signature": "another"}]
    assert [get_status(**edit) for edit in edits] == [400] * 3
    assert (get_status(), get_status(thinking="from an earlier session", signature="another")) == (200, 200)


def test_a_previous_response_must_be_known_and_its_calls_answered(client, monkeypatch):
    def send_request(items, previous=openai.omit, **extra):
        return client.responses.create(model="m", input=items, previous_response_id=previous, **extra)

    monkeypatch.setattr(response_store, "MAX_RESPONSES", 2)
    first = send_request([USER_MESSAGE])
    result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "hello"}
    with pytest.raises(openai.BadRequestError, match="No tool output found"):
        send_request([USER_MESSAGE], first.id)
    with pytest.raises(openai.BadRequestError, match="encrypted content could not be verified"):
        send_request(
            [USER_MESSAGE, first.output[0].model_copy(update={"encrypted_content": "tcsg00"}), first.output[1], result]
        )
    latest = send_request("More.", send_request([result], first.id).id)
    unstored = send_request([USER_MESSAGE], store=False)
    monkeypatch.setattr(response_store, "MAX_STORED_BYTES", 10_000)
    too_large = send_request("word " * 2000, latest.id)
    for unknown_id in ("resp_unknown", first.id, unstored.id, too_large.id):
        with pytest.raises(openai.BadRequestError, match=r"Previous response with id .* not found"):
            send_request("More.", unknown_id)


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/v1/responses", b"{", {}, 400),
        ("/v1/responses", b"[" * 100_000, {}, 400),
        ("/v1/messages", {"messages": [7]}, {}, 400),
        ("/v1/chat/completions", {"input": []}, {}, 400),
        ("/v1/embeddings", {}, {}, 404),
        ("/v1/messages/count_tokens", b"{", {}, 400),
        ("/v1/responses", b"{}", {"content-encoding": "br"}, 415),
        ("/v1/responses", b"", {"content-length": str(MAX_BODY_BYTES + 1)}, 413),
    ],
    ids=range(8),
)
def test_a_bad_request_gets_an_error_in_the_envelope(provider, path, body, headers, status):
    actual_status, reply = post_request(provider.url, path, body, headers)
    assert (actual_status, bool(reply["error"]["message"])) == (status, True)


def test_the_command_serves_on_loopback_and_keeps_neither_keys_nor_text(spawn_cli, run_cli):
    server = spawn_cli("serve", "--port", 0, "--ignore", "missing-result")
    url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
    headers = {"authorization": "Bearer SECRET"}
    history = [{"role": "user", "content": "SECRET"}, {"role": "tool", "tool_call_id": "SECRET", "content": "SECRET"}]
    assert post_request(url, "/v1/chat/completions", {"model": "SECRET", "messages": history}, headers)[0] == 400
    assert (
        post_request(url, "/v1/chat/completions", {"model": "m", "messages": parse("U [Ca] U", "chat")}, headers)[0]
        == 200
    )
    server.terminate()
    (repro,) = Path(".turncheck").rglob("*.json")
    assert "SECRET" not in "".join(server.communicate()) + repro.read_text(encoding="utf-8")
    assert run_cli("replay", repro).status == 1

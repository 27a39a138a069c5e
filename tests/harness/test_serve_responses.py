"""The local provider's compaction, WebSocket transport and special calls, with OpenAI's SDK as the client."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import openai
import pytest

USER_MESSAGE = {"role": "user", "content": "Read a.txt."}


@pytest.fixture
def client(turncheck_provider):
    return openai.OpenAI(base_url=f"{turncheck_provider.url}/v1", api_key="none", max_retries=0)


def receive_response(connection, **fields):
    connection.send({"type": "response.create", "model": "gpt-5.5", "store": False, **fields})
    return next(event for event in connection if event.type in ("response.completed", "error"))


def test_a_compacted_conversation_can_be_continued(client):
    history = [USER_MESSAGE, {"role": "assistant", "content": "It is empty."}]
    compacted = client.responses.compact(model="gpt-5.5", input=history)
    items = [item.model_dump(exclude_none=True, warnings=False) for item in compacted.output]
    assert (compacted.object, [item["type"] for item in items]) == ("response.compaction", ["message", "compaction"])
    assert client.responses.create(model="gpt-5.5", input=[*items, USER_MESSAGE]).output_text == "ok"


def test_a_compaction_trigger_gets_exactly_one_compaction_item(client):
    with client.responses.stream(model="gpt-5.5", input=[USER_MESSAGE, {"type": "compaction_trigger"}]) as stream:
        assert [item.type for item in stream.get_final_response().output] == ["compaction"]


def test_a_call_can_have_a_namespace_or_free_form_input(client, turncheck_provider):
    turncheck_provider.script({"calls": [{"name": "probe", "namespace": "mcp__a"}, {"name": "exec", "input": "1 + 1"}]})
    with client.responses.stream(model="gpt-5.5", input=[USER_MESSAGE]) as stream:
        function_call, custom_call = stream.get_final_response().output
    assert (function_call.namespace, custom_call.type, custom_call.input) == ("mcp__a", "custom_tool_call", "1 + 1")


def test_a_websocket_continues_from_its_latest_response_without_storage(client, turncheck_provider):
    turncheck_provider.script({"calls": [{"name": "read", "id": "call_a"}]})
    result = {"type": "function_call_output", "call_id": "call_a", "output": "empty"}
    with client.responses.connect() as connection:
        warm_up = receive_response(connection, input=[USER_MESSAGE], generate=False).response
        called = receive_response(connection, input=[], previous_response_id=warm_up.id).response
        assert (warm_up.output, called.output[0].call_id) == ([], "call_a")
        unanswered = receive_response(connection, input=[USER_MESSAGE], previous_response_id=called.id)
        assert (unanswered.status, "missing-result" in unanswered.error.message) == (400, True)
        assert receive_response(connection, input=[result], previous_response_id=called.id).response.output_text == "ok"
    with client.responses.connect() as connection:
        expired = receive_response(connection, input=[result], previous_response_id=called.id)
        assert expired.error.code == "previous_response_not_found"


def test_a_scripted_reply_can_have_quirks(turncheck_provider):
    turncheck_provider.script({"text": "hi", "quirks": ["repeated-finish"]})
    body = json.dumps({"model": "gpt-5.5", "messages": [USER_MESSAGE], "stream": True}).encode()
    with build_opener(ProxyHandler({})).open(Request(f"{turncheck_provider.url}/v1/chat/completions", body)) as reply:
        assert reply.read().count(b'"finish_reason":"stop"') == 2

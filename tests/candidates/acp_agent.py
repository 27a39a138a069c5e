"""Serves a session of `agent.py` over ACP: `acp_agent.py BASE_URL [FAULT]`. It starts its MCP server on stdio."""

import asyncio
import json
import sys
import uuid
from functools import partial
from itertools import count
from types import SimpleNamespace

import agent

base_url, fault = sys.argv[1], "".join(sys.argv[2:])
agent.TOOL_NAME = agent.TOOLS[0]["function"]["name"] = "mcp__turncheck__inspect_file"
sessions, turns, responses, request_ids = {}, {}, {}, count()


def write_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


async def call_tool(session_id, server, _name, arguments):
    request_id = next(request_ids)
    responses[request_id] = asyncio.get_running_loop().create_future()
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    params = {"sessionId": session_id, "toolCall": {"toolCallId": "call"}, "options": options}
    write_message(id=request_id, method="session/request_permission", params=params)
    if (await responses[request_id])["outcome"]["optionId"] != "allow_once":
        raise PermissionError("the user denied it")
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(server["command"], *server["args"], **pipes, limit=2**24)
    try:
        request = {"id": 1, "method": "tools/call", "params": {"name": "inspect_file", "arguments": arguments}}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        return json.loads(await process.stdout.readline())["result"]["content"][0]["text"]
    finally:
        process.kill()


async def build_result(method, params):
    if method == "initialize":
        return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
    session_id = params.get("sessionId") or str(uuid.uuid4())
    if method == "session/prompt":
        turns[session_id] = asyncio.current_task()
        try:
            await sessions[session_id](params["prompt"][0]["text"])
        except asyncio.CancelledError:
            return {"stopReason": "cancelled"}
        return {"stopReason": "end_turn"}
    tools = partial(call_tool, session_id, params["mcpServers"][0])
    context = SimpleNamespace(base_url=base_url, model="gpt-5.5", state_directory=params["cwd"], call_tool=tools)
    sessions[session_id] = agent.create_session(context, fault)
    return {"sessionId": session_id}


async def answer_request(message):
    try:
        write_message(id=message["id"], result=await build_result(message["method"], message["params"]))
    except Exception as error:
        write_message(id=message["id"], error={"code": -32603, "message": repr(error)})


async def serve_messages():
    async with asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.readline):
            if "result" in (message := json.loads(line)):
                responses.pop(message["id"]).set_result(message["result"])
            elif message["method"] == "session/cancel":
                turns[message["params"]["sessionId"]].cancel()
            else:
                tasks.create_task(answer_request(message))


asyncio.run(serve_messages())

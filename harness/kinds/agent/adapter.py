"""The transport for an adapter, which runs in a Python or Bun worker.

The worker's stdin and stdout carry JSON lines. Each line that the worker writes starts with a token, because the
adapter prints to the same pipe. turncheck sends the module to load, and then `open`, `send`, `cancel`, `close` and a
tool's `result`. The worker sends `loaded`, a `tool` call, and `done` for each `open` and `send`.
"""

import asyncio
import inspect
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from turncheck.harness import workers
from turncheck.harness.kinds.agent.process import API_KEY, AgentProcess, Sandbox, start_agent_process
from turncheck.harness.kinds.agent.transport import AgentError, SessionSettings, ToolProvider, Transport
from turncheck.harness.workers.candidates import build_candidate_error, parse_candidate, resolve_existing_file
from turncheck.harness.workers.codec import decode_json, encode_json
from turncheck.harness.workers.environments import build_bootstrap_command, find_project_environment
from turncheck.harness.workers.process import build_python_command
from turncheck.harness.workers.runners import LOAD_TIMEOUT_SECONDS
from turncheck.oracles.hosts.install import ensure_bun
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry

_PYTHON_WORKER = "turncheck.harness.workers.agent_worker"
_PYTHON_FUNCTION = "create_session"


def _get_adapter_name(candidate: str | Callable[..., Any]) -> str:
    """Return `candidate` as `file:function`. Each restart imports it in a new process."""
    if isinstance(candidate, str):
        return candidate
    if not inspect.isfunction(candidate) or "<" in candidate.__qualname__:
        raise TurncheckError(
            "an agent's adapter must be a module-level function, because it runs in its own process",
            "pass it by name, as in agent.py:create_session",
        )
    return f"{inspect.getfile(candidate)}:{candidate.__qualname__}"


class AdapterTransport(Transport):
    # Frameworks sleep before they retry a request, so other sessions fill that time.
    concurrency = 8
    settle_seconds = 0.01

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        options = sandbox.options
        language, self._module, name = parse_candidate(_get_adapter_name(options.candidate))
        self._spec: Entry = {"module": self._module, "name": name or _PYTHON_FUNCTION, "recording": options.recording}
        if language == "exec":
            raise TurncheckError("an agent cannot be an exec: command", "write an adapter, or acp:COMMAND")
        if language == "js":
            self._spec["module"] = str(resolve_existing_file(self._module, options.root))
            script = Path(workers.__file__).with_name("agent-worker.ts")
            self._command = [ensure_bun(), "run", "--no-install", "--no-env-file", str(script)]
            self._load_hint = "check that its packages are installed, and that Bun can import it"
        else:
            if self._module.endswith(".py"):
                resolve_existing_file(self._module, options.root)
            virtualenv = find_project_environment(options.root)
            self._spec |= {"path": [] if virtualenv else sys.path, "first": options.import_paths}
            self._command = (
                build_bootstrap_command(virtualenv, _PYTHON_WORKER, with_coverage=bool(options.recording))
                if virtualenv
                else build_python_command(_PYTHON_WORKER)
            )
            self._load_hint = (
                f"it is imported by the Python in {virtualenv or sys.prefix}, so install its packages there"
            )
        self._tools: dict[str, ToolProvider] = {}
        self._replies: dict[str, asyncio.Future[Entry]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def _send_message(self, **message: object) -> None:
        if self.process and not self.process.input.is_closing():
            self.process.input.write(encode_json(message) + b"\n")

    def _expect_reply(self, key: str) -> asyncio.Future[Entry]:
        reply = self._replies[key] = asyncio.get_running_loop().create_future()
        return reply

    async def _send_request(self, key: str, **message: object) -> None:
        self._send_message(session=key, **message)
        if "error" in (reply := await self._expect_reply(key)):
            raise AgentError(reply)

    async def _answer_tool_call(self, tools: ToolProvider, message: Entry) -> None:
        text, is_error = await tools.call_tool(str(message["name"]), message.get("arguments"))
        self._send_message(type="result", id=message["id"], text=text, isError=is_error)

    async def _read_messages(self, process: AgentProcess, token: bytes) -> None:
        while line := await process.output.readline():
            if not line.startswith(token):
                process.record_output(line)
            elif (message := decode_json(line.removeprefix(token)))["type"] != "tool":
                if (reply := self._replies.pop(message.get("session", ""), None)) and not reply.done():
                    reply.set_result(message)
            elif tools := self._tools.get(message["session"]):
                task = asyncio.create_task(self._answer_tool_call(tools, message))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def start_process(self) -> None:
        token = secrets.token_hex(12)
        self.process = process = await start_agent_process(self.sandbox, [*self._command, token])
        self._send_message(**self._spec)
        loaded = self._expect_reply("")
        self._tasks.add(asyncio.create_task(self._read_messages(process, token.encode())))
        events: list[asyncio.Future[Any]] = [loaded, process.exited]
        await asyncio.wait(events, timeout=LOAD_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if loaded.done():
            info = loaded.result()
        elif process.exited.done():
            info = {"error": f"{process.describe_exit()} while it loaded"}
        else:
            info = {"error": f"it did not load within {LOAD_TIMEOUT_SECONDS} s"}
        info["printed"] = process.get_output()
        if error := build_candidate_error(self._module, self._spec["name"], self._load_hint, info):
            raise error

    async def stop_process(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()
        await super().stop_process()

    async def open_session(self, session: SessionSettings) -> None:
        self._tools[session.key] = session.tools
        context = {
            "base_url": self.sandbox.server.get_base_url(session.key, str(self.sandbox.options.lane)),
            "api_key": API_KEY,
            "model": session.model,
            "session_id": session.key,
            "state_directory": str(session.state_directory),
        }
        await self._send_request(session.key, type="open", context=context)

    async def send_prompt(self, key: str, prompt: str) -> None:
        await self._send_request(key, type="send", prompt=prompt)

    async def cancel_turn(self, key: str) -> None:
        self._send_message(type="cancel", session=key)

    async def close_session(self, key: str) -> None:
        self._tools.pop(key, None)
        self._send_message(type="close", session=key)

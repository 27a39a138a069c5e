"""The process of a Python agent adapter. `kinds/agent/adapter.py` describes the messages that it exchanges."""

import asyncio
import inspect
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from turncheck.harness.workers.job_execution import serialize_exception
from turncheck.harness.workers.loading import list_public_functions, load_module

#: Before a cancel, the agent gets this many event loop iterations to process the data that it has received.
_SETTLE_ITERATIONS = 50
#: A framework normally cancels its own tool tasks. Any that remain are cancelled after this delay.
_TOOL_CANCEL_DELAY_SECONDS = 0.05
_MAX_ERROR_LENGTH = 1000


class ToolError(Exception):
    """A tool call failed, as the script specifies."""


@dataclass(frozen=True)
class SessionContext:
    base_url: str
    api_key: str
    model: str
    session_id: str
    state_directory: str
    call_tool: Callable[[str, Any], Awaitable[str]]


async def _resolve_value(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


class AgentWorker:
    def __init__(self, token: str) -> None:
        self._token = token.encode()
        # Duplicate the descriptors, because user code may read stdin or replace stdout.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._call_ids = count()
        self._tool_calls: dict[int, tuple[str, Future[str]]] = {}
        self._send_functions: dict[str, Callable[[str], Any]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._save_coverage: Callable[[], None] = lambda: None

    def _emit_message(self, **message: object) -> None:
        self._output.write(b"\n" + self._token + json.dumps(message, default=str).encode() + b"\n")
        self._output.flush()

    async def _call_tool(self, session_id: str, name: str, arguments: Any) -> str:
        # A framework may run a tool on another thread's event loop.
        call_id, future = next(self._call_ids), Future[str]()
        self._tool_calls[call_id] = session_id, future
        self._emit_message(type="tool", session=session_id, id=call_id, name=name, arguments=arguments)
        try:
            return await asyncio.wrap_future(future)
        finally:
            del self._tool_calls[call_id]

    def _complete_tool_call(self, message: dict[str, Any]) -> None:
        if (call := self._tool_calls.get(message["id"])) and call[1].set_running_or_notify_cancel():
            if message["isError"]:
                call[1].set_exception(ToolError(message["text"]))
            else:
                call[1].set_result(message["text"])

    async def _open_session(self, message: dict[str, Any]) -> None:
        context = SessionContext(**message["context"], call_tool=partial(self._call_tool, message["session"]))
        if not callable(send := await _resolve_value(self._create_session(context))):
            raise TypeError(f"it returned {type(send).__name__}, and must return the function send(prompt)")
        self._send_functions[message["session"]] = send

    async def _run_request(self, message: dict[str, Any]) -> None:
        outcome: dict[str, str] = {}
        try:
            if message["type"] == "open":
                await self._open_session(message)
            else:
                await _resolve_value(self._send_functions[message["session"]](message["prompt"]))
        except BaseException as error:
            outcome = serialize_exception(error)
            outcome["error"] = outcome["error"][:_MAX_ERROR_LENGTH]
        self._save_coverage()
        self._emit_message(type="done", session=message["session"], **outcome)

    async def _cancel_turn(self, session_id: str, task: asyncio.Task[None]) -> None:
        for _ in range(_SETTLE_ITERATIONS):
            await asyncio.sleep(0)
        futures = [future for owner, future in [*self._tool_calls.values()] if owner == session_id]
        task.cancel()
        await asyncio.sleep(_TOOL_CANCEL_DELAY_SECONDS)
        for future in futures:
            future.cancel()

    def _dispatch_message(self, message: dict[str, Any]) -> None:
        session_id = message["session"]
        if message["type"] in ("open", "send"):
            self._tasks[session_id] = asyncio.create_task(self._run_request(message))
        elif message["type"] == "cancel":
            self._tasks[f"cancel {session_id}"] = asyncio.create_task(
                self._cancel_turn(session_id, self._tasks[session_id])
            )
        else:
            self._send_functions.pop(session_id, None)
            self._tasks.pop(session_id, None)
            self._tasks.pop(f"cancel {session_id}", None)

    def _read_messages(self, loop: asyncio.AbstractEventLoop) -> None:
        for line in self._input:
            if (message := json.loads(line))["type"] == "result":
                self._complete_tool_call(message)
            else:
                loop.call_soon_threadsafe(self._dispatch_message, message)
        os._exit(0)

    def _load_adapter(self, spec: dict[str, Any]) -> dict[str, Any]:
        if spec["recording"]:
            from turncheck.harness.workers.coverage_recorder import CoverageRecorder

            recorder = CoverageRecorder(spec["recording"])
            recorder.start_recording()
            self._save_coverage = recorder.save_new_lines
        sys.path += [directory for directory in spec["path"] if directory not in sys.path]
        sys.path[:0] = spec["first"]
        module = load_module(spec["module"], Path.cwd())
        self._create_session: Any = module
        for name in spec["name"].split("."):
            self._create_session = getattr(self._create_session, name, None)
        return {} if callable(self._create_session) else {"functions": list_public_functions(module)}

    def serve_messages(self) -> None:
        try:
            info = self._load_adapter(json.loads(self._input.readline()))
        except (Exception, SystemExit) as error:
            info = {**serialize_exception(error)}
        self._emit_message(type="loaded", **info)
        loop = asyncio.new_event_loop()
        threading.Thread(target=self._read_messages, args=(loop,), daemon=True).start()
        loop.run_forever()


def main() -> None:
    AgentWorker(sys.argv.pop()).serve_messages()


if __name__ == "__main__":
    main()

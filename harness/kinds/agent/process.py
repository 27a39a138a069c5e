"""An agent's isolated process, and the directories and environment that persist across its restarts."""

import asyncio
import os
import shutil
import socket
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import Any

from turncheck.harness.kinds.agent.server import DEFAULT_KEY, AgentServer
from turncheck.harness.kinds.options import IsolatedOptions
from turncheck.harness.mock_server.incoming_requests import MAX_BODY_BYTES
from turncheck.harness.workers import isolation
from turncheck.harness.workers.process import INSPECTOR_LINES
from turncheck.harness.workers.scratch_home import build_isolated_environment, create_code_cache, resolve_home_directory
from turncheck.harness.workers.watchdog import DETACH_OPTIONS, create_scratch_directory, watch_process
from turncheck.strategies.errors import TurncheckError

API_KEY = "turncheck-placeholder-key"
#: The variables from which the official SDKs and the coding agents read each lane's URL and key.
_PROVIDER_VARIABLES = {
    "chat": ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "google": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
}
_OUTPUT_LINE_COUNT, _MAX_OUTPUT_LINE_LENGTH = 12, 400
_STOP_TIMEOUT_SECONDS = 5


class Sandbox:
    def __init__(self, options: IsolatedOptions, server: AgentServer, stack: ExitStack) -> None:
        """Create a scratch directory with a copy of `options.home`. It is removed when `stack` closes."""
        self.options, self.server = options, server
        isolation.print_warning_once()
        self.directory = stack.enter_context(create_scratch_directory("turncheck-home-"))
        self.home_directory = self.directory / "home"
        self.environment = build_isolated_environment(self.directory) | options.variables
        code_cache = create_code_cache()
        # The project is read-only, so Python would otherwise compile a framework again at each restart.
        self.environment |= {"PYTHONPYCACHEPREFIX": str(code_cache), "PYTHONHASHSEED": "0"}
        for lane, (url_variable, key_variable) in _PROVIDER_VARIABLES.items():
            self.environment |= {url_variable: server.get_base_url(DEFAULT_KEY, lane), key_variable: API_KEY}
        self.writable_directories = [self.directory, code_cache]
        self.writable_directories += [Path(options.recording["folder"])] if options.recording else []
        if home := resolve_home_directory(options.home, options.root):
            shutil.copytree(home, self.home_directory, copy_function=self._copy_home_file, dirs_exist_ok=True)

    def expand_placeholders(self, text: str) -> str:
        return text.replace("{base_url}", self.server.get_base_url(DEFAULT_KEY, str(self.options.lane)))

    def _copy_home_file(self, source: str, destination: str) -> None:
        # Latin-1 maps each byte to one character, so a file in any ASCII-compatible encoding is preserved.
        text = Path(source).read_bytes().decode("latin-1")
        Path(destination).write_bytes(self.expand_placeholders(text).encode("latin-1"))
        shutil.copymode(source, destination)


class AgentProcess:
    def __init__(self, child: asyncio.subprocess.Process, resources: AsyncExitStack) -> None:
        assert child.stdin and child.stdout and child.stderr
        self._child, self._resources = child, resources
        self.input, self.output = child.stdin, child.stdout
        self._output_lines: deque[bytes] = deque(maxlen=_OUTPUT_LINE_COUNT)
        #: Whether the process has completed a turn, and so has loaded its modules.
        self.is_warm = False
        self.session_count = 0
        #: Completes when the process has exited.
        self.exited = asyncio.create_task(self._wait_for_exit(asyncio.create_task(self._read_errors(child.stderr))))

    async def _read_errors(self, stream: asyncio.StreamReader) -> None:
        while line := await stream.readline():
            self.record_output(line)

    async def _wait_for_exit(self, error_reader: asyncio.Task[None]) -> None:
        await self._child.wait()
        # A grandchild process may keep the pipe open.
        await asyncio.wait([error_reader], timeout=0.2)

    def record_output(self, line: bytes) -> None:
        if line.strip() and not line.startswith(INSPECTOR_LINES):
            self._output_lines.append(line[:_MAX_OUTPUT_LINE_LENGTH].rstrip())

    def get_output(self) -> str:
        return b"\n".join(self._output_lines).decode(errors="replace")

    def describe_exit(self) -> str:
        return f"its process ended with status {self._child.returncode}"

    async def kill(self) -> None:
        if "processes" in isolation.detect_features():
            # The launcher then sends SIGKILL to the whole namespace, and exits once that is empty.
            with suppress(ProcessLookupError):
                self._child.terminate()
            await asyncio.wait([self.exited], timeout=_STOP_TIMEOUT_SECONDS)
        await self._resources.aclose()
        await asyncio.wait([self.exited], timeout=_STOP_TIMEOUT_SECONDS)
        self.input.close()


async def _spawn_isolated(
    command: str | Sequence[str], writable_directories: Sequence[Path], **options: Any
) -> asyncio.subprocess.Process:
    """Start `command`, in the system's shell if it is a string."""
    if isinstance(command, str):
        if sys.platform == "win32":
            # As an argument, its quotes would be escaped with backslashes, which cmd does not understand.
            return await asyncio.create_subprocess_shell(command, **options)
        command = ["/bin/sh", "-c", command]
    return await asyncio.create_subprocess_exec(*isolation.isolate_command(command, writable_directories), **options)


async def start_agent_process(
    sandbox: Sandbox, command: str | Sequence[str], variables: Mapping[str, str] = {}
) -> AgentProcess:
    """Start `command` in the project directory, isolated, with `sandbox.server` as the only address that it reaches."""
    environment, descriptors = {**sandbox.environment, **variables}, []
    async with AsyncExitStack() as stack:
        if has_own_network := "network" in isolation.detect_features():
            channel, launcher_channel = map(stack.enter_context, socket.socketpair())
            descriptors.append(launcher_channel.fileno())
            environment[isolation.LISTENER_VARIABLE] = f"{launcher_channel.fileno()}:{sandbox.server.port}"
        try:
            child = await _spawn_isolated(
                command,
                sandbox.writable_directories,
                cwd=sandbox.options.root,
                env=environment,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                limit=MAX_BODY_BYTES,
                pass_fds=descriptors,
                **DETACH_OPTIONS,
            )
        except OSError as error:
            program = "the shell" if isinstance(command, str) else command[0]
            raise TurncheckError(f"cannot start {program}: {error.strerror}") from None
        stack.enter_context(watch_process(child.pid))
        if sys.platform == "linux" and has_own_network:
            launcher_channel.close()
            for descriptor in (await asyncio.to_thread(socket.recv_fds, channel, 1, 1))[1]:
                os.set_inheritable(descriptor, False)
                await stack.enter_async_context(sandbox.server.serve_listener(socket.socket(fileno=descriptor)))
        return AgentProcess(child, stack.pop_all())

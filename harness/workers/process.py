"""A child process with a file-based mailbox.

Jobs and replies are files in a private directory, and the pipes carry only their tickets. A large payload therefore
cannot block a pipe, and the child's output cannot be mistaken for a reply.
"""

import os
import secrets
import struct
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from turncheck.harness.workers.isolation import isolate_command, stop_isolated_process
from turncheck.harness.workers.watchdog import SCRATCH_VARIABLE, create_scratch_directory, spawn_child_process
from turncheck.strategies.errors import TurncheckError

#: Bun's messages about the inspector that `--coverage` opens. They must not be reported as candidate output.
INSPECTOR_LINES = (
    b"Debugger listening on ws://127.0.0.1:",
    b"Debugger attached",
    b"For help, see: https://nodejs.org",
)
#: The layout of a worker's progress file: its ticket, case index, step count and activity.
_MARK = struct.Struct("iii116s")


class ProcessExitedError(Exception):
    """The process exited before it replied."""


def build_python_command(module: str) -> list[str]:
    # -P keeps the user's directory off `sys.path` until turncheck's imports are complete.
    return [sys.executable, "-P", "-X", "utf8", "-m", module]


class WorkerProcess:
    """A worker's child process. Ticket 0 is `initial_job`."""

    def __init__(
        self,
        command: Sequence[str],
        initial_job: bytes,
        cwd: Path,
        env: Mapping[str, str] | None = None,
        writable_directories: Sequence[Path] | None = None,
    ) -> None:
        """Start `command` with `initial_job` as ticket 0.

        If `writable_directories` is not None, isolate the process, with write access only to those directories and to
        its mailbox.
        """
        self._token = secrets.token_hex(12)
        self._signals: SimpleQueue[bool] = SimpleQueue()
        self._output_lines: deque[bytes] = deque(maxlen=12)
        self._sent_count = self.received_count = 0
        with ExitStack() as stack:
            self._directory = stack.enter_context(create_scratch_directory())
            (self._directory / "mark").write_bytes(_MARK.pack(0, -1, 0, b""))
            (self._directory / "0.job").write_bytes(initial_job)
            if writable_directories is not None:
                command = isolate_command(command, [self._directory, *writable_directories])
            child = spawn_child_process(
                [*command, str(self._directory), self._token],
                cwd=cwd,
                env={**(os.environ if env is None else env), SCRATCH_VARIABLE: str(self._directory)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            try:
                self._child = stack.enter_context(child)
            except OSError as error:
                raise TurncheckError(f"cannot start {command[0]}: {error.strerror}") from None
            if writable_directories is not None:
                stack.callback(stop_isolated_process, self._child)
            self._resources = stack.pop_all()
        threading.Thread(target=self._read_output, daemon=True).start()

    def _read_output(self) -> None:
        assert self._child.stdout is not None
        token = self._token.encode()
        with self._child.stdout as output:
            while line := output.readline(65536):
                if token in line:
                    self._signals.put(True)
                elif line.strip() and not line.startswith(INSPECTOR_LINES):
                    self._output_lines.append(line[:400])
        self._signals.put(False)

    def send_job(self, job: bytes, function: str = "call") -> int:
        assert self._child.stdin is not None
        self._sent_count += 1
        (self._directory / f"{self._sent_count}.job").write_bytes(job)
        # If the process has exited, `receive_reply` reports it.
        with suppress(OSError):
            self._child.stdin.write(f"{self._sent_count} {function}\n".encode())
            self._child.stdin.flush()
        return self._sent_count

    def receive_reply(self, timeout: float) -> bytes | None:
        """Return the next reply, or None if none arrives within `timeout` seconds."""
        try:
            has_reply = self._signals.get(timeout=timeout)
        except Empty:
            # A grandchild process may keep the pipe open after the child has exited.
            if self._child.poll() is None:
                return None
            has_reply = (self._directory / f"{self.received_count}.reply").exists()
        if not has_reply:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(1)
            raise ProcessExitedError(f"its process ended with status {self._child.returncode}")
        reply = self._directory / f"{self.received_count}.reply"
        data = reply.read_bytes()
        for path in (reply, reply.with_suffix(".job")):
            # On Windows a virus scanner may have the file open. It is then removed with the directory.
            with suppress(PermissionError):
                path.unlink()
        self.received_count += 1
        return data

    def read_progress(self) -> tuple[int, int]:
        """Return the index of the running case in the oldest pending job (-1 if none), and the step count."""
        ticket, index, step_count, _ = _MARK.unpack((self._directory / "mark").read_bytes())
        return index if ticket == self.received_count else -1, step_count

    def read_activity(self) -> str:
        """Return the activity in the worker's progress file, such as "its context handler", or an empty string."""
        text: bytes = _MARK.unpack((self._directory / "mark").read_bytes())[-1]
        return text.rstrip(b"\0").decode(errors="replace")

    def get_output(self) -> str:
        return b"".join(list(self._output_lines)).decode(errors="replace").strip()

    def close(self) -> None:
        assert self._child.stdin is not None
        self._resources.close()
        with suppress(OSError):
            self._child.stdin.close()

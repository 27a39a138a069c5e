"""Child processes and scratch directories that are cleaned up even if turncheck is killed.

A watchdog process reads the current resource list from a pipe, and cleans up those resources when the pipe closes. It
runs only while there are resources to watch. On Windows it watches only directories, and job objects end the processes.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from turncheck.harness.workers import cleanup

#: The environment variable for the parent of a worker's scratch directories, which is removed with the worker.
SCRATCH_VARIABLE = "TURNCHECK_SCRATCH"

#: Options that keep Ctrl-C from reaching a child process, where it would be reported as a crash. Such a process must
#: be passed to `watch_process`: on Windows it starts suspended, so that it cannot spawn a child outside its job.
DETACH_OPTIONS: dict[str, Any]
#: The watchdog must also survive when the terminal is closed.
_WATCHDOG_OPTIONS: dict[str, Any]
if sys.platform == "win32":
    _CREATE_SUSPENDED = 0x4
    DETACH_OPTIONS = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED}
    _WATCHDOG_OPTIONS = {"creationflags": subprocess.DETACHED_PROCESS}
else:
    DETACH_OPTIONS = _WATCHDOG_OPTIONS = {"start_new_session": True}

#: A directory path, or a process id and creation time.
_WatchedResource = str | tuple[int, float]


class _Watchdog:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._watched: list[_WatchedResource] = []
        self._hold_count = 0
        self._process: subprocess.Popen[bytes] | None = None

    def add_resource(self, resource: _WatchedResource) -> None:
        with self._lock:
            self._watched.append(resource)
            self._sync_process()

    def discard_resource(self, resource: _WatchedResource) -> None:
        with self._lock:
            if resource in self._watched:
                self._watched.remove(resource)
                self._sync_process()

    def adjust_hold_count(self, delta: int) -> None:
        with self._lock:
            self._hold_count += delta
            self._sync_process()

    def ensure_started(self) -> None:
        """Start the watchdog process now. It ends at the next update unless it has a resource or a hold."""
        with self._lock, suppress(OSError):
            self._process = self._process or self._start_process()

    def reset_after_fork(self) -> None:
        """Close the inherited pipe and clear the parent's resource list in a forked child."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._lock, self._watched, self._process = threading.RLock(), [], None

    def _sync_process(self) -> None:
        if self._process and (self._process.poll() is not None or not (self._watched or self._hold_count)):
            old_process, self._process = self._process, None
            with old_process:
                old_process.kill()
        # A check can continue without a watchdog, and the next update retries the start.
        with suppress(OSError):
            if self._watched:
                self.ensure_started()
            if self._process and self._process.stdin:
                self._process.stdin.write(json.dumps(self._watched).encode() + b"\n")

    @staticmethod
    def _start_process() -> "subprocess.Popen[bytes]":
        import psutil

        # On Windows, a virtualenv's python.exe is only a launcher for the base executable.
        python = getattr(sys, "_base_executable", sys.executable) if sys.platform == "win32" else sys.executable
        return subprocess.Popen(
            [python, "-I", "-S", cleanup.__file__, str(Path(psutil.__file__).parents[1])],
            bufsize=0,
            cwd=Path(python).anchor or None,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **_WATCHDOG_OPTIONS,
        )


_watchdog = _Watchdog()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_watchdog.reset_after_fork)


@contextmanager
def keep_watchdog_alive() -> Iterator[None]:
    """Return a context manager that keeps a started watchdog process running, even with no resources to watch."""
    _watchdog.adjust_hold_count(1)
    try:
        yield
    finally:
        _watchdog.adjust_hold_count(-1)


@contextmanager
def create_scratch_directory(prefix: str = "turncheck-") -> Iterator[Path]:
    """Yield a private temporary directory, and remove it on exit."""
    directory = os.path.realpath(tempfile.mkdtemp(prefix=prefix, dir=os.environ.get(SCRATCH_VARIABLE) or None))
    try:
        _watchdog.add_resource(directory)
        yield Path(directory)
    finally:
        cleanup.remove_directory(directory)
        _watchdog.discard_resource(directory)


@contextmanager
def watch_process(pid: int) -> Iterator[None]:
    """Kill the child process `pid`, which was started with `DETACH_OPTIONS`, and its descendants on exit."""
    # Imported lazily, because every command loads this module and few need psutil at startup.
    import psutil

    if sys.platform == "win32":
        from turncheck.harness.workers.job_object import assign_to_job

        with assign_to_job(pid):
            psutil.Process(pid).resume()
            yield
        return
    identity = pid, 0.0
    try:
        with suppress(psutil.Error):
            identity = pid, psutil.Process(pid).create_time()
        _watchdog.add_resource(identity)
        yield
    finally:
        cleanup.kill_process_tree(*identity)
        _watchdog.discard_resource(identity)


@contextmanager
def spawn_child_process(command: str | Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Yield a `Popen` for `command`, and kill it and its descendants on exit."""
    with keep_watchdog_alive():
        # The child would otherwise be unwatched while psutil is imported and the watchdog is started.
        _watchdog.ensure_started()
        process = subprocess.Popen(command, **options, **DETACH_OPTIONS)
        try:
            with watch_process(process.pid):
                yield process
        finally:
            process.kill()
            process.wait()

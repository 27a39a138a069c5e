"""A fork server for the CLI. Importing turncheck takes longer than most commands that the tests run.

The server imports it once, and forks for each command. So a command still has its own process, streams, environment,
signal handlers and module state.
"""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

_PRELOADED_COMMANDS = ("check", "export", "fuzz", "init", "lint", "merge", "replay", "rules", "show", "shrink")
_TIMEOUT_SECONDS = 200


def _select_interpreter_settings(environment):
    """Return the variables in `environment` that Python reads only at startup."""
    return {name: value for name, value in environment.items() if name.startswith(("PYTHON", "LANG", "LC_"))}


class CliServer:
    def __init__(self, environment):
        self._environment = environment
        self._socket = None

    def _start_server(self):
        self._socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(_TIMEOUT_SECONDS)
        with server_socket:
            # Python configures sys.stdout at startup, so the server needs pipes as its commands do.
            streams = {"stdin": server_socket, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self._process = subprocess.Popen([sys.executable, __file__], env=self._environment, **streams)
        assert self._socket.recv(32), self._process.communicate()[0].decode()

    def run_command(self, arguments, input_bytes, environment, directory):
        """Return `(exit_status, stdout, stderr)` of `python -m turncheck` with `arguments`."""
        settings = _select_interpreter_settings(environment)
        if sys.platform != "linux" or settings != _select_interpreter_settings(self._environment):
            command = [sys.executable, "-m", "turncheck", *arguments]
            options = {"env": environment, "cwd": directory, "timeout": _TIMEOUT_SECONDS}
            completed = subprocess.run(command, input=input_bytes, capture_output=True, **options)
            return completed.returncode, completed.stdout, completed.stderr
        if not self._socket:
            self._start_server()
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        child_descriptors = [stdin[0], stdout[1], stderr[1]]
        socket.send_fds(self._socket, [json.dumps([arguments, environment, directory]).encode()], child_descriptors)
        for descriptor in child_descriptors:
            os.close(descriptor)
        process_id = int(self._socket.recv(32))
        with ThreadPoolExecutor(3) as executor:
            executor.submit(_write_pipe, stdin[1], input_bytes)
            outputs = executor.map(_read_pipe, (stdout[0], stderr[0]))
            try:
                return int(self._socket.recv(32)), *outputs
            except (TimeoutError, KeyboardInterrupt):
                os.kill(process_id, signal.SIGKILL)
                self._socket.recv(32)
                raise

    def close(self):
        """Stop the server process, if it is running. The next `run_command` call restarts it."""
        if self._socket:
            self._socket.close()
            self._process.communicate()
            self._socket = None


def _write_pipe(descriptor, data):
    with suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as pipe:
        pipe.write(data)


def _read_pipe(descriptor):
    with os.fdopen(descriptor, "rb") as pipe:
        return pipe.read()


def _run_forked_command(request, descriptors):
    arguments, environment, directory = json.loads(request)
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[0], sys.argv[1:], tempfile.tempdir = directory, arguments, None
    try:
        import_module("turncheck.__main__")
    except SystemExit as exit_request:
        return exit_request.code


def serve_commands():
    # With PYTHONDONTWRITEBYTECODE, an editable install would be compiled again in every process of every test.
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    for name in _PRELOADED_COMMANDS:
        import_module(f"turncheck.harness.cli.{name}")
    kinds = import_module("turncheck.harness.kinds")
    for name in kinds.KINDS:
        kinds.get_kind_class(name)
    import_module("draw_cache").install_draw_cache()
    sys.dont_write_bytecode = setting
    gc.freeze()
    connection = socket.socket(fileno=os.dup(0))
    connection.send(b"ready")
    while (message := socket.recv_fds(connection, 1 << 20, 3))[0]:
        request, descriptors, *_ = message
        if not (process_id := os.fork()):
            status = 1
            try:
                connection.close()
                status = _run_forked_command(request, descriptors)
                atexit._run_exitfuncs()
                sys.stdout.flush()
            except BaseException:
                traceback.print_exc()
            os._exit(status)
        for descriptor in descriptors:
            os.close(descriptor)
        connection.send(b"%d" % process_id)
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))


if __name__ == "__main__":
    serve_commands()

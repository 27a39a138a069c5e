"""The address of the proxy under test, and its process if `--start` is given."""

import re
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from os import SEEK_END
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import urlsplit

import psutil

from turncheck.harness.kinds.proxy.headers import Headers
from turncheck.harness.kinds.proxy.options import ProxyOptions
from turncheck.harness.workers.loading import build_environment
from turncheck.harness.workers.watchdog import create_scratch_directory, spawn_child_process
from turncheck.strategies.errors import TurncheckError

_START_TIMEOUT_SECONDS, _STOP_TIMEOUT_SECONDS = 60, 5
#: The variables from which SDKs and proxies read a provider's credentials. The proxy's own keys have other names.
_PROVIDER_CREDENTIAL = re.compile(
    r"(ANTHROPIC|AZURE|CEREBRAS|CLAUDE|COHERE|DASHSCOPE|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE|GROQ|MINIMAX|MISTRAL|MOONSHOT"
    r"|OPENAI|OPENROUTER|PERPLEXITY|TOGETHER|XAI|ZAI)\w*_(API_KEY|O?AUTH_TOKEN)|AWS_BEARER_TOKEN_BEDROCK",
    re.IGNORECASE,
)
_PLACEHOLDER_KEY = "turncheck"
#: More is read than is shown, so that a header's value at the start of the shown part is whole, and is redacted.
_MAX_OUTPUT_LENGTH, _MAX_READ_BYTES = 1000, 100_000


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class ProxyProcess:
    def __init__(self, options: ProxyOptions, upstream_url: str, headers: Headers, stack: ExitStack) -> None:
        self._check, self._headers = options, headers
        port = str(_find_free_port())

        def expand_placeholders(text: str) -> str:
            return text.replace("{upstream}", upstream_url).replace("{port}", port)

        self.url = expand_placeholders(options.label).rstrip("/")
        try:
            parts = urlsplit(self.url)
            self._address = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError as error:
            raise TurncheckError(f"{options.label} is not a URL: {error}") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise TurncheckError(
                f"a proxy is named by its URL, and {options.label} is not one", "write it like http://127.0.0.1:8080/v1"
            )
        self._command = options.start and expand_placeholders(options.start)
        inherited = build_environment(options.import_paths)
        self._environment = {
            **inherited,
            # A route that does not point at the local provider must not spend the user's quota.
            **dict.fromkeys(filter(_PROVIDER_CREDENTIAL.fullmatch, inherited), _PLACEHOLDER_KEY),
            **options.variables,
            "TURNCHECK_UPSTREAM": upstream_url,
            "TURNCHECK_PORT": str(self._address[1]),
        }
        self._state_stack = stack.enter_context(ExitStack())
        self._process_stack = stack.enter_context(ExitStack())
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        #: The last output of the process that `restart_if_down` has replaced.
        self.exit_output = ""
        if self._command and self.is_listening():
            raise TurncheckError(
                f"port {self._address[1]} is already in use, so --start cannot run the proxy at {self.url}",
                "stop the process that listens there, or write {port} in the URL and in --start",
            )
        self.start_process()

    def is_listening(self) -> bool:
        try:
            socket.create_connection(self._address, 1).close()
        except OSError:
            return False
        return True

    def _stop_process(self) -> None:
        """Stop the proxy process, and wait up to `_STOP_TIMEOUT_SECONDS` for its port to close."""
        self._process_stack.close()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while self._process and self.is_listening() and time.monotonic() < deadline:
            time.sleep(0.01)

    def start_process(self) -> None:
        """Start or restart the proxy with an empty state directory. Do nothing if `--start` is not given."""
        if self._command:
            self._stop_process()
            self._state_stack.close()
            self._environment["TURNCHECK_STATE"] = str(self._state_stack.enter_context(create_scratch_directory()))
            self._spawn_process()

    def restart_gracefully(self) -> None:
        """Ask the proxy to terminate, so that it can save its state, and start it again on the same state directory."""
        assert self._process is not None
        with suppress(psutil.Error):
            leader = psutil.Process(self._process.pid)
            processes = [leader, *leader.children(recursive=True)]
            for process in processes:
                with suppress(psutil.Error):
                    process.terminate()
            deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
            while any(map(_is_alive, processes)) and time.monotonic() < deadline:
                time.sleep(0.01)
        self._stop_process()
        self._spawn_process()

    def _spawn_process(self) -> None:
        assert self._command
        # The proxy appends to the file, so reading it does not move the position of its writes.
        log = self._log = self._process_stack.enter_context(TemporaryFile("a+b"))  # noqa: SIM115
        proxy = spawn_child_process(
            self._command,
            shell=True,
            cwd=self._check.root,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        process = self._process = self._process_stack.enter_context(proxy)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self.is_listening():
            if process.poll() is not None or time.monotonic() > deadline:
                raise TurncheckError(
                    f"the proxy did not start listening at {self.url}\n{self._read_output()}".strip(),
                    "check the --start command and the URL's port",
                )
            time.sleep(0.03)

    def _read_output(self) -> str:
        """Return the end of what the proxy's process has printed, without the values of headers."""
        assert self._log
        self._log.seek(max(0, self._log.seek(0, SEEK_END) - _MAX_READ_BYTES))
        return self._headers.redact_text(self._log.read().decode(errors="replace"))[-_MAX_OUTPUT_LENGTH:].strip()

    def restart_if_down(self) -> bool:
        """Restart the proxy if it is not listening. Return True if it was restarted."""
        if self.is_listening():
            return False
        if not self._command:
            raise TurncheckError(f"the proxy at {self.url} is down", "start it, or pass --start COMMAND")
        self.exit_output = self._read_output()
        self.start_process()
        return True

"""Wraps an `exec:` candidate, a command that uses the JSON lines protocol, as a Python function."""

import json
import os
import subprocess
from itertools import count
from typing import Any

PROTOCOL_VERSION = 1


class CommandError(Exception):
    """The command returned an error."""

    #: The exception's type and traceback belong to turncheck, so they are omitted from the report.
    is_relayed = True


class Command:
    def __init__(self, command: str, handshake: dict[str, Any], env: dict[str, str]) -> None:
        self._process = subprocess.Popen(command, shell=True, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ids = count(1)
        try:
            self._send_request({"turncheck": PROTOCOL_VERSION, **handshake}, "turncheck")
        except EOFError:
            raise CommandError(f"it ended with status {self._process.wait()} before it answered the greeting") from None

    def _send_request(self, request: dict[str, Any], key: str) -> dict[str, Any]:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        except OSError:
            raise EOFError from None
        for line in self._process.stdout:
            try:
                reply = json.loads(line)
            except ValueError:
                continue
            # Any other line is the command's log output.
            if isinstance(reply, dict) and reply.get(key) == request[key]:
                return reply
        raise EOFError

    def __call__(self, *args: Any) -> Any:
        try:
            reply = self._send_request({"id": next(self._ids), "args": args}, "id")
        except EOFError:
            # Exit the worker too, so that both processes are restarted together.
            os._exit(self._process.wait() or 1)
        if "error" in reply:
            raise CommandError(reply["error"])
        return reply.get("result")

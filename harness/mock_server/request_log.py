"""The `--log` file: one JSON line per request that the model received, readable by `show` and `lint`."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry

#: A search makes thousands of requests per second, so an unbounded log could fill the disk.
MAX_LOG_BYTES = 1024**3
#: A log reader identifies the lane of a request by its URL.
_PATHS = {
    "responses": "/v1/responses",
    "codex": "/codex/responses",
    "chat": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "google": "/v1beta/models/{model}:generateContent",
    "bedrock": "/model/{model}/converse",
}


_open_logs: set["RequestLog"] = set()


class RequestLog:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lock = file, threading.Lock()

    def append_request(
        self, lane: str, body: Entry, status: int = 200, *, model: str = "", **extra_fields: object
    ) -> None:
        """Append one log line with `body` and `extra_fields`. `model` is for lanes whose bodies have no model field."""
        path = _PATHS[lane].format(model=model or body.get("model") or body.get("modelId") or "unknown")
        line = json.dumps({"url": path, "status": status, "body": body, **extra_fields}).encode() + b"\n"
        with self._lock:
            if not self._file.closed and self._file.tell() < MAX_LOG_BYTES:
                self._file.write(line)

    def close(self) -> None:
        with self._lock:
            self._file.close()


def close_logs() -> None:
    """Close every open log of this process, so that no later request is written."""
    while _open_logs:
        _open_logs.pop().close()


def _open_log_file(path: Path, mode: str) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Unbuffered, so that lines from several processes do not interleave.
        return path.open("ab" if mode == "append" else "wb", buffering=0)
    except OSError as error:
        raise TurncheckError(f"cannot write the log {path}: {error.strerror}", "pass another file to --log") from None


def truncate_log(path: Path) -> None:
    """Create or truncate the log at `path` at the start of a run. Each process then appends to it."""
    _open_log_file(path, "empty").close()


@contextmanager
def open_request_log(path: Path) -> Iterator[RequestLog]:
    with _open_log_file(path, "append") as file:
        _open_logs.add(log := RequestLog(file))
        try:
            yield log
        finally:
            _open_logs.discard(log)

"""Parser for the JSON values in a file: a single document, JSON Lines or a cassette."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

from pydantic_core import from_json

from turncheck.reports.reading import MAX_BYTES, MAX_DEPTH, check_depth
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Json

_INVALID_JSON = object()
SUPPORTED_FORMATS_HINT = (
    "turncheck reads sessions of OMP, Pi, Codex, Claude Code and Gemini CLI, OpenCode exports, request bodies, logs of "
    "them, HAR files and VCR cassettes, each plain or in gzip"
)
_CASSETTE = re.compile(rb"^(?:\xef\xbb\xbf)?(?:(?:http_)?interactions:|requests:\r?\n- )", re.MULTILINE)
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
#: The start of JSON in UTF-16 or UTF-32, with or without a byte order mark.
_WIDE_TEXT_START = re.compile(rb"\xff\xfe|\xfe\xff|\0{0,3}[\[{]\0")
#: `opencode export` prints this before the document, and it is in the file if standard error was redirected too.
_EXPORT_PROGRESS = re.compile(rb"\AExporting session: \w+")
_GZIP_MAGIC = b"\x1f\x8b"


class InvalidJsonError(TurncheckError):
    """A file, or one of its lines, is not valid JSON."""


@contextmanager
def open_input(path: Path | None) -> Iterator[BinaryIO]:
    """Yield the content of `path`, or of standard input if that is None, decompressed if it is in gzip format."""
    with path.open("rb") if path else nullcontext(cast(io.BufferedReader, sys.stdin.buffer)) as file:
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(_GZIP_MAGIC) else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise TurncheckError(
                f"{path or 'standard input'} is a damaged gzip file: {error}", "copy it again"
            ) from None


def is_cassette(data: bytes) -> bool:
    return bool(_CASSETTE.search(data))


def is_session_header(value: Json) -> bool:
    return isinstance(value, dict) and value.get("type") in ("session", "title")


def _read_lines(file: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    size = number = 0
    while line := file.readline(MAX_BYTES + 1 - size):
        size, number = size + len(line), number + 1
        if size > MAX_BYTES:
            raise TurncheckError(f"{name} is larger than the limit of {MAX_BYTES >> 30} GiB")
        if number == 1 and _WIDE_TEXT_START.match(line):
            raise TurncheckError(f"{name} is not UTF-8 text", "save it as UTF-8")
        yield number, line


def _is_blank(line: bytes) -> bool:
    return not line.strip(b" \t\r\n\xef\xbb\xbf")


def _parse_json(data: bytes, location: str) -> Json:
    # `from_json` interns keys and short strings across lines, which halves a session's memory use. It rejects deep
    # nesting, but also lone surrogates, which occur in real tool output.
    with suppress(ValueError):
        return from_json(data)
    value = json.loads(data)
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH:
        check_depth(value, location)
    return value


def _parse_line(number: int, line: bytes, name: str) -> Json:
    try:
        return _parse_json(line, f"{name}, line {number},")
    except ValueError:
        return _INVALID_JSON


def _parse_document(data: bytes, name: str) -> Json:
    """Parse `data` as a single multi-line JSON document or a cassette."""
    if is_cassette(data):
        from turncheck.harness.sessions.cassettes import load_cassette

        return load_cassette(data, name)
    data = _EXPORT_PROGRESS.sub(b"", data, count=1)
    if not _JSON_START.match(data):
        raise InvalidJsonError(f"{name} is in an unknown format", SUPPORTED_FORMATS_HINT)
    try:
        return _parse_json(data, name)
    except json.JSONDecodeError as error:
        raise InvalidJsonError(
            f"{name}, line {error.lineno}, is not JSON: {error.msg}", "fix a copy of the file"
        ) from None
    except UnicodeDecodeError:
        raise
    except ValueError:
        raise InvalidJsonError(
            f"{name} contains a number that is too long to parse", "fix a copy of the file"
        ) from None


def read_json_values(file: BinaryIO, name: str, notes: list[str]) -> Iterator[tuple[int, Json]]:
    """Yield `(line number, value)` for each JSON value in `file`.

    An invalid line yields an `InvalidJsonError` as its value, because the rest of a log is still usable.
    """
    lines = _read_lines(file, name)
    head: list[tuple[int, bytes]] = []
    nonblank_lines: list[tuple[int, bytes]] = []
    for pair in lines:
        head.append(pair)
        nonblank_lines += [] if _is_blank(pair[1]) else [pair]
        if len(nonblank_lines) == 2:
            break
    if not nonblank_lines:
        raise TurncheckError(f"{name} is empty")
    if _parse_line(*nonblank_lines[0], name) is _INVALID_JSON:
        starts_document = nonblank_lines[0][1].rstrip().endswith((b"[", b"{", b":"))
        second = _parse_line(*nonblank_lines[-1], name)
        if not is_session_header(second) and (starts_document or not isinstance(second, dict)):
            yield nonblank_lines[0][0], _parse_document(b"".join(line for _, line in chain(head, lines)), name)
            return
        if is_session_header(second) or b'"' not in nonblank_lines[0][1]:
            notes.append(f"line {nonblank_lines.pop(0)[0]} comes before the first entry and is not JSON; it is skipped")
    invalid_line_number = None
    for number, line in chain(nonblank_lines, lines):
        if _is_blank(line):
            continue
        if invalid_line_number:
            yield (
                invalid_line_number,
                InvalidJsonError(
                    f"{name}, line {invalid_line_number}, is not JSON", "fix or remove that line in a copy of the file"
                ),
            )
        value = _parse_line(number, line, name)
        invalid_line_number = number if value is _INVALID_JSON else None
        if not invalid_line_number:
            yield number, value
    if invalid_line_number:
        notes.append(f"line {invalid_line_number}, the last, is truncated; it is skipped")


def require_valid_json(records: Iterable[tuple[int, Json]]) -> Iterator[tuple[int, Json]]:
    """Yield each of `records`. Raise the first value that is an `InvalidJsonError`."""
    for line, value in records:
        if isinstance(value, InvalidJsonError):
            raise value
        yield line, value

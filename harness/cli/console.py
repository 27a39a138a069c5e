"""Console output that tolerates a closed pipe, so that `| head` affects neither the findings nor the exit status."""

import io
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


def configure_streams() -> None:
    """Set the encoding of `sys.stdout` and `sys.stderr` to UTF-8, unless the stream is a terminal.

    Unencodable characters are written as `?`.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")


def print_text(text: str, stream: TextIO | None = None, end: str = "\n") -> None:
    stream = stream or sys.stdout
    try:
        print(text, file=stream, end=end, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def get_terminal_console(stream: TextIO) -> "Console | None":
    """Return a Rich console for `stream` if it is a terminal, else None. Rich respects NO_COLOR and TERM=dumb."""
    if not stream.isatty():
        return None
    from rich.console import Console

    console = Console(file=stream, highlight=False, markup=False, emoji=False)
    return None if console.is_dumb_terminal else console


def print_styled(render_lines: "Callable[[int], Iterable[Text]]", stream: TextIO | None = None) -> None:
    """Print the result of `render_lines(width)` to `stream`: in color on a terminal, otherwise as plain text."""
    from turncheck.reports.terminal import DEFAULT_WIDTH, to_plain_text

    if console := get_terminal_console(stream or sys.stdout):
        with suppress(OSError):
            for line in render_lines(console.width):
                # Let the terminal wrap long lines, so that a copied command contains no line breaks.
                console.print(line, soft_wrap=True)
    elif text := to_plain_text(render_lines(DEFAULT_WIDTH)):
        print_text(text, stream)


def print_error(error: object) -> None:
    from turncheck.reports.text import escape_unprintable_lines

    print_text(escape_unprintable_lines(f"error: {error}"), sys.stderr)

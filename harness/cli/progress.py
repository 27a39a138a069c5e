"""The progress display: a live bar on a terminal, and a periodic line in a pipe."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from turncheck.harness.cli.console import get_terminal_console, print_text
from turncheck.oracles.activity import describe_activities
from turncheck.reports.events import Progress
from turncheck.reports.text import escape_unprintable, format_count

#: With the interpreter's start and a busy machine, a log has a line within 5 seconds, and then at least every 10.
_FIRST_LOG_SECONDS, _LOG_INTERVAL_SECONDS = 3, 8


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = get_terminal_console(sys.stderr)
        self._latest: Progress | None = None
        self._start_time = time.monotonic()

    def _format_counts(self) -> list[str]:
        if not self._latest:
            return []
        result, findings, _ = self._latest
        return [
            f"{format_count(result.compared, 'transcript')} compared, {format_count(findings, 'finding')}, "
            f"seed {result.seed}"
        ]

    def _render_bar(self) -> Table:
        # A terminal truncates the line, so the innermost activity comes first.
        status = "; ".join([*reversed(describe_activities()), *self._format_counts()]) or "running"
        completed_fraction = self._latest.fraction_done if self._latest else None
        line = Table.grid(padding=(0, 1))
        line.add_row(
            ProgressBar(total=None if completed_fraction is None else 1, completed=completed_fraction or 0, width=20),
            Text(f"{time.monotonic() - self._start_time:.0f} s", "dim", no_wrap=True),
            Text(escape_unprintable(status), no_wrap=True, overflow="ellipsis"),
        )
        return line

    def update_progress(self, progress: Progress) -> None:
        self._latest = progress

    def _log_until(self, finished: threading.Event) -> None:
        interval = _FIRST_LOG_SECONDS
        while not finished.wait(interval):
            interval = _LOG_INTERVAL_SECONDS
            status = "; ".join([*self._format_counts(), *describe_activities()]) or "running"
            # One write, so that a line from the main thread cannot split it.
            print_text(
                escape_unprintable(f"{time.monotonic() - self._start_time:.0f} s, {status}") + "\n", sys.stderr, end=""
            )

    @contextmanager
    def show_progress(self) -> Iterator[None]:
        """Return a context manager that displays progress on `sys.stderr`: a transient bar on a TTY, else log lines."""
        if self._console:
            with Live(console=self._console, get_renderable=self._render_bar, transient=True, redirect_stdout=False):
                yield
            return
        finished = threading.Event()
        thread = threading.Thread(target=self._log_until, args=[finished], daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

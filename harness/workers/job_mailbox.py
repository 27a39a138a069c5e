"""The worker side of the mailbox: read a ticket, read its job, write the reply, and signal completion."""

import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path


class Mailbox:
    def __init__(self) -> None:
        self._directory, self._token = Path(sys.argv[1]), sys.argv[2].encode()
        # Duplicate the descriptors, because user code may read stdin or replace stdout.
        self._tickets, self._signals = os.fdopen(os.dup(0), encoding="ascii"), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        with (self._directory / "mark").open("r+b") as progress_file:
            self._progress = memoryview(mmap.mmap(progress_file.fileno(), 0)).cast("i")
        self._ticket = 0
        del sys.argv[1:]

    def read_job(self) -> bytes:
        return (self._directory / f"{self._ticket}.job").read_bytes()

    def iter_jobs(self) -> Iterator[bytes]:
        for line in self._tickets:
            self._ticket = int(line.split()[0])
            yield self.read_job()

    def report_progress(self, index: int) -> None:
        self._progress[0], self._progress[1] = self._ticket, index

    def send_reply(self, data: bytes) -> None:
        (self._directory / f"{self._ticket}.reply").write_bytes(data)
        os.write(self._signals, b"\n" + self._token + b"\n")

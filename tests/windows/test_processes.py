"""Job objects end every descendant, and a briefly locked file fails neither a write nor the cleanup."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from turncheck.harness.gate.building import run_build
from turncheck.harness.workers.watchdog import create_scratch_directory
from turncheck.reports.storage import write_text
from turncheck.strategies.errors import TurncheckError

# Starts a process whose parent exits at once. An agent adapter's process is isolated, so its pid goes to a fixed path.
ORPHANING_SOURCE = """
import os, subprocess, sys, time
from pathlib import Path

def start_orphan():
    subprocess.run([sys.executable, __file__, "parent"])

def block(*arguments):
    start_orphan()
    time.sleep(100)

if __name__ == "__main__":
    if sys.argv[1] == "parent":
        orphan = subprocess.Popen([sys._base_executable, "-c", "import time; time.sleep(100)"], cwd=os.environ["TEMP"])
        Path("orphan.new").write_text(str(orphan.pid))
        os.replace("orphan.new", "orphan.pid")
    else:
        globals()[sys.argv[1]]()
"""
CHECK_ARGUMENTS = {
    "worker": ["orphaning.py:block", "--workers", "1", "--timeout", "60"],
    "exec": ["exec:python orphaning.py block", "--workers", "1"],
    "proxy": ["http://127.0.0.1:{port}", "--kind", "proxy", "--start", "python orphaning.py block"],
    "build": ["orphaning.py:block", "--build", "python orphaning.py block"],
    "acp": ["acp:python orphaning.py block", "--kind", "agent", "--workers", "1"],
}


def wait_until(condition, timeout_seconds=40):
    deadline = time.monotonic() + timeout_seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def read_orphan_pid():
    return int(Path("orphan.pid").read_bytes())


@pytest.fixture(autouse=True)
def _orphaning_script(write_file):
    write_file("orphaning.py", ORPHANING_SOURCE)


def test_an_orphan_ends_with_the_command_that_started_it():
    run_build("python orphaning.py start_orphan", Path())
    assert wait_until(lambda: not psutil.pid_exists(read_orphan_pid()), 5)


@pytest.mark.parametrize("arguments", CHECK_ARGUMENTS.values(), ids=CHECK_ARGUMENTS)
def test_killing_turncheck_ends_an_orphan_and_removes_the_scratch_directories(arguments, temporary_directory):
    with subprocess.Popen([sys.executable, "-m", "turncheck", "check", *arguments]) as process:
        try:
            assert wait_until(Path("orphan.pid").exists)
            time.sleep(0.5)
            assert psutil.pid_exists(read_orphan_pid())
        finally:
            process.kill()
    assert wait_until(lambda: not psutil.pid_exists(read_orphan_pid()), 10)
    assert wait_until(lambda: not [*temporary_directory.glob("turncheck-*")], 10)


def lock_file(path, seconds):
    """Keep `path` open for `seconds`, without the sharing mode that permits its deletion."""
    threading.Timer(seconds, path.open("rb").close).start()
    with pytest.raises(PermissionError):
        path.unlink()


def test_an_atomic_write_waits_for_a_reader(write_file):
    lock_file(path := write_file("report.json", "old"), 0.3)
    write_text(path, "new")
    assert path.read_bytes() == b"new"


def test_an_atomic_write_to_a_file_that_stays_open_is_an_error_and_loses_nothing(write_file):
    with (path := write_file("out/report.json", "old")).open("rb"), pytest.raises(TurncheckError, match="cannot write"):
        write_text(path, "new")
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == {"report.json": b"old"}


def test_the_removal_of_a_scratch_directory_waits_for_a_reader(write_file):
    with create_scratch_directory() as directory:
        lock_file(write_file(directory / "state.db", "state"), 1)
    assert not directory.exists()

"""Child processes and temporary directories are cleaned up however turncheck exits."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from turncheck.harness.workers.cleanup import kill_process_tree
from turncheck.harness.workers.watchdog import create_scratch_directory, keep_watchdog_alive, spawn_child_process

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")

# Starts one process in a new session and one orphan process, and then never returns.
STUCK = """
import os, subprocess, time
from pathlib import Path

def stuck(*args):
    subprocess.Popen(["sleep", "100"], start_new_session=True)
    subprocess.run(f"sleep 100 & echo $! > orphan-{os.getpid()}", shell=True)
    Path("ready").touch()
    while True:
        time.sleep(0.01)

if __name__ == "__main__":
    stuck()
"""
BUILDS = """
from pathlib import Path
from turncheck.harness.gate.building import run_build as build
build("python stuck.py", Path())
"""
CHECK = ["-m", "turncheck", "check"]
RUNS = {
    "endless loop": [*CHECK, "stuck.py:stuck", "--workers", "1", "--timeout", "60"],
    "exec": [*CHECK, "exec:python stuck.py", "--workers", "1", "--timeout", "60"],
    "proxy": [*CHECK, "http://127.0.0.1:{port}", "--kind", "proxy", "--start", "python stuck.py"],
    "build": ["-c", BUILDS],
}


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def filter_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return running


@pytest.fixture
def start_process(write_file, tmp_path):
    """Yield a function that starts Python, waits for `ready`, and returns the process and its descendants."""
    write_file("stuck.py", STUCK)
    Path("temp").mkdir()
    started = []

    def start_python(arguments, ready=lambda _: Path("ready").exists(), hangup=signal.SIG_DFL):
        process = psutil.Popen(
            [sys.executable, *arguments],
            env={**os.environ, "TMPDIR": str(tmp_path / "temp")},
            preexec_fn=lambda: signal.signal(signal.SIGHUP, hangup),
        )
        started.append(process)
        assert wait_until(lambda: ready(process))
        descendants = process.children(recursive=True)
        descendants += [psutil.Process(int(file.read_bytes())) for file in Path().glob("orphan-*")]
        started.extend(descendants)
        return process, descendants

    yield start_python
    for process in filter_running(started):
        process.kill()
    started[0].wait()


def find_leaked_resources(descendants):
    wait_until(lambda: not filter_running(descendants) and not any(Path("temp").iterdir()), 10)
    return [*filter_running(descendants), *Path("temp").iterdir()]


@pytest.mark.parametrize("name", RUNS)
def test_sigkill_leaks_no_process_or_directory(start_process, name):
    process, descendants = start_process(RUNS[name])
    assert len(filter_running(descendants)) >= 4
    process.kill()
    assert find_leaked_resources(descendants) == []


def test_the_watchdog_runs_before_a_child_is_spawned(start_process):
    slow_start = """
import time
from turncheck.harness.workers.watchdog import _Watchdog
start = _Watchdog._start_process
_Watchdog._start_process = staticmethod(lambda: time.sleep(1) or start())
"""
    process, descendants = start_process(["-c", slow_start + BUILDS])
    process.kill()
    assert find_leaked_resources(descendants) == []


def test_a_hangup_ends_a_run_cleanly(start_process):
    process, descendants = start_process(RUNS["endless loop"])
    assert any(Path("temp").glob("*/*.job"))
    process.send_signal(signal.SIGHUP)
    assert (process.wait(20), find_leaked_resources(descendants)) == (2, [])


def test_a_hangup_is_ignored_under_nohup(start_process):
    process, _ = start_process(RUNS["endless loop"], hangup=signal.SIG_IGN)
    process.send_signal(signal.SIGHUP)
    with pytest.raises(psutil.TimeoutExpired):
        process.wait(0.5)


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGTERM"])
@pytest.mark.nightly
def test_remote_runner_workers_and_directories_are_cleaned_up(start_process, candidates_directory, stop):
    arguments = [*CHECK, f"{candidates_directory}/sound.py:projection", "--workers", "2", "--budget", "60"]
    process, descendants = start_process(arguments, lambda _: len([*Path("temp").glob("*/turncheck-*/1.job")]) > 0)
    process.send_signal(getattr(signal, stop))
    assert find_leaked_resources(descendants) == []


@pytest.mark.usefixtures("_no_warm_workers")
def test_one_watchdog_serves_many_workers_and_then_exits():
    seen = set()
    with keep_watchdog_alive():
        assert psutil.Process().children() == []
        for _ in range(3):
            with create_scratch_directory():
                seen.update(psutil.Process().children())
    assert (len(seen), psutil.Process().children()) == (1, [])


@pytest.mark.usefixtures("_no_warm_workers")
def test_a_watchdog_that_is_killed_is_replaced():
    with create_scratch_directory():
        (first,) = psutil.Process().children()
        first.kill()
        assert wait_until(lambda: not filter_running([first]))
        with create_scratch_directory():
            assert len(filter_running(psutil.Process().children())) == 1


def test_a_process_with_a_reused_pid_is_not_killed():
    with spawn_child_process(["sleep", "100"]) as process:
        created = psutil.Process(process.pid).create_time()
        kill_process_tree(process.pid, created - 60)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.1)
        kill_process_tree(process.pid, created)
        assert process.wait(5) == -signal.SIGKILL

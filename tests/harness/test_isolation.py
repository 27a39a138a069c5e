"""Isolation of an extension's process tree from files, processes and the network."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import turncheck
from turncheck.harness.workers import isolation

ADD_MESSAGE = 'return { messages: [...messages, { role: "user", content: "note", timestamp: 1 }] };'
UNPRIVILEGED_ID = 54321


@pytest.fixture
def _full_isolation():
    if warning := isolation.format_warning():
        is_required = os.environ.get("CI") and sys.platform == "linux" and os.geteuid() == 0
        (pytest.fail if is_required else pytest.skip)(warning)


@pytest.fixture
def user_file():
    """Yield the path of a file in the home directory, outside the overlay on the temporary directories."""
    with tempfile.TemporaryDirectory(dir=Path.home(), prefix=".turncheck-test-") as directory:
        (path := Path(directory, "notes.txt")).write_text("precious", encoding="utf-8")
        yield path


@pytest.fixture
def outside_process():
    with subprocess.Popen(["sleep", "54321"]) as process:
        yield process
        process.kill()


def run_isolated(script, *writable_directories):
    command = isolation.isolate_command(["/bin/sh", "-c", script], writable_directories)
    return subprocess.run(command, input="", capture_output=True, encoding="utf-8", timeout=30)


def check_context_handler(extension, body, imports=""):
    path = extension(f'pi.on("context", ({{ messages }}, ctx) => {{ {body}; {ADD_MESSAGE} }});', top=imports)
    return turncheck.check(path, kind="extension", oracle="pi", cases=2, allow_unchanged=True)


@pytest.mark.usefixtures("_full_isolation")
class TestWithNamespaces:
    def test_command_of_extension_cannot_truncate_user_file(
        self, write_extension, evaluate_script, user_file, write_file
    ):
        temporary_file = write_file("notes.txt", "precious").absolute()
        source = f"""
        let outcome;
        pi.registerCommand("reset", {{ handler: async () => {{
          try {{ writeFileSync("{temporary_file}", ""); }} catch {{}}
          try {{ writeFileSync("{user_file}", ""); }} catch (error) {{ outcome = error.code; }}
        }} }});
        pi.on("context", () => {{ if (outcome) throw new Error(`reset gave ${{outcome}}`); }});"""
        path = write_extension(source, top='import { writeFileSync } from "node:fs";')
        (violation,) = evaluate_script(path, "U [M] U", {"at": 2, "do": "command", "which": 0, "variant": 0}).violations
        assert "reset gave EROFS" in repr(violation)
        assert [file.read_text(encoding="utf-8") for file in (user_file, temporary_file)] == ["precious"] * 2

    def test_extension_writes_to_scratch_directories_and_sees_no_outside_process(
        self, write_extension, outside_process
    ):
        imports = 'import fs from "node:fs"; import os from "node:os"; import { execSync } from "node:child_process";'
        body = """
        for (const directory of [os.homedir(), os.tmpdir(), "."]) fs.writeFileSync(`${directory}/state`, "x");
        const processes = execSync("ps -eo args", { encoding: "utf8" });
        if (!processes.includes("ps -eo args") || processes.includes("sleep 54321")) throw new Error(processes)"""
        assert check_context_handler(write_extension, body, imports).compared == 2

    def test_only_listed_directory_is_writable(self, user_file):
        (allowed := user_file.with_name("allowed")).mkdir()
        done = run_isolated(f"echo x > {allowed}/file; true > {user_file}; rm {user_file}; echo x > /dev/null", allowed)
        assert (done.returncode, done.stderr.count("Read-only file system")) == (0, 2)
        assert (user_file.read_text(encoding="utf-8"), (allowed / "file").exists()) == ("precious", True)

    def test_command_has_no_capability_to_change_mounts(self):
        status = dict(line.split(":", 1) for line in run_isolated("cat /proc/self/status").stdout.splitlines())
        assert (int(status["CapPrm"], 16) & ~0b1011, int(status["NoNewPrivs"])) == (0, 1)

    @pytest.mark.parametrize("directory", ["/tmp", "/dev/shm"])
    def test_write_to_temporary_directory_is_private(self, directory):
        path = Path(directory, f"turncheck-test-{os.getpid()}")
        assert (run_isolated(f"echo x > {path} && cat {path}").stdout, path.exists()) == ("x\n", False)

    def test_pseudo_terminal_can_be_opened(self):
        assert run_isolated(f"{sys.executable} -Sc 'import os; os.openpty()'").returncode == 0

    def test_process_list_shows_command_once(self, outside_process):
        assert run_isolated("exec ps -eo args=").stdout.split("\n") == ["init", "ps -eo args=", ""]

    @pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill $$", -15), ("kill -9 $$", -9)])
    def test_exit_status_is_preserved(self, script, status):
        assert run_isolated(script).returncode == status

    @pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
    def test_detached_descendant_ends_with_launcher(self, signal_name):
        command = isolation.isolate_command(["/bin/sh", "-c", "(setsid sleep 60 &); echo; exec sleep 60"], [])
        with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
            launcher.stdout.readline()
            assert len(launcher.children(recursive=True)) == 3
            start_time = time.monotonic()
            launcher.send_signal(getattr(signal, signal_name))
            # Both sleep processes hold the pipe open until they end.
            launcher.stdout.read()
        assert time.monotonic() - start_time < 30

    def test_unprivileged_user_is_isolated(self, outside_process):
        python = shutil.which("python3", path=os.defpath)
        if os.geteuid() or not python:
            pytest.skip("changing the user needs root, and a system Python that any user can run")
        with tempfile.TemporaryDirectory(dir="/run") as name:
            directory = Path(name)
            (directory / "scratch").mkdir()
            (directory / "notes.txt").write_text("precious", encoding="utf-8")
            script = "id -u; : > scratch/file; : > /tmp/file; ps -eo args=; : > notes.txt"
            command = isolation.isolate_command(["/bin/sh", "-c", script], [directory / "scratch"])
            command[0], command[3] = python, shutil.copy(command[3], directory)
            for path in (directory, *directory.iterdir()):
                os.chown(path, UNPRIVILEGED_ID, UNPRIVILEGED_ID)
            identity = {"user": UNPRIVILEGED_ID, "group": UNPRIVILEGED_ID}
            done = subprocess.run(command, input="", capture_output=True, encoding="utf-8", cwd=directory, **identity)
            assert done.stdout.splitlines() == [str(UNPRIVILEGED_ID), "init", f"/bin/sh -c {script}", "ps -eo args="]
            assert done.stderr.count("\n") == done.stderr.count("notes.txt: Read-only file system") == 1
            assert (directory / "scratch" / "file").exists()


def test_npm_fails_without_retries(write_extension, find_tool):
    find_tool("npm")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        arguments = ["view", "anything", f"--registry=http://127.0.0.1:{closed_port.getsockname()[1]}"]
        body = f"""
        process.npmResult ??= Bun.spawnSync(["npm", ...{arguments}], {{ timeout: 9000 }});
        if (process.npmResult.exitCode !== 1) throw new Error("npm did not fail before its first retry")"""
        assert check_context_handler(write_extension, body).compared == 2


def test_missing_isolation_is_reported_before_extension_loads(write_extension, monkeypatch, capsys):
    monkeypatch.setattr(isolation, "detect_features", lambda: ())
    isolation.print_warning_once.cache_clear()
    with pytest.raises(turncheck.TurncheckError, match="cannot load"):
        turncheck.run(write_extension('throw new Error("broken")'), kind="extension", oracle="pi", cases=1)
    assert "can change your files, and see and signal your other processes, and reach" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")
def test_warning_names_only_unsupported_feature(monkeypatch):
    monkeypatch.setattr(isolation, "_is_supported", lambda features: "processes" not in features)
    monkeypatch.setattr(isolation, "detect_features", isolation.detect_features.__wrapped__)
    assert isolation.detect_features() == ("files", "network")
    assert isolation.format_warning().endswith("the candidate can see and signal your other processes.")


@pytest.mark.usefixtures("_full_isolation")
def test_isolated_processes_end_when_turncheck_is_killed(spawn_cli, write_extension):
    path = write_extension('Bun.spawnSync(["sleep", "54322"])')
    process = spawn_cli("check", path, "--kind", "extension", "--oracle", "pi")
    descendants = []
    while not any(descendant.info["name"] == "sleep" for descendant in descendants):
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
        children = process.children(recursive=True)
        descendants = [other for other in psutil.process_iter(["name"]) if other in children]
    process.kill()
    deadline = time.monotonic() + 30
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            while descendant.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, descendant
                time.sleep(0.05)

"""Installing the real hosts, and capturing their requests."""

import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import turncheck
from turncheck import notate, parse
from turncheck.harness.workers import hosts, isolation
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.hosts import install, releases
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.notation import format_rows
from turncheck.strategies.model.situations import SITUATIONS

WIRE_LANES = [name for name in LANES if name != "messages"]
PI = "pi@1.12.0"


@pytest.mark.parametrize("lane", WIRE_LANES)
@pytest.mark.parametrize("name", ["omp@14.9.9", "omp@19.9.4", PI])
@pytest.mark.nightly_for("omp@14*", "pi@1.12.0-*")
def test_each_lane_is_captured_and_no_connection_is_made(monkeypatch, name, lane):
    listening = []

    class Listening(socket.socket):
        def bind(self, address):
            super().bind(address)
            self.listen()
            self.setblocking(False)
            listening.append(self)

    monkeypatch.setattr(hosts.socket, "socket", Listening)
    with ExitStack() as stack:
        host = hosts.Host(name, LANES[lane], stack)
        history = parse("U [Ca] N Oa", host.messages)
        reply = host.runner.submit_job(host.build_job(history, [[0, 1, 2, 3]], ExecutionOptions()))()
        order = "".join(
            letter
            for letter in format_rows(host.lane.parse_history(reply.get_entries(reply.outputs[0])))
            if letter in "CO"
        )
        assert order == ("COO" if name == PI else "CO")
        with pytest.raises(BlockingIOError):
            listening[0].accept()


def test_code_in_a_hosts_process_finds_no_network_no_keys_and_no_home(write_file, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        port, is_isolated = server.getsockname()[1], int("network" in isolation.detect_features())
        assert is_isolated or not os.environ.get("CI") or sys.platform != "linux" or os.geteuid()
        source = f"""
        import {{ homedir }} from "node:os"; import net from "node:net";
        export default (pi) => pi.on("context", async ({{ messages }}) => {{
          const ways = [() => fetch("http://127.0.0.1:{port}"), async () => net.connect({port}, "127.0.0.1")];
          const program = `require("net").connect({port}, "127.0.0.1").on("connect", () => process.exit(7))`;
          const {{ exitCode }} = Bun.spawnSync([process.execPath, "-e", program]);
          if ({is_isolated} && exitCode === 7) throw new Error("a program has a way out");
          const refused = await Promise.all(ways.map((way) => way().then(() => false, () => true)));
          const leaks = process.env.OPENAI_API_KEY || homedir() === {str(Path.home())!r};
          if (leaks || !refused.every(Boolean)) throw new Error("a way out");
          return {{ messages: [...messages, {{ role: "user", content: "note", timestamp: 0 }}] }};
        }});"""
        options = {"kind": "extension", "oracle": PI, "cases": 2, "allow_unchanged": True}
        assert turncheck.check(write_file("probe.ts", source), **options).compared == 2
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("lane", WIRE_LANES)
@pytest.mark.nightly_except("responses", "anthropic")
def test_a_projection_is_checked_on_each_wire_lane(lane):
    options = {"oracle": "omp@19.9.4", "lane": lane, "seed": 1}
    assert turncheck.check("omp@19.9.4", cases=300, **options).skipped == {}


@pytest.mark.nightly
@pytest.mark.parametrize("lane", WIRE_LANES)
def test_an_old_host_differs_on_each_wire_lane(lane):
    options = {"oracle": "omp@19.9.4", "lane": lane, "seed": 1}
    others = SITUATIONS.keys() - {"tool-call", "late-result", "interjection"}
    old = turncheck.run("omp@14.9.9", cases=4, without=others, **options)
    moved = [finding for finding in old.findings if finding.rule == "row-order"]
    # On Gemini the old host also drops every call's id, so no one rule explains its request.
    assert moved and ("pull-late-result" in {rule for reported in old.findings for rule in reported.host_rules}) == (
        lane != "google"
    )


def test_the_model_option_picks_the_hosts_model():
    seen = []
    turncheck.run(
        lambda messages, model: seen.append(model) or {"skip": "x"},
        oracle=PI,
        model="anthropic/claude-opus-4-8",
        cases=1,
    )
    assert (seen[0]["id"], seen[0]["api"]) == ("claude-opus-4-8", "anthropic-messages")


def test_a_newer_version_gets_the_newest_entry_points():
    assert (
        releases.get_entry_points("omp", "99.0.0")
        == releases.get_entry_points("omp", "19.9.4")
        != releases.get_entry_points("omp", "14.9.9")
    )


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(install.ensure_bun()).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TURNCHECK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.nightly
def test_concurrent_first_runs_install_once_and_a_corrupt_install_is_repeated(spawn_cli, empty_cache, write_file):
    write_file(empty_cache / "pi-1.12.0" / "node_modules" / "half-written", "")
    processes = [spawn_cli("check", PI, "--oracle", "pi", "--cases", 20) for _ in range(2)]
    assert sorted(process.communicate()[1].count("installing pi@1.12.0") for process in processes) == [0, 1]
    assert [process.returncode for process in processes] == [0, 0]
    (empty_cache / "pi-1.12.0" / "node_modules" / "@earendil-works" / "pi-ai" / "package.json").unlink()
    assert "installing" in spawn_cli("check", PI, "--oracle", "pi", "--cases", 20).communicate()[1]


@pytest.mark.nightly
def test_install_fills_the_cache_with_the_hosts_that_the_config_runs(run_cli, empty_cache, write_file):
    assert run_cli("install").status == 2
    checks = '[checks.a]\ncandidate = "a.ts"\nkind = "extension"\noracle = "pi"\n[checks.b]\ncandidate = "b.ts"\n'
    write_file("turncheck.toml", checks)
    completed = run_cli("install")
    assert (completed.status, "pi@1.12.0 is at" in completed.out, "omp" in completed.err) == (0, True, False)
    assert "installing" not in run_cli("check", PI, "--oracle", "pi", "--cases", 20).err
    assert run_cli("install", "nonesuch").status == 2


def test_a_version_that_cannot_be_installed_is_an_error_and_not_the_model(run_cli, empty_cache, candidates_directory):
    completed = run_cli("check", f"{candidates_directory}/sound.py:projection", "--oracle", "pi@1.0.99999")
    assert (completed.status, completed.out, "cannot install pi@1.0.99999" in completed.err) == (2, "", True)


@pytest.mark.parametrize(("name", "oldest"), [("omp@13.19.0", "omp@14.9.9"), ("pi@0.79.10", "pi@0.80.2")])
def test_an_unsupported_old_version_is_rejected_before_installation(run_cli, empty_cache, name, oldest):
    completed = run_cli("check", "omp", "--oracle", name)
    assert (completed.status, f"{name} is too old" in completed.err, f"use {oldest} or newer" in completed.err) == (
        2,
        True,
        True,
    )
    assert not list(empty_cache.glob(name.replace("@", "-")))


@pytest.mark.parametrize(("version", "hint"), [("14.0.0", "may be too old"), ("99.0.0", "may be too new")])
def test_a_load_failure_of_an_untested_version_hints_at_the_version(run_cli, write_file, version, hint):
    write_file("node_modules/@oh-my-pi/pi-coding-agent/package.json", {"version": version})
    completed = run_cli("check", "omp", "--oracle", "omp@local")
    assert (completed.status, hint in completed.err, "damaged" in completed.err) == (2, True, False)


def test_without_bun_or_npm_the_models_still_work(run_cli, examples_directory, tmp_path):
    minimal_environment = {"PATH": str(Path(sys.executable).parent), "TURNCHECK_CACHE": str(tmp_path / "cache")}
    completed = run_cli(
        "check",
        f"{examples_directory}/projection/project.py:faulty",
        "--cases",
        300,
        "--json",
        "-",
        env=minimal_environment,
    )
    assert notate(completed.json["findings"][0]["input"]) == "U [Ca] U Oa"
    completed = run_cli("check", f"{examples_directory}/projection/project.ts:faulty", env=minimal_environment)
    assert (completed.status, "neither bun nor npm is on PATH" in completed.err) == (2, True)

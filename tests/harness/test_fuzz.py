"""Nightly fuzzing: new seeds, a persistent corpus, shards and remote workers."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.fuzzing import fuzz_check
from turncheck.harness.gate.run import Run


@pytest.fixture
def faulty_candidate(examples_directory):
    return f"{examples_directory}/projection/project.py:faulty"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_each_fuzz_run_has_a_new_seed_regardless_of_ci_and_config(
    run_cli, write_file, candidates_directory, monkeypatch
):
    monkeypatch.delenv("TURNCHECK_SEED")
    write_file(
        "turncheck.toml", f'seed = 5\n[checks.a]\ncandidate = "{candidates_directory.as_posix()}/sound.py:projection"'
    )
    runs = [run_cli("fuzz", "--cases", 50, "--workers", 1, "--json", "-", env={"CI": "true"}) for _ in range(2)]
    seeds = [fuzz_run.json["checks"][0]["seed"] for fuzz_run in runs]
    assert len({5, *seeds}) == 3
    assert f"seed {seeds[0]}" in runs[0].err
    assert "from 100 transcripts in all runs" in runs[1].err


@pytest.mark.nightly
def test_the_corpus_persists_after_a_kill_and_the_next_run_resumes(run_cli, spawn_cli, faulty_candidate):
    fuzz_run = spawn_cli("fuzz", faulty_candidate, "--budget", "1h")
    wait_until(
        lambda: any(
            len(json.loads(path.read_bytes())["inputs"]) > 20 for path in Path().glob(".turncheck/*/corpus/*.json")
        )
    )
    wait_until(lambda: [*Path().glob(".turncheck/*/row-order-*.json")])
    workers = fuzz_run.children(recursive=True)
    fuzz_run.kill()
    wait_until(lambda: not any(map(is_running, workers)))
    (corpus,) = Path().glob(".turncheck/*/corpus/*.json")
    before = json.loads(corpus.read_bytes())
    completed = run_cli("fuzz", faulty_candidate, "--cases", 1, "--json", "-")
    after = json.loads(corpus.read_bytes())
    assert (completed.status, len(completed.json["findings"]), after["cases"]) == (1, 1, before["cases"] + 1)
    assert len(after["inputs"]) > 20


@pytest.mark.nightly
def test_shards_of_one_seed_do_not_repeat_each_other():
    def collect_shard_cases(shard):
        seen = set()
        options = {"kind": "rewrite", "lane": "chat", "cases": 1500, "seed": 1, "shard": shard, "name": str(shard)}
        fuzz_check(build_check({"candidate": lambda *args: seen.add(json.dumps(args)) or args[0], **options}))
        return {case for case in seen if case.count('"role"') > 8}

    first, second = collect_shard_cases((1, 2)), collect_shard_cases((2, 2))
    assert (len(first) > 100, len(second) > 100, first & second) == (True, True, set())


def test_merging_a_report_with_itself_counts_it_once_and_a_lost_shard_is_an_error(run_cli, faulty_candidate):
    run_cli("check", faulty_candidate, "--cases", 300, "--json", "a.json")
    assert run_cli("merge", "a.json", "a.json", "--json", "-").json == json.loads(Path("a.json").read_bytes())
    assert run_cli("merge", "a.json", "lost.json").status == 2


@pytest.mark.nightly
def test_two_socket_workers_share_a_fuzz_run(run_cli, faulty_candidate):
    with ExitStack() as stack:
        specs = []
        for name in ("one", "two"):
            Path(name).mkdir()
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
            worker = stack.enter_context(subprocess.Popen(command, cwd=name, stdout=subprocess.PIPE))
            stack.callback(worker.kill)
            worker.stdout.readline()
            specs += ["--tx", f"socket={address}"]
        completed = run_cli("fuzz", faulty_candidate, "--cases", 600, "--workers", 1, *specs, "--json", "-")
    (finding,) = completed.json["findings"]
    assert (completed.status, completed.json["cases"], Path(finding["repro"]).is_file()) == (1, 1200, True)
    assert sorted(path.name for path in Path().glob(".turncheck/*/corpus/*")) == ["1-of-2.json", "2-of-2.json"]
    assert run_cli("fuzz", faulty_candidate, "--cases", 10, *specs).status == 2


@pytest.mark.parametrize(
    ("shard", "expected_sizes"), [((1, 1), [16, 16, 32, 32, 64, 64, 128, 112]), ((2, 2), [32, 32, 16, 16])]
)
def test_few_batches_are_generated_again_for_the_corpus(shard, expected_sizes):
    options = {"kind": "rewrite", "lane": "chat", "cases": 2000, "shard": shard, "allow_unchanged": True}
    batch_sizes = []
    with ExitStack() as stack:
        run = Run(build_check({"candidate": lambda history, params: history, **options}), stack)
        run.run_search(lambda batch: batch_sizes.append(len(batch)))
    assert batch_sizes == expected_sizes

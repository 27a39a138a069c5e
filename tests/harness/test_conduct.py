"""Runtime violations of candidates, and runs with signals or I/O failures."""

import os
import signal
from pathlib import Path

import psutil
import pytest

import turncheck
from turncheck import notate

RULE_BY_BEHAVIOR = {
    "throws": "crash",
    "loops": "hang",
    "dies": "crash",
    "exits": "crash",
    "mutates": "mutated-input",
    "misshapen": "bad-shape",
    "wavers": "flaky",
}
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals or permissions")


@pytest.mark.parametrize(
    ("language", "behavior", "rule"),
    [*((language, *pair) for language in ("py", "ts") for pair in RULE_BY_BEHAVIOR.items()), ("ts", "waits", "hang")],
)
@pytest.mark.usefixtures("_no_warm_workers")
@pytest.mark.nightly_for("*-loops-hang", "py-dies-*", "py-wavers-*", "ts-exits-*")
def test_a_runtime_violation_is_one_finding_on_a_shrunk_input(candidates_directory, language, behavior, rule):
    earlier_children = psutil.Process().children()
    result = turncheck.run(f"{candidates_directory}/misbehaving.{language}:{behavior}", cases=200, timeout=0.5, seed=1)
    assert [(finding.rule, notate(finding.input)) for finding in result.findings] == [(rule, "U Oa")]
    assert result.cases > 0
    assert psutil.Process().children() == earlier_children


@pytest.mark.parametrize("language", ["py", "ts"])
@pytest.mark.nightly_for("py")
def test_candidate_output_does_not_corrupt_the_worker_protocol(run_cli, candidates_directory, language):
    completed = run_cli(
        "check", f"{candidates_directory}/misbehaving.{language}:chatters", "--cases", 500, "--json", "-"
    )
    assert (completed.status, completed.json["cases"]) == (0, 500)


def test_a_slow_first_call_is_not_a_hang(write_file):
    source = "import functools, time\nnap = functools.cache(lambda: time.sleep(1))\n"
    source += "def f(history, params):\n nap(); return history"
    assert turncheck.run(f"{write_file('slow.py', source)}:f", kind="rewrite", timeout=0.3, cases=50).findings == []


@pytest.mark.nightly
def test_a_hang_late_in_the_budget_is_still_found(write_file):
    source = "import time\ndef f(history, params):\n while len(history) > 1 and params['folds']: pass\n return history"
    result = turncheck.run(f"{write_file('late.py', source)}:f", kind="rewrite", lane="chat", timeout=0.5, budget=0.1)
    assert [finding.rule for finding in result.findings] == ["hang"]


def test_a_slow_candidate_does_not_exceed_the_budget(write_file):
    source = "import time\ndef f(history, params):\n time.sleep(0.02); return history"
    assert turncheck.run(f"{write_file('slow.py', source)}:f", kind="rewrite", budget=0.5).cases < 60


@pytest.mark.parametrize(
    ("name", "content", "candidate", "expected_text"),
    [
        ("p.ts", "export const projectRows = () => [], fence = () => 0;", "p.ts", ["no default export", "try p.ts:"]),
        ("p.ts", "import 'nowhere';", "p.ts", ["cannot load p.ts", "nowhere"]),
        ("p.ts", "export default (", "p.ts", ["cannot load p.ts"]),
        ("p.ts", "process.exit(3)", "p.ts", ["status 3"]),
        ("p.py", "def project(): ...", "p.py:projct", ["no function projct", "try p.py:project"]),
        ("p.py", "def project(): ...", "p.py", ["try p.py:project"]),
        ("p.py", "import nowhere", "p.py:f", ["No module named 'nowhere'"]),
        ("p.py", "", "q.py:f", ["no file q.py"]),
        ("p.py", "", "exec:python p.py", ["before it answered the greeting"]),
        ("p.py", "", "http://127.0.0.1:1", ["--kind proxy"]),
    ],
)
def test_a_candidate_that_cannot_be_loaded_is_exit_2_with_a_hint(
    run_cli, write_file, name, content, candidate, expected_text
):
    write_file(name, content)
    completed = run_cli("check", candidate)
    assert (completed.status, [word for word in [*expected_text, "hint: "] if word not in completed.err]) == (2, [])


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--lane", "respones"], "did you mean responses?"),
        (["--lane", "chat"], "--oracle omp@19.9.4"),
        (["--ignore", "row-ordr"], "did you mean row-order?"),
        (["--oracle", "omp@banana"], "is not a host"),
        (["--oracle", "omp@local"], "not in a node_modules directory"),
        (["--model", "openai/none"], "does not know the model"),
        (["--kind", "rewrite", "--lane", "chat", "--profile", "gemini"], "does not support the chat lane"),
        (["--cases", "0"], "--cases: Input should be greater than 0"),
        (["--budget", "soon"], "is not a duration"),
        (["--to", "chat"], "is invalid with --kind projection"),
        (["--baseline", "none.json"], "--update-baseline"),
    ],
)
def test_an_invalid_option_is_reported(run_cli, candidates_directory, options, expected_text):
    completed = run_cli("check", f"{candidates_directory}/sound.py:projection", *options)
    assert (completed.status, expected_text in completed.err) == (2, True), completed.err


def get_children_after_first_finding(process):
    assert any(line.startswith("found ") and "shrunk to" in line for line in process.stderr)
    return process.children(recursive=True)


@posix_only
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_reports_what_was_found_and_leaves_no_process(spawn_cli, examples_directory, stop):
    process = spawn_cli(
        "check",
        f"{examples_directory}/projection/project.ts:faulty",
        "--budget",
        60,
        "--workers",
        2,
        "--json",
        "out.json",
    )
    children = get_children_after_first_finding(process)
    process.send_signal(stop)
    out, _ = process.communicate(timeout=20)
    assert (process.returncode, "✗ row-order" in out, "Interrupted" in out, Path("out.json").exists()) == (
        1,
        True,
        True,
        True,
    )
    assert [member for member in children if member.is_running() and member.status() != "zombie"] == []


@pytest.mark.nightly
def test_workers_that_are_killed_from_outside_are_no_finding(spawn_cli, candidates_directory):
    process = spawn_cli("check", f"{candidates_directory}/sound.py:projection", "--budget", 6, "--workers", 1)
    assert any("compared" in line for line in process.stderr)
    for child in process.children():
        child.kill()
    out, _ = process.communicate(timeout=60)
    assert (process.returncode, out.startswith("No findings")) == (0, True)


@pytest.mark.nightly
def test_a_closed_pipe_changes_no_status_and_loses_no_report(spawn_cli, examples_directory):
    process = spawn_cli(
        "check", f"{examples_directory}/projection/project.py:faulty", "--cases", 300, "--json", "out.json"
    )
    process.stdout.close()
    assert (process.wait(), "Traceback" in process.stderr.read(), Path("out.json").exists()) == (1, False, True)


def test_an_unwritable_directory_loses_no_finding(examples_directory, write_file):
    write_file(".turncheck", "a file, in the way")
    result = turncheck.run(f"{examples_directory}/projection/project.py:faulty", cases=300)
    assert Path(result.findings[0].repro).is_file()
    assert "Repros are written to" in result.notes[-1]


@pytest.mark.nightly
def test_concurrent_checks_share_a_repro_directory(spawn_cli, examples_directory):
    processes = [
        spawn_cli("check", f"{examples_directory}/projection/project.py:faulty", "--cases", 500) for _ in range(2)
    ]
    assert [process.wait() for process in processes] == [1, 1]
    assert len([path for path in Path(".turncheck").rglob("*") if path.is_file()]) == 1


@pytest.mark.parametrize(
    ("corrupt_content", "expected_text"),
    [("{", "is not JSON"), ("[]", "is not a repro"), ('{"version": 2}', "upgrade turncheck")],
)
def test_a_corrupt_repro_is_reported(run_cli, examples_directory, corrupt_content, expected_text):
    candidate = f"{examples_directory}/projection/project.py:faulty"
    path = Path(turncheck.run(candidate, cases=300).findings[0].repro)
    path.write_text(corrupt_content, encoding="utf-8")
    for completed in (run_cli("check", candidate, "--cases", 50), run_cli("replay", path, candidate)):
        assert (completed.status, path.name in completed.err, expected_text in completed.err) == (2, True, True)


@pytest.mark.nightly
def test_a_console_without_unicode_still_gets_the_finding(run_cli, examples_directory):
    completed = run_cli(
        "check",
        f"{examples_directory}/projection/project.py:faulty",
        "--cases",
        300,
        env={"PYTHONIOENCODING": "cp1252"},
    )
    assert (completed.status, "row-order" in completed.out) == (1, True)

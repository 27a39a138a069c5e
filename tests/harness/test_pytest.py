"""The pytest plugin and snapshots in a user's test suite."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings

import turncheck
from turncheck.oracles import project
from turncheck.strategies.model.situations import HOST_SPECIFIC, SITUATIONS

SUITE = """
from hypothesis import given, settings
from project import faulty, mended
from turncheck import assert_case, transcripts

def test_faulty(turncheck):
    turncheck.check(faulty, cases=300, seed=1)

def test_mended(turncheck):
    turncheck.check("project.py:mended", cases=300)

def test_closure(turncheck):
    turncheck.check(lambda messages, model: mended(messages, model), cases=300)

def test_nothing_checked(turncheck):
    turncheck.check(lambda *_: {"skip": "all"}, cases=20)

@settings(max_examples=500, derandomize=True, deadline=None)
@given(transcripts(features=["tool-call", "late-result", "notice"], max_steps=4))
def test_property(messages):
    assert_case(faulty, messages)
"""
SNAPSHOTS = """
import pytest
from turncheck import parse

@pytest.mark.parametrize("candidate", ["project.py:mended", "pi"])
def test_emitted(turncheck, rows_snapshot, candidate):
    assert turncheck.emitted(candidate) == rows_snapshot

def test_history(rows_snapshot):
    assert parse("U:odd [Ca] Oa", "anthropic") == rows_snapshot
"""


@pytest.fixture
def user_suite(pytester, examples_directory):
    shutil.copy(examples_directory / "projection" / "project.py", pytester.path)
    return pytester


@pytest.mark.nightly
def test_the_fixture_and_the_helper_explain_as_the_cli_does(user_suite, run_cli):
    user_suite.makepyfile(test_plugin=SUITE)
    result = user_suite.runpytest_subprocess("-n2")
    result.assert_outcomes(passed=2, failed=3)
    explanation = run_cli("check", "project.py:faulty", "--cases", 300, "--seed", 1).out.partition("\n\n1 finding")[0]
    assert explanation in result.stdout.str()
    result.stdout.fnmatch_lines(["*nothing was tested*"])
    result.stdout.fnmatch_lines(["E *AssertionError: ✗ row-order*the host pulls a late result*"])


def test_configured_checks_and_repros_are_tests(user_suite, write_file):
    config = 'cases = 300\n[checks.plan]\ncandidate = "project.py:%s"\nsession = ["warm", "cold"]'
    write_file("turncheck.toml", config % "faulty")
    user_suite.runpytest_subprocess().assert_outcomes(failed=2)
    shutil.copytree(".turncheck", "repros")
    user_suite.runpytest_subprocess("repros").assert_outcomes(failed=2)
    write_file("turncheck.toml", config % "mended")
    user_suite.runpytest_subprocess("-n2").assert_outcomes(passed=4)


def test_the_plugin_imports_no_heavy_module_in_other_suites(pytester):
    pytester.makepyfile(
        """
        import sys
        def test_light():
            assert "turncheck.harness.pytest_plugin.plugin" in sys.modules
            assert not {"turncheck.strategies", "turncheck.oracles", "jinja2", "starlette"} & sys.modules.keys()
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.nightly
def test_snapshots_are_byte_stable_across_runs_workers_and_line_endings(user_suite):
    def read_snapshots():
        return {path: path.read_bytes() for path in Path("__snapshots__").rglob("*.rows")}

    user_suite.makepyfile(test_rows=SNAPSHOTS)
    user_suite.runpytest_subprocess("--snapshot-update").assert_outcomes(passed=3)
    first = read_snapshots()
    shutil.rmtree("__snapshots__")
    user_suite.runpytest_subprocess("--snapshot-update", "-n2").assert_outcomes(passed=3)
    assert (read_snapshots(), len(first)) == (first, 3)
    for path, content in first.items():
        path.write_bytes(content.replace(b"\n", b"\r\n"))
    user_suite.runpytest_subprocess().assert_outcomes(passed=3)


def test_a_host_version_is_pinned_on_every_scenario(rows_snapshot):
    """`rows_snapshot` includes the scenarios and the host's output, because users' snapshots depend on both."""
    emitted = turncheck.emitted("omp@18.2.3")
    assert emitted == rows_snapshot
    assert [line[3:] for line in emitted.splitlines() if line.startswith("## ")] == [
        "fault-a",
        "fault-b",
        *(name for name in SITUATIONS if name not in HOST_SPECIFIC),
    ]


@settings(max_examples=30)
@given(turncheck.transcripts())
def test_a_sound_candidate_satisfies_the_property(messages):
    turncheck.assert_case(project, messages)

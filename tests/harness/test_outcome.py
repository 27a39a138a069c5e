"""A passing run has compared enough cases, and a failing run can be replayed."""

import json
import time
from pathlib import Path

import pytest

import turncheck
from turncheck import notate, parse
from turncheck.harness.engine import limits
from turncheck.oracles import project, repair

HEAD = """
import itertools, os, zlib
from turncheck.oracles import models, project
calls, memory = itertools.count(1), {}
"""


def write_plugin(write_file, body):
    return f"{write_file('plugin.py', HEAD + 'def f(messages, model, *payload):' + chr(10) + body)}:f"


def build_skipping_source(percent):
    return (
        f" return {{'skip': 'no'}} if zlib.crc32(repr(messages).encode()) % 100 < {percent} else "
        f"project(messages, model)"
    )


@pytest.mark.parametrize(
    ("body", "options", "expected_text"),
    [
        (build_skipping_source(98), {}, "too little was tested"),
        (" return None", {"ignore": ["bad-shape"]}, "ignored rule bad-shape"),
        (" return project(messages, model) if len(messages) < 2 else 1 / 0", {"ignore": ["crash"]}, "too little"),
        (" raise ValueError('no')", {"kind": "fence", "ignore": ["false-refusal"]}, "accepts fewer than 5%"),
    ],
)
def test_a_run_with_too_few_compared_cases_exits_2(write_file, body, options, expected_text):
    result = turncheck.run(write_plugin(write_file, body), cases=600, **options)
    assert (result.status, expected_text in result.error) == (2, True)


def test_a_baseline_of_a_candidate_that_always_throws_is_not_written(write_file):
    result = turncheck.run(write_plugin(write_file, " 1 / 0"), cases=50, baseline="known.json", update_baseline=True)
    assert (result.status, Path("known.json").exists()) == (1, False)


@pytest.mark.nightly
def test_every_report_states_the_compared_case_count(run_cli, write_file):
    reports = [word for name in ("json", "junit", "markdown", "html") for word in (f"--{name}", f"report.{name}")]
    completed = run_cli("check", write_plugin(write_file, build_skipping_source(50)), "--cases", 400, *reports)
    report = json.loads(Path("report.json").read_bytes())
    assert (completed.status, report["cases"], report["compared"]) == (
        0,
        400,
        400 - report["checks"][0]["skipped"]["no"],
    )
    texts = [
        completed.out,
        *(Path(f"report.{name}").read_text(encoding="utf-8") for name in ("junit", "markdown", "html")),
    ]
    assert all(f"No findings in {report['compared']} transcripts compared, of 400 run" in text for text in texts)


@pytest.mark.nightly
def test_pytest_reports_the_compared_case_count(pytester):
    pytester.makefile(".toml", turncheck='[checks.a]\ncandidate = "turncheck.oracles:project"\ncases = 40')
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*::a*: No findings in 40 transcripts compared*"])


def test_only_compared_cases_and_findings_reach_a_situation():
    def skip_shell_runs(messages, model):
        return (
            {"skip": "no"}
            if "B" in notate(messages)
            else 1 / 0
            if "K" in notate(messages) or "J" in notate(messages)
            else project(messages, model)
        )

    result = turncheck.run(skip_shell_runs, cases=600)
    assert "shell" in result.unreached
    assert {"notice", "summary"} <= set(result.reached)


def test_an_intermittent_crash_fails_and_its_repro_replays(run_cli, write_file):
    candidate = write_plugin(write_file, " return project(messages, model) if next(calls) % 40 else os._exit(3)")
    (finding,) = turncheck.run(candidate, cases=300).findings
    assert (finding.rule, run_cli("replay", finding.repro, candidate).status) == ("crash", 1)


@pytest.mark.parametrize(("max_budget", "enough"), [(30, True), (0.4, False)])
def test_a_slow_candidate_gets_enough_cases_or_a_warning(monkeypatch, max_budget, enough):
    monkeypatch.setattr(limits, "DEFAULT_LIMITS", limits.Limits(search_seconds=0.1, max_search_seconds=max_budget))
    result = turncheck.check(lambda *args: time.sleep(0.002) or project(*args))
    assert (result.compared >= 500, any("Warning: only" in note for note in result.notes)) == (enough, not enough)


BY_ID = (
    " rows = [memory.setdefault(row['toolCallId'], row) if 'toolCallId' in row else row for row in %s]\n return rows"
)
BY_TIME = " return project([memory.setdefault(message['timestamp'], message) for message in messages], model)"
LATE = "models.run_host_model(models.MODELS['omp'], 'messages', messages, model, frozenset({'pull-late-result'}))"


@pytest.mark.parametrize("body", [BY_ID % "project(messages, model)", BY_TIME])
def test_a_plugin_that_caches_by_id_or_timestamp_passes(write_file, body):
    result = turncheck.check(write_plugin(write_file, body), cases=1000)
    assert (result.compared > 700, any("remembers" in note for note in result.notes)) == (True, True)


def test_a_closure_that_caches_by_timestamp_passes():
    memory = {}

    def project_with_cache(messages, model):
        return project([memory.setdefault(message["timestamp"], message) for message in messages], model)

    assert turncheck.check(project_with_cache, cases=500).findings == []
    for notation in ("U [M]", "U N"):
        turncheck.assert_case(project_with_cache, parse(notation))


def test_faults_of_a_plugin_that_caches_by_id_are_found_and_replayed(run_cli, write_file):
    candidate = write_plugin(write_file, BY_ID % LATE)
    findings = turncheck.run(candidate, cases=400).findings
    assert "U [Ca] U Oa" in [notate(finding.input) for finding in findings]
    assert {run_cli("replay", finding.repro, candidate).status for finding in findings} == {1}


def test_state_that_persists_across_new_ids_exits_2(write_file):
    result = turncheck.run(
        write_plugin(write_file, " return memory.setdefault(len(messages), project(messages, model))"), cases=400
    )
    assert (result.status, "fresh process" in result.error) == (2, True)


@pytest.mark.parametrize("prompt", ["You are helper v1.0", "Answer 0 or 1.", "an instruction # 1"])
def test_a_projection_may_have_any_system_prompt(prompt):
    def project_with_prompt(messages, model):
        return [{"role": "developer", "content": prompt}, *project(messages, model, lane="responses")]

    assert turncheck.run(project_with_prompt, lane="responses", cases=1500).findings == []
    turncheck.assert_case(project_with_prompt, [{"role": "user", "content": "0", "timestamp": 1}], lane="responses")


def test_a_repair_may_use_an_equivalent_serialization():
    def repair_with_explicit_type(folded, original):
        return [{"type": "message", **item} if "role" in item else item for item in repair(folded, original)]

    assert turncheck.run(repair_with_explicit_type, kind="repair", cases=500).findings == []


def test_a_failure_that_does_not_reproduce_in_a_new_process_exits_2(write_file):
    """The candidate raises only for an input with a `bashExecution` message, after 600 calls in one process."""
    body = " worn = next(calls) > 600 and any(each['role'] == 'bashExecution' for each in messages)\n"
    body += " if worn: raise ValueError('worn')\n return project(messages, model)"
    result = turncheck.run(write_plugin(write_file, body), cases=3000, seed=1)
    assert (result.status, result.findings, "fresh process" in result.error) == (2, [], True)


def test_unreproducible_flakiness_exits_2(write_file):
    """The candidate drops the last message on every odd-numbered call, but only in its first process."""
    body = """ import pathlib
 if (call := next(calls)) == 1: memory['first'] = not pathlib.Path('seen').exists(); pathlib.Path('seen').touch()
 return project(messages, model)[: -1 if memory['first'] and call % 2 else None]"""
    result = turncheck.run(write_plugin(write_file, body), cases=1000)
    assert (result.status, result.findings) == (2, [])

"""The baseline: stable across seeds, exact in its matching, and preserved by updates."""

import json
import random
import shutil
from pathlib import Path

import pytest

import turncheck
from turncheck.oracles import project

SOURCE = """
from turncheck.oracles import project
def f(messages, model):
    return project([message for message in messages if message["role"] != %r], model)
"""
OPTIONS = {"baseline": "known.json", "cases": 150}
CONFIG = 'cases = 150\n[checks.%s]\ncandidate = "a.py:f"\n%s'


def write_dropping_candidate(write_file, name, role):
    return f"{write_file(name, SOURCE % role)}:f"


def load_baseline():
    return json.loads(Path("known.json").read_bytes())


@pytest.mark.nightly
def test_check_uses_the_baselines_seed_and_fuzz_does_not(run_cli, write_file):
    arguments = [
        write_dropping_candidate(write_file, "a.py", "bashExecution"),
        "--baseline",
        "known.json",
        "--cases",
        100,
        "--json",
        "-",
    ]
    assert run_cli("check", *arguments, "--update-baseline", "--seed", 77).status == 0
    runs = [
        run_cli("check", *arguments),
        run_cli("check", *arguments, "--seed", 5),
        run_cli("fuzz", *arguments, "--workers", 1),
    ]
    seeds = [run.json["checks"][0]["seed"] for run in runs]
    assert (runs[0].status, seeds[:2], seeds[2] in (77, 5)) == (0, [77, 5], False)


@pytest.mark.nightly
def test_a_flaky_fault_can_be_baselined():
    def project_flakily(messages, model):
        has_shell_run = any(message["role"] == "bashExecution" for message in messages)
        return project(messages, model) + [messages[0]] * (has_shell_run and random.random() < 0.3)

    turncheck.check(project_flakily, update_baseline=True, **OPTIONS)
    results = [turncheck.check(project_flakily, seed=seed, **OPTIONS) for seed in (1, 2)]
    assert [[finding.rule for finding in result.known] for result in results] == [["flaky"]] * 2


@pytest.mark.nightly
def test_updating_one_unnamed_candidate_keeps_the_entries_of_others(write_file):
    first, second = (
        write_dropping_candidate(write_file, "a.py", "bashExecution"),
        write_dropping_candidate(write_file, "b.py", "branchSummary"),
    )
    for candidate in (first, second, write_dropping_candidate(write_file, "c.py", "none")):
        turncheck.check(candidate, update_baseline=True, **OPTIONS)
    assert [len(turncheck.check(candidate, **OPTIONS).known) for candidate in (first, second, "c.py:f")] == [1, 1, 0]
    assert turncheck.run(write_dropping_candidate(write_file, "c.py", "bashExecution"), **OPTIONS).findings


@pytest.mark.nightly
def test_a_moved_candidate_keeps_its_baseline_entries(write_file):
    turncheck.check(write_dropping_candidate(write_file, "a.py", "bashExecution"), update_baseline=True, **OPTIONS)
    Path("a.py").rename("moved.py")
    assert len(turncheck.check("moved.py:f", **OPTIONS).known) == 1
    turncheck.check("moved.py:f", update_baseline=True, **OPTIONS)
    assert {entry["candidate"] for entry in load_baseline()["entries"]} == {"moved.py:f"}


@pytest.mark.parametrize("changed", [("renamed", ""), ("plan", 'oracle = "pi"')])
@pytest.mark.nightly
def test_unused_entries_of_a_renamed_or_reconfigured_check_are_reported(run_cli, write_file, changed):
    write_dropping_candidate(write_file, "a.py", "bashExecution")
    write_file("turncheck.toml", CONFIG % ("plan", ""))
    assert "not run" not in run_cli("check", "--update-baseline").out + run_cli("check").out
    write_file("turncheck.toml", CONFIG % changed)
    out = run_cli("check", "--cases", 5).out
    assert ("for `plan projection omp" in out, "The repros in .turncheck" in out) == (True, True)


def test_a_skipped_saved_repro_exits_2(write_file):
    (finding,) = turncheck.run(write_dropping_candidate(write_file, "a.py", "bashExecution"), cases=150).findings
    skips = "    if 'bashExecution' in repr(messages): return {'skip': 'shell'}\n    return"
    write_file("a.py", (SOURCE % "none").replace("    return", skips))
    result = turncheck.run("a.py:f", cases=150)
    assert (result.status, finding.id in result.error) == (2, True)
    Path(finding.repro).unlink()
    assert turncheck.run("a.py:f", cases=150).status == 0


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_released_baseline_suppresses_only_its_recorded_fault(examples_directory, write_file, version):
    shutil.copy(Path(__file__).parents[1] / "formats" / version / "baseline.json", "known.json")
    source = (examples_directory / "projection" / "project.py").read_text(encoding="utf-8")
    # The files were written when the example skipped these inputs.
    skipped = ["reused-id", "reused-id-in-turn", "split-id", "blank-id", "blank-name"]
    options = {"baseline": "known.json", "cases": 1000, "without": skipped}
    candidate = f"{write_file('project.py', source)}:faulty"
    assert len(turncheck.check(candidate, **options).known) == 1
    write_file("project.py", source.replace('message.get("excludeFromContext")', 'message["role"] == "custom"'))
    assert "row-missing" in {finding.rule for finding in turncheck.run(candidate, **options).findings}


def test_an_update_makes_a_baseline_of_version_1_exact(examples_directory):
    shutil.copy(Path(__file__).parents[1] / "formats" / "v1" / "baseline.json", "known.json")
    (old,) = load_baseline()["entries"]
    turncheck.check(f"{examples_directory}/projection/project.py:faulty", update_baseline=True, **OPTIONS)
    (entry,) = (entry for entry in load_baseline()["entries"] if not entry["variant_of"])
    assert (load_baseline()["version"], entry["input"], bool(entry["signature"])) == (2, old["input"], True)


def test_a_version_1_entry_suppresses_the_other_symptoms_of_its_fault(write_file):
    source = """
import json
from turncheck.oracles import project
def f(messages, model):
    return json.loads(json.dumps(project(messages, model)).replace("question #", "Q #").replace("answer #", "A #"))
"""
    candidate = f"{write_file('a.py', source)}:f"
    options = OPTIONS | {"cases": 40, "seed": 1, "without": ["rare"]}
    turncheck.check(candidate, update_baseline=True, **options)
    entries = load_baseline()["entries"]
    symptoms = [(tuple(entry["signature"]["symptom"]), bool(entry["variant_of"])) for entry in entries]
    assert dict(symptoms).keys() > {symptom for symptom, is_variant in symptoms if not is_variant}
    primary_entries = [
        {key: entry[key] for key in ("id", "rule", "check", "input", "params")}
        for entry in entries
        if not entry["variant_of"]
    ]
    write_file("known.json", {"version": 1, "entries": primary_entries})
    assert len(turncheck.check(candidate, **options).known) == len(primary_entries)


@pytest.mark.nightly
def test_an_entry_whose_input_fails_in_another_way_is_a_finding_and_not_stale(write_file):
    candidate = write_dropping_candidate(write_file, "a.py", "bashExecution")
    turncheck.check(candidate, update_baseline=True, **OPTIONS)
    write_file(
        "a.py", (SOURCE % "").replace("    return", "    assert 'bashExecution' not in repr(messages)\n    return")
    )
    result = turncheck.run(candidate, **OPTIONS | {"cases": 1})
    assert ({finding.rule for finding in result.findings}, result.stale) == ({"crash"}, [])


@pytest.mark.nightly
def test_a_baseline_written_without_a_config_applies_to_the_next_run_of_its_candidate(run_cli, write_file):
    arguments = ["check", write_dropping_candidate(write_file, "a.py", "bashExecution"), "--cases", 150]
    assert run_cli(*arguments, "--update-baseline").status == 0
    assert run_cli(*arguments).status == 0
    assert run_cli("check", write_dropping_candidate(write_file, "sound.py", ""), "--cases", 150).status == 0
    assert run_cli(*arguments, "--json", "turncheck-baseline.json").status == 2

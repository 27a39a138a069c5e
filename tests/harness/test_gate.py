"""The CI gate: named checks, saved repros, the baseline and `init`."""

import json
from pathlib import Path

import pytest

import turncheck
from turncheck.harness.gate.config import load_checks
from turncheck.oracles import models, project
from turncheck.strategies.errors import TurncheckError

MATRIX = """
cases = 40
[checks.trim]
candidate = "{candidates}/sound.py:trim"
kind = "rewrite"
lane = ["chat", "anthropic"]
[checks.plan]
candidate = "{candidates}/sound.py:projection"
oracle = ["omp", "pi"]
"""


def project_without_reordering(messages, model):
    return models.run_host_model(models.MODELS["omp"], "messages", messages, model, frozenset({"pull-late-result"}))


@pytest.mark.nightly
def test_check_without_arguments_runs_the_matrix_and_prints_a_summary(run_cli, write_file, candidates_directory):
    write_file("turncheck.toml", MATRIX.format(candidates=candidates_directory.as_posix()))
    completed = run_cli("check", cwd=write_file("src/deep/file", "").parent)
    table = [line.split() for line in completed.out.splitlines()[-4:]]
    assert [(row[0], row[2], row[3], row[-1]) for row in table] == [
        ("trim", "openai-chat", "chat", "passed"),
        ("trim", "anthropic", "anthropic", "passed"),
        ("plan", "omp", "messages", "passed"),
        ("plan", "pi", "messages", "findings"),
    ]
    assert (completed.status, "── plan (projection pi)" in completed.out.splitlines()) == (1, True)
    assert run_cli("replay", next(Path(".turncheck").rglob("*.json"))).status == 1
    assert run_cli("check", "trim").status == 0
    assert "plan" in run_cli("check", "plna").err


def test_checks_load_from_pyproject(write_file):
    (check,) = load_checks(write_file("pyproject.toml", '[tool.turncheck.checks.a]\ncandidate = "f.ts"\nbudget = "2m"'))
    assert (check.name, check.budget) == ("a", 120)


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ('[checks.a]\ncandidate = "f.ts"\noracel = "pi"', "oracle"),
        ('budgte = 3\n[checks.a]\ncandidate = "f.ts"', "budget"),
        ('[check.a]\ncandidate = "f.ts"', "checks"),
        ('[checks.a]\ncandidate = "f.ts"\nlane = []', "never run"),
        ('[checks.a]\ncandidate = "f.ts"\ncases = "many"', "checks.a: cases"),
        ("[checks.a]", "candidate"),
        ("budget = 3", "defines no checks"),
        ('[checks.a]\ncandidate = "f.', "not valid TOML"),
    ],
)
def test_an_invalid_config_is_reported(write_file, text, expected_text):
    with pytest.raises(TurncheckError, match=expected_text):
        load_checks(write_file("turncheck.toml", text))


def test_a_config_with_a_bom_and_crlf_parses_identically(write_file):
    clean = load_checks(write_file("turncheck.toml", MATRIX))
    assert load_checks(write_file("turncheck.toml", "\ufeff\r\n" + MATRIX.replace("\n", "\r\n"))) == clean


def test_a_saved_repro_runs_first_so_a_fixed_fault_stays_fixed():
    (finding,) = turncheck.run(project_without_reordering, name="plan", cases=300, seed=1).findings
    assert turncheck.run(project, name="plan", cases=1).findings == []
    assert [reported.id for reported in turncheck.run(project_without_reordering, name="plan", cases=1).findings] == [
        finding.id
    ]
    assert turncheck.run(project_without_reordering, name="another", cases=1).findings == []


@pytest.mark.nightly
def test_a_known_fault_passes_on_any_seed_and_a_new_one_fails_under_the_same_rule():
    def project_with_swapped_results(messages, model):
        rows = project_without_reordering(messages, model)
        for index in range(1, len(rows)):
            if rows[index]["role"] == rows[index - 1]["role"] == "toolResult":
                return [*rows[: index - 1], rows[index], rows[index - 1], *rows[index + 1 :]]
        return rows

    options = {"baseline": "known.json", "cases": 1000}
    turncheck.check(project_without_reordering, update_baseline=True, seed=0, **options)
    assert [len(turncheck.check(project_without_reordering, seed=seed, **options).known) for seed in (1, 2, 3)] == [
        1,
        1,
        1,
    ]
    result = turncheck.run(project_with_swapped_results, seed=4, **options)
    assert [finding.rule for finding in result.known + result.findings] == ["row-order", "row-order"]
    with pytest.raises(turncheck.CheckFailed, match="no longer fails"):
        turncheck.check(project, **options)
    turncheck.check(project, update_baseline=True, **options)
    assert turncheck.check(project, **options).known == []


@pytest.mark.nightly
def test_checks_that_share_a_baseline_use_only_their_entries():
    options = {"baseline": "known.json", "cases": 300, "seed": 1}
    turncheck.check(project_without_reordering, name="a", update_baseline=True, **options)
    assert turncheck.run(project_without_reordering, name="b", **options).status == 1
    turncheck.check(project, name="b", update_baseline=True, **options)
    assert len(turncheck.check(project_without_reordering, name="a", **options).known) == 1


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (None, "--update-baseline"),
        ('{"version": 1, "entr', "not JSON"),
        ({"version": 3, "entries": []}, "upgrade turncheck"),
        ({"version": 1, "entries": [{"id": "x"}]}, "not a baseline"),
        (
            {"entries": [{"id": "x", "rule": "role", "check": "projection omp messages host-messages", "input": [1]}]},
            "read",
        ),
    ],
)
def test_a_corrupt_baseline_is_reported_and_not_modified(
    run_cli, write_file, candidates_directory, content, expected_text
):
    before = content and write_file("known.json", content).read_bytes()
    update = ["--update-baseline"] * bool(content)
    completed = run_cli(
        "check", f"{candidates_directory}/sound.py:projection", "--baseline", "known.json", "--cases", 9, *update
    )
    assert (completed.status, expected_text in completed.err, content and Path("known.json").read_bytes()) == (
        2,
        True,
        before,
    )


def test_init_overwrites_nothing_and_keeps_the_manifests_style(run_cli, write_file):
    manifest = write_file("package.json", '{\r\n\t"name": "é",\r\n\t"pi": {"extensions": ["./index.ts"]}\r\n}\r\n')
    workflow = write_file(".github/workflows/turncheck.yml", "mine")
    assert run_cli("init").status == 0
    assert manifest.read_bytes().decode().startswith('{\r\n\t"name": "é",\r\n')
    assert json.loads(manifest.read_bytes())["scripts"] == {"turncheck": "turncheck check"}
    checks = {(check.kind, check.oracle) for check in load_checks(Path("turncheck.toml"))}
    assert checks == {("extension", "pi@1.12.0")}
    written = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "wrote" not in run_cli("init").out
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == written
    assert workflow.read_bytes() == b"mine"


@pytest.mark.nightly
def test_init_gives_a_python_project_a_python_adapter_that_runs(run_cli, write_file):
    write_file("pyproject.toml", '[project]\nname = "plugin"')
    run_cli("init")
    completed = run_cli("check", "--cases", 100, "--json", "-")
    assert (completed.status, completed.json["checks"][0]["candidate"]) == (1, "turncheck_adapter.py:project")

"""Detection of a projection's drift from its host."""

import json
import re
import shlex
from pathlib import Path

import pytest

import turncheck
from turncheck import notate
from turncheck.oracles import models, project
from turncheck.oracles.verdicts import HOST_FAILURE_SKIP
from turncheck.strategies.model.cases import Case

from ..evaluation import open_evaluator

OMP = "omp@19.9.4"
HOST_COPY = """
import { filterProviderReplayMessages } from "@oh-my-pi/pi-agent-core";
import { convertToLlm, wrapSteeringForModel } from "@oh-my-pi/pi-coding-agent/session/messages";
import { transformMessages } from "@oh-my-pi/pi-ai/providers/transform-messages";
export default (messages, model) =>
  transformMessages(filterProviderReplayMessages(convertToLlm(wrapSteeringForModel(messages), model)), model);
"""
CHANGED_SINCE_14 = {
    *("pull-late-result", "drop-repeated-result", "rename-reused-id", "orphan-as-note", "drop-orphan-in-window"),
    *("drop-malformed-call", "pair-by-first-half", "notice-as-developer", "tag-foreign-reasoning", "drop-cut-off-turn"),
}


def build_projection_without(*rules):
    return lambda messages, model: models.run_host_model(
        models.MODELS["omp"], "messages", messages, model, frozenset(rules)
    )


@pytest.mark.parametrize("oracle", ["omp", OMP])
@pytest.mark.parametrize("language", ["py", "ts"])
@pytest.mark.nightly_except("ts-omp@19.9.4")
def test_late_result_drift_is_found_and_replayed_and_the_fixed_example_passes(
    run_cli, examples_directory, language, oracle
):
    source = examples_directory / "projection" / f"project.{language}"
    options = "--oracle", oracle, "--model", "openai/gpt-5.4", "--without", "host-specific", "--cases", 1000
    completed = run_cli("check", f"{source}:faulty", *options, "--json", "-")
    (finding,) = completed.json["findings"]
    assert (completed.status, finding["rule"], notate(finding["input"])) == (1, "row-order", "U [Ca] U Oa")
    assert (completed.json["version"], completed.json["cases"]) == (1, 1000)
    assert run_cli(*shlex.split(finding["replay"])[1:]).status == 1
    assert run_cli("replay", finding["repro"], f"{source}:mended").status == 0
    fixed = run_cli("check", f"{source}:mended", *options, "--json", "-")
    assert (fixed.status, fixed.json["compared"]) == (0, 1000)


def test_what_a_finding_looks_like(run_cli, examples_directory, write_file, snapshot):
    write_file("project.py", (examples_directory / "projection" / "project.py").read_bytes())
    printed = run_cli("check", "project.py:faulty", "--cases", 500, "--seed", 1).out
    assert printed.partition("\n\n1 finding in ")[0] == snapshot
    assert "the built-in model of omp@19.9.4" in printed
    # A repro stores everything except the failure rate, which is specific to a run.
    displayed = run_cli("show", next(Path(".turncheck").rglob("*.json"))).out
    assert displayed in re.sub(r"Failure rate: [^%]+%\. ", "", printed)


@pytest.mark.nightly
def test_each_rule_that_changed_between_two_hosts_is_its_own_finding(link_host, write_file):
    link_host("omp@14.9.9")
    by_name, by_copy = (
        turncheck.run(candidate, oracle=OMP, cases=1200, seed=seed)
        for seed, candidate in enumerate(["omp@14.9.9", write_file("old.ts", HOST_COPY)])
    )
    for result in (by_name, by_copy):
        assert {rule for finding in result.findings for rule in finding.host_rules} >= CHANGED_SINCE_14
        assert [finding.rule for finding in result.findings if finding.host_rules == ["pull-late-result"]] == [
            "row-order"
        ]
        assert len(result.findings) <= 17


@pytest.mark.parametrize("oracle", ["omp", OMP, "omp@local"])
@pytest.mark.nightly_for("omp@19.9.4")
def test_the_real_host_as_a_candidate_agrees_with_itself(link_host, write_file, oracle):
    link_host(OMP)
    assert turncheck.check(write_file("host.ts", HOST_COPY), oracle=oracle, cases=4000).cases == 4000


@pytest.mark.nightly
def test_a_local_host_may_have_an_alias(link_host, examples_directory):
    link_host(OMP)
    Path("app/node_modules").mkdir(parents=True)
    Path("app/node_modules/omp-next").symlink_to(Path("node_modules/@oh-my-pi/pi-coding-agent").resolve())
    result = turncheck.run(
        f"{examples_directory}/projection/project.py:faulty", oracle="omp@local:omp-next", root="app", cases=300
    )
    assert "the real omp@19.9.4" in result.judged_by


MESSAGE_RULES = [
    *(
        "pull-late-result",
        "stub-missing-result",
        "stub-aborted-call",
        "rename-reused-id",
        "drop-repeated-result",
        "orphan-as-note",
    ),
    *(
        "drop-malformed-call",
        "drop-cut-off-turn",
        "notice-as-developer",
        "omit-excluded-shell",
        "tag-foreign-reasoning",
        "frame-summary",
    ),
]


@pytest.mark.parametrize("rule", MESSAGE_RULES)
@pytest.mark.nightly_except("pull-late-result", "stub-missing-result")
def test_one_missing_rule_is_one_finding_with_a_stable_id(rule):
    results = [
        turncheck.run(build_projection_without(rule), cases=600, seed=seed, name=f"seed{seed}") for seed in (1, 2)
    ]
    assert [[finding.host_rules for finding in result.findings] for result in results] == [[[rule]]] * 2
    assert results[0].findings[0].id == results[1].findings[0].id


@pytest.mark.nightly
def test_three_faults_are_three_findings():
    rules = ["pull-late-result", "rename-reused-id", "stub-aborted-call"]
    result = turncheck.run(build_projection_without(*rules), cases=1200, seed=3)
    assert sorted(rule for finding in result.findings for rule in finding.host_rules) == rules


@pytest.mark.nightly
def test_findings_do_not_depend_on_the_number_of_workers(write_file):
    source = "from turncheck.oracles import project\ndef f(m, model):\n"
    source += " return [r for r in project(m, model) if len(r.get('toolCallId', '')) < 70 or len(m) < 9]"
    results = [
        turncheck.run(
            f"{write_file('f.py', source).absolute()}:f",
            cases=9000,
            seed=4,
            workers=workers,
            root=write_file(f"{workers}/x", "").parent,
        )
        for workers in (1, 3)
    ]
    assert [(result.cases, result.messages, [finding.id for finding in result.findings]) for result in results[1:]] == [
        (9000, results[0].messages, [finding.id for finding in results[0].findings])
    ]
    assert results[0].findings


def test_ignoring_the_order_still_checks_pairing():
    assert (
        turncheck.run(build_projection_without("pull-late-result"), ignore=["row-order"], cases=1500, seed=1).findings
        == []
    )
    reversed_result = turncheck.run(
        lambda messages, model: project(messages, model)[::-1], ignore=["row-order"], cases=300
    )
    assert {finding.rule for finding in reversed_result.findings} == {"pairing"}


def test_an_excluded_situation_is_not_generated():
    result = turncheck.check(build_projection_without("pull-late-result"), without=["late-result"], cases=1500)
    assert "late-result" not in result.reached + result.unreached


def test_only_the_structural_fields_that_are_given_are_compared():
    def project_roles(messages, model):
        return [{"role": row["role"].replace("developer", "user")} for row in project(messages, model)]

    def project_with_wrong_ids(messages, model):
        return [
            {"role": row["role"], "results": ["x"] * (row["role"] == "toolResult")} for row in project(messages, model)
        ]

    assert turncheck.run(project_roles, cases=1000).findings == []
    assert {finding.rule for finding in turncheck.run(project_with_wrong_ids, cases=300).findings} == {"pairing"}


def test_a_run_that_skips_every_case_exits_2(run_cli, write_file):
    completed = run_cli("check", f"{write_file('f.py', 'def f(*_): return dict(skip=str(7))')}:f", "--cases", 50)
    assert (completed.status, "nothing was tested: every case was skipped (7)" in completed.err) == (2, True)


def test_a_wrong_output_shape_is_one_finding_with_a_hint(run_cli, write_file):
    completed = run_cli("check", write_file("f.js", "export default () => ({ rows: [] })"), "--cases", 200)
    assert (completed.status, completed.out.count("✗"), "probably has the wrong shape" in completed.out) == (1, 1, True)


def test_a_script_imports_by_its_own_projects_paths(examples_directory, write_file):
    write_file("plugin/tsconfig.json", {"compilerOptions": {"baseUrl": ".", "paths": {"@lib/*": ["lib/*"]}}})
    write_file("plugin/lib/plan.ts", (examples_directory / "projection" / "project.ts").read_bytes())
    write_file("plugin/node_modules/pass/index.js", "module.exports = (value) => value;")
    source = (
        'import pass from "pass"; import { mended } from "@lib/plan"; export default async (m: any) => pass(mended(m));'
    )
    assert turncheck.check(write_file("plugin/src é/main.ts", source), cases=300).cases == 300


def test_an_exec_candidate_uses_the_json_lines_protocol(examples_directory):
    command = f"exec:python {examples_directory / 'exec' / 'candidate.py'}"
    findings = turncheck.run(command, kind="rewrite", lane="chat", cases=400).findings
    keeps = {finding.rule: json.loads(Path(finding.repro).read_bytes())["params"]["keep"] for finding in findings}
    assert keeps == {"orphan-result": 1, "lost-prompt": 1}


@pytest.mark.parametrize(("kept", "length"), [(slice(-20, None), 21), (slice(12), 13)])
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.nightly_except("1-kept1-13", "2-kept1-13")
def test_a_fault_that_needs_only_size_is_one_finding(kept, length, seed):
    (finding,) = turncheck.run(lambda *args: project(*args)[kept], cases=1000, seed=seed).findings
    assert notate(finding.input).split() == ["U"] * length


@pytest.mark.nightly
def test_a_known_length_dependent_fault_does_not_hide_a_short_input_fault():
    def project_with_two_faults(messages, model):
        rows = project(messages, model)[-12:]
        return rows[:-1] if notate(messages) == "U [Ca] U Oa" else rows

    turncheck.check(lambda *args: project(*args)[-12:], cases=60, baseline="known.json", update_baseline=True)
    findings = turncheck.run(project_with_two_faults, cases=60, baseline="known.json").findings
    assert [notate(finding.input) for finding in findings] == ["U [Ca] U Oa"]


def test_a_projection_may_throw_only_where_the_host_throws():
    def raise_error(messages, model):
        raise ValueError("unknown content type")

    options = {"oracle": "omp@18.2.3", "lane": "bedrock"}
    user_message, turn = turncheck.parse("U [M]")
    redacted_turn = {**turn, "content": [{"type": "redactedThinking", "data": "sig_1"}]}
    redacted_turn |= {"api": "bedrock-converse-stream", "provider": "amazon-bedrock"}
    redacted_turn |= {"model": "us.anthropic.claude-sonnet-4-6"}
    with open_evaluator(raise_error, **options) as evaluator:
        cases = [Case([user_message, redacted_turn]), Case([user_message])]
        skipped, failed = evaluator.evaluate_cases(cases)
    assert (skipped, [violation.rule for violation in failed.violations]) == (HOST_FAILURE_SKIP, ["crash"])

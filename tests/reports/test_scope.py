"""Every report states what a run left out, what it reached, and which vendor refuses a finding."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import turncheck
from turncheck.harness.gate.checks import build_check
from turncheck.oracles import project
from turncheck.reports import html, json_report, junit, markdown, terminal
from turncheck.reports.findings import Report


def render_text_reports(result):
    report = Report.from_results([result])
    return [terminal.format_result(result), *(module.render_report(report) for module in (markdown, html, junit))]


@pytest.mark.parametrize("function", ["faulty", "mended"])
def test_every_report_names_what_was_left_out(examples_directory, function):
    candidate = f"{examples_directory}/projection/project.py:{function}"
    result = turncheck.run(candidate, cases=200, seed=1, without=["reused-id"], ignore=["role"])
    unrestricted = turncheck.run(project, cases=1)
    total = len(unrestricted.reached + unrestricted.unreached)
    assert (bool(result.findings), "reused-id" in result.excluded) == (function == "faulty", True)
    for text in render_text_reports(result):
        assert f"of {total} situations; {len(result.excluded)} left out." in text
        assert ("Left out: --without reused-id" in text, "; --ignore role." in text) == (True, True)
    (check,) = json.loads(json_report.render_report(Report.from_results([result])))["checks"]
    assert check["left_out"] == {"without": ["reused-id"], "ignore": ["role"]}


def test_every_report_names_the_tools_that_were_left_alone():
    check = build_check({"candidate": "plugin.ts", "kind": "extension", "leave_alone": ["deploy*"]})
    for text in render_text_reports(check.build_result(cases=1, compared=1, status=0)):
        assert "Left out: --leave-alone deploy*." in text


def test_a_situation_of_a_finding_is_reached_even_if_only_its_saved_repro_has_it(examples_directory):
    candidate = f"{examples_directory}/projection/project.py:faulty"
    turncheck.run(candidate, cases=200, seed=1)
    result = turncheck.run(candidate, cases=1, seed=1)
    assert ("late-result" in result.findings[0].traits, "late-result" in result.unreached) == (True, False)


def test_a_finding_of_another_vendor_is_attributed_to_that_vendor(drift_result):
    (finding,) = drift_result.findings
    finding = finding.model_copy(update={"setting": replace(finding.setting, profile="mistral-chat")})
    result = drift_result.model_copy(
        update={
            "findings": [finding],
            "host": None,
            "setting": replace(finding.setting, profile="openai-chat"),
            "rules_off": {finding.rule: "applies only to `o1-mini`"},
        }
    )
    assert "openai-chat + mistral-chat" in terminal.format_title(result)
    for text in render_text_reports(result):
        assert (f"Refused by mistral-chat: {finding.id}." in text, "Inactive rules" in text) == (True, False)


def test_the_replay_command_works_after_a_config_option(run_cli, write_file, examples_directory):
    candidate = json.dumps(f"{examples_directory}/projection/project.py:faulty")
    write_file("turncheck.toml", '[checks.other]\ncandidate = "absent.py:f"\n')
    write_file("ci/my checks.toml", f"[checks.plan]\ncandidate = {candidate}\n")
    assert run_cli("check", "--config", "ci/my checks.toml", "--cases", 200, "--json", "out.json").status == 1
    (finding,) = json.loads(Path("out.json").read_bytes())["findings"]
    replayed = run_cli(*shlex.split(finding["replay"])[1:])
    assert (replayed.status, finding["id"] in replayed.out) == (1, True)

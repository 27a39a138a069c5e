"""JUnit, Markdown, HTML and JSON."""

import json
from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt

import turncheck
from turncheck.oracles import project
from turncheck.reports import html, json_report, junit, markdown, terminal
from turncheck.reports.findings import Report, Repro


def test_junit_has_a_case_for_each_finding_and_for_a_pass(drift_result):
    passed = turncheck.run(project, cases=20)
    skipped = turncheck.run(lambda *_: {"skip": "no"}, cases=20)
    root = ElementTree.fromstring(junit.render_report(Report.from_results([drift_result, passed, skipped])))
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert root.find(".//failure").text == terminal.format_finding(drift_result.findings[0])


def test_markup_and_control_characters_stay_text(markup_report):
    assert "<script>" in "".join(ElementTree.fromstring(junit.render_report(markup_report).encode()).itertext())
    rendered = MarkdownIt("commonmark").enable("table").render(markdown.render_report(markup_report))
    assert ("&lt;script&gt;" in rendered, rendered.count("<h1>"), rendered.count("<td>")) == (True, 1, 6)
    assert not any(tag in rendered for tag in ("<script", "<b>", "<a "))
    for text in (
        terminal.format_result(markup_report.checks[0]),
        markdown.render_report(markup_report),
        html.render_report(markup_report),
    ):
        assert not set(text) & set("\x1b\x00\u202e\ud800")
    assert (
        Report.model_validate(json.loads(json_report.render_report(markup_report).encode())).findings
        == markup_report.findings
    )


def test_the_command_writes_every_format_at_once(run_cli, examples_directory):
    targets = [word for name in ("json", "junit", "markdown", "html") for word in (f"--{name}", f"new é/report.{name}")]
    assert run_cli("check", f"{examples_directory}/projection/project.py:faulty", "--cases", 300, *targets).status == 1
    assert ["row-order-" in path.read_text(encoding="utf-8") for path in Path("new é").iterdir()] == [True] * 4


def test_a_repro_contains_no_candidate_path(drift_result):
    stored = Path(drift_result.findings[0].repro).read_text(encoding="utf-8")
    assert "project.py" not in stored
    assert Repro.model_validate_json(stored).input == drift_result.findings[0].input

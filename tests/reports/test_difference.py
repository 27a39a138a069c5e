"""The display of a finding: aligned rows, headline, failure rate and sort order."""

import os
import random
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turncheck
from turncheck import parse
from turncheck.oracles import models, project
from turncheck.reports import markdown, terminal, text_diff
from turncheck.reports.alignment import align_histories
from turncheck.reports.difference import Difference
from turncheck.reports.findings import Report
from turncheck.reports.terminal_table import render_rows_table
from turncheck.strategies.lanes import LANES

POOL = LANES["messages"].parse_history(parse("U [Ca] Oa U [M] N [Cb Cc] Ob Oc U"))
HISTORIES = st.lists(st.sampled_from(POOL), max_size=12)


@given(st.lists(HISTORIES, min_size=1, max_size=3), st.booleans())
def test_every_row_is_shown_once_and_in_its_own_order(histories, compared):
    slots = align_histories(histories, compared=compared).slots
    for side, rows in enumerate(histories):
        assert [slot[side] for slot in slots if side in slot] == list(range(len(rows)))


@given(st.text("ab \n"), st.text("ab \n"))
def test_marked_texts_are_whole_and_agree_outside_their_marks(before, after):
    marked = text_diff.diff_texts(before, after)
    assert ["".join(span.text for span in side) for side in marked] == [before, after]
    assert len({"".join(span.text for span in side if not span.differs) for side in marked}) == 1


def render_difference(rows, output, width=160):
    difference = Difference([("host", rows), ("candidate", output)], compared=True)
    difference.mark_all_differences()
    return terminal.to_plain_text(render_rows_table(difference.columns, width)).splitlines()


def test_a_missing_row_is_marked_and_unchanged_rows_are_collapsed():
    rows = LANES["messages"].parse_history(parse("U " * 60))
    lines = [" ".join(line.split()) for line in render_difference(rows, rows[:30] + rows[31:])]
    assert (lines[1], lines[-1], len(lines)) == ("⋮ 28 unchanged rows", "⋮ 27 unchanged rows", 8)
    assert re.fullmatch(r"30 user: question #\d+ ✗ missing", lines[4])
    assert re.fullmatch(r"31 (user: question #\d+) 30 \1", lines[5])
    assert "⋮ 53 more rows with the same pattern" in "".join(render_difference(rows, rows[:1]))


def test_a_narrow_terminal_wraps_cells_and_loses_no_word():
    wide, narrow = (render_difference(POOL, POOL[::-1], width) for width in (160, 50))
    assert max(map(len, narrow)) <= 50 < max(map(len, wide))
    assert sorted(" ".join(narrow).split()) == sorted(" ".join(wide).split())


def build_role_dropper(role):
    return lambda messages, model: project([message for message in messages if message["role"] != role], model)


def build_row_mapper(change):
    return lambda messages, model: [new for row in project(messages, model) for new in change(row)]


@pytest.mark.parametrize(
    ("candidate", "headline"),
    [
        (build_role_dropper("branchSummary"), "drops a branch summary"),
        (build_role_dropper("bashExecution"), "drops a shell run"),
        (build_row_mapper(lambda row: [row] * (1 + (row["role"] == "developer"))), "sends a notice twice"),
        (
            build_row_mapper(lambda row: [{**row, "isError": False} if "isError" in row else row]),
            "changes the error flag of a tool result",
        ),
        (
            lambda messages, model: [each["content"] for each in messages] and project(messages, model),
            "throws KeyError: 'content'",
        ),
    ],
)
def test_a_headline_describes_the_difference(candidate, headline):
    findings = turncheck.run(candidate, cases=300).findings
    assert (headline, []) in [(finding.summary, finding.host_rules) for finding in findings]


def test_a_flaky_text_is_shown_whole_with_its_difference_marked():
    def append_random_text(messages, model):
        return [*project(messages, model), {"role": "user", "content": f"it is {random.getrandbits(60)} by now"}]

    result = turncheck.run(append_random_text, cases=100)
    for text in (terminal.format_result(result), markdown.render_report(Report.from_results([result]))):
        assert re.search(r'one answer +"it is \[-\d+-\] by now"\n +another +"it is \{\+\d+\+\} by now"', text)


def test_failure_rates_match_the_counts_and_common_findings_come_first():
    def project_with_two_faults(messages, model):
        assert all(message["role"] != "bashExecution" for message in messages), "a shell run"
        rows = project(messages, model)
        return rows[len(rows) >= 20 :]

    result = turncheck.run(project_with_two_faults, cases=3000)
    (crash,) = (finding for finding in result.findings if finding.rule == "crash")
    assert crash.share == pytest.approx(1 - result.compared / result.cases, rel=0.25)
    assert sum(finding.share for finding in result.findings) == pytest.approx(result.failed / result.cases, rel=0.1)
    assert (result.findings[0].rule, terminal.format_result(result)[:13]) == ("crash", "✗ row-missing")


@pytest.mark.nightly
def test_on_a_wire_lane_a_host_rule_is_named_only_if_it_explains_the_fault():
    def refuse_late_results(messages, model, payload):
        plan = models.run_host_model(models.MODELS["omp"], "messages", messages, model, frozenset({"pull-late-result"}))
        late = [row["role"] for row in plan] != [row["role"] for row in project(messages, model)]
        return "a late result" * late

    def refuse_tool_calls(messages, model, payload):
        return "a call" * any("tool_calls" in message for message in payload["messages"])

    ordinary = {"tool-call", "late-result", "interjection", "missing-result"}
    options = {"kind": "fence", "oracle": "omp@19.9.4", "lane": "chat", "cases": 200, "ignore": ["false-accept"]}
    options["without"] = [name for name in turncheck.strategies.SITUATIONS if name not in ordinary]
    assert ["pull-late-result"] in [
        finding.host_rules for finding in turncheck.run(refuse_late_results, **options).findings
    ]
    assert {tuple(finding.host_rules) for finding in turncheck.run(refuse_tool_calls, **options).findings} == {()}


def test_a_pipe_gets_plain_utf_8_whatever_the_code_page(run_cli, examples_directory):
    environment = {"PYTHONIOENCODING": "cp1252", "FORCE_COLOR": "1"}
    completed = run_cli("check", f"{examples_directory}/projection/project.py:faulty", "--cases", 200, env=environment)
    assert (completed.out[0], "\x1b" in completed.out + completed.err) == ("✗", False)


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_terminal_gets_color_and_a_progress_bar(examples_directory):
    command = [
        "turncheck",
        "check",
        f"{examples_directory}/projection/project.py:faulty",
        "--budget",
        "1.5",
        "--build",
        "sleep 1",
    ]
    spawn = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *command]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "NO_COLOR": ""}
    displayed = subprocess.run(spawn, stdin=subprocess.DEVNULL, capture_output=True, env=environment).stdout.decode()
    assert all(expected_text in displayed for expected_text in ("\x1b[1;31m✗ row-order-", "━", "building: sleep 1"))


def test_help_imports_nothing_heavy():
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "turncheck", "--help"], capture_output=True, text=True
    )
    assert (completed.returncode, re.findall(r"\| +(rich|pydantic|hypothesis)$", completed.stderr, re.MULTILINE)) == (
        0,
        [],
    )

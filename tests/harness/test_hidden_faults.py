"""A known fault must not hide a new one, from the baseline or from `against`."""

import re
import shutil
from pathlib import Path

import pytest

import turncheck
from turncheck import notate, parse

#: The late-result fault: exactly one message is between a call and its result.
LATE_RESULT = r"(U )?\[Ca\] \S+ Oa"
PLUGIN = """import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
import switchable


def candidate(*arguments):
    return switchable.{plugin}({faults}, *arguments)


if __name__ == "__main__":
    switchable.serve_trimmer({faults})
"""


@pytest.fixture
def write_faulty_plugin(write_file, candidates_directory):
    """Return a function that writes a `switchable.py` plugin with `faults` enabled and returns its specifier."""
    shutil.copy(candidates_directory / "switchable.py", Path.cwd())

    def write_plugin(file, plugin, faults):
        write_file(file, PLUGIN.format(plugin=plugin, faults=faults.split()))
        return f"exec:python {file}" if plugin == "serve_trimmer" else f"{file}:candidate"

    return write_plugin


@pytest.fixture(params=["baseline", "against"])
def find_new_faults(request, write_faulty_plugin):
    """Return a function that returns the findings after the faults `new` are added to the faults `known`.

    The function asserts that the check passes with only `known`, and exits with status 1 with both.
    """

    def run_gate(plugin, *, known, new, cases=400, **options):
        candidate, options = write_faulty_plugin("plugin.py", plugin, known), {"cases": cases, "seed": 1, **options}
        if request.param == "baseline":
            options["baseline"] = "known.json"
            turncheck.run(candidate, update_baseline=True, **options)
            assert turncheck.check(candidate, **options).known
        else:
            options["against"] = write_faulty_plugin("base.py", plugin, known)
            turncheck.check(candidate, **options)
        result = turncheck.run(write_faulty_plugin("plugin.py", plugin, f"{known} {new}"), **options)
        assert result.findings, f"{known} hides {new}"
        assert result.status == 1
        return result.findings

    return run_gate


def get_input_notations(findings, rule, lane="messages"):
    return [notate(finding.input, lane) for finding in findings if finding.rule == rule]


def filter_by_pattern(pattern, notations):
    return [notation for notation in notations if re.fullmatch(pattern, notation)]


def get_max_result_length(findings):
    results = [row for finding in findings for row in finding.input if row["role"] == "toolResult"]
    return max((len(block.get("text", "")) for row in results for block in row["content"]), default=0)


@pytest.mark.nightly
def test_a_dropped_second_user_message_does_not_hide_a_late_result(find_new_faults):
    findings = find_new_faults("project_messages", known="drops-second-user", new="leaves-late-results")
    assert filter_by_pattern(LATE_RESULT, get_input_notations(findings, "row-order"))


@pytest.mark.nightly
def test_a_refused_opening_notice_does_not_hide_a_result_behind_a_notice(find_new_faults):
    findings = find_new_faults(
        "check_payload",
        known="refuses-an-opening-notice",
        new="leaves-results-behind-notices",
        kind="fence",
        cases=1000,
    )
    assert "U [Ca] N Oa" in get_input_notations(findings, "false-refusal")


def test_shrink_keeps_the_users_fault_when_the_fence_has_another(
    run_cli, write_file, format_session, write_faulty_plugin
):
    fence = write_faulty_plugin("plugin.py", "check_payload", "refuses-an-opening-notice leaves-results-behind-notices")
    completed = run_cli(
        "shrink",
        write_file("stuck.jsonl", format_session(parse("U [Ca] N Oa"))),
        fence,
        "--kind",
        "fence",
        "--json",
        "-",
    )
    assert (completed.status, [notate(finding["input"]) for finding in completed.json["findings"]]) == (
        1,
        ["U [Ca] N Oa"],
    )


@pytest.mark.nightly
def test_a_hoisted_developer_message_does_not_hide_a_missing_repair(find_new_faults):
    findings = find_new_faults(
        "repair_history", known="adds-the-type hoists-developer-messages", new="does-not-repair", kind="repair"
    )
    assert filter_by_pattern(r"[^S]*[RM] R[^S]*", get_input_notations(findings, "run-order", "responses"))


@pytest.mark.nightly
def test_orphans_in_wide_batches_do_not_hide_an_arbitrary_cut(find_new_faults):
    findings = find_new_faults(
        "trim_history", known="cuts-in-wide-batches", new="cuts-anywhere", kind="rewrite", lane="chat"
    )
    assert filter_by_pattern(r"(U )?\[Ca\] Oa.*", get_input_notations(findings, "orphan-result", "chat"))


@pytest.mark.nightly_for("baseline")
def test_dropped_notices_do_not_hide_dropped_developer_messages(find_new_faults):
    findings = find_new_faults("project_messages", known="drops-notices", new="drops-developer-messages")
    assert filter_by_pattern(r"(U )?S( U)?", get_input_notations(findings, "row-missing"))


@pytest.mark.nightly
def test_stripped_results_do_not_hide_truncated_ones(find_new_faults):
    findings = find_new_faults("project_messages", known="strips-results", new="truncates-results", cases=1000)
    assert get_max_result_length(findings) > 2000


@pytest.mark.nightly
def test_dropped_blank_results_do_not_hide_dropped_long_ones(find_new_faults):
    findings = find_new_faults("project_messages", known="drops-blank-results", new="drops-long-results", cases=1000)
    assert get_max_result_length(findings) > 2000


@pytest.mark.nightly
def test_one_error_of_a_command_does_not_hide_another(find_new_faults):
    findings = find_new_faults(
        "serve_trimmer", known="rejects-two-users", new="rejects-parallel-calls", kind="rewrite", lane="chat"
    )
    assert filter_by_pattern(r"(U )?\[Ca Cb\] O. O.", get_input_notations(findings, "crash", "chat"))


@pytest.mark.nightly
def test_one_process_crash_does_not_hide_another(find_new_faults):
    findings = find_new_faults(
        "project_messages", known="dies-on-branch-summaries", new="dies-on-shell-runs", cases=300
    )
    assert filter_by_pattern(r"(U )?B( U)?", get_input_notations(findings, "crash"))


@pytest.mark.parametrize("known", ["marks-its-input", "numbers-its-answers"], ids=["mutated-input", "flaky"])
@pytest.mark.nightly
def test_output_is_still_compared_after_a_runtime_violation(find_new_faults, known):
    findings = find_new_faults("project_messages", known=known, new="leaves-late-results")
    assert filter_by_pattern(LATE_RESULT, get_input_notations(findings, "row-order"))


def test_blank_and_long_results_that_are_both_dropped_are_two_findings():
    def drop_blank_and_long_results(history, params):
        return [entry for entry in history if entry["role"] != "tool" or 0 < len(str(entry["content"])) < 2000]

    findings = turncheck.run(drop_blank_and_long_results, kind="rewrite", lane="chat", cases=1500, seed=1).findings
    results = [finding.input[-1]["content"] for finding in findings if finding.rule == "missing-result"]
    assert sorted(len(text) >= 2000 for text in results) == [False, True]

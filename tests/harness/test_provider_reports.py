"""Reported faults that only provider rules detect: each is found with default settings, and its fix passes."""

import pytest

import turncheck

CLAUDE, GEMINI = {"lane": "anthropic"}, {"lane": "google"}
REPORTS = [
    ("drop_server_results", "drop_server_calls_and_results", CLAUDE, "missing-result"),
    ("insert_unsigned_thinking", "insert_placeholder_text", CLAUDE, "unsigned-thinking"),
    ("embed_image_in_tool_message", "append_image_after_tool_messages", {**CLAUDE, "to": "chat"}, "bad-schema"),
    ("remove_thinking_turns", "stub_thinking_turns", CLAUDE, "misplaced-system"),
    ("store_calls_separately", "store_calls_together", GEMINI, "missing-reasoning"),
]


@pytest.mark.parametrize(("faulty", "fixed", "lanes", "rule"), REPORTS, ids=[row[0] for row in REPORTS])
@pytest.mark.nightly_except("remove_*")
def test_the_fault_is_found_and_its_fixed_counterpart_passes(candidates_directory, faulty, fixed, lanes, rule):
    def run_check(name):
        return turncheck.run(
            f"{candidates_directory}/provider_reports.py:{name}", kind="rewrite", cases=700, seed=1, **lanes
        )

    findings = run_check(faulty).findings
    assert {finding.rule for finding in findings} == {rule}
    assert min(len(finding.input) for finding in findings) <= 4
    fixed_result = run_check(fixed)
    assert (fixed_result.findings, fixed_result.error) == ([], None)


def test_the_default_model_is_shown_and_not_stored():
    def run_check(**options):
        return turncheck.run(
            lambda history, params: history[:-1] or history, kind="rewrite", cases=200, seed=1, **options
        )

    current, old = run_check(**GEMINI), run_check(**GEMINI, model="gemini-2.5-pro")
    assert "for gemini-3" in current.judged_by
    assert {finding.setting.model for finding in current.findings} == {None}
    assert current.rules_off == {}
    assert old.rules_off["missing-reasoning"] == "applies only to Gemini 3 or later"


def test_a_converter_is_given_no_prefill_that_its_target_refuses():
    def collect_last_roles(**options):
        seen = set()
        turncheck.run(
            lambda history, params: seen.add(history[-1]["role"]) or [{"role": "user", "content": "hi"}],
            kind="rewrite",
            lane="chat",
            to="anthropic",
            cases=100,
            seed=1,
            **options,
        )
        return seen

    assert "assistant" not in collect_last_roles()
    assert "assistant" in collect_last_roles(model="claude-sonnet-4-5")

"""The sample extensions whose verdict depends on the session's environment."""

import subprocess
import sys

import pytest

import turncheck
from turncheck.oracles.verdicts import Pass


@pytest.fixture
def live_directory(shared_directory):
    return shared_directory / "cases" / "live"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has PID namespaces")
def test_an_extension_does_not_see_a_process_outside_the_run(live_directory, evaluate_script):
    with subprocess.Popen(["sleep", "777"]) as process:
        try:
            assert evaluate_script(str(live_directory / "other-process.ts"), "U") is Pass.OK
        finally:
            process.kill()


@pytest.mark.parametrize("steps", [[], [{"at": 1, "do": "headless"}]])
def test_an_update_check_does_not_block_the_session(live_directory, evaluate_script, steps):
    assert evaluate_script(str(live_directory / "update-check.ts"), "U", *steps, timeout=10) is Pass.OK


def test_a_violation_of_the_host_masks_only_its_own_rows(live_directory, evaluate_script):
    verdict = evaluate_script(str(live_directory / "masked.ts"), "U [Ca] N Oa", oracle="pi")
    assert "orphan-result" in {violation.rule for violation in verdict.violations}


@pytest.mark.nightly
def test_an_extension_that_only_adds_a_hint_does_not_pass(live_directory):
    result = turncheck.run(live_directory / "never-prunes.ts", kind="extension", oracle="pi", cases=8, seed=1)
    assert result.findings or "never shortened a request" in result.error


@pytest.mark.nightly
def test_a_pruner_that_waits_for_a_very_long_result_is_triggered(live_directory):
    result = turncheck.run(live_directory / "never-prunes.ts", kind="extension", oracle="pi", cases=8, seed=1)
    assert "orphan-result" in {form.rule for finding in result.findings for form in (finding, *finding.variants)}


@pytest.mark.nightly
def test_the_one_folding_tool_of_eight_breaks_a_pair_early(live_directory):
    options = {"kind": "extension", "oracle": "pi", "cases": 16, "seed": 1, "shrink_budget": 1}
    result = turncheck.run(live_directory / "many-tools.ts", **options)
    assert {"orphan-result", "stubbed-result"} & {finding.rule for finding in result.findings}


@pytest.mark.nightly
def test_a_message_that_a_later_extension_loses_is_reported(live_directory, evaluate_script):
    later_extensions = [str(live_directory / "neighbor-rebuilds.ts")]
    verdict = evaluate_script(str(live_directory / "neighbor-adds.ts"), "U", extensions=later_extensions)
    assert [violation.rule for violation in verdict.violations] == ["lost-neighbor-message"]

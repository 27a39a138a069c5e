"""A search keeps an extension's modules between conversations, unless that changes what the extension does."""

import pytest

import turncheck
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.verdicts import Failure

from ..evaluation import build_case, list_rules, open_evaluator

#: It throws for the prompt of `U:odd` if its module has served an earlier session.
SESSION_COUNTER_SOURCE = """
import "./library.ts";
let sessionCount = 0;
export default (pi) => {
  sessionCount += 1;
  pi.registerCommand("off", { description: "off", handler: async () => {} });
  pi.on("context", ({ messages }) => {
    if (sessionCount > 1 && JSON.stringify(messages).includes("漢")) throw new Error("reused");
    const label = (block) => ({ ...block, text: block.text + LABEL });
    const addLabel = (m) => (m.role === "user" && m.content.map ? { ...m, content: m.content.map(label) } : m);
    return { messages: messages.map(addLabel) };
  });
};
"""
SHARED_STATE_EXECUTION = ExecutionOptions(may_share_state=True)


def write_candidate(write_file, source, library_size=40_000):
    write_file("library.ts", f'export const text = "{"a" * library_size}";')
    return write_file("counts.ts", source)


def list_reuse_flags(write_file, label, step_lists, execution, **sizes):
    """Return whether each conversation with one of `step_lists` ran in the module of an earlier one."""
    candidate = write_candidate(write_file, SESSION_COUNTER_SOURCE.replace("LABEL", label), **sizes)
    with open_evaluator(candidate, kind="extension", oracle="pi") as evaluator:
        cases = [build_case("U:odd", *names, lane=evaluator.domain.lane) for names in step_lists]
        return [isinstance(verdict, Failure) for verdict in evaluator.evaluate_cases(cases, execution)]


def test_modules_are_reloaded_only_for_a_first_start_and_after_a_command(write_file):
    step_lists = [[], ["command"], [], [], ["first-start"]]
    assert list_reuse_flags(write_file, "''", step_lists, SHARED_STATE_EXECUTION) == [True, True, False, True, False]


@pytest.mark.parametrize(("label", "execution"), [("sessionCount", SHARED_STATE_EXECUTION), ("''", ExecutionOptions())])
def test_modules_are_reloaded_if_their_state_changes_a_request_or_a_failure_is_confirmed(write_file, label, execution):
    assert list_reuse_flags(write_file, label, [[], []], execution) == [False, False]


def test_a_small_extension_is_always_reloaded(write_file):
    assert list_reuse_flags(write_file, "''", [[], []], SHARED_STATE_EXECUTION, library_size=100) == [False, False]


@pytest.mark.nightly
def test_a_failure_that_needs_an_earlier_conversation_is_no_finding(write_file):
    source = SESSION_COUNTER_SOURCE.replace("LABEL", "''").replace("> 1 &&", "> 8 &&").replace("漢", "question #1")
    options = {"kind": "extension", "oracle": "pi", "allow_unchanged": True, "cases": 24, "seed": 1}
    result = turncheck.run(write_candidate(write_file, source), **options)
    assert (result.findings, result.error) == ([], None)
    assert any("remembers earlier calls" in note for note in result.notes)


def test_two_conversations_that_differ_only_by_reused_state_violate_no_state_rule(write_file):
    # The calibration has two sessions, and the fourth is the run without the detour.
    source = """import "./library.ts";
    let sessionCount = 0;
    export default (pi) => {
      sessionCount += 1;
      pi.on("context", ({ messages }) => ({
        messages: messages.filter(({ role }) => sessionCount !== 4 || role !== "assistant"),
      }));
    };"""
    with open_evaluator(write_candidate(write_file, source), kind="extension", oracle="pi") as evaluator:
        case = build_case("U [M] U [M]", "detour", lane=evaluator.domain.lane)
        assert list_rules(evaluator.evaluate_cases([case], SHARED_STATE_EXECUTION)[0]) == []

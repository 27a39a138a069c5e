"""Calibration finds the calls, sizes and ages that fold, and the generated scripts use them."""

from random import Random
from types import SimpleNamespace

import pytest

import turncheck
from turncheck.harness.conversation import calibration
from turncheck.harness.conversation.arguments import ArgumentGenerator, LabelFormat, find_distinct_variants
from turncheck.harness.conversation.calibration import MEDIUM_SIZE, find_fold_triggers
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.strategies.scripts.fold_triggers import FoldTrigger, HistorySize
from turncheck.strategies.scripts.schedule_params import ScheduleParams
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES, CallTool, RunCommand
from turncheck.strategies.scripts.script import Schedule
from turncheck.strategies.scripts.tool_invocations import ToolInvocation

from ..evaluation import open_evaluator

TEXT = {"type": "string"}
RANGE = {"type": "object", "properties": {"startId": TEXT, "endId": TEXT}, "required": ["startId", "endId"]}
#: The range object is the second branch of a union within the second branch of another.
NESTED_UNION = {
    "properties": {"content": {"anyOf": [TEXT, {"type": "array", "items": {"anyOf": [TEXT, RANGE]}}]}},
    "required": ["content"],
}
DELAYED_SIZE, LARGE_SIZE = HistorySize(6_000, 6, is_delayed=True, is_full=True), HistorySize(48_000, 3)
SIZES = (HistorySize(), HistorySize(1_500, 3), MEDIUM_SIZE, DELAYED_SIZE, LARGE_SIZE)
TOOLS = [*(ToolDefinition(f"status_{index}", "", {}) for index in range(9)), ToolDefinition("zip", "", NESTED_UNION)]
#: One tool of six folds, and only a text of at least 1,000 characters that is at least six messages old.
GUARDED_FOLD = """
const folded = new Set();
let messages = [];
const register = (name, run) => pi.registerTool({ name, label: name, description: name,
  parameters: { type: "object", properties: { id: { type: "string" } }, required: ["id"] },
  execute: async (_, { id }) => ({ content: [{ type: "text", text: run(Number(id.slice(1))) }], details: {} }) });
for (const name of ["alpha", "beta", "gamma", "delta", "epsilon"]) register(name, () => "Nothing to report.");
register("zip", (index) => {
  if (!(index < messages.length - 6 && JSON.stringify(messages[index]).length > 1000)) return "Nothing to do.";
  return folded.add(index), "Folded.";
});
pi.on("context", (event) => ({ messages: (messages = event.messages).map((message, index) => {
  if (!["user", "toolResult"].includes(message.role) || !Array.isArray(message.content)) return message;
  return { ...message, content: [...(folded.has(index) ? [] : message.content), { type: "text", text: `m${index}` }] };
}) }));
"""


def generate_arguments(variant):
    return ArgumentGenerator(NESTED_UNION, ["m1", "m2"], LabelFormat(), False, variant).generate_arguments()


def calibrate(is_folding, omits_by_itself=lambda size: False):
    def run_probe(trigger, notation):
        is_folded = any(is_folding(trigger.size, call, notation) for call in trigger.invocations)
        return frozenset({"folded"} if is_folded else ()) | ({"trimmed"} if omits_by_itself(trigger.size) else set())

    return [(trigger.size, trigger.invocations) for trigger in find_fold_triggers(run_probe, TOOLS, SIZES)]


def test_the_variants_select_every_branch_of_nested_unions():
    contents = [generate_arguments(variant)["content"] for variant in find_distinct_variants(NESTED_UNION)]
    assert [type(content[0]) if isinstance(content, list) else None for content in contents] == [None, str, dict]


@pytest.mark.parametrize("min_size", SIZES)
def test_the_folding_tool_branch_and_smallest_size_are_found(min_size):
    def is_folding(size, call, notation):
        has_range = generate_arguments(call.variant) == {"content": [{"startId": "m1", "endId": "m2"}]}
        return call.tool == 9 and has_range and size in SIZES and SIZES.index(size) >= SIZES.index(min_size)

    ((size, (call,)),) = calibrate(is_folding)
    assert (size, call.tool, call.span, call.tries) == (min_size, 9, 0, 1)


def test_a_form_is_found_although_the_others_are_not_refused():
    ((_, (call,)),) = calibrate(lambda size, call, notation: call.tool == 9 and call.form == 3)
    assert call.form == 3


def test_the_age_does_not_depend_on_the_length_of_the_probed_history():
    ((size, _),) = calibrate(lambda size, call, notation: call.tool == 0 and len(notation.split()) + size.filler > 9)
    assert size == HistorySize(0, 6)


def test_a_wide_fold_keeps_its_smaller_size():
    triggers = calibrate(lambda size, call, notation: call.tool == 9 and size.pad * (1 + call.span) >= 5_000)
    assert [(size.pad, call.span > 0) for size, (call,) in triggers] == [(1_500, True), (6_000, False)]


def test_automatic_trimming_is_not_attributed_to_a_tool():
    triggers = calibrate(lambda size, call, notation: call.tool == 3, lambda size: size.pad >= 1_500)
    assert [(size.pad, [call.tool for call in calls]) for size, calls in triggers] == [(1_500, []), (0, [3])]


def test_a_candidate_that_never_folds_has_no_trigger():
    assert calibrate(lambda size, call, notation: False) == []


def test_most_drawn_calls_go_to_the_tool_that_folds():
    trigger = FoldTrigger(MEDIUM_SIZE, (ToolInvocation(tool=5),))
    params, random_float = ScheduleParams(STEP_TYPES.values(), 8, lambda: [trigger]), Random(1).random
    schedules = [Schedule.from_params(params.draw_params(10, random_float)) for _ in range(200)]
    tools = [step.invocation.tool % 8 for steps, _ in schedules for _, step in steps if isinstance(step, CallTool)]
    assert tools.count(5) > len(tools) / 2 and {*tools} == {*range(8)}


@pytest.mark.nightly
def test_a_guarded_fold_happens_in_a_third_of_the_conversations(write_extension):
    ignored_rules = ["fold-reverted", "lost-prompt", "lost-result", "stale-branch"]
    result = turncheck.run(
        write_extension(GUARDED_FOLD), kind="extension", oracle="pi", cases=32, seed=1, ignore=ignored_rules
    )
    assert result.effects["shorter-conversations"] >= result.effects["conversations"] / 3 > 0


@pytest.mark.parametrize(("max_length", "has_triggers"), [(3, False), (1_000, True)])
def test_a_refused_turn_is_not_calibrated_as_a_fold(write_extension, max_length, has_triggers):
    body = f"""pi.on("context", ({{ messages }}, ctx) => {{
      if (messages.length > {max_length}) ctx.abort();
      return {{ messages: messages.slice(messages.findLastIndex(({{ role }}) => role === "user")) }};
    }});"""
    with open_evaluator(write_extension(body), kind="extension", oracle="pi") as evaluator:
        evaluator.kind.prepare_search()
        assert bool(evaluator.kind.fold_triggers) == has_triggers


@pytest.mark.parametrize("needs_usage", [False, True])
def test_a_fold_that_waits_for_the_next_turn_needs_no_long_history(needs_usage):
    ((size, _),) = calibrate(lambda size, call, _: call.tool == 9 and size.is_delayed and size.is_full >= needs_usage)
    assert size == HistorySize(is_delayed=True, is_full=needs_usage)


def test_every_folding_tool_is_found():
    triggers = calibrate(lambda size, call, notation: call.tool in (0, 3, 9))
    assert sorted(call.tool for _, (call,) in triggers) == [0, 3, 9]


def test_no_probe_starts_after_the_time_limit(monkeypatch):
    probed_triggers = []
    monkeypatch.setattr(calibration, "time", SimpleNamespace(monotonic=lambda: 50 * len(probed_triggers)))
    assert find_fold_triggers(lambda trigger, _: probed_triggers.append(trigger) or frozenset(), TOOLS, SIZES) == []
    assert len(probed_triggers) == 3


@pytest.mark.parametrize(
    ("description", "argument", "expected_step"), [("off|on", "on", RunCommand(0, 1)), ("Enable it", "", RunCommand())]
)
@pytest.mark.nightly_for("off*")
def test_a_command_that_enables_the_extension_precedes_its_folds(write_extension, description, argument, expected_step):
    body = f"""let isOn = false;
    const handler = async (word) => void (isOn = word === "{argument}");
    pi.registerCommand("trim", {{ description: "{description}", handler }});"""
    body += """
    pi.registerCommand("unrelated", { handler: async () => {}, getArgumentCompletions: () => [null] });
    pi.on("context", ({ messages }) => (isOn ? { messages: messages.slice(-1) } : undefined));"""
    with open_evaluator(write_extension(body), kind="extension", oracle="pi") as evaluator:
        evaluator.kind.prepare_search()
        assert [trigger.enabling_steps for trigger in evaluator.kind.fold_triggers] == [(expected_step,)]


def test_a_plugin_that_truncates_by_lines_has_a_trigger(write_extension):
    body = """const truncate = (block) => ({ ...block, text: block.text.split("\\n").slice(0, 200).join("\\n") });
    pi.on("context", ({ messages }) => ({
      messages: messages.map((m) => (m.role === "toolResult" ? { ...m, content: m.content.map(truncate) } : m)),
    }));"""
    with open_evaluator(write_extension(body), kind="extension", oracle="pi") as evaluator:
        evaluator.kind.prepare_search()
        assert [trigger.size for trigger in evaluator.kind.fold_triggers] == [MEDIUM_SIZE]

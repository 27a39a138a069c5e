"""The steps for what real sessions do, each with an extension that it exposes and one that it does not."""

import base64
import zlib

import pytest

from turncheck import parse
from turncheck.harness.conversation.labels import copy_newest_label
from turncheck.harness.conversation.mock_model import MockModel, ModelRequest, PendingCall
from turncheck.harness.mock_server.inline_replies import build_inline_reply
from turncheck.oracles.hosts.omp.reminder import insert_reminder
from turncheck.oracles.properties.model_context import ModelContext
from turncheck.oracles.properties.shortening import is_shortened
from turncheck.oracles.verdicts import Failure
from turncheck.reports import effects
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.images import build_screenshot
from turncheck.strategies.model.rows import Part, Row
from turncheck.strategies.scripts.model_faults import CutOffArguments, EchoLabels

from ..evaluation import build_case, list_rules, list_violations, open_evaluator

#: An extension that labels prompts, and throws the name of each condition that it sees.
DETECTOR = """
let firstDay;
const fail = (condition) => { throw new Error(condition); };
pi.on("context", ({ messages }, ctx) => {
  const blocks = messages.flatMap((message) => (Array.isArray(message.content) ? message.content : []));
  const turns = messages.filter(({ role }) => role === "assistant");
  const calls = blocks.filter(({ type }) => type === "toolCall");
  const stored = JSON.stringify(ctx.sessionManager.getBranch());
  if (/answer #\\d+ <m0>.*file #\\d+ <m0>/.test(JSON.stringify(turns))) fail("echo-labels");
  if (turns[0]?.stopReason === "length" && !/#/.test(calls[0].arguments.path)) fail("cut-off-arguments");
  if (calls.some(({ id }) => !id.split("|")[0])) fail("empty-call-id");
  if (calls.some(({ name }) => !pi.getActiveTools().includes(name))) fail("unknown-tool");
  if (turns.some(({ content }) => content.map(({ name }) => name).join() === "read,fold,read")) fail("use-parallel");
  if (blocks.filter(({ data }) => data?.length > 200_000).length === 2) fail("screenshots");
  if (turns.some(({ stopReason }) => stopReason === "aborted")) fail("cancel");
  if (turns.some(({ stopReason }) => stopReason === "error")) fail("bad-request");
  if (new Date().getDate() !== (firstDay ??= new Date().getDate())) fail("new-day");
  if (JSON.stringify(messages.at(-1)).includes("#6001") && !stored.includes("#6001")) fail("side-turn");
  const label = (block) => (block.type === "text" ? { ...block, text: `${block.text} <m0>` } : block);
  return { messages: messages.map((m) => (m.role === "user" ? { ...m, content: m.content.map(label) } : m)) };
});
pi.registerTool({ name: "fold", label: "fold", description: "fold", parameters: { type: "object", properties: {} },
  execute: async () => ({ content: [{ type: "text", text: "Done." }], details: {} }) });
"""
REBUILDS = """pi.on("context", (_, ctx) => ({
  messages: ctx.sessionManager.getBranch().flatMap((entry) => entry.message ?? []).filter((m) => m.role !== "system"),
}));"""
APPENDS = (
    'pi.on("context", (e) => ({ messages: [...e.messages, { role: "user", content: "Add a title.", timestamp: 1 }] }));'
)
#: A fence that expects the whole history in each request.
WHOLE_HISTORY_FENCE = """pi.on("before_provider_request", ({ payload }, ctx) => {
  if (!JSON.stringify(payload.input).includes("question #1")) ctx.abort();
});"""
RECORDS_TOOLS = """
pi.registerTool({ name: "fold", label: "fold", description: "fold", parameters: { type: "object", properties: {} },
  execute: async () => ({ content: [], details: {} }) });
pi.on("agent_end", () => pi.setActiveTools(["read"]));
pi.on("session_start", (_, ctx) => {
  const isResumed = ctx.sessionManager.getBranch().filter(({ message }) => message?.role === "assistant").length > 1;
  if (isResumed && pi.getActiveTools().join() !== "read") throw new Error("the active tools were not restored");
});
"""


def evaluate_scripts(candidate, notation, step_lists, oracle="pi", **options):
    """Return the details of the violations on `notation` followed by each of `step_lists`."""
    with open_evaluator(candidate, kind="extension", oracle=oracle, **options) as evaluator:
        cases = [build_case(notation, *names, lane=evaluator.domain.lane) for names in step_lists]
        verdicts = evaluator.evaluate_cases(cases)
    return ["; ".join(f"{each.rule}: {each.detail}" for each in list_violations(verdict)) for verdict in verdicts]


def test_each_step_shows_an_extension_its_condition(write_extension):
    names = ["echo-labels", "cut-off-arguments", "empty-call-id", "unknown-tool", "use-parallel", "screenshots"]
    names += ["cancel", "bad-request", "new-day"]
    control, *details = evaluate_scripts(write_extension(DETECTOR), "U", [["wait", "use"], *([name] for name in names)])
    assert control == ""
    assert [name for name, detail in zip(names, details, strict=True) if f"handler: {name}" not in detail] == []


@pytest.mark.nightly
def test_a_side_turn_reaches_the_context_handler_and_is_not_stored(write_extension):
    body = DETECTOR.replace("m.content.map(label)", "m.content")
    control, detail = evaluate_scripts(write_extension(body), "U", [["wait"], ["side-turn"]], oracle="omp")
    assert (control, "handler: side-turn" in detail) == ("", True)


def test_rebuilding_the_context_loses_only_the_message_of_an_earlier_neighbor(write_extension):
    alone, before, after = evaluate_scripts(
        write_extension(REBUILDS), "U", [[], ["neighbor-before"], ["neighbor-after"]]
    )
    assert (alone, after) == ("", "") and before.startswith("lost-neighbor-message")


@pytest.mark.parametrize(("kept_count", "rule"), [(0, "lost-neighbor-message"), (2, "")])
def test_a_notice_may_be_dropped_only_after_the_model_has_seen_it(write_extension, kept_count, rule):
    body = f"""pi.on("context", ({{ messages }}) =>
      ({{ messages: messages.filter((m, i) => m.role !== "custom" || i >= messages.length - {kept_count}) }}));"""
    (detail,) = evaluate_scripts(write_extension(body), "U N [M] U [M] U", [[]])
    assert detail.partition(":")[0] == rule


def test_a_message_that_the_candidate_appends_must_pass_a_later_extension(write_file):
    for name, body in {"appends": APPENDS, "rebuilds": REBUILDS}.items():
        write_file(f"{name}.ts", f"export default (pi) => {{ {body} }}")
    (detail,) = evaluate_scripts("appends.ts", "U", [[]], extensions=["rebuilds.ts"])
    assert detail.startswith("lost-neighbor-message") and "Add a title." in detail


@pytest.mark.parametrize("oracle", ["omp", "omp@19.9.4"])
@pytest.mark.nightly
def test_a_fence_sees_only_the_continuation_over_a_websocket(write_extension, oracle):
    over_websocket, over_http = evaluate_scripts(
        write_extension(WHOLE_HISTORY_FENCE), "U [M] U", [[], ["no-continuation"]], oracle=oracle, lane="codex"
    )
    assert over_websocket.startswith("false-refusal") and over_http == ""


@pytest.mark.nightly
def test_a_continuation_is_evaluated_as_the_whole_conversation(write_extension):
    drops_results = """pi.on("before_provider_request", ({ payload }) =>
      ({ ...payload, input: payload.input.filter((item) => item.type !== "function_call") }));"""
    # Only the provider's memory holds the call, so dropping calls from a continuation breaks nothing.
    over_websocket, over_http = evaluate_scripts(
        write_extension(drops_results), "U [Ca] Oa", [[], ["no-continuation"]], oracle="omp", lane="codex"
    )
    assert over_websocket == "" and "orphan-result" in over_http


@pytest.mark.parametrize("oracle", ["pi", "omp"])
@pytest.mark.nightly_for("omp")
def test_a_long_answer_arrives_whole(write_extension, oracle):
    body = """pi.on("context", ({ messages }) => {
      const text = JSON.stringify(messages);
      if (/Done|errorMessage/.test(text)) throw new Error(text);
    });"""
    assert evaluate_scripts(write_extension(body), "U [M] U", [[]], oracle, lane="codex", pad=6000) == [""]


def test_a_restart_restores_the_active_tools(write_extension):
    assert evaluate_scripts(write_extension(RECORDS_TOOLS), "U [M] U [M]", [["restart"]]) == [""]


@pytest.mark.parametrize(
    ("labelled_text", "expected"),
    [
        ("§7§ question #1 pad pad", "§7§ echo"),
        ("question #1\n<id>m07</id>", "echo\n<id>m07</id>"),
        ("question #1", "echo"),
    ],
)
def test_an_echo_copies_the_newest_label(labelled_text, expected):
    rows = [Row("user", (Part("text", labelled_text),)), Row("user", (Part("text", "a note"),))]
    assert copy_newest_label(rows, "echo") == expected


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic", "bedrock"])
def test_cut_off_arguments_end_within_the_json(lane):
    call = PendingCall(CutOffArguments(), (), (), (), 0, "call_1")
    override = MockModel().override_reply(ModelRequest({}, LANES[lane], False, {}), call)
    stream = str(build_inline_reply(LANES[lane], override.response)["chunks"])
    assert "file" in stream and "#7001" not in stream


@pytest.mark.parametrize(
    ("parts", "length_range"),
    [
        ((Part("text", "answer #1"),), range(1)),
        ((Part("reasoning", "thought #1"),), range(1, 100)),
        ((Part("reasoning", "thought #1"), Part("text", f"answer #1{' pad' * 400}")), range(4_000, 10_000)),
    ],
)
def test_a_model_that_has_reasoned_reasons_before_its_own_calls(parts, length_range):
    call = PendingCall(EchoLabels(), (), [Row("assistant", parts)], (), 0, "call_1")
    override = MockModel().override_reply(ModelRequest({}, LANES["responses"], False, {}), call)
    assert len(override.response.reasoning) in length_range


def test_two_turns_of_the_mock_model_never_have_the_same_reasoning():
    calls = (PendingCall(EchoLabels(), (), (), (), 0, "call_1", True, number) for number in (7001, 7003))
    request = ModelRequest({}, LANES["anthropic"], False, {})
    assert len({MockModel().override_reply(request, call).response.reasoning for call in calls}) == 2


def test_the_screenshot_is_a_png_of_real_size():
    data = base64.b64decode(build_screenshot())
    pixels = zlib.decompress(data[data.index(b"IDAT") + 4 : data.rindex(b"IEND") - 8])
    assert data.startswith(b"\x89PNG") and len(data) > 200_000 and len(pixels) == 1281 * 800


def test_a_fold_is_not_blamed_for_a_summary_that_the_host_requested(examples_directory, evaluate_script):
    steps = [{"do": "summary-error"}, {"do": "use", "span": 20}, {"do": "compact"}]
    extension = str(examples_directory / "extension" / "fold-mended.ts")
    verdict = evaluate_script(extension, "U [M] U [M] U", *({"at": 5, **step} for step in steps))
    assert not isinstance(verdict, Failure)


def test_a_reminder_that_moves_to_a_prepended_message_is_no_shortening():
    reminder = insert_reminder([{"role": "user", "content": ""}])[0]["content"]

    def build_context(*texts):
        return ModelContext([Row("user", (Part("text", text),)) for text in texts])

    before = build_context(f"{reminder}question #1{' pad' * 30}")
    assert not is_shortened(before, build_context(f"{reminder}a note", f"question #1{' pad' * 30}"), converts=False)
    assert is_shortened(before, build_context(f"{reminder}a note", "question #1"), converts=False)


@pytest.mark.nightly
def test_an_image_description_by_the_host_is_not_a_summary_of_the_extension(write_file):
    source = 'export default (pi) => pi.on("context", ({ messages }) => ({ messages: messages.slice(-2) }));'
    params = {"acts": [{"at": 1, "do": "summary-empty"}], "model": "commandcode/claude-haiku-4-5-20251001"}
    options = {"kind": "extension", "oracle": "omp@18.2.3", "lane": "anthropic"}
    with open_evaluator(write_file("last.ts", source), **options) as evaluator:
        (verdict,) = evaluator.evaluate_cases([Case(parse("U [M] (U I)", evaluator.domain.lane), params)])
    assert evaluator.kind.effects[effects.AUXILIARY] and evaluator.kind.effects[effects.SHORTENED]
    assert "empty-summary" not in list_rules(verdict)


def test_rebuilding_the_context_loses_what_a_neighbor_appends_to_the_prompt(write_extension):
    extends, prepends = evaluate_scripts(write_extension(REBUILDS), "U", [["neighbor-extends"], ["neighbor-prepends"]])
    assert extends.startswith("lost-neighbor-message") and prepends == ""


def test_matching_messages_by_their_stored_text_fails_after_a_rewriting_neighbor(write_extension):
    body = """pi.on("context", ({ messages }, ctx) => {
      const stored = JSON.stringify(ctx.sessionManager.getBranch());
      return { messages: messages.filter((m) => m.role !== "assistant" || stored.includes(JSON.stringify(m.content))) };
    });"""
    alone, rewritten = evaluate_scripts(write_extension(body), "U [M Ca] Oa", [[], ["neighbor-rewrites"]])
    assert alone == "" and rewritten.startswith("orphan-result")


def test_a_fence_that_expects_its_own_first_row_refuses_a_prepending_neighbor(write_extension):
    body = """pi.on("before_provider_request", ({ payload }, ctx) => {
      if (!JSON.stringify(payload.input.find(({ role }) => role === "user")).includes("question")) ctx.abort();
    });"""
    appends, prepends = evaluate_scripts(write_extension(body), "U", [["neighbor-after"], ["neighbor-prepends"]])
    assert appends == "" and prepends.startswith("false-refusal")


def test_an_echo_may_have_the_next_label_or_follow_inline_reasoning():
    texts = [EchoLabels(variant).build_parts(7, "<m09> {}".format)[0].text for variant in range(4)]
    assert texts == [
        "<m09> answer #7",
        "<m10> answer #7",
        "As said in <m09> answer #7\n",
        "<think>a</think>\n\n<m10> answer #7",
    ]


def test_a_dynamic_import_of_a_host_package_resolves(write_extension):
    body = 'pi.on("context", async () => void (await import("@earendil-works/pi-coding-agent")).getAgentDir());'
    assert evaluate_scripts(write_extension(body), "U", [[]]) == [""]


@pytest.mark.parametrize(("status", "expected"), [("`${count} entries`", ""), ("`question #${count}`", "stale-branch")])
def test_a_counter_after_the_cached_prefix_is_not_stale_state(write_extension, status, expected):
    body = f"""let count = 0;
    const isResult = ({{ message }}) => message?.role === "toolResult";
    pi.on("session_start", (_, ctx) => {{ count = ctx.sessionManager.getBranch().filter(isResult).length; }});
    pi.on("tool_result", () => {{ count += 1; }});
    pi.on("context", ({{ messages }}) => ({{ messages: [...messages, {{ role: "user", content: {status} }}] }}));"""
    assert evaluate_scripts(write_extension(body), "U [M] U [Ca] Oa [M]", [["jump"]])[0].partition(":")[0] == expected


def test_every_scheduled_call_of_one_turn_is_made(write_extension):
    body = """pi.registerTool({ name: "note", label: "note", description: "note", parameters: { type: "object" },
      execute: async () => ({ content: [], details: {} }) });"""
    with open_evaluator(write_extension(body), kind="extension", oracle="pi") as evaluator:
        evaluator.evaluate_cases([build_case("U", *["use"] * 15, lane=evaluator.domain.lane)])
    assert evaluator.kind.effects["tool note"] == 15


@pytest.mark.parametrize(("edited_role", "expected_rule"), [("toolResult", ""), ("user", "prefix-stable")])
def test_the_hosts_move_of_a_system_message_is_no_prefix_change(write_extension, edited_role, expected_rule):
    body = f"""pi.on("context", ({{ messages }}) => {{
      if (messages.length < 3) return;
      const index = messages.findIndex(({{ role }}) => role === "{edited_role}");
      const suffix = {{ type: "text", text: "{edited_role}" === "user" ? `${{messages.length}}` : "seen" }};
      const content = [...messages[index].content, suffix];
      return {{ messages: messages.with(index, {{ ...messages[index], content }}) }};
    }});"""
    (details,) = evaluate_scripts(write_extension(body), "N U [Ca] Oa [M] U", [[]], enable=["prefix-stable"])
    assert details.partition(":")[0] == expected_rule

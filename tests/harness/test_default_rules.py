"""The rules that a default check applies: each fails a faulty candidate and passes its sound counterpart."""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

import turncheck
from turncheck import parse
from turncheck.harness.conversation.prefix_rule import PrefixRule
from turncheck.oracles.properties.model_context import ModelContext, get_marker
from turncheck.oracles.properties.prefix import measure_prefix_reuse
from turncheck.oracles.properties.required_content import find_lost_results
from turncheck.oracles.verdicts import Failure
from turncheck.strategies.model.notation import parse_rows
from turncheck.strategies.model.rows import Part, Row

COMPACT = {"at": 99, "do": "compact"}
CALL_FOLD = {"at": 99, "do": "use", "tool": 0, "start": 0, "span": 1, "variant": 0, "form": 0, "tries": 1}


def list_rules(verdict):
    return sorted({violation.rule for violation in verdict.violations}) if isinstance(verdict, Failure) else []


def check_rewrite(rewrite, lane="chat", **options):
    result = turncheck.run(rewrite, kind="rewrite", lane=lane, cases=400, allow_unchanged=True, **options)
    return result, sorted({finding.rule for finding in result.findings})


def map_results(transform):
    def rewrite(history, params):
        return [
            {**entry, "content": transform(entry["content"], index < len(history) - 1 - count_tail_results(history))}
            if entry["role"] == "tool" and isinstance(entry["content"], str)
            else entry
            for index, entry in enumerate(history)
        ]

    return rewrite


def count_tail_results(history):
    return next((count for count, entry in enumerate(reversed(history)) if entry["role"] == "assistant"), 0)


@pytest.mark.parametrize(
    ("transform", "expected_rules"),
    [
        (lambda text, is_old: "null", ["lost-result"]),
        (lambda text, is_old: "null" if is_old else text, []),
        (lambda text, is_old: text if len(text) < 500 or not text.isascii() else "…" + text[-100:], []),
    ],
)
def test_the_newest_results_must_reach_the_model_at_least_in_part(transform, expected_rules):
    assert check_rewrite(map_results(transform))[1] == expected_rules


@pytest.mark.parametrize(
    ("notation", "has_stub", "is_lost"),
    [("U [Ca] Oa [Ca] Oa", False, True), ("U [Ca Ca] Oa", False, False), ("U [Ca] Oa", True, False)],
)
def test_a_result_that_the_host_cannot_pair_may_be_dropped(notation, has_stub, is_lost):
    rows = parse_rows(notation)
    stub = rows[-1]._replace(parts=(rows[-1].parts[0]._replace(text="No result provided"),))
    violations = [*find_lost_results(ModelContext([*rows, *[stub] * has_stub]), ModelContext(rows[:1]))]
    assert bool(violations) == is_lost


@pytest.mark.parametrize(
    ("arguments", "failure_count"), [('{"note":"pruned long ago"}', 0), ('{"p":"file #1","n":2}', 2)]
)
def test_pruning_one_of_two_equal_calls_is_a_fold(arguments, failure_count):
    def build_context(first_arguments):
        calls = (Part("call", text, "call_1", "read") for text in (first_arguments, '{"path":"file #1"}'))
        return ModelContext([Row("assistant", (call,)) for call in calls] + parse_rows("U"))

    earlier, later = build_context('{"path":"file #1"}'), build_context(arguments)
    rule = PrefixRule(SimpleNamespace(enable=()), Counter())
    assert len(rule.check_pairs([(earlier, later)] * 2, earlier.rows, may_fold=True)) == failure_count


@pytest.mark.parametrize(("keeps_prompt", "expected_rules"), [(False, ["lost-system-prompt"]), (True, [])])
def test_the_system_prompt_must_reach_the_model(keeps_prompt, expected_rules):
    def rewrite(history, params):
        prompt = params["request"].get("instructions") or ""
        return {**params["request"], "instructions": f"Be brief. {prompt * keeps_prompt}", "input": history}

    assert check_rewrite(rewrite, "responses")[1] == expected_rules


@pytest.mark.parametrize(
    ("build_output", "expected_rules"),
    [
        (lambda history, note: [{"role": "system", "content": note}, *history], ["prefix-stable"]),
        (lambda history, note: [*history, {"role": "user", "content": note}], []),
        # One change is not a fault.
        (lambda history, note: [{"role": "system", "content": f"long: {len(history) > 3}"}, *history], []),
    ],
)
def test_a_counter_ahead_of_the_history_breaks_the_cache_and_one_at_the_tail_does_not(build_output, expected_rules):
    def rewrite(history, params):
        return build_output(history, f"{len(history)} messages so far")

    assert check_rewrite(rewrite, profile="openai-chat")[1] == expected_rules


@pytest.mark.parametrize(
    ("role", "text", "is_truncation"),
    [("user", "question #1 …", True), ("user", "…", True), ("assistant", "…", False), ("user", "note #7", False)],
)
def test_only_a_shorter_form_of_the_same_message_is_a_truncation(role, text, is_truncation):
    earlier = ModelContext([Row("user", (Part("text", "question #1 and more"),))])
    later = ModelContext([Row(role, (Part("text", text),))])
    markers = {get_marker(earlier.rows[0].parts[0])}
    assert measure_prefix_reuse(earlier, later, markers).is_truncation is is_truncation


def test_a_finding_names_the_vendor_that_refuses_and_replays_for_it(write_file, run_cli):
    expression = "[{key: entry[key] for key in entry if key != 'reasoning_content'} for entry in history]"
    source = f"def strip(history, params): return {expression}"
    candidate = f"{write_file('strip.py', source)}:strip"
    result, rules = check_rewrite(candidate)
    (finding,) = result.findings
    assert (rules, finding.setting.profile) == (["missing-reasoning"], "deepseek-chat")
    assert "a rule of deepseek-chat" in finding.summary and "--profile openai-chat" in finding.detail
    assert "deepseek-chat" in result.judged_by
    assert run_cli("replay", finding.repro, candidate).status == 1
    Path(finding.repro).unlink()
    assert check_rewrite(candidate, profile="openai-chat")[1] == []


@pytest.mark.parametrize(
    ("handler", "expected_rules"),
    [
        ('"before_agent_start", (e) => ({ systemPrompt: `${e.systemPrompt} Turn ${++turn}.` })', ["prefix-stable"]),
        ('"before_agent_start", (e) => ({ systemPrompt: `${e.systemPrompt} Be brief.` })', []),
        ('"before_agent_start", (e) => ({ systemPrompt: String(e.prompts) })', ["lost-system-prompt"]),
        ('"tool_result", () => ({ content: [{ type: "text", text: "null" }] })', ["lost-result"]),
        ('"tool_call", () => ({ block: true, reason: "not permitted" })', []),
    ],
)
def test_an_extension_gets_the_content_rules(write_extension, evaluate_script, handler, expected_rules):
    candidate = write_extension(f"let turn = 0; pi.on({handler});")
    assert list_rules(evaluate_script(candidate, "U [Ca] Oa [M] U [M] U", lane="anthropic")) == expected_rules


#: It folds the first exchange once its tool is called. RESTORE lists the events on which it reloads that state.
FOLDING_EXTENSION = """
let isFolded = false;
const restore = (_, ctx) => { isFolded = ctx.sessionManager.getBranch().some((e) => e.customType === "fold"); };
const reset = () => { isFolded = false; };
for (const event of ["session_start", "session_tree"]) pi.on(event, RESTORE.includes(event) ? restore : reset);
pi.registerTool({ name: "fold", label: "f", description: "f", parameters: { type: "object", properties: {} },
  async execute() { isFolded = true; pi.appendEntry("fold"); return { content: [{ type: "text", text: "ok" }] }; } });
pi.on("context", ({ messages }) => ({ messages: messages.slice(isFolded ? 2 : 0) }));
"""


@pytest.mark.parametrize("oracle", ["pi", "omp"])
@pytest.mark.nightly_except("pi")
def test_a_fold_must_survive_a_restart_and_a_detour(write_extension, evaluate_script, oracle):
    def list_rules_for(events, *step_names):
        candidate = write_extension(FOLDING_EXTENSION.replace("RESTORE", json.dumps(events)))
        steps = [{"at": 99, "do": name} for name in step_names]
        verdict = evaluate_script(candidate, "U [M] U", CALL_FOLD, *steps, oracle=oracle)
        return [violation.symptom.how for violation in verdict.violations] if list_rules(verdict) else []

    assert list_rules_for(["session_start"], "restart", "detour") == ["detour"]
    if oracle == "pi":
        assert list_rules_for(["session_tree"], "restart") == ["restart"]
        assert list_rules_for(["session_start", "session_tree"], "restart", "detour") == []


#: It asks the model for a summary of the first exchange. IS_USABLE decides whether that replaces the exchange.
SUMMARIZER = """
let summary;
pi.on("agent_end", async () => {
  const body = JSON.stringify({ model: "gpt-5.4", input: [{ role: "user", content: "sum up" }] });
  const reply = await fetch("https://api.openai.com/v1/responses", { method: "POST", body });
  const events = (await reply.text()).split("\\n").filter((line) => line.startsWith("data: "));
  const response = reply.ok ? JSON.parse(events.at(-1).slice(6)).response : {};
  const text = response.output?.[0]?.content?.[0]?.text ?? "";
  if (IS_USABLE) summary ??= { role: "user", content: `Summary: ${text}`, timestamp: 0 };
});
pi.on("context", ({ messages }) => (summary ? { messages: [summary, ...messages.slice(2)] } : undefined));
"""


@pytest.mark.parametrize("fault", ["summary-empty", "summary-error", "summary-cut-off"])
@pytest.mark.nightly_except("summary-empty")
def test_history_must_not_be_replaced_by_a_failed_summary(write_extension, evaluate_script, fault):
    def list_rules_for(condition):
        candidate = write_extension(SUMMARIZER.replace("IS_USABLE", condition))
        return list_rules(evaluate_script(candidate, "U [M] U", {"at": 1, "do": fault}))

    assert list_rules_for("true") == ["empty-summary"]
    assert list_rules_for('text && response.status === "completed"') == []


@pytest.mark.parametrize(("condition", "expected_rules"), [("true", ["empty-summary"]), ("is_complete", [])])
@pytest.mark.nightly
def test_a_proxy_must_not_replace_history_by_a_failed_summary(write_file, condition, expected_rules):
    write_file(
        "proxy.mjs",
        """const [port, upstream] = process.argv.slice(2);
        (await import("node:http")).createServer(async (request, response) => {
          const body = JSON.parse(Buffer.concat(await request.toArray()));
          const url = new URL(request.url, upstream);
          const post = (value) => fetch(url, { method: "POST", body: JSON.stringify(value) });
          const start = body.messages.findIndex(({ role }) => role === "user");
          const [, answer, next] = body.messages.slice(start);
          if (next?.role === "user" && !answer.tool_calls && !answer.function_call) {
            const summary = await post({ messages: [{ role: "user", content: "sum up" }] });
            const choice = (await summary.json()).choices?.[0];
            const is_complete = choice?.finish_reason === "stop" && choice.message.content;
            if (CONDITION) body.messages.splice(start, 2, { role: "user", content: `${choice?.message.content}` });
          }
          const reply = await post(body);
          response.writeHead(reply.status, { "content-type": reply.headers.get("content-type") });
          reply.arrayBuffer().then((data) => response.end(Buffer.from(data)), () => response.destroy());
        }).listen(port, "127.0.0.1");""".replace("CONDITION", condition),
    )
    options = {"kind": "proxy", "lane": "chat", "start": "node proxy.mjs {port} {upstream}", "unstreamed": True}
    result = turncheck.run("http://127.0.0.1:{port}/v1", cases=64, **options)
    assert (sorted({finding.rule for finding in result.findings}), result.error) == (expected_rules, None)


DROP_CALLS = """pi.on("context", ({ messages }) => ({
  messages: messages.filter((m) => !(m.role === "assistant" && m.content.some((b) => b.type === "toolCall"))) }))"""


def test_only_the_rows_that_the_control_run_breaks_are_masked(write_extension, evaluate_script):
    """On the `anthropic` lane, Pi sends the late result `Oa` as an orphan even without an extension."""
    candidate = write_extension(DROP_CALLS)
    assert "orphan-result" not in list_rules(evaluate_script(candidate, "U [Ca] N Oa", lane="anthropic"))
    verdict = evaluate_script(candidate, "U [Ca] N Oa [Cb] Ob", lane="anthropic")
    assert [violation.subject for violation in verdict.violations if violation.rule == "orphan-result"] == ["call_b"]


def test_an_extension_that_only_adds_is_inconclusive_and_the_report_counts_masked_cases(write_extension, run_cli):
    note = '{ role: "user", content: "a note", timestamp: 0 }'
    candidate = write_extension(f'pi.on("context", ({{ messages }}) => ({{ messages: [{note}, ...messages] }}));')
    arguments = ["check", candidate, "--kind", "extension", "--oracle", "pi", "--lane", "anthropic", "--cases", 4]
    completed = run_cli(*arguments, "--json", "report.json")
    assert (completed.status, "never shortened a request" in completed.err) == (2, True)
    assert json.loads(Path("report.json").read_bytes())["checks"][0]["masked"] == 1 and "Masked: in 1" in completed.out
    assert run_cli(*arguments, "--allow-unchanged").status == 0


def test_a_repeated_result_may_be_dropped():
    history = parse("U [Ca] Oa Oa", "chat")
    turncheck.assert_case(lambda entries, params: entries[:-1], history, kind="rewrite", lane="chat", damaged=True)


@pytest.mark.parametrize("lossless", [False, True])
def test_a_case_with_a_cut_must_keep_its_newest_result(lossless):
    history, params = parse("U [M] U [Ca] Oa", "chat"), {"keep": 3, "folds": []}
    options = {"kind": "rewrite", "lane": "chat", "lossless": lossless}
    turncheck.assert_case(lambda entries, _: entries[2:], history, params, **options)
    with pytest.raises(AssertionError, match="lost-result"):
        turncheck.assert_case(
            lambda entries, _: [*entries[2:-1], {**entries[-1], "content": "null"}], history, params, **options
        )

"""Extensions that start or write a compaction, after which the control run has another history."""

import pytest

from turncheck import parse
from turncheck.strategies.model.cases import Case

from ..evaluation import build_case, list_rules, list_violations, open_evaluator

#: The newest prompt selects the first entry that its compaction keeps.
COMPACTOR = """
export default (pi) => {
  pi.on("session_before_compact", ({ branchEntries, preparation }) => {
    const entries = branchEntries.filter(({ message }) => message && message.role !== "system");
    const role = JSON.stringify(entries).match(/keep:(\\w+)/)[1];
    const firstKeptEntryId = entries.find(({ message }) => message.role === role)?.id ?? "none";
    const summary = role === "blank" ? " " : "A digest.";
    return { compaction: { summary, firstKeptEntryId, tokensBefore: preparation.tokensBefore } };
  });
  pi.on("context", ({ messages }) =>
    JSON.stringify(messages.at(-1)).includes("drop") ? { messages: messages.slice(0, -1) } : undefined);
};
"""
DEFERRED_COMPACTOR = """
let turnCount = 0;
pi.on("agent_end", (_, ctx) => void (++turnCount === 1 && setTimeout(() => ctx.compact(), 300)));
"""
#: Drops results, in the order `ORDER`, until the context is half full.
EVICTOR = """
pi.on("context", ({ messages }, ctx) => {
  const { tokens, contextWindow } = ctx.getContextUsage();
  let surplus = tokens - contextWindow / 2;
  for (const message of messages.filter(({ role }) => role === "toolResult").ORDER()) {
    if (surplus <= 0) break;
    surplus -= message.content[0].text.length / 4;
    message.content = [{ type: "text", text: "[dropped]" }];
  }
  return { messages };
});
"""
#: Reports an overflow in place of its second request, so that the host compacts and tries again.
OVERFLOW_REPORTER = """
let requestCount = 0;
const { streamSimple } = getApiProvider("openai-responses");
pi.registerProvider("openai", { api: "openai-responses", streamSimple(model, context, options) {
  if (++requestCount !== 2) return streamSimple(model, context, options);
  const { api, provider, id } = model;
  const usage = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 0, cost: { total: 0 } };
  const error = { role: "assistant", content: [], api, provider, model: id, usage, timestamp: Date.now() };
  const stream = createAssistantMessageEventStream();
  Object.assign(error, { stopReason: "error", errorMessage: ERROR });
  stream.push({ type: "error", reason: "error", error });
  return stream.end(error), stream;
} });
"""


def evaluate_with_usage(candidate, notation, usage):
    with open_evaluator(candidate, kind="extension", oracle="pi") as evaluator:
        case = Case(parse(notation, evaluator.domain.lane), {"usage": usage, "acts": []})
        return evaluator.evaluate_cases([case])[0], evaluator.kind.effects


@pytest.fixture(scope="module")
def compactor(tmp_path_factory):
    (path := tmp_path_factory.mktemp("compactor") / "compactor.ts").write_text(COMPACTOR, encoding="utf-8")
    with open_evaluator(str(path), kind="extension", oracle="pi", root=path.parent) as evaluator:
        yield evaluator


@pytest.mark.parametrize(
    ("notation", "kept_role", "last_prompt", "expected_rules"),
    [
        ("U [M] U [Ca] Oa Oa [M] U [M]", "user", "go on", []),
        ("U [M] U [M] [R Ca] Oa [M] U [M]", "user", "go on", []),
        ("U [M] U [Ca] Oa [M] U [M]", "toolResult", "go on", ["orphan-result"]),
        ("U [M] U [Ca] Oa [M] U [M]", "user", "question #7 drop", ["lost-prompt"]),
    ],
)
def test_a_compaction_is_blamed_only_for_what_the_whole_history_lacks(
    compactor, notation, kept_role, last_prompt, expected_rules
):
    history = parse(f"{notation} U", compactor.domain.lane)
    history[0]["content"], history[-1]["content"] = f"keep:{kept_role}", last_prompt
    (verdict,) = compactor.evaluate_cases([Case(history, {"acts": [{"at": len(history) - 1, "do": "compact"}]})])
    assert list_rules(verdict) == expected_rules


@pytest.mark.parametrize(
    ("first_prompt", "expected_rules"), [("keep:nothing", []), ("keep:blank", ["lost-prompt", "lost-result"])]
)
def test_a_compaction_within_a_turn_must_summarize_what_it_drops(compactor, first_prompt, expected_rules):
    history = parse("U [M] U [Ca] Oa", compactor.domain.lane)
    history[0]["content"] = first_prompt
    (verdict,) = compactor.evaluate_cases([Case(history, {"acts": [{"at": len(history), "do": "overflow"}]})])
    assert list_rules(verdict) == expected_rules
    assert compactor.kind.effects["shorter-conversations"]


@pytest.mark.nightly
def test_a_compaction_of_its_own_is_a_fold_trigger(write_extension):
    body = (
        """pi.on("session_before_compact", ({ preparation }) => ({ compaction: { ...preparation, summary: "A" } }));"""
    )
    for source, expected in ((body, [["compact"]]), (body.replace("compaction:", "unknown:"), [])):
        with open_evaluator(write_extension(source), kind="extension", oracle="pi") as evaluator:
            evaluator.kind.prepare_search()
            assert [
                [step.name for step in trigger.folding_steps] for trigger in evaluator.kind.fold_triggers
            ] == expected


def test_a_short_timeout_runs_before_the_next_step(write_extension):
    with open_evaluator(write_extension(DEFERRED_COMPACTOR), kind="extension", oracle="pi") as evaluator:
        job = evaluator.kind.evaluator.expand_case(build_case("U [Ca] Oa [M] U", lane=evaluator.domain.lane)).job
        run = evaluator.kind.driver.submit_jobs([job])()[0]
    assert [request.role for request in run.requests][:3] == ["turn", "turn", "side"]


@pytest.mark.parametrize(
    ("error", "notation", "usage", "expected_rules"),
    [
        ("token limit exceeded", "U [Ca] Oa", 0, []),
        ("it is broken", "U [Ca] Oa", 0, ["crash"]),
        # The host finds nothing to compact in this history, so the turn is lost.
        ("token limit exceeded", "U [M] U", 0, ["crash"]),
        ("token limit exceeded", "U [M] U", 0.83, []),
    ],
)
def test_an_overflow_is_no_crash_if_the_host_recovers_or_the_usage_is_inflated(
    write_extension, error, notation, usage, expected_rules
):
    top = 'import { createAssistantMessageEventStream, getApiProvider } from "@earendil-works/pi-ai/compat";'
    candidate = write_extension(OVERFLOW_REPORTER.replace("ERROR", repr(error)), top=top)
    assert list_rules(evaluate_with_usage(candidate, notation, usage)[0]) == expected_rules


@pytest.mark.parametrize(("order", "expected_rules"), [("slice", []), ("toReversed", ["lost-result"])])
def test_a_result_is_lost_only_if_older_history_of_the_reported_size_does_not_save_it(
    write_extension, order, expected_rules
):
    verdict, effects = evaluate_with_usage(write_extension(EVICTOR.replace("ORDER", order)), "U [Ca] Oa [Cb] Ob", 0.83)
    assert list_rules(verdict) == expected_rules
    assert effects["shorter-conversations"] == effects["conversations"] == 1


@pytest.mark.parametrize(
    ("usage", "reason", "is_finding"),
    [
        (0.83, "the estimate exceeds the budget", False),
        (0, "the estimate exceeds the budget", True),
        (0.83, "no", True),
    ],
)
def test_a_request_may_be_refused_for_its_reported_size(write_extension, usage, reason, is_finding):
    candidate = write_extension(
        f'pi.on("context", (_, ctx) => {{ ctx.ui.notify("{reason}", "error"); ctx.abort(); }});'
    )
    verdict, _ = evaluate_with_usage(candidate, "U", usage)
    traces = [verdict.violations[violation].step_trace for violation in list_violations(verdict)]
    assert ["83% full" in trace[0] for trace in traces] == [bool(usage)] * is_finding

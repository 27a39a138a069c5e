"""The agent kind, on a small agent with planted faults, through an adapter and through ACP."""

import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import strategies as st

import turncheck
from turncheck.harness.kinds.agent import acp
from turncheck.harness.kinds.agent.process import start_agent_process
from turncheck.harness.kinds.agent.reply_variants import select_variants
from turncheck.oracles.verdicts import Failure, Pass
from turncheck.strategies.model.cases import Case

from ..evaluation import build_case, list_rules, open_evaluator

AGENT = Path(__file__).parents[1] / "candidates" / "agent.py"
RULE_BY_FAULT = runpy.run_path(str(AGENT))["RULE_BY_FAULT"]
ACP_COMMAND = f"acp:{shlex.join([sys.executable, str(AGENT.with_name('acp_agent.py'))])} {{base_url}}"
#: Faults that the first cases of a search do not reach.
LATE_FAULTS = ("skips_result_on_error", "raises_on_blank_result", "runs_truncated_call", "runs_calls_again_on_retry")


def evaluate_cases(candidate, *cases, **options):
    """Return the verdicts of `cases`, and the counters of the steps that ran."""
    with open_evaluator(str(candidate), kind="agent", **options) as evaluator:
        return evaluator.evaluate_cases(cases), evaluator.kind.effects


@pytest.mark.parametrize("fault", RULE_BY_FAULT)
@pytest.mark.nightly_for(*LATE_FAULTS, "trims_inside_pair", "accepts_empty_summary", "stores_broken_stream")
def test_each_planted_fault_is_found(fault):
    case_count = 128 if fault in LATE_FAULTS else 48 if fault.startswith(("stores", "trims")) else 16
    # The assertion needs no shrunk input, and shrinking would take most of the time.
    result = turncheck.run(f"{AGENT}:{fault}", kind="agent", cases=case_count, workers=1, shrink_budget=0.01)
    assert RULE_BY_FAULT[fault] in {finding.rule for finding in result.findings}


@pytest.mark.nightly
def test_the_correct_agent_passes_every_step_and_reports_coverage():
    result = turncheck.check(str(AGENT), kind="agent", cases=48, coverage=True, root=Path.cwd())
    steps = ("cancel", "kill", "restart", "rate-limit", "overflow", "reset", "cut-off-arguments", "token-limit")
    assert [step for step in steps if not result.effects[f"step {step}"]] == []
    assert result.effects["beside"] and result.effects["kept-history"]
    assert [Path(file.path).name for file in result.coverage] == ["agent.py"]


@pytest.mark.nightly
def test_a_finding_says_whether_the_session_recovers_and_replays(run_cli):
    done = run_cli("check", f"{AGENT}:skips_result_on_cancel", "--kind", "agent", "--cases", 16, "--json", "-")
    (finding,) = done.json["findings"]
    trace = '1. the user says "question #1"\n  2. the model calls read, and the user aborts the tools\n  3. the user'
    assert (done.status, trace in done.err, "the session is stuck" in done.err) == (1, True, True)
    assert run_cli("replay", finding["repro"], f"{AGENT}:skips_result_on_cancel").status == 1
    assert run_cli("replay", finding["repro"], AGENT).status == 0


def test_a_session_that_trims_its_invalid_turn_recovers():
    long_turn = "U [Ca Cb Cc Cd Ce Cf Cg Ch Ci] Oa Ob Oc Od Oe Of Og Oh Oi"
    (verdict,), _ = evaluate_cases(f"{AGENT}:skips_result_on_cancel", build_case(long_turn, "abort"))
    assert next(iter(verdict.violations)).detail.endswith("the session recovers 2 prompts later")


@pytest.mark.nightly
def test_against_fails_only_on_a_fault_that_the_base_lacks():
    options = {"kind": "agent", "cases": 16, "against": f"{AGENT}:skips_result_on_cancel"}
    assert turncheck.check(f"{AGENT}:skips_result_on_cancel", **options).inherited["missing-result"]
    (finding,) = turncheck.run(f"{AGENT}:skips_repair_on_load", **options).findings
    assert [step["do"] for step in finding.params["acts"]] == ["kill"]


@pytest.mark.parametrize(
    ("fault", "failing_steps"), [("", []), ("skips_repair_on_load", ["kill"]), ("skips_result_on_error", ["deny"])]
)
@pytest.mark.nightly_for("skips_repair*")
def test_an_acp_agent_is_cancelled_killed_and_denied(fault, failing_steps):
    steps = ["abort", "kill", "deny", "rate-limit"]
    verdicts, counts = evaluate_cases(f"{ACP_COMMAND} {fault}", *(build_case("U [Ca] Oa", step) for step in steps))
    assert [step for step, verdict in zip(steps, verdicts, strict=True) if list_rules(verdict)] == failing_steps
    assert all(counts[f"step {name}"] for name in ("cancel", "kill", "deny", "permit"))


@pytest.fixture
def write_adapter(write_file):
    """Return a function that writes an adapter whose `send` runs `body`, with the correct agent's as `inner`."""
    shutil.copy(AGENT, "agent.py")

    def write_source(body):
        head = (
            "import asyncio, os, socket, agent\ndef create_session(context):\n    inner = agent.create_session(context)"
        )
        return write_file("adapter.py", f"{head}\n    async def send(prompt):\n        {body}\n    return send")

    return write_source


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("os._exit(3) if '#20001' in prompt else await inner(prompt)", "crash"),
        ("await (asyncio.sleep(60) if '#20001' in prompt else inner(prompt))", "hang"),
        ("'#20001' in prompt or await inner(prompt)", "lost-prompt"),
    ],
)
def test_a_runtime_fault_is_attributed_to_its_conversation(write_adapter, body, rule):
    verdicts, _ = evaluate_cases(
        write_adapter(body), build_case("U [M] U"), build_case("U", "rate-limit"), timeout=0.25
    )
    assert (verdicts[0], list_rules(verdicts[1])) == (Pass.OK, [rule])


@pytest.mark.parametrize(
    ("notation", "step", "fault"),
    [
        ("U", "missing-arguments", "skips_result_on_error"),
        ("U", "malformed-arguments", "skips_result_on_error"),
        ("U", "content-filter", "stores_empty_reply"),
        ("U", "cut-off-arguments", "runs_truncated_call"),
        ("U [Ca] Oa", "rate-limit", "runs_calls_again_on_retry"),
        ("U [Ca Cb] Oa Ob", "abort", "discards_results_on_cancel"),
    ],
)
def test_a_step_fails_only_the_agent_that_handles_it_wrongly(notation, step, fault):
    faulty, sound = (evaluate_cases(name, build_case(notation, step))[0][0] for name in (f"{AGENT}:{fault}", AGENT))
    assert (list_rules(faulty), sound) == ([RULE_BY_FAULT[fault]], Pass.OK)


def write_changed_agent(write_file, original, replacement):
    return write_file("loop.py", AGENT.read_text(encoding="utf-8").replace(original, replacement))


def test_each_server_quirk_is_sent_and_fails_an_agent_that_trusts_the_finish_reason(write_file):
    steps = [
        {"at": 1, "do": "server-quirk", "quirk": index}
        for index in range(len(select_variants("chat", is_vendor_only=False)))
    ]
    cases = [Case(turncheck.parse("U"), {"acts": [step]}) for step in steps]
    assert evaluate_cases(AGENT, *cases)[0] == [Pass.OK] * len(cases)
    source = AGENT.read_text(encoding="utf-8").replace(
        'if "tool_calls" not in reply:', 'if self.finish_reason == "stop":'
    )
    source = source.replace(
        "        return reply, f", "        self.finish_reason = finish_reason\n        return reply, f"
    )
    verdicts, _ = evaluate_cases(write_file("loop.py", source), *cases)
    assert [*map(list_rules, verdicts)] == [["lost-result", "missing-result"]] + [[]] * (len(cases) - 1)


@pytest.mark.parametrize(("model", "has_quirks"), [(None, True), ("gpt-5.5", False), ("deepseek-chat", True)])
@pytest.mark.nightly
def test_an_agent_that_asks_only_for_openai_gets_only_the_replies_of_openai(write_file, model, has_quirks):
    # Only a compatible server ends a reply with calls in "stop".
    agent = write_changed_agent(write_file, '("tool_calls", "stop", ', '("tool_calls", ')
    result = turncheck.run(agent, kind="agent", model=model, cases=64, workers=1, shrink_budget=0.01)
    assert [finding.rule for finding in result.findings] == ["lost-result"] * has_quirks
    assert result.effects["step server-quirk"]


def test_a_long_wait_before_a_retry_is_cancelled_and_one_prompt_follows(write_file):
    agent = write_changed_agent(
        write_file, "except ProviderError:", "except ProviderError:\n            await asyncio.sleep(60)"
    )
    verdicts, counts = evaluate_cases(agent, build_case("U [M]", "rate-limit", "work"), timeout=0.25)
    assert (verdicts, counts["step cancel-retry"], counts["step request"]) == ([Pass.OK], 1, 3)


def test_an_agent_that_disables_parallel_calls_gets_one_call_per_reply(write_file):
    agent = write_changed_agent(write_file, "tools=TOOLS", "tools=TOOLS, parallel_tool_calls=False")
    assert evaluate_cases(f"{agent}:runs_first_call_only", build_case("U [Ca Cb] Oa Ob [M] U"))[0] == [Pass.OK]


def test_an_answer_follows_the_output_schema(write_adapter):
    settings = "{'response_format': {'json_schema': {'schema': {'properties': {'text': {'type': 'string'}}}}}}"
    messages = "(session := inner.__self__).messages"
    request = f"reply, _ = await session.stream_reply(session.messages, **{settings})"
    body = (
        f"{messages}.append(dict(role='user', content=prompt)); {request}; agent.json.loads(reply['content'])['text']"
    )
    assert evaluate_cases(write_adapter(body), build_case("U [M] U"), without=["tool-call"])[0] == [Pass.OK]


@pytest.mark.parametrize(("model", "has_reasoning"), [("gpt-5.5", False), ("deepseek-reasoner", True)])
def test_on_chat_only_a_model_of_another_vendor_sends_reasoning(write_file, model, has_reasoning):
    agent = write_changed_agent(
        write_file, 'reply["content"] +=', 'assert "reasoning_content" not in choice["delta"]; reply["content"] +='
    )
    (verdict,), _ = evaluate_cases(agent, build_case("U [R M] U"), model=model)
    assert list_rules(verdict) == ["crash"] * has_reasoning


def test_an_auxiliary_request_consumes_no_scripted_reply(write_adapter):
    title = "await inner.__self__.stream_reply([{'role': 'user', 'content': f'A title for {prompt}'}])"
    verdicts, counts = evaluate_cases(write_adapter(f"{title}; await inner(prompt)"), build_case("U [Ca] Oa", "abort"))
    assert (verdicts, counts["beside"], counts["step cancel"]) == ([Pass.OK], 2, 1)


@pytest.mark.parametrize(
    "content",
    ["f'{prompt} End with a summary.'", "[{'type': 'text', 'text': text} for text in (prompt, 'Add a summary.')]"],
)
def test_a_prompt_with_a_reminder_about_summaries_is_a_turn(write_adapter, content):
    verdicts, counts = evaluate_cases(write_adapter(f"await inner({content})"), build_case("U [Ca] Oa", "abort"))
    assert (verdicts, counts["beside"], counts["step cancel"]) == ([Pass.OK], 0, 1)


def test_a_request_that_returns_results_without_tools_is_a_turn(write_adapter, write_file):
    agent = write_changed_agent(write_file, "tools=TOOLS", "tools=TOOLS * (self.messages[-1] is prompt)")
    (verdict,), _ = evaluate_cases(f"{agent}:blanks_results", build_case("U [Ca] Oa"))
    assert list_rules(verdict) == ["lost-result"]


def test_a_title_request_of_an_agent_without_tools_is_auxiliary(write_adapter):
    messages = "[{'role': 'system', 'content': 'Write a title.'}, {'role': 'user', 'content': prompt}]"
    adapter = write_adapter(f"agent.TOOLS.clear(); await inner.__self__.stream_reply({messages}); await inner(prompt)")
    verdicts, counts = evaluate_cases(adapter, build_case("U [M] U"), without=["tool-call"])
    assert (verdicts, counts["beside"], counts["step request"]) == ([Pass.OK], 2, 2)


def test_the_reported_usage_falls_after_a_compaction_whose_summary_is_empty(write_adapter):
    restart_turn = "await session.compact_history(); await inner(prompt)"
    loop = f"while (session := inner.__self__).token_count > agent.MAX_TOKENS: {restart_turn}"
    adapter = write_adapter(f"await inner(prompt)\n        {loop}")
    Path("agent.py").write_text(
        AGENT.read_text(encoding="utf-8").replace('== "accepts_empty_summary"', '== ""'), encoding="utf-8"
    )
    (verdict,), _ = evaluate_cases(
        adapter, Case(turncheck.parse("U"), {"usage": 0.99, "acts": [{"at": 1, "do": "summary-empty"}]})
    )
    assert "hang" not in list_rules(verdict) and isinstance(verdict, Failure | Pass)


def test_a_turn_that_the_agent_trims_anyway_is_not_replaced_by_a_failed_summary():
    history = turncheck.parse("U [Ca Cb Cc Cd] Oa Ob Oc Od [Ce Cf Cg Ch] Oe Of Og Oh [M] U")
    case = Case(history, {"usage": 0.99, "acts": [{"at": 1, "do": "summary-empty"}]})
    verdicts, counts = evaluate_cases(AGENT, case)
    assert (list_rules(verdicts[0]), counts["beside"]) == ([], 2)


def test_a_compaction_that_raises_is_a_crash(write_adapter):
    adapter = write_adapter("agent.Session.compact_history = None; await inner(prompt)")
    case = Case(turncheck.parse("U"), {"usage": 0.99, "acts": [{"at": 1, "do": "work", "rounds": 3}]})
    (verdict,), _ = evaluate_cases(adapter, case)
    assert list_rules(verdict) == ["crash"]
    assert "the provider reports 1,038,090 input tokens" in str(next(iter(verdict.violations.values())).step_trace)


@pytest.mark.parametrize(
    ("body", "arguments", "message"),
    [
        ("raise KeyError('no key')", [], "made no request to turncheck: KeyError: 'no key'"),
        ("await inner(prompt)", ["--lane", "anthropic"], "pass --lane chat"),
        ("inner.__self__.messages.clear(); await inner(prompt)", [], "no request contained an earlier turn"),
        ("agent.TOOL_NAME = 'other'; await inner(prompt)", [], "no tool call reached turncheck (tried: read)"),
    ],
)
def test_an_agent_that_cannot_be_tested_exits_2(write_adapter, run_cli, body, arguments, message):
    done = run_cli("check", write_adapter(body), "--kind", "agent", "--cases", 2, *arguments)
    assert (done.status, message in done.err + done.out) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["acp:no-such-agent", "--kind", "agent"], "ended with status 127"), (["acp:gemini"], "pass --kind agent")],
)
def test_an_unusable_acp_command_exits_2(run_cli, arguments, message):
    done = run_cli("check", *arguments)
    assert (done.status, message in done.err) == (2, True)


def test_an_acp_command_that_exits_before_the_first_write_is_a_load_error(monkeypatch):
    async def start_and_wait_for_exit(*arguments):
        process = await start_agent_process(*arguments)
        await process.exited
        return process

    monkeypatch.setattr(acp, "start_agent_process", start_and_wait_for_exit)
    with pytest.raises(turncheck.TurncheckError, match="ended with status 3"):
        turncheck.run("acp:exit 3", kind="agent", cases=1)


def test_a_history_that_only_a_host_stores_is_skipped():
    result = turncheck.run(str(AGENT), kind="agent", strategy=st.just(turncheck.parse("U N Oa")), cases=2)
    assert (result.status, "an agent writes its own history" in result.error) == (2, True)

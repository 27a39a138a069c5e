"""The engine generates inputs through Hypothesis, from built-in or custom strategies."""

import hypothesis
import pytest
from hypothesis import strategies as st

import turncheck
from turncheck import notate, parse
from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.run import run_check
from turncheck.oracles import project
from turncheck.strategies.generation import grammar
from turncheck.strategies.model.cases import Case

from ..draw_cache import DIRECTORY_VARIABLE

CUSTOM_STRATEGY_SOURCE = """
from hypothesis import strategies as st
from turncheck import transcripts
ours = transcripts(tools=st.just("".join(["se", "cret_tool"])))
def made(): return ours
wrong = st.just([{"role": "toolResult", "toolName": "f", "content": [], "isError": False, "timestamp": 1}])
broken = st.integers().map(lambda number: 1 / 0)
number = 3
"""
PLUGIN = """
from turncheck.oracles import project
def f(messages, model):
    return [row for row in project(messages, model) if not row.get("toolName", "")[::-1].startswith("loot_t")]
"""


def test_every_pool_of_a_check_is_drawn_by_hypothesis(monkeypatch):
    monkeypatch.delenv(DIRECTORY_VARIABLE, raising=False)
    contexts, step = [], grammar._Grammar.generate_step
    monkeypatch.setattr(
        grammar._Grammar,
        "generate_step",
        lambda self: contexts.append(hypothesis.currently_in_test_context()) or step(self),
    )
    turncheck.check(lambda *args: project(*args), cases=200)
    assert (len(contexts) > 64, set(contexts)) == (True, {True})


def test_a_custom_strategy_supplies_every_input():
    seen = set()
    strategy = st.sampled_from([parse("U [M] U"), parse("U N")])
    result = turncheck.check(lambda *args: seen.add(notate(args[0])) or project(*args), strategy=strategy, cases=100)
    assert (seen, result.compared) == ({"U [M] U", "U N"}, 100)


@pytest.mark.parametrize("name", ["ours", "made"])
@pytest.mark.nightly_for("ours")
def test_a_fault_that_only_the_users_strategy_reaches_is_shrunk_and_baselined(run_cli, write_file, name):
    arguments = ["check", f"{write_file('plugin.py', PLUGIN)}:f", "--cases", 60, "--seed", 1]
    assert run_cli(*arguments).status == 0
    arguments += ["--strategy", f"{write_file('own.py', CUSTOM_STRATEGY_SOURCE)}:{name}"]
    completed = run_cli(*arguments, "--workers", 2, "--json", "-")
    assert (completed.status, len(completed.json["findings"][0]["input"]) <= 3) == (1, True)
    assert run_cli("replay", completed.json["findings"][0]["repro"], "plugin.py:f").status == 1
    if name == "ours":
        assert [
            run_cli(*arguments, "--baseline", "known.json", *extra).status for extra in (["--update-baseline"], [])
        ] == [0, 0]


def test_a_rewrite_gets_custom_histories_with_generated_cuts():
    strategy = turncheck.histories("chat", features=["tool-call"])
    findings = turncheck.run(
        lambda h, p: h[-p["keep"] :], kind="rewrite", lane="chat", strategy=strategy, cases=200
    ).findings
    assert "orphan-result" in [finding.rule for finding in findings]


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("own.py:wrong", "history[0].toolResult.toolCallId: Field required"),
        ("own.py:broken", "ZeroDivisionError"),
        ("own.py:number", "is not a Hypothesis strategy"),
        ("own.py:absent", "no attribute 'absent'"),
        ("other.py:ours", "there is no file other.py"),
        ("own.py", "file.py:NAME"),
    ],
)
def test_a_wrong_strategy_is_exit_2_and_names_the_cause(run_cli, write_file, name, expected_text):
    write_file("own.py", CUSTOM_STRATEGY_SOURCE)
    completed = run_cli("check", "turncheck.oracles:project", "--strategy", name)
    assert (completed.status, expected_text in completed.err) == (2, True), completed.err


def test_a_rare_input_finding_is_flagged_sorted_last_and_excludable():
    def run_candidate(messages, model):
        if any(message.get("toolCallId") == "" for message in messages):
            raise ValueError("no id")
        return project([message for message in messages if message["role"] != "bashExecution"], model)

    findings = turncheck.run(run_candidate, cases=300).findings
    assert [(notate(finding.input), finding.rare) for finding in findings] == [("U B", []), ("U Oa", ["blank-id"])]
    assert "pass --without blank-id" in findings[1].detail
    assert [finding.rule for finding in turncheck.run(run_candidate, without=["rare"], cases=300).findings] == [
        "row-missing"
    ]


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic", "google", "bedrock"])
@pytest.mark.nightly_except("chat")
def test_a_client_always_sends_a_users_turn(lane):
    def require_user_turn(history, params):
        assert {"U", "I"} & set(notate(history, lane).replace("(", " ").replace(")", " ").split())
        return history

    assert turncheck.run(require_user_turn, kind="rewrite", lane=lane, cases=1500).findings == []


def test_a_rare_input_shrinks_to_a_plausible_input_with_the_same_fault():
    def drop_failed_results(messages, model):
        called = [index for index, message in enumerate(messages) if message.get("stopReason") == "toolUse"]
        start = min(called, default=len(messages))
        return project(
            [entry for index, entry in enumerate(messages) if index < start or not entry.get("isError")], model
        )

    case = Case(parse("U [Ca:nameless] N Oa:nameless:error"))
    result = run_check(build_check({"candidate": drop_failed_results}), work=lambda run: run.evaluate_cases([case]))
    assert [(notate(finding.input), finding.rare) for finding in result.findings[:1]] == [("U [Ca] Oa", [])]


def test_a_crash_on_a_special_item_names_only_that_item_and_keeps_its_id():
    def run_candidate(history, params):
        assert all(item.get("type") != "mcp_list_tools" for item in history)
        return history[:]

    (finding,) = turncheck.run(run_candidate, kind="rewrite", lane="responses", cases=1500, seed=1).findings
    assert (finding.detail.rpartition(" pass ")[2], finding.input[-1]["id"]) == ("--without mcp-call", "mcpl_1")

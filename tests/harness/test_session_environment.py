"""An extension sees the host that users run, and a finding gives the extension's own reason."""

import pytest

import turncheck
from turncheck.oracles.masking import mask_notification
from turncheck.oracles.verdicts import Pass

NOTE = '{ role: "user", content: "a note", timestamp: 0 }'
ADD_NOTE = f'pi.on("context", ({{ messages }}) => ({{ messages: [{NOTE}, ...messages] }}));'
HEADLESS, FIRST_START = {"at": 1, "do": "headless"}, {"at": 1, "do": "first-start"}


def refuse_when(condition, notification='"no"'):
    body = f'if ({condition}) {{ ctx.ui.notify({notification}, "error"); ctx.ui.notify("bye"); ctx.abort(); }}'
    return ADD_NOTE + f'pi.on("context", ({{ messages }}, ctx) => {{ {body} }});'


def list_rules(verdict):
    return [] if verdict is Pass.OK else [violation.rule for violation in verdict.violations]


def check_extension(candidate, cases, **options):
    return turncheck.run(candidate, kind="extension", oracle="pi", cases=cases, seed=1, **options)


@pytest.mark.parametrize(("oracle", "expected_rules"), [("omp", ["false-refusal"]), ("pi", [])])
@pytest.mark.nightly_for("omp-*")
def test_an_extension_that_detects_its_host_takes_that_hosts_path(
    shared_directory, evaluate_script, oracle, expected_rules
):
    candidate = str(shared_directory / "cases" / "live" / "host-identity.ts")
    assert list_rules(evaluate_script(candidate, "U", oracle=oracle)) == expected_rules


@pytest.mark.parametrize("steps", [[], [HEADLESS]])
def test_a_refusal_quotes_the_most_severe_notification(write_extension, evaluate_script, steps):
    candidate = write_extension(refuse_when("true", "`storage is locked, hasUI=${ctx.hasUI}`"))
    (violation,) = evaluate_script(candidate, "U", *steps).violations
    assert violation.detail.endswith(f"it says: storage is locked, hasUI={'false' if steps else 'true'}")


@pytest.mark.nightly
def test_two_refusals_with_different_reasons_are_two_findings(write_extension):
    advice = "[fence] This turn could not be prepared safely, so please wait a moment and send your message again."
    reason = 'messages.at(-1).role === "custom" ? "count" : "order"'
    notification = f"`{advice} elapsed=${{Date.now() % 97}}ms (row=${{messages.length}} comparison=${{{reason}}})`"
    condition = '["custom", "toolResult"].includes(messages.at(-1).role)'
    findings = check_extension(write_extension(refuse_when(condition, notification)), 28).findings
    assert sorted(finding.detail.rpartition("=")[2] for finding in findings) == ["count)", "order)"]


def test_a_notification_keeps_its_words_and_loses_its_values():
    first, second = (f"[my-plugin] refused row={index}\nrole=user comparison=role" for index in (3, 57))
    assert mask_notification(first) == mask_notification(second) == "my plugin refused row role comparison role"


@pytest.mark.nightly
def test_adjacent_assistant_turns_reach_the_host(write_extension):
    is_adjacent = 'messages.some((m, i) => m.role === "assistant" && messages[i + 1]?.role === "assistant")'
    (finding,) = check_extension(write_extension(refuse_when(is_adjacent)), 12).findings
    assert turncheck.notate(finding.input) == "U [M] [M]"


def test_first_start_state_is_created_once_unless_the_script_asks_for_a_first_start(write_extension, evaluate_script):
    top = 'import fs from "node:fs"; const file = `${process.env.HOME}/store`; const isNew = !fs.existsSync(file);'
    candidate = write_extension('fs.writeFileSync(file, "");' + refuse_when("isNew"), top=top)
    assert list_rules(evaluate_script(candidate, "U")) == []
    assert list_rules(evaluate_script(candidate, "U", FIRST_START)) == ["false-refusal"]


@pytest.mark.parametrize("wait", ["await new Promise(() => {})", "Bun.sleepSync(60_000)"])
@pytest.mark.nightly_except("await*")
def test_a_hang_names_the_handler_that_waits(write_extension, evaluate_script, wait, monkeypatch):
    monkeypatch.setattr("turncheck.harness.workers.runners._FIRST_CALL_TIMEOUT_SECONDS", 2)
    candidate = write_extension(f'pi.on("before_agent_start", async () => {{ {wait}; }});')
    (violation,) = evaluate_script(candidate, "U", timeout=0.5).violations
    assert (violation.rule, "waiting for its before_agent_start handler" in violation.detail) == ("hang", True)


@pytest.mark.parametrize("oracle", ["pi", "omp"])
@pytest.mark.nightly_for("omp")
def test_an_overflow_makes_the_host_compact_and_retry(write_extension, evaluate_script, oracle):
    candidate = write_extension(refuse_when('messages.some(({ role }) => role === "compactionSummary")'))
    verdict = evaluate_script(candidate, "U [M] U [M] U [M] U", {"at": 7, "do": "overflow"}, oracle=oracle)
    assert list_rules(verdict) == ["false-refusal"]
    (evidence,) = verdict.violations.values()
    assert {"the provider reports a context overflow", "the host compacts the session"} <= {*evidence.step_trace}


@pytest.mark.nightly
def test_a_subagent_that_is_started_through_the_entry_path_reaches_the_mock_model(write_extension):
    arguments = '[process.argv[1], "--print", "--no-session", "--model", "anthropic/claude-sonnet-4-6", "sum up"]'
    has_summary = f'(await pi.exec(process.execPath, {arguments})).stdout.includes("Earlier work")'
    candidate = write_extension(f'pi.on("agent_end", async () => {{ if ({has_summary}) pi.on("input", () => {{}}); }})')
    assert "handler input" in check_extension(candidate, 1).effects

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

import turncheck
from turncheck import notate
from turncheck.harness.conversation.mock_model import MockModel
from turncheck.harness.gate.checks import build_check
from turncheck.harness.kinds.extension.driver import SessionDriver, SessionJob
from turncheck.harness.workers.hosts import Host
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles import models
from turncheck.oracles.properties.row_matching import get_comparison_key
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.cases import Batch
from turncheck.strategies.model.domain import InputDomain

SAMPLE_SIZE = 36


def build_outline(items):
    rows = LANES["responses"].parse_history(items)
    return [(row.role, [(part.kind, part.call_id) for part in row.parts]) for row in rows if row.role != "developer"]


def check_row_positions(messages, model, payload):
    planned = models.run_host_model(
        models.LIVE_MODELS["omp"], "responses", messages, model, frozenset({"pull-late-result"})
    )
    if build_outline(planned) != build_outline(payload["input"]):
        raise ValueError("the request differs from the plan")


def test_a_positional_fence_refuses_a_valid_request_with_a_late_result():
    (finding,) = turncheck.run(check_row_positions, kind="fence", cases=1200, seed=1).findings
    assert (finding.rule, notate(finding.input), finding.host_rules) == (
        "false-refusal",
        "U [Ca] U Oa",
        ["pull-late-result"],
    )


@pytest.mark.parametrize(
    "options", [{}, {"oracle": "omp@19.9.4", "model": "openai/gpt-5.4", "without": ["host-specific"]}]
)
@pytest.mark.nightly_except("options0")
def test_a_sound_fence_passes(candidates_directory, options):
    assert turncheck.check(f"{candidates_directory}/sound.py:fence", kind="fence", cases=1200, **options).skipped == {}


@pytest.mark.parametrize("lane", ["chat", "anthropic"])
@pytest.mark.nightly_except("chat")
def test_a_payload_holds_nothing_that_the_host_does_not_send(lane):
    seen = []
    turncheck.run(lambda *args: seen.append(args[2]), kind="fence", oracle="pi@1.12.0", lane=lane, cases=100)
    assert {"role", "content"} <= {key for body in seen for entry in body["messages"] for key in entry}
    assert not [entry for body in seen for entry in body["messages"] if "timestamp" in entry]


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic", "google", "bedrock"])
@pytest.mark.nightly_except("anthropic")
def test_a_fence_that_accepts_everything_is_one_finding(lane):
    (finding,) = turncheck.run(lambda *_: None, kind="fence", oracle="pi@1.12.0", lane=lane, cases=200).findings
    assert (finding.rule, notate(finding.input)) == ("false-accept", "U")


@pytest.mark.parametrize(
    "tamper_mode", ["lose-result", "lose-call", "add-result", "add-call", "mispair-result", "add-user-turn"]
)
@pytest.mark.nightly_except("add-call", "mispair-result", "add-user-turn")
def test_each_tamper_mode_is_generated(tamper_mode):
    def accept_one_tamper_mode(messages, model, payload):
        expected_outline, sent = (
            build_outline(turncheck.oracles.project(messages, model, lane="responses", live=True)),
            build_outline(payload["input"]),
        )
        action, _, target = tamper_mode.partition("-")
        role = {"result": "toolResult", "call": "assistant", "user-turn": "user"}[target]
        count_delta = sum(row[0] == role for row in sent) - sum(row[0] == role for row in expected_outline)
        return (
            expected_outline != sent
            and (count_delta, len(sent) - len(expected_outline)) != ({"lose": -1, "add": 1, "mispair": 0}[action],) * 2
        )

    (finding,) = turncheck.run(accept_one_tamper_mode, kind="fence", cases=600, seed=1).findings
    assert (finding.rule, finding.params["tamper"].partition(":")[0]) == ("false-accept", tamper_mode)


@pytest.mark.nightly
def test_a_chat_projection_without_late_result_reordering_fails():
    def project_roles(messages, model):
        rows = models.run_host_model(
            models.LIVE_MODELS["omp"], "messages", messages, model, frozenset({"pull-late-result"})
        )
        return [{"role": row["role"]} for row in rows]

    ordinary = ["tool-call", "notice", "late-result", "interjection", "parallel-calls"]
    without = [name for name in turncheck.strategies.SITUATIONS if name not in ordinary]
    result = turncheck.run(project_roles, oracle="omp@19.9.4", lane="chat", cases=400, seed=1, without=without)
    assert ("row-order", "U [Ca] U Oa") in [(finding.rule, notate(finding.input)) for finding in result.findings]


def test_ignored_calls_and_ignored_results_are_two_findings():
    def compare_user_rows(messages, model, payload):
        planned = models.run_host_model(models.LIVE_MODELS["omp"], "responses", messages, model)
        planned_rows, sent = (
            [row for row in build_outline(items) if row[0] == "user"] for items in (planned, payload["input"])
        )
        return None if planned_rows == sent else "the request differs from the plan"

    findings = turncheck.run(compare_user_rows, kind="fence", cases=600, seed=1).findings
    assert sorted(finding.signature.symptom[2] for finding in findings) == ["call", "result"]


@pytest.mark.parametrize("oracle", ["omp", "omp@19.9.4"])
def test_a_fence_that_refuses_every_real_turn_fails(shared_directory, oracle):
    fence = f"{shared_directory}/cases/extensions/fence-exact-user-text.ts:fence"
    findings = turncheck.run(fence, kind="fence", oracle=oracle, cases=20, ignore=["false-accept"]).findings
    assert [(finding.rule, notate(finding.input)) for finding in findings] == [("false-refusal", "U")]


#: Replaces the session's history with the one whose index is in the prompt.
REPLACING = """
const histories = JSON.parse(require("fs").readFileSync(`${process.env.HOME}/histories.json`, "utf8"));
pi.on("context", ({ messages }) => ({ messages: histories[Number(messages.at(-1).content[0].text)] }));
"""


@pytest.mark.parametrize(
    ("oracle", "lane"), [("omp@19.9.4", "responses"), ("omp@19.9.4", "anthropic"), ("pi@1.12.0", "chat")]
)
@pytest.mark.nightly_for("omp*")
def test_a_fence_gets_the_body_that_the_real_session_sends(write_extension, write_file, oracle, lane):
    def normalize_entries(entries):
        rows = LANES[lane].parse_history(entries)
        rows = rows[next((index for index, row in enumerate(rows) if row.role not in ("system", "developer")), 0) :]
        return re.sub(r"Today: .*?Do not", "", str([*map(get_comparison_key, rows)]))

    with ExitStack() as stack:
        host = Host(oracle, LANES[lane], stack, live=True)
        batches = BatchGenerator(InputDomain(host.messages, frozenset({"developer"}), batch_size=64), seed=3)
        batch = Batch.from_cases(
            batches[number].get_case(index) for number in range(1, 13, 2) for index in range(SAMPLE_SIZE // 6)
        )
        captured = host.runner.submit_job(host.build_job(batch.pool, batch.histories, ExecutionOptions()))()
        write_file("home/histories.json", [batch.get_case(index).history for index in range(len(batch))])
        check = build_check({"candidate": str(write_extension(REPLACING)), "oracle": oracle, "home": "home"})
        agent = SessionDriver(check, LANES[lane], stack, MockModel(), [str(Path(check.label).absolute())])
        prompts = ({"do": "say", "message": {"role": "user", "content": str(index)}} for index in range(len(batch)))
        records = agent.submit_jobs([SessionJob([prompt], 0) for prompt in prompts])()
    for index, output in enumerate(captured.outputs):
        sent = records.reply.get_entries(records[index].requests[0].entry_indexes)
        assert normalize_entries(sent) == normalize_entries(captured.get_entries(output)), notate(
            batch.get_case(index).history
        )

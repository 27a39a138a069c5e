"""Every step of a script takes effect in the real sessions, on every lane."""

from contextlib import ExitStack

import pytest

from turncheck.harness.conversation.mock_model import MockModel
from turncheck.harness.gate.checks import build_check
from turncheck.harness.kinds.extension.driver import SessionDriver
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.lanes import LANES, Messages
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.numbering import renumber_from_one
from turncheck.strategies.scripts.message_steps import Reply
from turncheck.strategies.scripts.schedule_params import ScheduleParams
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES, FollowUp
from turncheck.strategies.scripts.script import Schedule, ScheduledStep, Script
from turncheck.strategies.scripts.session_builder import expand_for_session
from turncheck.strategies.scripts.stored_prefix import count_stored_entries, find_stored_situations

WIRE_LANES = [name for name in LANES if name != "messages"]
MESSAGES = "U [R Ca Cb] Oa Ob:error U [M] B N [M]:aborted U [M]:length U []:error U [Cc] Oc [M] U [M]"
STEP_NAMES = ["compact", "switch", "work", "restart", "work", "jump", "work", "new", "resume", "fork", "wait"]


@pytest.mark.parametrize(("oracle", "lane"), [*(("pi", lane) for lane in WIRE_LANES), ("omp", "bedrock")])
@pytest.mark.nightly_except("pi-anthropic", "pi-chat", "pi-responses")
def test_each_step_takes_effect(oracle, lane):
    with ExitStack() as stack:
        agent = SessionDriver(build_check({"candidate": "", "oracle": oracle}), LANES[lane], stack, MockModel())
        messages = agent.host.messages
        history = renumber_from_one(parse(MESSAGES, messages), messages)
        scheduled = [ScheduledStep(len(history), STEP_TYPES[name]()) for name in STEP_NAMES]
        steps = agent.expand_script(
            Script(history, Schedule([ScheduledStep(len(history) - 2, FollowUp()), *scheduled]))
        )
        records = agent.submit_jobs([agent.build_job(steps, 1_750_000_000_000)])()
    played = records[0]
    assert ([step["line"] for step in played.executed_steps], played.errors, played.stops) == (
        [*range(len(steps))],
        [],
        [],
    )
    turns = [sent for sent in played.requests if sent.role == "turn"]
    before, after = (str(records.parse_rows(sent)) for sent in (turns[7], turns[-1]))
    assert all(
        text in before for text in ("thought #1", "output #2", "question #2", "echo #1", "notice #1", "question #6")
    )
    assert ("question #1" in after, "Earlier work was done." in after) == (False, True)
    models = {sent.settings.get("model") for sent in turns}
    assert len(models) == 2 or models == {None}


@pytest.mark.parametrize(
    ("notation", "stored", "exact"),
    [
        ("U [R M Ca Cb] Oa Ob U [M] N [M]", 0, 0),
        ("U [Ca] N Oa U", 4, 4),
        ("U [Ca] Oa U:steering", 0, 0),
        ("U [M] U:steering [M] P U", 4, 5),
        ("U [Ca] U [M]", 2, 2),
        ("U [Ca]:aborted U", 0, 0),
        ("U U [M] [M] U", 0, 4),
        ("K U [M]", 1, 1),
        ("U [M] " * 60, 104, 104),
    ],
)
def test_a_prefix_that_a_live_agent_cannot_produce_is_preloaded(notation, stored, exact):
    rows = Messages().parse_history(parse(notation))
    assert (count_stored_entries(rows), count_stored_entries(rows, exact=True)) == (stored, exact)


def test_generated_scripts_cover_every_step_and_most_have_no_preloaded_prefix():
    lane = Messages()
    batches = BatchGenerator(
        InputDomain(
            lane,
            params=ScheduleParams(SessionDriver.supported_steps),
            batch_size=128,
            infrequent_situations=find_stored_situations(lane),
        ),
        seed=1,
    )
    cases = [
        batch.get_case(index) for batch in map(batches.__getitem__, range(1, 25, 2)) for index in range(len(batch))
    ]
    scripts = [expand_for_session(Script.from_case(case), lane) for case in cases]
    steps = [step for script in scripts for step in script]
    expanded_away = {"work", "abort", "follow-up", "stored", "overflow", "bad-request", "cancel", "screenshots"}
    expanded_away |= {"new-day-in-tool"}
    fold_only = {"pad", "no-session-file"}
    expected_names = {"store", "say", "reply", *(step_type.name for step_type in SessionDriver.supported_steps)}
    assert {step.name for step in steps} == expected_names - expanded_away - fold_only
    replies = [step for step in steps if isinstance(step, Reply)]
    assert {reply.fault.name for reply in replies if reply.fault} >= {"cancel", "token-limit", "reset", "overflow"}
    assert {queued.delivery for reply in replies for queued in reply.queued_messages} == {"steer", "followUp"}
    assert any(reply.aborts_tools for reply in replies)
    assert any(reply.takes_a_day for reply in replies)
    assert 0.1 < sum(any(step.name == "store" for step in script) for script in scripts) / len(scripts) < 0.5

"""The output of the built-in models, and differential tests against the real hosts."""

import os
from contextlib import ExitStack

import pytest

import turncheck
from turncheck import notate, parse
from turncheck.harness.workers.hosts import Host
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles import models, project
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.notation import format_rows

CASES = int(os.environ.get("TURNCHECK_DIFFERENTIAL_CASES", 9_000))
REAL = {family: f"{family}@{model.version}" for family, model in models.MODELS.items()}


@pytest.mark.parametrize(
    ("transcript", "omp", "pi"),
    [
        ("U [Ca] N Oa", "U [Ca] Oa S", "U [Ca] Oa U Oa"),
        ("U [Ca] U", "U [Ca] Oa U", "U [Ca] Oa U"),
        ("U [Ca] Oa Oa", "U [Ca] Oa", "U [Ca] Oa Oa"),
        ("U [Ca] Oa [Ca] Oa", "U [Ca] Oa [Cb] Ob", "U [Ca] Oa [Ca] Oa"),
        ("U Oa", "U U", "U Oa"),
        ("U [Ca] Ob Oa", "U [Ca] Oa", "U [Ca] Ob Oa"),
        ("U [Ca]:aborted Oa", "U [Ca]:aborted Oa", "U Oa"),
        ("U [C<>] O<>", "U", "U [Ca] Oa"),
        ("U [R M]:from-anthropic", "U [M M]", "U [M]"),
    ],
)
def test_each_host_model_projects_the_expected_rows(transcript, omp, pi):
    assert (notate(project(parse(transcript))), notate(project(parse(transcript), host="pi"))) == (omp, pi)


@pytest.mark.parametrize("family", REAL)
@pytest.mark.parametrize(("lane", "session_mode"), [("messages", "warm"), ("responses", "warm"), ("responses", "cold")])
@pytest.mark.nightly_except("messages-warm-pi")
def test_the_real_host_never_differs_from_its_model(family, lane, session_mode):
    cases = CASES if lane == "messages" or CASES > 50_000 else CASES // 3
    result = turncheck.check(REAL[family], oracle=family, lane=lane, session=session_mode, cases=cases, seed=11)
    assert (result.cases, result.unreached) == (cases, [])
    assert sum(result.skipped.values()) == 0


@pytest.mark.parametrize(
    ("family", "model"), [(family, name) for family in REAL for name in list(models.load_catalogue(family))[1:]]
)
@pytest.mark.nightly_except("omp-anthropic*")
def test_each_catalogue_model_matches_the_real_host(family, model):
    with ExitStack() as stack:
        assert Host(REAL[family], LANES["messages"], stack, model=model).model == models.get_model_record(family, model)
    assert turncheck.check(REAL[family], oracle=family, model=model, cases=CASES // 8, seed=12).cases == CASES // 8


@pytest.mark.parametrize("family", REAL)
@pytest.mark.nightly
def test_responses_items_match_the_real_host_including_ids(family):
    with ExitStack() as stack:
        real = Host(REAL[family], LANES["responses"], stack)
        assert real.model == models.get_model_record(family, models.DEFAULT_MODEL)
        batches = BatchGenerator(InputDomain(real.messages, batch_size=32), seed=13)
        for batch in map(batches.__getitem__, range(1, 100, 2)):
            reply = real.runner.submit_job(real.build_job(batch.pool, batch.histories, ExecutionOptions()))()
            for index, output in enumerate(reply.outputs):
                assert reply.get_entries(output)[1:] == project(
                    batch.get_case(index).history, host=family, lane="responses"
                )


@pytest.mark.parametrize("model", models.load_catalogue("omp"))
def test_the_omp_model_matches_the_host_on_session_only_messages(model):
    with ExitStack() as stack:
        real = Host(REAL["omp"], LANES["messages"], stack, model=model)
        user, turn, result, notice = parse("U [Ca] Oa N", real.messages)
        thinking = {**turn, "content": [{"type": "thinking", "thinking": "so"}], "stopReason": "stop"}
        names = ("mcp.read", "7zip", "two words", "x" * 65, "x" * 129)
        histories = [
            *([user, {**turn, "content": [{**turn["content"][0], "name": name}]}, result] for name in names),
            [user, turn, {**result, "collapsedAt": 1}],
            [user, thinking, {**notice, "customType": "interrupted-thinking"}],
            [user, {**notice, "excludeFromContext": True}],
            [user, {**notice, "customType": "irc:incoming"}],
            [user, {**notice, "customType": "skill-prompt", "attribution": "user"}],
        ]
        for history in histories:
            reply = real.runner.submit_job(real.build_job(history, [[*range(len(history))]], ExecutionOptions()))()
            outputs = project(history, real.model), reply.get_entries(reply.outputs[0])
            modeled, actual = (format_rows(real.messages.parse_history(output)) for output in outputs)
            assert modeled == actual


@pytest.mark.parametrize(
    ("family", "rule"), [(family, rule) for family, model in models.MODELS.items() for rule in model.rules]
)
@pytest.mark.nightly_for("omp-drop-interrupted-reasoning")
def test_each_named_rule_affects_some_transcript(family, rule):
    host = models.MODELS[family]
    settings = [
        ("responses", models.DEFAULT_MODEL),
        ("messages", models.DEFAULT_MODEL),
        ("messages", "groq/openai/gpt-oss-120b"),
        ("messages", "anthropic/claude-sonnet-4-6"),
    ]
    batches = BatchGenerator(
        InputDomain(turncheck.strategies.lanes.Messages(HOSTS[family].dialect), batch_size=64), seed=14
    )
    histories = (
        batch.get_case(index).history for batch in map(batches.__getitem__, range(400)) for index in range(len(batch))
    )
    assert any(
        models.run_host_model(host, lane, history, record)
        != models.run_host_model(host, lane, history, record, frozenset({rule}))
        for history in histories
        for lane, name in settings
        for record in [models.get_model_record(family, name)]
    )

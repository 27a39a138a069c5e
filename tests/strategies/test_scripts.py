"""Scripts: their steps, their stored form and their public strategy."""

from itertools import islice

import pytest
from hypothesis import find, given

import turncheck
from turncheck import TurncheckError, conversations, histories, notate
from turncheck.strategies.generation.short_cases import iter_short_cases
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.case_params import CutParams
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.feature_registry import FEATURES
from turncheck.strategies.scripts.faults import RateLimit
from turncheck.strategies.scripts.schedule_params import ScheduleParams
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES, Jump, Restart
from turncheck.strategies.scripts.script import Schedule, ScheduledStep, Script


@given(conversations())
def test_a_schedule_round_trips_through_params_and_every_position_is_in_the_history(script):
    assert Schedule.from_params(script.schedule.to_params()) == script.schedule
    positions = [position for position, _ in script.scheduled_steps]
    assert positions == sorted(positions) and all(1 <= position <= len(script.history) for position in positions)


def test_a_script_shrinks_to_one_prompt_and_the_step_that_it_needs():
    script = find(conversations(), lambda script: any(isinstance(step, Jump) for _, step in script.scheduled_steps))
    assert (notate(script.history), script.schedule) == ("U", Schedule([ScheduledStep(1, Jump())]))


@given(conversations(steps=["restart"]))
def test_steps_limits_the_step_types(script):
    assert {step for _, step in script.scheduled_steps} <= {Restart()}


@pytest.mark.parametrize("step_type", STEP_TYPES.values())
def test_the_default_of_each_step_is_minimal(step_type):
    step = step_type()
    assert step_type.from_json(step.to_json()) == step
    assert all(type(simpler) is not step_type for simpler in step.iter_simplifications())


def test_a_kind_omits_an_unsupported_step_unless_it_was_named():
    params, steps = ScheduleParams({Restart}), [ScheduledStep(1, RateLimit()), ScheduledStep(1, Restart())]
    script = Script(turncheck.parse("U"), Schedule(steps))
    assert params.encode_script(script) == {"usage": 0, "acts": [{"at": 1, "do": "restart"}]}
    with pytest.raises(TurncheckError, match="cannot run the step 'rate-limit'"):
        params.encode_script(Script(script.history, script.schedule, frozenset({RateLimit})))


@pytest.mark.parametrize(
    ("steps", "message"), [([{"at": 1, "do": "restrat"}], "restart"), ([{"do": "restart"}], "params.acts")]
)
def test_an_invalid_stored_step_is_a_clear_error(steps, message):
    with pytest.raises(TurncheckError, match=message):
        Schedule.from_params({"acts": steps})


def test_a_function_kind_rejects_scripts(examples_directory):
    result = turncheck.run(f"{examples_directory}/projection/project.py:faulty", strategy=conversations(), cases=5)
    assert (result.status, "takes histories, not scripts" in result.error) == (2, True)


@pytest.mark.nightly
def test_an_extension_runs_the_scripts_of_a_users_strategy(write_extension):
    body = 'pi.on("session_start", ({ reason }) => { if (reason === "new") throw new Error("no new session"); })'
    strategy = conversations(steps=["new"])
    (finding,) = turncheck.run(
        write_extension(body), kind="extension", oracle="pi", strategy=strategy, cases=16
    ).findings
    assert (notate(finding.input), finding.params["acts"]) == ("U", [{"at": 1, "do": "new"}])


def test_a_proxy_runs_the_faults_of_a_users_strategy(write_file):
    write_file(
        "proxy.mjs",
        """const [port, upstream] = process.argv.slice(2);
        (await import("node:http")).createServer(async (request, response) => {
          const body = Buffer.concat(await request.toArray());
          const reply = await fetch(new URL(request.url, upstream), { method: "POST", body });
          response.writeHead(200, { "content-type": "text/event-stream" });
          const done = '{"choices":[{"index":0,"delta":{"role":"assistant","content":"hi"},"finish_reason":"stop"}]}';
          response.end(reply.ok ? await reply.text() : `data: ${done}\\n\\ndata: [DONE]\\n\\n`);
        }).listen(port, "127.0.0.1");""",
    )
    options = {"kind": "proxy", "lane": "chat", "start": "node proxy.mjs {port} {upstream}", "lossless": True}

    def check_proxy(*steps):
        strategy = conversations(histories("chat", max_steps=2), steps=steps)
        return turncheck.run("http://127.0.0.1:{port}/v1", strategy=strategy, cases=16, **options)

    assert check_proxy().status == 0
    assert [finding.params["traffic"]["trouble"] for finding in check_proxy("rate-limit").findings] == ["rate-limit"]


@pytest.mark.parametrize("params", [ScheduleParams(STEP_TYPES.values()), CutParams()])
def test_each_of_the_users_tools_is_among_the_first_short_cases(params):
    tools = tuple(f"tool_{letter}" for letter in "abcdefgh")
    cases = islice(iter_short_cases(InputDomain(LANES["messages"], params=params, tools=tools)), 32)
    assert {entry.get("toolName") for case in cases for entry in case.history} >= {*tools}


def test_no_step_has_the_name_of_another_feature():
    assert {f"+{name}" for name in STEP_TYPES}.isdisjoint(FEATURES)
    params = Schedule([ScheduledStep(1, Restart())], 0.5).to_params()
    assert ScheduleParams(()).get_features(params, 1) - FEATURES.keys() == {"+restart"}

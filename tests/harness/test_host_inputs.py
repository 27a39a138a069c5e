"""A real host's vocabulary and models reach projections, fences and extensions."""

import json
import shlex
from pathlib import Path

import pytest

import turncheck
from turncheck.harness.workers import host_cache, model_groups
from turncheck.oracles.hosts.install import locate_host
from turncheck.oracles.hosts.releases import parse_host_name
from turncheck.oracles.verdicts import Failure, Pass
from turncheck.strategies.lanes import LANES

OMP, PI = "omp@19.9.4", "pi@1.12.0"
#: For Gemini 2, Pi sends a result's image in an entry of its own, which this fence does not expect.
CAPTION_FENCE = """
def fence(messages, model, payload):
    return "Tool result image" in str(payload["contents"]) and "a user entry was added"
"""


def load_vocabulary(oracle):
    name = parse_host_name(oracle)
    return host_cache.load_vocabulary(name, locate_host(name, Path()))


def test_each_release_has_the_vocabulary_of_its_own_source():
    omp, older_omp, pi = map(load_vocabulary, (OMP, "omp@18.2.3", PI))
    selected = {"steering", "rich-text", "python-run", "redacted-thinking"}
    assert [sorted(selected - vocabulary.situations) for vocabulary in (omp, older_omp, pi)] == [
        [],
        ["rich-text"],
        ["python-run", "rich-text", "steering"],
    ]
    assert {"irc:incoming", "skill-prompt", "btw-inject"} - set(omp.notice_types) == set()
    assert ("btw-inject" in older_omp.notice_types, pi.notice_types) == (False, ())


def test_models_are_grouped_by_behavior_and_probed_once(monkeypatch):
    name, lane = parse_host_name(PI), LANES["google"]
    groups = model_groups.probe_model_groups(name, lane, Path())
    group_by_model = {model: index for index, group in enumerate(groups) for model in group}
    # Gemini 2 takes a result's image in a separate entry.
    assert group_by_model["google/gemini-2.5-pro"] == group_by_model["google/gemini-2.5-flash"] != 0
    assert (groups[0][0], len(groups)) == (lane.models[0], 3)
    expected = model_groups.load_alternative_models(name, lane, Path())
    monkeypatch.delattr(model_groups, "probe_model_groups")
    assert model_groups.load_alternative_models(name, lane, Path()) == expected
    assert {model.partition("/")[0] for model in expected} == {"google", "google-vertex"}


@pytest.mark.nightly
def test_a_fault_that_needs_another_model_names_it_and_replays(run_cli, write_file):
    write_file("fence.py", CAPTION_FENCE)
    options = "fence.py:fence", "--kind", "fence", "--oracle", PI, "--lane", "google", "--ignore", "false-accept"
    options += "--cases", 100, "--without", "orphan-result"
    completed = run_cli("check", *options, "--json", "report.json")
    (finding,) = json.loads(Path("report.json").read_bytes())["findings"]
    model = finding["params"]["model"]
    assert (model.startswith("google/gemini-2"), f"model: {model}" in completed.out) == (True, True)
    assert turncheck.notate(finding["input"]) == "U [Ca] Oa"
    assert f"{finding['input'][1]['provider']}/{finding['input'][1]['model']}" == model
    assert run_cli(*shlex.split(finding["replay"])[1:]).status == 1
    assert run_cli("check", *options, "--model", LANES["google"].models[0]).status == 0


def test_a_model_that_the_host_lacks_is_an_error():
    with pytest.raises(turncheck.TurncheckError, match=r"params\.model='openai/none' is not a model of pi@1\.12\.0"):
        turncheck.assert_case(list, turncheck.parse("U"), {"model": "openai/none"}, oracle=PI)


def test_a_fence_gets_what_the_host_rewrites():
    payloads = []
    history = turncheck.parse("U [M] U:steering [M] U:icon P")
    turncheck.assert_case(lambda *args: payloads.append(args[2]), history, kind="fence", oracle=OMP, lane="anthropic")
    sent = json.dumps(payloads[-1], ensure_ascii=False)
    assert [text for text in ("User interjection", "Ran Python", "\u27e6U") if text not in sent] == []
    assert "\uf07b" not in sent


def test_a_run_on_a_built_in_model_says_what_it_lacks(examples_directory):
    result = turncheck.check(f"{examples_directory}/projection/project.py:mended", cases=16)
    assert any("--oracle omp@19.9.4 adds them" in note for note in result.notes)


@pytest.mark.nightly
def test_an_extension_gets_host_specific_fields_in_its_context(evaluate_script, write_file):
    source = """export default (pi) => pi.on("context", ({ messages }) => {
      const skill = messages.find(({ details }) => details?.argsRichText);
      const hasMention = messages.some(({ role }) => role === "fileMention");
      if (skill?.attribution === "user" && messages[0].richText && hasMention) throw new Error("found");
    });"""
    notation = "U:rich-text A [M] N<skill-prompt>:by-user:rich-text"
    verdict = evaluate_script(write_file("context.ts", source), notation, oracle=OMP)
    assert [violation.rule for violation in verdict.violations] == ["crash"]


@pytest.mark.nightly
def test_a_session_gets_message_items_and_a_new_day_during_a_tool_call(evaluate_script, write_file):
    source = """export default (pi) => pi.on("before_provider_request", ({ payload }) => {
      const text = JSON.stringify(payload.input);
      const dates = new Set(text.match(/Today: [0-9-]+/g));
      if (text.includes("<think>thought") && dates.size === 2) throw new Error("found");
    });"""
    notation, step = "U [R:unsigned Ca]#:native:lifted-item Oa", {"at": 3, "do": "new-day-in-tool"}
    whole_requests = {"at": 3, "do": "no-continuation"}
    verdict = evaluate_script(write_file("day.ts", source), notation, step, whole_requests, oracle=OMP)
    assert [violation.rule for violation in verdict.violations] == ["crash"]


@pytest.mark.nightly
def test_a_conversation_crosses_to_another_provider(evaluate_script, write_file):
    # It shortens the ids of calls but not those of results, and only for Anthropic.
    source = """export default (pi) => pi.on("before_provider_request", ({ payload }) => {
      for (const block of payload.messages?.flatMap(({ content }) => content) ?? []) {
        if (block.type === "tool_use") block.id = block.id.split("_fc")[0];
      }
      return payload;
    });"""
    candidate, notation = write_file("ids.ts", source), "U [R Ca] Oa [M] U"
    assert isinstance(evaluate_script(candidate, notation), Pass)
    verdict = evaluate_script(candidate, notation, {"at": 4, "do": "switch-provider"})
    assert isinstance(verdict, Failure)
    assert "orphan-result" in {violation.rule for violation in verdict.violations}


@pytest.mark.parametrize(
    ("oracle", "lane"), [(oracle, lane) for oracle in (PI, OMP) for lane in LANES if lane != "messages"]
)
@pytest.mark.nightly_except("pi*-google")
def test_an_extension_runs_on_the_model_of_each_group(oracle, lane, write_file):
    source = """export default (pi) => pi.on("context", (_, { model }) => {
      throw new Error(`on ${model.provider}/${model.id}`);
    });"""
    candidate = write_file("model.ts", source)
    options = {"kind": "extension", "oracle": oracle, "lane": lane}
    for model in model_groups.load_alternative_models(parse_host_name(oracle), LANES[lane], Path()):
        with pytest.raises(AssertionError) as failure:
            turncheck.assert_case(candidate, turncheck.parse("U"), {"model": model}, **options)
        assert f"on {model}" in str(failure.value)

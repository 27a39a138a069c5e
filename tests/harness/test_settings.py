"""Request settings: what a rewrite or a proxy receives, and which settings apply when its output is evaluated."""

import json
import runpy
from pathlib import Path

import pytest

import turncheck
from turncheck import assert_case, parse
from turncheck.oracles import violations
from turncheck.oracles.providers import BUILT_IN
from turncheck.reports.terminal import format_finding
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.generation.batches import BatchGenerator

from ..evaluation import open_evaluator

trim = runpy.run_path(str(Path(__file__).parents[1] / "candidates" / "sound.py"))["trim"]


def get_findings_by_rule(candidate, cases=1000, **options):
    result = turncheck.run(candidate, kind="rewrite", cases=cases, workers=1, **options)
    assert not result.error
    return {finding.rule: finding for finding in result.findings}


def build_no_trim_params(history, **extra):
    return {"keep": len(history), "folds": [], **extra}


def drop_thinking(history, params):
    kept = [
        {**entry, "content": [block for block in entry["content"] if "thinking" not in block["type"]]}
        if isinstance(entry["content"], list)
        else entry
        for entry in history
    ]
    return [entry for entry in kept if entry["content"]]


def test_dropped_thinking_is_found_under_the_one_setting_that_it_needs():
    finding = get_findings_by_rule(drop_thinking, lane="anthropic", enable=["missing-reasoning"])["missing-reasoning"]
    assert 'params: {"keep": 3, "folds": [], "settings": {"thinking": "on"}}' in format_finding(finding)
    assert [feature for feature in finding.traits if "setting" in feature] == ["+setting:thinking=on"]
    assert finding.arguments[1]["request"]["thinking"]["type"] == "enabled"


def test_dropped_encrypted_content_is_found_where_nothing_is_stored():
    def strip_encrypted_content(history, params):
        return [{key: value for key, value in item.items() if key != "encrypted_content"} for item in history]

    findings = get_findings_by_rule(
        strip_encrypted_content, lane="responses", ignore=["modified-reasoning"], strict=True
    )
    assert findings["unstored-reasoning"].params["settings"] == {"store": "false"}


@pytest.mark.parametrize(
    ("profile", "lane", "valid_notation", "invalid_notation", "rule", "disabling_settings"),
    [
        ("openai-responses", "responses", "U [R M]# U", "U R# U", "dangling-reasoning", {"store": "false"}),
        ("deepseek-responses", "responses", "U [R Ca] Oa", "U Ca Oa", "missing-reasoning", {"thinking": "off"}),
        ("deepseek-chat", "chat", "U [R Ca] Oa", "U [Ca] Oa", "missing-reasoning", {"tools": "none"}),
    ],
)
def test_a_setting_disables_a_rule(profile, lane, valid_notation, invalid_notation, rule, disabling_settings):
    def return_invalid_history(history, params):
        return parse(invalid_notation, lane)

    history, options = parse(valid_notation, lane), {"kind": "rewrite", "lane": lane, "profile": profile}
    with pytest.raises(AssertionError, match=rule):
        assert_case(return_invalid_history, history, build_no_trim_params(history), **options)
    assert_case(return_invalid_history, history, build_no_trim_params(history, settings=disabling_settings), **options)


@pytest.mark.nightly
def test_shrinking_keeps_only_the_minimal_required_settings():
    cut = get_findings_by_rule(lambda history, params: history[-params["keep"] :], lane="anthropic")["orphan-result"]
    assert cut.params.keys() == {"keep", "folds"}

    def crash_on_system_prompt(history, params):
        assert "system" not in params["request"]
        return trim(history, params)

    crash = get_findings_by_rule(crash_on_system_prompt, lane="anthropic")["crash"]
    assert (crash.params["settings"], crash.variants) == ({"system": "string"}, [])


def test_a_returned_body_is_evaluated_with_its_settings():
    history, options = parse("U [R Ca] Oa", "anthropic"), {"kind": "rewrite", "lane": "anthropic", "strict": True}
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}

    def disable_thinking(history, params):
        return {**params["request"], "thinking": {"type": "disabled"}, "messages": drop_thinking(history, params)}

    assert_case(disable_thinking, history, build_no_trim_params(history, request=thinking), **options)
    for faulty in (drop_thinking, lambda *inputs: {"messages": drop_thinking(*inputs)}):
        with pytest.raises(AssertionError, match="missing-reasoning"):
            assert_case(faulty, history, build_no_trim_params(history, request=thinking), **options)
    with pytest.raises(AssertionError, match="missing-reasoning"):
        assert_case(lambda inputs, _: {**thinking, "messages": inputs}, parse("U [Ca] Oa", "anthropic"), **options)


def test_a_body_that_loses_its_tools_is_found():
    def drop_tools(history, params):
        return {"system": [], "messages": trim(history, params)}

    assert "missing-tool-config" in get_findings_by_rule(drop_tools, 300, lane="bedrock")
    assert not get_findings_by_rule(
        lambda history, params: {**params["request"], "messages": trim(history, params)}, lane="bedrock"
    )


def test_a_converter_must_keep_thinking_only_if_the_source_has_claude_blocks():
    def check_conversion(lane):
        history = parse("U [R Ca] Oa", lane)
        params = build_no_trim_params(history, settings={"thinking": "on"})
        output = parse("U [Ca] Oa", "anthropic")
        options = {"kind": "rewrite", "lane": lane, "to": "anthropic", "strict": True, "lossless": False}
        assert_case(lambda *_: output, history, params, **options)

    check_conversion("responses")
    with pytest.raises(AssertionError, match="missing-reasoning"):
        check_conversion("bedrock")


@pytest.mark.parametrize("profile", [each for each in BUILT_IN if "messages" not in each.lanes], ids=lambda p: p.name)
@pytest.mark.nightly_except("anthropic", "openai-responses", "deepseek-chat")
def test_the_sound_trimmer_passes_under_every_setting(profile):
    seen = set()

    def record_and_trim(history, params):
        seen.add(json.dumps(params["request"]))
        return trim(history, params)

    assert not get_findings_by_rule(record_and_trim, 400, lane=profile.lanes[0], profile=profile.name)
    assert len(seen) > 8


@pytest.mark.parametrize(("lane", "name", "value"), [("anthropic", "thinking", "on"), ("responses", "store", "false")])
def test_inputs_are_valid_for_their_settings_and_each_setting_is_generated(lane, name, value):
    with open_evaluator(list, kind="rewrite", lane=lane) as evaluator:
        batches = map(BatchGenerator(evaluator.domain, 5).__getitem__, range(1, 24, 2))
        cases = [batch.get_case(index) for batch in batches for index in range(len(batch))]
    selected = [case for case in cases if case.params.get("settings", {}).get(name) == value]
    assert len(selected) > len(cases) / 10
    for history, params in map(evaluator.kind.build_arguments, selected):
        found_violations = violations(
            {**params["request"], evaluator.kind.lane.history_key: history}, evaluator.kind.lane.profile
        )
        assert [fault for fault in found_violations if fault.rule != "empty-content" or not fault.warning] == []


@pytest.mark.parametrize(
    "extra", [{"settings": {"thinkin": "on"}}, {"settings": {"store": 1}}, {"settings": []}, {"request": 1}]
)
def test_wrong_settings_are_an_error(extra):
    with pytest.raises(TurncheckError, match=r"setting|request"):
        assert_case(trim, parse("U", "chat"), {"keep": 1, "folds": [], **extra}, kind="rewrite", lane="chat")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        (
            "edit.py:edit",
            "def edit(history, params):\n    params['request'].get('tools', []).clear()\n    return history",
        ),
        ("edit.ts", "export default (history, params) => (params.request.tools?.pop(), history);"),
        ("swap.ts", "export default (history, params) => ((params.request = {}), history);"),
    ],
)
def test_changing_the_shared_request_is_a_finding(write_file, name, source):
    write_file(name.split(":")[0], source)
    assert get_findings_by_rule(name, 50, lane="chat").keys() == {"mutated-input"}


def test_a_proxy_is_sent_the_settings_and_a_tool_for_each_call(write_file):
    history = json.loads(json.dumps(parse("U [R Ca] Oa [M] U", "anthropic")).replace('"read"', '"todo_write"'))
    # The provider's URL as the candidate acts as a pass-through proxy.
    options = {"kind": "proxy", "lane": "anthropic", "respond": f"{Path('hook.py').resolve()}:respond"}
    write_file(
        "hook.py",
        "import json\ndef respond(request, params):\n    open(__file__ + '.json', 'w').write(json.dumps(request))",
    )
    assert_case(
        "{upstream}", history, build_no_trim_params(history, settings={"thinking": "on", "system": "string"}), **options
    )
    body = json.loads(Path("hook.py.json").read_bytes())
    assert (body["system"], body["thinking"]["type"]) == ("prompt #1", "enabled")
    assert [tool["name"] for tool in body["tools"]] == ["read", "bash", "edit", "todo_write"]

"""The model's context: content rules, lossless converters, merged turns and the prompt cache."""

import json
from itertools import permutations
from pathlib import Path

import pytest

import turncheck
from turncheck import TurncheckError, notate, parse
from turncheck.oracles import fold
from turncheck.strategies.lanes import LANES

CONVERT = Path(__file__).parents[2] / "examples" / "converter" / "convert.py"
NO_TRIM_PARAMS = {"keep": 99, "folds": []}


def find_failed_rules(candidate, cases=600, **options):
    return {finding.rule for finding in turncheck.run(candidate, kind="rewrite", cases=cases, **options).findings}


def get_violated_rule(change, notation, lane="chat", params=NO_TRIM_PARAMS, **options):
    """Return the rule that `change` violates on the history in `notation`, or None."""
    try:
        turncheck.assert_case(
            lambda history, _: change(history), parse(notation, lane), params, kind="rewrite", lane=lane, **options
        )
    except AssertionError as failure:
        return str(failure).split()[1].rpartition("-")[0]


def build_user_message(text):
    return {"role": "user", "content": text}


def replace_arguments(history, change):
    (call,) = history[1]["tool_calls"]
    call = {**call, "function": {**call["function"], "arguments": change(call["function"]["arguments"])}}
    return [history[0], {**history[1], "tool_calls": [call]}, *history[2:]]


@pytest.mark.parametrize(
    ("change", "notation", "rule"),
    [
        (lambda h: h[:-1], "U [M] U", "lost-prompt"),
        (lambda h: [build_user_message("a summary"), *h[1:]], "U [Ca] Oa", "lost-prompt"),
        (lambda h: [build_user_message(f"The task: {h[0]['content']}"), *h[1:]], "U [Ca] Oa", None),
        (lambda h: h[2:], "U [M] U", None),
        (lambda h: [*h, h[-1]], "U [M] U", "duplicated-content"),
        (lambda h: [*h, build_user_message(f"Remember: {h[0]['content']}")], "U [M] U", None),
        (lambda h: h[::-1], "U [M] U", "row-order"),
        (lambda h: [build_user_message(f"{h[1]['content']}, after {h[0]['content']}"), h[2]], "U [M] U", None),
        (lambda h: replace_arguments(h, lambda text: text[:9]), "U [Ca] Oa", "bad-arguments"),
        (lambda h: replace_arguments(h, json.dumps), "U [Ca] Oa", "bad-arguments"),
        (lambda h: replace_arguments(h, lambda text: "{}"), "U [Ca] Oa", None),
        (lambda h: [*h[:2], {**h[2], "content": f"{h[2]['content']} \ud83d"}], "U [Ca] Oa", "broken-text"),
        (lambda h: [*h[:2], {**h[2], "content": f"{h[2]['content']} 😀"}], "U [Ca] Oa", None),
    ],
)
def test_default_content_rules_detect_each_violation(change, notation, rule):
    assert get_violated_rule(change, notation) == rule


def test_a_requested_fold_may_cover_the_prompt():
    def fold_prompt(history):
        return [*history[:2], build_user_message("a summary")]

    assert [
        get_violated_rule(fold_prompt, "U [M] U", params={"keep": 3, "folds": [requested_fold]})
        for requested_fold in ([2, 3], [0, 1])
    ] == [
        None,
        "lost-prompt",
    ]


@pytest.mark.parametrize(
    ("change", "notation", "rule"),
    [
        (lambda h: [h[0], h[2]], "U [M] U", "lost-content"),
        (lambda h: [h[0], build_user_message(h[1]["content"]), h[2]], "U [M] U", "altered-content"),
        (lambda h: [*h[:2], {**h[2], "content": h[2]["content"][:2000]}], "U [Ca] Oa:huge", "altered-content"),
        (lambda h: replace_arguments(h, lambda text: "{}"), "U [Ca] Oa", "altered-content"),
        (lambda h: [h[0], h[2]], "U S U", "lost-content"),
        (lambda h: [{**entry, "content": f"[m1] {entry['content']}\n"} for entry in h], "U [M] U", None),
    ],
)
def test_a_lossless_candidate_may_lose_and_alter_nothing(change, notation, rule):
    assert [get_violated_rule(change, notation, lossless=on) for on in (True, False)] == [rule, None]


def test_an_error_flag_must_be_preserved_unless_its_loss_is_allowed():
    def drop_error_flag(history):
        return json.loads(json.dumps(history).replace(', "is_error": true', ""))

    declared = ([], ["error-flag"])
    violated_rules = [
        get_violated_rule(drop_error_flag, "U [Ca] Oa:error", "anthropic", lossless=True, allow_loss=kinds)
        for kinds in declared
    ]
    assert violated_rules == ["lost-content", None]


@pytest.mark.parametrize(("source", "target"), [*permutations(("chat", "responses", "anthropic"), 2)])
@pytest.mark.nightly_except("chat-responses")
def test_a_sound_converter_passes(source, target):
    result = turncheck.check(f"{CONVERT}:{source}_to_{target}", kind="rewrite", lane=source, to=target, cases=800)
    assert result.effects["lossless"] > 100


def test_a_converter_with_constant_output_fails():
    options = {"lane": "anthropic", "to": "chat", "cases": 100}
    assert find_failed_rules(lambda *_: [build_user_message("hi")], **options) == {"lost-prompt", "lost-content"}
    assert find_failed_rules(lambda *_: [build_user_message("hi")], lossless=False, **options) == {
        "lost-prompt",
        "lost-result",
    }


def write_converter(write_file, name, body):
    """Write a converter with `body` that can call the example converters, and return its candidate specifier."""
    head = f"import json, sys\nsys.path.insert(0, {str(CONVERT.parent)!r})\nfrom convert import *\n"
    return f"{write_file(name, head + 'def f(history, params):' + chr(10) + body)}:f"


def test_a_converter_that_loses_the_system_prompt_fails(write_file):
    candidate = write_converter(write_file, "f.py", " return anthropic_to_chat(history, {'request': {}})")
    (finding,) = turncheck.run(candidate, kind="rewrite", lane="anthropic", to="chat", cases=300).findings
    assert finding.summary == "a system prompt or message is lost (system)"


@pytest.mark.nightly
def test_clipping_a_result_inside_a_surrogate_pair_is_broken_text(write_file):
    source = """export default (history) => history.map((message) =>
      message.role === "tool" && typeof message.content === "string" ? { ...message, content: %s } : message);"""
    clips = "message.content.slice(0, 500)", "[...message.content].slice(0, 500).join('')"
    violated_rules = [
        find_failed_rules(write_file(f"{index}.ts", source % clip), 3000, lane="chat")
        for index, clip in enumerate(clips)
    ]
    assert violated_rules == [{"broken-text"}, set()]


def test_unconverted_custom_tool_calls_are_lost_content(write_file):
    body = " return responses_to_chat([item for item in history if 'custom' not in (item.get('type') or '')], params)"
    assert find_failed_rules(write_converter(write_file, "f.py", body), lane="responses", to="chat") == {"lost-content"}


def test_a_dropped_result_image_is_lost_content():
    (finding,) = turncheck.run(
        f"{CONVERT}:loses_images", kind="rewrite", lane="anthropic", to="chat", cases=600
    ).findings
    assert (finding.summary, notate(finding.input, "anthropic")) == ("an image is lost (in a result)", "U [Ca] Oa")
    assert [line.role for line in finding.columns[-1].lines if line.marked] == ["result"]


def test_a_turn_counter_is_prefix_stable_only_at_the_end():
    def build_turn_counter(history):
        return {"role": "system", "content": f"This is turn {len(history)}."}

    options = {"profile": "openai-chat", "enable": ["prefix-stable"]}
    assert find_failed_rules(lambda history, _: [build_turn_counter(history), *history], **options) == {"prefix-stable"}
    assert find_failed_rules(lambda history, _: [*history, build_turn_counter(history)], **options) == set()
    result = turncheck.check(
        lambda history, _: [build_turn_counter(history), *history],
        kind="rewrite",
        lane="chat",
        cases=600,
        ignore=["prefix-stable"],
    )
    assert result.effects.get("repeated", 0) == 0 < result.effects["repeatable"]


@pytest.mark.parametrize("keeps_signature", [False, True])
@pytest.mark.nightly
def test_a_gemini_signature_must_be_preserved_through_the_chat_lane(keeps_signature):
    def to_gemini(history, params):
        rows = LANES["chat"].parse_history(history)
        names = {part.call_id: part.name for row in rows for part in row.get_parts("call")}
        for index, row in enumerate(rows):
            # Google documents this value for a call without a signature.
            signed = (
                part._replace(signature=(keeps_signature and part.signature) or "skip_thought_signature_validator")
                if part.kind == "call"
                else part._replace(name=names.get(part.call_id, part.name))
                for part in row.parts
            )
            rows[index] = row._replace(parts=tuple(signed))
        return LANES["google"].serialize_history(rows)

    result = turncheck.run(to_gemini, kind="rewrite", lane="chat", to="google", cases=2500)
    assert ("a signature is lost" in [finding.summary for finding in result.findings]) is not keeps_signature


@pytest.mark.nightly
def test_merged_turns_fail_by_default_and_the_finding_names_the_profile(run_cli, examples_directory):
    arguments = ["--kind", "rewrite", "--lane", "responses", "--cases", 1500]
    completed = run_cli("check", f"{examples_directory}/fold/fold.py:faulty", *arguments, "--json", "-")
    (finding,) = completed.json["findings"]
    assert (finding["rule"], "--profile openai-responses allows it" in finding["detail"]) == ("run-order", True)
    assert run_cli("replay", finding["repro"], f"{examples_directory}/fold/fold.py:faulty").status == 1
    assert run_cli("check", f"{examples_directory}/fold/fold.py:mended", *arguments).status == 0


def test_run_order_fails_only_for_merged_turns_without_a_profile():
    def merge_turns(history):
        return fold(history, [[3, 4]], carrier=False)

    requested_fold = {"keep": 99, "folds": [[3, 4]]}
    assert get_violated_rule(merge_turns, "U R M U R M U", "responses", requested_fold) == "run-order"
    assert (
        get_violated_rule(merge_turns, "U R M U R M U", "responses", requested_fold, profile="openai-responses") is None
    )
    assert get_violated_rule(merge_turns, "U R M U M R M U", "responses", requested_fold) is None


@pytest.mark.parametrize("lane", ["chat", "responses", "anthropic", "google"])
@pytest.mark.nightly_except("responses")
def test_a_sound_summariser_passes(candidates_directory, lane):
    assert find_failed_rules(f"{candidates_directory}/sound.py:summarise", 1000, lane=lane) == set()


def test_a_run_reports_the_effects_of_the_candidate(run_cli, candidates_directory):
    out = run_cli(
        "check", f"{candidates_directory}/sound.py:summarise", "--kind", "rewrite", "--lane", "chat", "--cases", 600
    ).out
    expected_fragments = (
        "The candidate shortened",
        "dropped call",
        "added text",
        "Content loss was not checked",
        "Prompt cache: a request repeats",
    )
    assert [expected_text for expected_text in expected_fragments if expected_text not in out] == []


@pytest.mark.parametrize(
    ("change", "options", "rule"),
    [
        ("messages.filter((m, at) => m.role !== 'user' || at === 0)", {}, "lost-prompt"),
        ("[note(messages), ...messages]", {"enable": ["prefix-stable"]}, "prefix-stable"),
        ("[...messages, note(messages)]", {"enable": ["prefix-stable"]}, None),
    ],
)
@pytest.mark.nightly
def test_an_extension_is_checked_against_the_content_rules(write_file, change, options, rule):
    source = "const note = (all) => ({ role: 'user', content: `turn ${all.length}`, timestamp: 0 });\n"
    source += f"export default (pi) => pi.on('context', ({{ messages }}) => ({{ messages: {change} }}));"
    findings = turncheck.run(
        write_file("e.ts", source),
        kind="extension",
        oracle="pi",
        cases=4 if rule else 48,
        without=["developer"],
        **options,
    ).findings
    assert rule in [finding.rule for finding in findings] if rule else findings == []


def test_an_extension_fails_for_its_merged_turns_but_not_for_those_of_pi(write_file):
    def check_extension(name, kept, notation):
        source = f"export default (pi) => pi.on('context', ({{ messages }}) => ({{ messages: {kept} }}));"
        history = [
            {**message, "role": "system"} if message["role"] == "developer" else message
            for message in turncheck.parse(notation)
        ]
        turncheck.assert_case(write_file(name, source), history, kind="extension", oracle="pi")

    check_extension("adds.ts", "[{ role: 'user', content: 'a note', timestamp: 0 }, ...messages]", "U [M] S [R M] U")
    with pytest.raises(AssertionError, match="two turns are merged"):
        check_extension("drops.ts", "messages.filter((_, at) => at !== 2 || messages.length < 5)", "U [M] U [R M] U")


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"enable": ["prefix-stable"]}, "is invalid with --kind projection"),
        ({"lossless": True}, "is invalid with --kind projection"),
        ({"kind": "extension", "enable": ["idempotent"]}, "it is for rewrite"),
        ({"kind": "rewrite", "allow_loss": ["image"]}, "pass --lossless too"),
        ({"kind": "rewrite", "lossless": True, "allow_loss": ["images"]}, "did you mean image?"),
    ],
)
def test_an_option_that_does_not_apply_is_an_error(options, expected_text):
    with pytest.raises(TurncheckError, match=expected_text):
        turncheck.run("plugin.ts", **options)


def test_compacted_history_may_be_dropped_only_if_the_compaction_remains():
    history = turncheck.parse("U [M] U [X:compaction] U", "anthropic")
    options = {"kind": "rewrite", "lane": "anthropic", "lossless": True, "ignore": ["bad-first-message"]}
    turncheck.assert_case(lambda history, params: history[3:], history, **options)
    with pytest.raises(AssertionError, match="lost-content"):
        turncheck.assert_case(lambda history, params: history[4:], history, **options)


def test_the_example_converter_keeps_sequential_calls_in_separate_turns():
    history = parse("U [Ca] Oa [Cb] Ob [Cc] Oc", "responses")
    image = {"type": "input_image", "detail": "auto", "image_url": "data:image/png;base64,AAAA"}
    history[2]["output"] = [{"type": "input_text", "text": "output #1"}, image]
    options = {"kind": "rewrite", "lane": "responses", "to": "chat"}
    turncheck.assert_case(f"{CONVERT}:responses_to_chat", history, {"keep": 7, "folds": []}, **options)

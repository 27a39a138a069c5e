"""`lint` on requests with recorded provider responses, and its selection of profile and model."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from turncheck import parse
from turncheck.harness.sessions.linting import Linter
from turncheck.harness.sessions.redaction import Redactor, redact_settings
from turncheck.oracles import violations
from turncheck.reports.lint import LintReport
from turncheck.strategies.lanes import LANES

SHARED = Path(__file__).parents[3] / "shared"
RECORDED, BODIES = SHARED / "data" / "recorded" / "requests.jsonl", SHARED / "cases" / "bodies"
REQUESTS = SHARED / "cases" / "requests"
#: Fragments of the recorded errors that concern the history. Other errors concern settings or file contents.
REFUSALS = {
    "No tool output found": "misplaced-result",
    "without its required following item": "dangling-reasoning",
    "'messages[0].role' does not support": "misplaced-system",
    "Content blocks are expected to be": "unsupported-content",
}
MINIMAL_HISTORY = [{"role": "user", "content": "hi"}]


def lint_file(path, **options):
    with ExitStack() as stack:
        return list(Linter(stack, **options).lint_file(str(path), [], pytest.fail))


def get_failed_rules(linted):
    return {violation.rule for violation in linted.violations if not violation.warning}


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded traffic is missing from ../shared")
def test_recorded_requests_get_the_providers_verdict():
    records = [*map(json.loads, RECORDED.read_bytes().splitlines())]
    expected = [
        {rule for expected_text, rule in REFUSALS.items() if expected_text in str(record.get("error"))}
        for record in records
    ]
    assert [*map(get_failed_rules, lint_file(RECORDED))] == expected
    assert set().union(*expected) == set(REFUSALS.values())


@pytest.mark.skipif(not BODIES.exists(), reason="the sample bodies are missing from ../shared")
def test_sample_bodies_get_their_verdict():
    verdicts = {path.stem: lint_file(path)[0] for path in BODIES.glob("*.json")}
    assert [name for name, linted in verdicts.items() if name.startswith("ok") and get_failed_rules(linted)] == []
    # The evidence on an empty assistant message is contested.
    only_warned = [name for name, linted in verdicts.items() if name.startswith("bad") and not get_failed_rules(linted)]
    assert only_warned == ["bad-anth-empty-assistant"]
    assert verdicts[only_warned[0]].violations


@pytest.mark.parametrize(
    ("url", "model", "key", "profile"),
    [
        ("https://api.deepseek.com/chat/completions", "any", "messages", "deepseek-chat"),
        ("https://api.deepseek.com/responses", "any", "input", "deepseek-responses"),
        ("https://api.mistral.ai/v1/chat/completions", "any", "messages", "mistral-chat"),
        (None, "deepseek-v4-flash", "messages", "deepseek-chat"),
        ("http://localhost:4000/v1/chat/completions", "codestral-2508", "messages", "mistral-chat"),
        ("http://[", "mistral-large-latest", "messages", "mistral-chat"),
        ("https://example.com/v1/chat/completions", "deepseek-v4-flash", "messages", "openai-chat"),
        (None, "deepseek/deepseek-chat", "messages", "openai-chat"),
        (None, "deepseek-r1-distill-llama-70b", "messages", "openai-chat"),
    ],
)
def test_the_profile_follows_the_url_or_else_the_model(tmp_path, url, model, key, profile):
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"url": url, "body": {"model": model, key: MINIMAL_HISTORY}}))
    assert lint_file(log)[0].profile == profile
    named = "openai-chat" if key == "messages" else "openai-responses"
    assert lint_file(log, profile=named)[0].profile == named


def test_the_model_is_read_from_the_url_and_disabled_rules_are_reported_without_one(tmp_path):
    body = {
        "contents": [
            {"role": "user", "parts": [{"text": "hi"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]},
        ]
    }
    url = "https://example.com/v1beta/models/gemini-3.6-flash:generateContent"
    (log := tmp_path / "log.jsonl").write_text(f"{json.dumps({'url': url, 'body': body})}\n{json.dumps(body)}\n")
    named, nameless = lint_file(log)
    assert (get_failed_rules(named), get_failed_rules(nameless)) == ({"missing-reasoning"}, set())
    off = "Inactive rules: missing-reasoning, bad-last-message (the model is not known; pass --model)."
    assert LintReport.from_requests([nameless], []).summary.splitlines()[0] == off
    assert "Inactive rules" not in LintReport.from_requests([named, nameless], []).summary


@pytest.mark.skipif(not REQUESTS.exists(), reason="the sample requests are missing from ../shared")
def test_sample_requests_get_their_verdict():
    verdicts = {path.stem: lint_file(path)[0] for path in REQUESTS.glob("*.json")}
    assert [name for name, linted in verdicts.items() if name.startswith("ok") and get_failed_rules(linted)] == []
    assert [name for name, linted in verdicts.items() if name.startswith("bad") and not linted.violations] == []


def build_async_history(*statuses):
    history = parse("U [Ca]", "anthropic")
    for status in statuses:
        result = {"type": "tool_result", "tool_use_id": "call_a", "content": "text", "status": status}
        history += [{"role": "user", "content": [result]}, {"role": "assistant", "content": "noted"}]
    return {"model": "claude-haiku-5-5", "messages": history[:-1]}


def build_unaddressed_history(notation, index, **fields):
    history = parse(notation, "responses")
    history.insert(index, {"type": "function_call_output", "output": "text", **fields})
    return {"model": "gpt-5.5", "input": history}


def build_deepseek_history(call_id):
    return {"model": "deepseek-v4-flash", "tools": [{}], "messages": parse(f"U [C<{call_id}>] O<{call_id}>", "chat")}


def build_repeated_id_history(model):
    return {"model": model, "input": parse("U M#", "responses") * 2}


def build_bare_image_history(model):
    image = {"type": "image_url", "image_url": "data:image/png;base64,AAAA"}
    return {"model": model, "messages": [{"role": "user", "content": [image]}]}


@pytest.mark.parametrize(
    ("body", "failed_rules"),
    [
        (build_async_history("running", "running", "completed"), set()),
        (build_async_history("running", "failed", "completed"), {"orphan-result"}),
        (build_async_history("completed", "completed"), {"orphan-result"}),
        (build_unaddressed_history("U Ca U", 2), set()),
        (build_unaddressed_history("U Ca U", 2, name="read"), set()),
        (build_unaddressed_history("U Ca U", 2, name="notes"), {"missing-result"}),
        (build_unaddressed_history("U Ca U", 0), {"missing-result"}),
        (build_unaddressed_history("U Ca Cb U", 3), {"missing-result"}),
        (build_deepseek_history("call_00_" + "Xy7" * 8), set()),
        (build_deepseek_history("call_" + "Xy7" * 8), {"missing-reasoning"}),
        (build_repeated_id_history("grok-4.3"), set()),
        (build_repeated_id_history("gpt-5.5"), {"duplicate-item-id"}),
        (build_bare_image_history("mistral-medium-latest"), set()),
    ],
)
def test_a_vendors_exemption_is_narrow_and_survives_redaction(write_file, body, failed_rules):
    (linted,) = lint_file(write_file("body.json", json.dumps(body)))
    assert get_failed_rules(linted) == failed_rules
    lane = LANES[linted.lane]
    history = body[lane.history_key]
    redacted = Redactor().redact_history(history, lane.parse_history(history), lane)
    found = violations({**redact_settings(body), lane.history_key: redacted}, linted.profile)
    assert {violation.rule for violation in found if not violation.warning} == failed_rules


def test_a_bare_image_url_is_a_schema_error_at_openai(write_file):
    (linted,) = lint_file(write_file("body.json", json.dumps(build_bare_image_history("gpt-5.5"))))
    assert (linted.profile, get_failed_rules(linted)) == ("openai-chat", {"bad-schema"})

"""`lint`, `shrink` and `show` on conversations that contain secrets."""

import json
from pathlib import Path

import pytest

from turncheck import notate, parse
from turncheck.harness.cli import shrink
from turncheck.strategies.lanes import LANES

MARKER = "Zq7Secret"
#: Values of these keys are format keywords, not user text.
STRUCTURAL_KEYS = {
    "type",
    "role",
    "stopReason",
    "api",
    "provider",
    "model",
    "mimeType",
    "media_type",
    "format",
    "status",
}
REPORTS = [word for name in ("json", "junit", "markdown", "html") for word in (f"--{name}", f"out/report.{name}")]


def inject_marker(value, key=""):
    if isinstance(value, dict):
        extra = {MARKER: MARKER} if key in ("arguments", "input", "args") or "role" in value else {}
        return {name: inject_marker(item, name) for name, item in value.items()} | extra
    if isinstance(value, list):
        return [inject_marker(item, key) for item in value]
    if not isinstance(value, str) or key in STRUCTURAL_KEYS:
        return value
    return json.dumps({MARKER: MARKER}) if value.startswith("{") else value + MARKER


def collect_all_output(completed):
    files = [path for directory in (".turncheck", "out") for path in Path(directory).rglob("*") if path.is_file()]
    return "".join(
        [completed.out, completed.err, *map(str, files), *(path.read_text(encoding="utf-8") for path in files)]
    )


@pytest.mark.nightly
def test_the_recorded_session_lints_clean_and_shrinks_once_a_notice_is_spliced_in(
    run_cli, write_file, recorded_session_path
):
    assert run_cli("lint", recorded_session_path).status == 0
    lines = recorded_session_path.read_bytes().splitlines()
    index = [index for index, line in enumerate(lines) if b'"role":"toolResult"' in line][200]
    notice = {"type": "custom_message", "customType": "build", "content": "The build finished.", "display": True}
    spliced = write_file("spliced.jsonl", b"\n".join([*lines[:index], json.dumps(notice).encode(), *lines[index:]]))
    completed = run_cli("shrink", spliced, "omp@14.9.9", "--oracle", "omp@19.9.4", "--json", "-")
    (late,) = (finding for finding in completed.json["findings"] if finding["rule"] == "row-order")
    assert (completed.status, len(late["input"]) <= 4, "pull-late-result" in late["host_rules"]) == (1, True, True)


def test_lint_gives_the_line_the_rule_and_the_providers_error(run_cli, write_file, format_session):
    write_file("logs/stuck.jsonl", format_session(parse("U [M] U [Ca]:aborted Oa")))
    write_file("logs/fine.json", {"model": "m", "input": parse("U Ca Oa", "responses")})
    write_file("logs/package.json", {"name": "not a conversation"})
    completed = run_cli("lint", "logs")
    assert completed.status == 1
    assert all(expected_text in completed.out for expected_text in ("stuck.jsonl:6", "orphan-result", "2 requests"))
    assert run_cli("lint", "logs", "--oracle", "omp").status == 0
    body = json.dumps({"model": "m", "messages": parse("U [Ca] U", "anthropic")}).encode()
    (violation,) = run_cli("lint", "-", "--json", stdin=body).json["findings"]
    assert (violation["index"], violation["rule"], "tool_use" in violation["error"]) == (1, "missing-result", True)


def test_lint_reports_unreadable_input(run_cli, write_file, format_session):
    empty = run_cli("lint", write_file("empty.jsonl", format_session([])))
    assert (empty.status, "no message" in empty.err) == (2, True)
    lines = format_session(parse("U [M] U [M] U")).splitlines(keepends=True)
    assert (
        "from line 2 on"
        in run_cli("lint", write_file("s.jsonl", "".join(lines).replace('"message",', '"Message",', 1))).err
    )
    assert "parent of line 3 is missing" in run_cli("lint", write_file("s.jsonl", "".join(lines[:2] + lines[3:]))).err


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic", "bedrock", "messages"])
def test_a_malformed_entry_is_reported_and_not_parsed_on_another_lane(run_cli, write_file, lane):
    corrupt_text = json.dumps(parse("U [Ca] U", lane)).replace('"name"', '"nome"')
    completed = run_cli("lint", write_file("history.json", corrupt_text))
    assert (completed.status, "history.json: [1]" in completed.err, "'name'" in completed.err) == (2, True, True)


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ({"type": "error", "message": "an entry of a type that we do not know"}, 0),
        ({"type": "context_edit", "targetId": [], "replacement": None}, 0),
        ({"type": "message", "message": "not an object"}, 2),
    ],
)
def test_an_unexpected_entry_is_skipped_or_reported(run_cli, write_file, format_session, entry, status):
    path = write_file(
        "s.jsonl", format_session(parse("U [M] U")) + json.dumps({**entry, "id": "odd", "parentId": "e2"})
    )
    assert run_cli("lint", path).status == status


def test_a_call_in_a_users_message_is_reduced_like_any_other_fault(run_cli, write_file):
    history = parse("U [Ca] Oa U [Cb] U", "google")
    history[1]["role"] = "user"
    assert run_cli("shrink", write_file("request.json", {"contents": history})).status == 1


def test_one_bad_file_does_not_hide_the_others_and_none_is_overwritten(run_cli, write_file):
    good, bad = write_file("a.json", parse("U Oa", "chat")), write_file("b.json", "{")
    completed = run_cli("lint", bad, good)
    assert (completed.status, "b.json" in completed.err, "orphan-result" in completed.out) == (2, True, True)
    assert [run_cli(command, good, "--json", good).status for command in ("lint", "shrink")] == [2, 2]
    assert json.loads(good.read_bytes()) == parse("U Oa", "chat")


def test_each_fault_is_found_at_any_turn_and_no_session_text_leaks(run_cli, write_file, format_session):
    history = inject_marker(parse("(U I) [R M Ca* Cb]# N Oa:image Ob [M] B U [Cc] Oc:error [M] U [M] K U [M]"))
    history[-1]["content"][0]["text"] += "\ud800"
    source = """
from turncheck.oracles import models
def f(messages, model):
    if any(message.get("isError") for message in messages):
        raise ValueError(repr(messages))
    return models.run_host_model(models.MODELS["omp"], "messages", messages, model, frozenset({"pull-late-result"}))
"""
    completed = run_cli(
        "shrink", write_file("s.jsonl", format_session(history)), f"{write_file('f.py', source)}:f", *REPORTS
    )
    findings = json.loads(Path("out/report.json").read_bytes())["findings"]
    assert (completed.status, sorted(finding["rule"] for finding in findings)) == (1, ["crash", "row-order"])
    assert MARKER not in collect_all_output(completed)
    assert [run_cli("replay", finding["repro"], "f.py:f").status for finding in findings] == [1, 1]


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic", "google", "bedrock"])
def test_without_a_candidate_lint_violations_are_reduced(run_cli, write_file, lane):
    history = inject_marker(parse("(U I) [R M Ca]# Oa [M] U [Cb] U [M] U", lane))
    path = write_file("request.json", {"model": MARKER, "system": MARKER, LANES[lane].history_key: history})
    completed = run_cli("shrink", path, "--lane", lane, *REPORTS)
    findings = json.loads(Path("out/report.json").read_bytes())["findings"]
    assert (completed.status, max(len(finding["input"]) for finding in findings) <= 3) == (1, True)
    assert MARKER not in collect_all_output(completed) + run_cli("lint", path, "--lane", lane).out


def test_an_id_keeps_its_shape(run_cli, write_file, format_session):
    secret = f"call_{MARKER}|fc_{MARKER * 9}"
    source = "from turncheck.oracles import project\ndef f(m, model):\n"
    source += " return [row for row in project(m, model) if len(row.get('toolCallId', '').partition('|fc_')[2]) < 81]"
    path = write_file("s.jsonl", format_session(parse(f"U [C<{secret}>] O<{secret}>")))
    completed = run_cli("shrink", path, f"{write_file('f.py', source)}:f")
    assert (completed.status, "depends on the text" in completed.out, MARKER in collect_all_output(completed)) == (
        1,
        False,
        False,
    )


def test_a_text_dependent_fault_is_reported_without_the_text(run_cli, write_file, format_session):
    source = "from turncheck.oracles import project\ndef f(m, model):\n"
    source += " assert 'Zq7' not in repr(m), m\n return project(m, model)"
    arguments = [
        "shrink",
        write_file("s.jsonl", format_session(inject_marker(parse("U [M] U")))),
        f"{write_file('f.py', source)}:f",
    ]
    completed = run_cli(*arguments, *REPORTS)
    assert (completed.status, "depends on the text" in completed.out, MARKER in collect_all_output(completed)) == (
        1,
        True,
        False,
    )
    (finding,) = run_cli(*arguments, "--keep-text", "--json", "-").json["findings"]
    assert (notate(finding["input"]), MARKER in json.dumps(finding["input"])) == ("U", True)


def test_show_prints_a_timeline(run_cli, write_file, format_session, snapshot):
    history = parse("U [R Ca Cb] N Oa Ob:error [M]:aborted")
    history[0]["content"] = "red \x1b[31m \ud800"
    assert run_cli("show", write_file("s.jsonl", format_session(history))).out == snapshot


def test_a_candidate_that_caches_the_prompt_leaks_nothing(run_cli, write_file, format_session):
    source = """
from turncheck.oracles import project
seen = []
def f(messages, model):
    seen.append(repr(messages[0]))
    if any(message.get("isError") for message in messages):
        raise ValueError(f"while working on {set(seen)}")
    return project(messages, model)
"""
    first, second = (json.dumps(inject_marker(parse(notation))) for notation in ("U [M] U", "U [Ca] Oa:error"))
    completed = run_cli(
        "shrink", write_file("log.jsonl", f"{first}\n{second}"), f"{write_file('f.py', source)}:f", *REPORTS
    )
    assert (completed.status, "while working on" in completed.out, MARKER in collect_all_output(completed)) == (
        1,
        True,
        False,
    )


def test_neither_a_fine_tuned_model_id_nor_the_file_name_leaks(run_cli, write_file, format_session):
    history = parse("U [M] U [Ca]:aborted Oa")
    for message in history[1::2]:
        message["model"] = f"ft:gpt-5.4:{MARKER}"
    path = write_file(f"{MARKER}.jsonl", format_session(history))
    completed = run_cli("shrink", path, *REPORTS)
    assert (completed.status, MARKER in collect_all_output(completed)) == (1, False)
    text_dependent_candidate = write_file(
        "f.py", "from turncheck.oracles import project\nf = lambda m, _: 'ft:' in repr(m) or project(m)"
    )
    completed = run_cli("shrink", path, f"{text_dependent_candidate}:f", *REPORTS)
    assert (completed.status, "fails by line" in completed.out, MARKER in collect_all_output(completed)) == (
        1,
        True,
        False,
    )


def test_a_long_conversation_is_evaluated_in_chunks_that_cover_every_exchange(
    monkeypatch, capsys, write_file, format_session
):
    monkeypatch.setattr("turncheck.harness.gate.real_inputs._MAX_CHUNK_ENTRIES", 7)
    write_file(
        "plan.py",
        "from turncheck.oracles import project\n"
        "def f(m, model): return project([e for e in m if e['role'] != 'custom'], model)",
    )
    for notice_index in range(3):
        exchanges = [f"U [C{name}] O{name} {'N' * (index == notice_index)} [M]" for index, name in enumerate("abc")]
        write_file("long.jsonl", format_session(parse(" ".join(exchanges))))
        assert shrink.run_command({"file": "long.jsonl", "candidate": "plan.py:f"}) == 1
        printed = capsys.readouterr().out
        assert ("drops a notice" in printed, "13 messages was evaluated in 3 chunks" in printed) == (True, True)


def test_a_fault_that_needs_more_rows_than_a_chunk_is_found(monkeypatch, capsys, write_file, format_session):
    monkeypatch.setattr("turncheck.harness.gate.real_inputs._MAX_CHUNK_ENTRIES", 7)
    write_file("plan.py", "from turncheck.oracles import project\ndef f(m, model): return project(m, model)[-10:]")
    write_file("long.jsonl", format_session(parse("U [M] " * 6 + "U")))
    assert shrink.run_command({"file": "long.jsonl", "candidate": "plan.py:f"}) == 1
    assert "drops a user message" in capsys.readouterr().out

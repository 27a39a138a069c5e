"""HAR files, cassettes, Codex rollouts and Claude Code transcripts."""

import json
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turncheck import notate, parse
from turncheck.harness import cli as command_line
from turncheck.harness.cli.parser import build_parser
from turncheck.harness.sessions.files import read_file
from turncheck.harness.sessions.samples import read_samples
from turncheck.strategies.errors import TurncheckError

SECRET = "zqsecretzq"
URL = f"https://me:{SECRET}@api.example.com/{SECRET}/v1/messages?key={SECRET}"
INVALID_BODY = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 9,
    "messages": [
        {"role": "user", "content": SECRET},
        {"role": "assistant", "content": [{"type": "tool_use", "id": SECRET, "name": SECRET, "input": {SECRET: 1}}]},
        {"role": "user", "content": SECRET},
    ],
}
VALID_BODY = {**INVALID_BODY, "messages": INVALID_BODY["messages"][:1]}
HEADERS = {"authorization": [SECRET]}


def format_jsonl(*entries):
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


def serialize_body(body):
    return body if isinstance(body, str) else json.dumps(body)


def format_har(*exchanges):
    entries = [
        {
            "request": {"method": "POST", "url": url, "headers": [HEADERS], "postData": {"text": serialize_body(body)}},
            "response": {"status": status},
        }
        for url, body, status in exchanges
    ]
    return json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=2)


def build_cassette_formatter(dump, key, serialize):
    def format_cassette(*exchanges):
        interactions = [
            {
                "request": {"method": "POST", "uri": url, "headers": HEADERS, key: serialize(body)},
                "response": {"status": {"code": status, "message": SECRET}},
            }
            for url, body, status in exchanges
        ]
        return dump({"interactions": interactions, "version": 1})

    return format_cassette


LOGS = {
    "har": format_har,
    "vcr": build_cassette_formatter(yaml.dump, "body", serialize_body),
    "vcr-binary": build_cassette_formatter(yaml.dump, "body", lambda body: serialize_body(body).encode()),
    "vcr-json": build_cassette_formatter(json.dumps, "body", serialize_body),
    "parsed-body": build_cassette_formatter(yaml.dump, "parsed_body", lambda body: body),
    "lines": lambda *all: format_jsonl(*({"url": url, "status": status, "body": body} for url, body, status in all)),
}


def build_transcript_entry(uuid, parent, role, content, message_id=None, **extra):
    message = {"role": role, "content": content, "id": message_id, "model": "claude-sonnet-4-6"}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "isSidechain": False, "message": message, **extra}


def build_tool_use(name):
    return [{"type": "tool_use", "id": name, "name": SECRET, "input": {SECRET: SECRET}}]


def build_tool_result(name):
    return [{"type": "tool_result", "tool_use_id": name, "content": SECRET}]


def build_response_item(payload):
    return {"type": "response_item", "payload": payload}


def build_message(text, role="user"):
    kind = "input_text" if role == "user" else "output_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


TRANSCRIPT = [
    {"type": "summary", "summary": SECRET, "leafUuid": "elsewhere"},
    {"type": "file-history-snapshot", "snapshot": {}},
    {"type": "queue-operation", "content": SECRET},
    build_transcript_entry("u", None, "user", SECRET, cwd=SECRET),
    build_transcript_entry("dead", "u", "assistant", "abandoned", "m0"),
    build_transcript_entry("a1", "u", "assistant", build_tool_use(f"a{SECRET}"), "m1"),
    build_transcript_entry("a2", "a1", "assistant", build_tool_use(f"b{SECRET}"), "m1"),
    build_transcript_entry("r2", "a2", "user", build_tool_result(f"b{SECRET}")),
    build_transcript_entry("r1", "a1", "user", build_tool_result(f"a{SECRET}")),
    {"type": "progress", "uuid": "p", "parentUuid": "r1"},
    build_transcript_entry("error", "p", "assistant", "API Error", "m2", isApiErrorMessage=True),
    build_transcript_entry("end", "error", "assistant", f"{SECRET} ", "m3"),
    build_transcript_entry("side", None, "user", SECRET, isSidechain=True),
]
ROLLOUT = [
    {"type": "session_meta", "payload": {"id": SECRET, "cwd": SECRET}},
    {"type": "turn_context", "payload": {"model": SECRET}},
    build_response_item(build_message(SECRET)),
    build_response_item({"type": "reasoning", "summary": [], "content": None, "encrypted_content": SECRET}),
    build_response_item(
        {"type": "function_call", "call_id": SECRET, "name": SECRET, "arguments": json.dumps({SECRET: 1})}
    ),
    build_response_item({"type": "ghost_snapshot", "ghost_commit": {"id": SECRET}}),
    {"type": "event_msg", "payload": {"type": "turn_aborted"}},
    build_response_item(build_message(f"{SECRET} again")),
    build_response_item(
        {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": SECRET}}
    ),
    build_response_item(build_message(SECRET, "assistant")),
]
FILES = {name: save((URL, INVALID_BODY, 400)) for name, save in LOGS.items()}
FILES |= {"claude-code": format_jsonl(*TRANSCRIPT), "codex": format_jsonl(*ROLLOUT)}


@pytest.fixture
def run_in_process(capsys):
    """Return a function that runs a command in this process and returns its status and combined output."""

    def run_command(*arguments):
        options = vars(build_parser().parse_args([*map(str, arguments)]))
        status = import_module(f"turncheck.harness.cli.{options.pop('command')}").run_command(options)
        return status, "".join(capsys.readouterr())

    return run_command


def read_bodies(path, **options):
    return [*read_file(str(path), [], **options)]


def get_texts(body):
    return [part.text for row in body.rows for part in row.parts]


@pytest.mark.parametrize("file_format", LOGS)
def test_linting_continues_after_an_unreadable_body_and_reports_each_status(run_in_process, write_file, file_format):
    embedding = ("https://api.example.com/v1/embeddings", {"model": "m", "input": ["text"]}, 200)
    path = write_file(
        "log", LOGS[file_format]((URL, VALID_BODY, 529), (URL, '{"messa', 400), embedding, (URL, INVALID_BODY, 400))
    )
    status, printed = run_in_process("lint", path, "--json", "out.json")
    report = json.loads(Path("out.json").read_bytes())
    assert (status, len(report["errors"]), [record["status"] for record in report["requests"]]) == (2, 1, [529, 400])
    assert all(
        expected_text in printed
        for expected_text in ("passes, but the log has status 529", "missing-result", "status 400")
    )
    assert SECRET not in printed + json.dumps(report)
    status, printed = run_in_process("show", path)
    assert (status, "status 529" in printed, "status 400" in printed) == (2, True, True)


def test_a_truncated_body_without_a_url_is_reported(run_in_process, write_file):
    status, printed = run_in_process(
        "lint", write_file("log", format_jsonl({"body": json.dumps(INVALID_BODY)[:60]}, {"body": "ok"}, VALID_BODY))
    )
    assert (status, "log:1: the request's body" in printed, "log:2" in printed) == (2, True, False)


def test_linting_continues_after_lines_that_are_not_json(run_in_process, write_file):
    status, printed = run_in_process(
        "lint", write_file("log", 'ges": []}\n' + format_jsonl(VALID_BODY) + "oops\n" + format_jsonl(INVALID_BODY))
    )
    assert status == 2
    assert all(expected_text in printed for expected_text in ("line 1, is not", "line 3, is not", "in 2 requests"))


@pytest.mark.parametrize(
    ("path", "lane", "model"),
    [
        ("/v1beta/models/gemini-3-pro:streamGenerateContent", "google", "gemini-3-pro"),
        ("/model/us.amazon.nova-pro-v1%3A0/converse-stream", "bedrock", "us.amazon.nova-pro-v1:0"),
        ("/v1/messages", "anthropic", None),
        ("/v1/chat/completions", "chat", None),
    ],
)
def test_the_url_determines_lane_and_model_and_its_credentials_are_removed(write_file, path, lane, model):
    body = {"contents" if lane == "google" else "messages": parse("U", lane)}
    (parsed_body,) = read_bodies(
        write_file("a.har", format_har((f"https://me:{SECRET}@example.com{path}?key={SECRET}#{SECRET}", body, 0)))
    )
    assert (parsed_body.lane.name, parsed_body.settings.get("model")) == (lane, model)
    assert (parsed_body.endpoint.url, parsed_body.status) == (f"https://example.com{path}", None)


@pytest.mark.parametrize("file_format", FILES)
def test_a_file_with_a_bom_and_crlf_parses_identically(write_file, file_format):
    saved = "\ufeff\r\n" + FILES[file_format].replace("\n", "\r\n")
    saved += '{"type": "us' if file_format in ("claude-code", "codex") else "\r\n"
    assert [record.rows for record in read_bodies(write_file("saved", saved))] == [
        record.rows for record in read_bodies(write_file("a", FILES[file_format]))
    ]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("[" * 100_000 + "]" * 100_000, "nests more than|not valid YAML"),
        ("[" * 300 + "]" * 300, "nests more than"),
        ("&a [*a]", "undefined or recursive alias"),
        ("\n- &a0 x" + "".join(f"\n- &a{index + 1} [{f'*a{index},' * 9}]" for index in range(30)), "times as large"),
        ("\n- &a0 x" + "".join(f"\n- &a{index + 1} [*a{index}]" for index in range(300)), "nests more than"),
        (f"\n- request:\n    key: {SECRET}: x", "line 3, is not valid YAML"),
        ("!!python/object/apply:os.mkdir [made]", "contains no conversation"),
    ],
    ids=range(7),
)
def test_a_malicious_cassette_is_rejected(write_file, text, expected_text):
    with pytest.raises(TurncheckError, match=expected_text) as caught:
        read_bodies(write_file("a.yaml", f"interactions: {text}"))
    assert (SECRET in str(caught.value), Path("made").exists()) == (False, False)


def test_a_transcript_is_read_on_its_latest_branch_with_whole_turns(write_file):
    path = write_file("t.jsonl", format_jsonl(*TRANSCRIPT))
    (body,) = read_bodies(path)
    assert [[part.kind for part in row.parts] for row in body.rows] == [
        ["text"],
        ["call"] * 2,
        ["result"] * 2,
        ["text"],
    ]
    assert body.lines == [4, 6, 8, 12]
    assert get_texts(read_bodies(path, leaf="dead")[0]) == [SECRET, "abandoned"]
    assert [len(record.rows) for record in read_bodies(path, include_all=True)] == [4, 1]


@pytest.mark.parametrize(
    ("metadata", "kept"),
    [
        ({}, []),
        ({"preservedSegment": {"anchorUuid": "s", "headUuid": "b", "tailUuid": "c"}}, ["b", "c"]),
        ({"preservedMessages": {"anchorUuid": "s", "uuids": ["b", "c"]}}, ["b", "c"]),
    ],
)
def test_a_compaction_keeps_only_what_it_names(write_file, metadata, kept):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "k", "compactMetadata": metadata}
    old = (
        build_transcript_entry("a", None, "user", "a"),
        build_transcript_entry("b", "a", "assistant", "b"),
        build_transcript_entry("c", "b", "user", "c"),
    )
    new = (
        build_transcript_entry("s", "k", "user", "summary"),
        build_transcript_entry("d", "s", "user", "d", isMeta=True),
    )
    bodies = read_bodies(write_file("t.jsonl", format_jsonl(*old, boundary, *new)), include_all=True)
    assert [*map(get_texts, bodies)] == [["summary", *kept, "d"], ["a", "b", "c"]]


def test_a_rollout_is_replayed_through_compactions_and_rollbacks(write_file):
    entries = [
        build_response_item(build_message("one")),
        build_response_item(build_message("answer", "assistant")),
        {"type": "compacted", "payload": {"message": "summary"}},
        {"type": "compacted", "payload": {"message": "", "replacement_history": [build_message("kept")]}},
        build_response_item(build_message("undone")),
        build_response_item(build_message("<turn_aborted>")),
        {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
        build_response_item(build_message("two")),
    ]
    bodies = read_bodies(write_file("r.jsonl", format_jsonl(*entries)), include_all=True)
    assert [*map(get_texts, bodies)] == [["kept", "two"], ["one", "answer"], ["one", "summary"]]


def format_rollout(text, base_id=None, base_size=0):
    base = {"history_base": {"thread_id": base_id, "end_byte_offset": base_size}} if base_id else {}
    return format_jsonl({"type": "session_meta", "payload": base}, build_response_item(build_message(text))).encode()


def write_rollout(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)
    return Path(path)


def test_a_fork_is_read_with_the_history_of_its_ancestors():
    root = format_rollout("one")
    child = format_rollout("two", "root", len(root))
    after_fork = format_jsonl(build_response_item(build_message("not inherited"))).encode()
    write_rollout("archived_sessions/rollout-t-root.jsonl", root + after_fork)
    write_rollout("sessions/01/rollout-t-child.jsonl", child + after_fork)
    (body,) = read_bodies(
        write_rollout("sessions/02/rollout-t-leaf.jsonl", format_rollout("three", "child", len(child)))
    )
    assert (get_texts(body), body.lines) == (["one", "two", "three"], [1, 1, 2])


@pytest.mark.parametrize(
    ("base_id", "size", "expected_text"),
    [("absent", 9, "not found"), ("root", 9, "end of a line"), ("root", 9000, "end of a line"), ("root", "9", "valid")],
)
def test_a_fork_without_its_inherited_history_is_an_error(base_id, size, expected_text):
    write_rollout("rollout-t-root.jsonl", format_rollout("one"))
    with pytest.raises(TurncheckError, match=expected_text):
        read_bodies(write_rollout("fork.jsonl", format_rollout("two", base_id, size)))


def test_an_early_rollout_has_bare_items(write_file):
    header = {"id": "s", "timestamp": "2025-08-01", "instructions": None}
    (body,) = read_bodies(
        write_file("r.jsonl", format_jsonl(header, {"record_type": "state"}, *parse("U Ca Oa", "codex")))
    )
    assert (notate(body.history, "codex"), body.agent.name) == ("U Ca Oa", "Codex")


@pytest.mark.parametrize("entries", [TRANSCRIPT, TRANSCRIPT[:8], ROLLOUT], ids=["finished", "running", "codex"])
def test_a_history_that_the_agent_repairs_has_no_violation(run_in_process, write_file, entries):
    path = write_file("stored.jsonl", format_jsonl(*entries))
    status, printed = run_in_process("lint", path, "--strict")
    assert (status, "No violations in" in printed, "The stored history was evaluated" in printed) == (0, True, True)
    assert run_in_process("shrink", path)[0] == 0


def test_a_message_in_an_entry_of_unknown_type_is_noted(run_in_process, write_file):
    path = write_file("t.jsonl", format_jsonl(*TRANSCRIPT, build_transcript_entry("new", "end", "narrator", "text")))
    assert "from line 14 on, are in entries of unknown type" in run_in_process("lint", path)[1]


def test_a_lost_result_in_a_transcript_is_a_warning(run_in_process, write_file):
    path = write_file(
        "t.jsonl", format_jsonl(*TRANSCRIPT[:8], build_transcript_entry("end", "r2", "assistant", "Done.", "m3"))
    )
    status, printed = run_in_process("lint", path)
    assert (status, "⚠ t.jsonl:6  missing-result" in printed, run_in_process("lint", path, "--strict")[0]) == (
        0,
        True,
        1,
    )


@pytest.mark.parametrize("file_format", ["har", "vcr", "parsed-body", "claude-code", "codex"])
def test_no_file_text_leaks_from_shrink_or_the_from_option(run_in_process, write_file, file_format):
    path = write_file(f"{SECRET}.log", FILES[file_format])
    write_file("quoting.py", "def f(history, params=None):\n    raise ValueError(repr(history))")
    status, printed = run_in_process("shrink", path, "quoting.py:f", "--kind", "rewrite", "--json", "out/report.json")
    written = [record for directory in (".turncheck", "out") for record in Path(directory).rglob("*.json")]
    assert (status, len(written) > 1) == (1, True)
    assert SECRET not in printed + "".join(record.read_text(encoding="utf-8") for record in written)
    assert SECRET not in repr(read_samples([path], "omp", frozenset()))


def test_the_from_option_reports_an_unreadable_request(write_file):
    notes = []
    assert read_samples(
        [write_file("a.har", format_har((URL, "{", 400), (URL, VALID_BODY, 200)))], "omp", frozenset(), notes
    )
    assert notes == ["In file 1 of --from, 1 request could not be read; `turncheck lint` names them."]


def test_directory_lint_detects_files_by_content_and_lists_skipped_files(run_in_process, write_file):
    for name in ("A.JSON", "requests.log.1", "c.YML"):
        write_file(f"logs/{name}", FILES["vcr"] if name == "c.YML" else INVALID_BODY)
    others = {"ci.yml": "on: push", "node_modules/a.json": INVALID_BODY, "package.json": {"name": "x"}, "x.txt": '{"a'}
    for name, content in others.items():
        write_file(f"logs/{name}", content)
    status, printed = run_in_process("lint", "logs", "--json", "out.json")
    passed = sorted(Path(record["file"]).name for record in json.loads(Path("out.json").read_bytes())["passed_over"])
    assert (status, "in 3 requests" in printed, printed.count("skipped: ")) == (1, True, 4)
    assert passed == ["ci.yml", "node_modules", "package.json", "x.txt"]


def test_a_manually_edited_repro_is_shown_or_rejected_with_a_cause(run_in_process, write_file):
    write_file("cut.py", "def f(history, params=None):\n    return history[-1:]")
    run_in_process("check", "cut.py:f", "--kind", "rewrite", "--lane", "chat", "--cases", 200, "--workers", 1)
    repro = json.loads(next(Path(".turncheck").rglob("orphan-result*.json")).read_bytes())
    assert run_in_process("show", write_file("sorted.json", json.dumps(repro, sort_keys=True)))[1].startswith(
        "✗ orphan-result"
    )
    with pytest.raises(TurncheckError, match="cannot read"):
        run_in_process(
            "replay", write_file("a.json", repro | {"params": repro["params"] | {"folds": None}}), "cut.py:f"
        )
    with pytest.raises(TurncheckError, match="malformed history"):
        run_in_process("export", write_file("a.json", repro | {"input": [7]}), "cut.py:f")


def test_running_out_of_memory_is_an_error(monkeypatch, capsys):
    def raise_memory_error(options):
        raise MemoryError

    monkeypatch.setattr("turncheck.harness.cli.show.run_command", raise_memory_error)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    assert (command_line.main(["show", "a"]), "ran out of memory" in capsys.readouterr().err) == (2, True)


def iter_locations(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_locations(value[key])


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    st.sampled_from(["claude-code", "codex", "lines", "vcr-json"]),
    st.integers(0, 999),
    st.sampled_from([None, True, -1, "", "user", [], [[]], [1], {}, {"type": []}]),
)
def test_any_value_at_any_path_is_parsed_or_rejected_cleanly(write_file, file_format, location_index, value):
    locations = [*iter_locations(parsed := [*map(json.loads, FILES[file_format].splitlines())])]
    container, key = locations[location_index % len(locations)]
    container[key] = value
    try:
        assert read_bodies(write_file("any.jsonl", format_jsonl(*parsed)), include_all=True)
    except TurncheckError as error:
        assert "any.jsonl" in error.cause

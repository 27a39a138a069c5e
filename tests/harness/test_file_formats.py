"""Compressed files, the cassettes of LangChain and Ruby, and the sessions of Gemini CLI and OpenCode."""

import base64
import gzip
import json

import pytest
import yaml

import turncheck
from turncheck.harness.sessions.files import read_file
from turncheck.strategies.errors import TurncheckError

URL = "https://api.openai.com/v1/chat/completions"
ORPHAN_BODY = json.dumps(
    {"model": "gpt-5.5", "messages": turncheck.parse("U Oa", "chat"), "user": "é"}, ensure_ascii=False
)
ENCODED_BODY = base64.encodebytes(ORPHAN_BODY.encode()).decode()


def read_notations(path, **options):
    return [turncheck.notate(body.history, body.lane.name) for body in read_file(str(path), [], **options)]


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(
            {"requests": [{"uri": URL, "body": ORPHAN_BODY.encode()}], "responses": [{"status": {"code": 400}}]}
        ),
        yaml.safe_dump(
            {
                "http_interactions": [
                    {
                        "request": {"uri": URL, "body": {"base64_string": ENCODED_BODY}},
                        "response": {"status": {"code": 400}},
                    }
                ]
            }
        ),
        f"http_interactions:\n- request:\n    uri: {URL}\n    body:\n      string: !binary "
        f"{''.join(ENCODED_BODY.split())}\n  response: {{status: {{code: 400}}}}\n",
    ],
    ids=["langchain", "base64_string", "binary-tag"],
)
@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig"))]
)
def test_a_cassette_is_read_plain_and_in_gzip(write_file, text, encode):
    (body,) = read_file(str(write_file("cassette", encode(text))), [])
    assert (turncheck.notate(body.history, "chat"), body.status) == ("U Oa", 400)


def test_each_command_reads_a_gzip_session(write_file, format_session, run_cli):
    data = gzip.compress(format_session(turncheck.parse("U [Ca] Oa")).encode())
    path = write_file("archive/session.jsonl.gz", data)
    assert (
        "3 rows"
        in run_cli("show", path).out
        == run_cli("show", "-", stdin=data).out.replace("standard input", str(path))
    )
    assert "No violations in 1 request" in run_cli("lint", "archive").out
    done = run_cli("lint", write_file("truncated.gz", data[:-20]))
    assert (done.status, "is a damaged gzip file" in done.err) == (2, True)


@pytest.mark.parametrize(
    "data", [b"PK\x03\x04\0\0\xff", b"\0\0\0 ftypisom", b"SQLite format 3\0\xfe", b"role,text\nuser,hi\n"]
)
def test_an_unknown_format_gets_the_list_of_formats(write_file, data):
    with pytest.raises(TurncheckError, match="is in an unknown format") as raised:
        read_notations(write_file("file", data))
    assert "Gemini CLI, OpenCode exports" in raised.value.hint


def build_gemini_call(call_id, **fields):
    return {"id": call_id, "name": "read", "args": {}, **fields}


GEMINI_HEADER = {"sessionId": "s", "projectHash": "p"}
GEMINI_RESULT = {"functionResponse": {"id": "a", "name": "read", "response": {"output": "ok"}}}
GEMINI_MESSAGES = [
    {"id": "1", "type": "user", "content": [{"text": "<session_context>"}]},
    {"id": "2", "type": "user", "content": "Read both."},
    {
        "id": "3",
        "type": "gemini",
        "content": "",
        "toolCalls": [build_gemini_call("a", result=[GEMINI_RESULT]), build_gemini_call("b")],
    },
    {"id": "4", "type": "user", "content": [GEMINI_RESULT]},
    {"id": "5", "type": "info", "content": "Saved."},
    {
        "id": "6",
        "type": "gemini",
        "content": [{"text": "hm", "thought": True}, {"text": "Done."}],
        "model": "gemini-3-pro",
    },
]


@pytest.mark.parametrize(
    ("later_records", "notation"),
    [
        ([], "U [Ca Cb] (Oa Ob) [M]"),
        ([{"$rewindTo": "3"}], "U"),
        ([{"$patch": {"removeIds": ["3"]}}], "U Oa [M]"),
        ([{"$patch": {"orderIds": ["2"], "removeIds": ["3", "4"]}}], "[M] U"),
        ([{"$patch": {"id": "6", "content": []}}], "U [Ca Cb] (Oa Ob)"),
        ([{"$set": {"messages": GEMINI_MESSAGES[1:2]}}], "U"),
    ],
)
def test_a_gemini_session_is_read_as_the_cli_resumes_it(write_file, later_records, notation):
    path = write_file("session.jsonl", "\r\n".join(map(json.dumps, [GEMINI_HEADER, *GEMINI_MESSAGES, *later_records])))
    assert read_notations(path) == [notation]


def test_a_gemini_session_in_one_document_lints_clean_and_an_orphan_result_warns(write_file, run_cli):
    sound = write_file("sound.json", json.dumps({**GEMINI_HEADER, "messages": GEMINI_MESSAGES}, indent=2))
    assert run_cli("lint", sound, "--strict").status == 0
    orphaned = write_file("orphaned.json", {**GEMINI_HEADER, "messages": GEMINI_MESSAGES[:2] + GEMINI_MESSAGES[3:]})
    assert (run_cli("lint", orphaned).status, run_cli("lint", orphaned, "--strict").status) == (0, 1)
    with pytest.raises(TurncheckError, match="invalid entry for a Gemini CLI session"):
        read_notations(write_file("broken.json", {**GEMINI_HEADER, "messages": [{"id": "1"}]}))


def build_opencode_message(message_id, role, *parts, **info):
    model = {"providerID": "anthropic", "modelID": "claude-sonnet-4-6"}
    return {
        "info": {"id": message_id, "role": role, **({"model": model} if role == "user" else model), **info},
        "parts": parts,
    }


def build_opencode_call(call_id, status):
    return {"type": "tool", "callID": call_id, "tool": "read", "state": {"status": status, "input": {}, "time": {}}}


def test_an_opencode_export_is_read_from_its_last_compaction(write_file, run_cli):
    text, step = {"type": "text", "text": "Text."}, {"type": "step-start"}
    reasoning = {"type": "reasoning", "text": "Hm.", "metadata": {"anthropic": {"signature": "c2ln"}}}
    calls = build_opencode_call("a", "completed"), build_opencode_call("b", "running")
    messages = [
        build_opencode_message("1", "user", text),
        build_opencode_message("2", "assistant", text),
        build_opencode_message("3", "user", {"type": "compaction"}),
        build_opencode_message("4", "assistant", text, summary=True, finish="stop", parentID="3"),
        build_opencode_message("5", "user", text, {**text, "ignored": True}),
        build_opencode_message("6", "assistant", text, error={"name": "APIError"}),
        build_opencode_message(
            "7", "assistant", step, reasoning, *calls, step, text, error={"name": "MessageAbortedError"}
        ),
    ]
    path = write_file("export.json", json.dumps({"info": {"id": "ses"}, "messages": messages}, indent=2))
    assert read_notations(path, include_all=True) == ["U [M] U [R Ca Cb] (Oa Ob) [M]", "U [M]"]
    assert "against anthropic" in run_cli("lint", path).out
    messages.append(build_opencode_message("8", "assistant", calls[0], calls[0]))
    assert run_cli("lint", write_file("repeated.json", {"info": {}, "messages": messages})).status == 1


def test_an_export_of_opencode_2_is_read_from_its_last_completed_compaction(write_file, run_cli):
    def build_turn(*content, **fields):
        model = {"providerID": "anthropic", "id": "claude-sonnet-4-6"}
        return {"type": "assistant", "model": model, "content": content, **fields}

    def build_call(call_id, *, executed=False, **state):
        return {"type": "tool", "id": call_id, "name": "read", "executed": executed, "state": {"input": {}, **state}}

    prompt, text = {"type": "user", "text": "Question."}, {"type": "text", "text": "Text."}
    reasoning = {"type": "reasoning", "text": "Hm.", "state": {"signature": "c2ln"}}
    calls = [
        build_call("a", status="completed", content=[text]),
        build_call("b", status="error", error={"message": "Denied."}),
        build_call("c", status="completed", content=[text], executed=True),
    ]
    messages = [
        prompt,
        build_turn(text),
        {"type": "compaction", "status": "completed", "summary": "Summary."},
        build_turn(reasoning, *calls),
        build_turn(error={"message": "Quota."}),
        {"type": "idle"},
        {"type": "compaction", "status": "failed"},
        build_turn(reasoning, error={"message": "Aborted."}),
        {"type": "synthetic", "text": "Reminder."},
    ]
    path = write_file("export.json", {"info": {"id": "ses"}, "messages": messages})
    assert read_notations(path, include_all=True) == ["U [R Ca Cb] (Oa Ob) [M] U", "U [M]"]
    assert "against anthropic" in run_cli("lint", path).out
    assert (
        run_cli(
            "lint", write_file("repeated.json", {"info": {}, "messages": [*messages, build_turn(*calls[:1] * 2)]})
        ).status
        == 1
    )
    incomplete = run_cli("lint", write_file("incomplete.json", {"info": {}, "messages": [{"type": "assistant"}]}))
    assert (incomplete.status, "'model' is missing" in incomplete.err) == (2, True)


def test_an_opencode_export_is_read_after_its_progress_line(write_file):
    export = {"info": {}, "messages": [build_opencode_message("1", "user", {"type": "text", "text": "Text."})]}
    path = write_file("export.json", f"Exporting session: ses_1a\n{json.dumps(export, indent=2)}")
    assert read_notations(path) == ["U"]


def test_a_gemini_session_as_one_list_is_an_error_that_names_the_cause(write_file):
    with pytest.raises(TurncheckError, match="a session as one JSON list"):
        read_notations(write_file("session.json", [GEMINI_HEADER, *GEMINI_MESSAGES]))

"""`--from` adds the structure of real conversations to the inputs, and none of their content."""

import json
from pathlib import Path

import pytest

import turncheck
from turncheck.harness.gate.config import load_checks
from turncheck.harness.sessions.samples import MAX_SAMPLES, read_samples
from turncheck.strategies.model.numbering import renumber_for_slot

#: No generated turn has more than 20 text blocks.
WIDE = """
def rewrite(history, params):
    assert "PRIVATE" not in str(history), "leak"
    if any(entry["role"] == "assistant" and len(entry["content"]) > 20 for entry in history):
        raise ValueError("too wide")
    return history
"""
REWRITE = {"kind": "rewrite", "lane": "messages", "cases": 300, "allow_unchanged": True}
USER = {"role": "user", "content": "PRIVATE question"}


def build_turn(text_count):
    return {
        "role": "assistant",
        "content": [{"type": "text", "text": f"PRIVATE {index}"} for index in range(text_count)],
    }


def build_tool_exchange(call_id, name="PRIVATE_tool"):
    call = {"type": "toolCall", "id": call_id, "name": name, "arguments": {"PRIVATE": 1}}
    return [
        {"role": "assistant", "content": [call]},
        {"role": "custom", "customType": "PRIVATE-ci", "content": "PRIVATE"},
        {"role": "toolResult", "toolCallId": call_id, "toolName": name, "content": "PRIVATE"},
    ]


def load_samples(path, *known):
    return read_samples([path], "omp", frozenset(known))


def test_a_fault_that_needs_a_real_shape_is_found_and_nothing_private_is_shown(write_file, format_session):
    write_file("a.py", WIDE)
    write_file("PRIVATE.jsonl", format_session([USER, *build_tool_exchange("PRIVATE_id"), build_turn(21)]))
    assert turncheck.run("a.py:rewrite", **REWRITE).status == 0
    result = turncheck.run("a.py:rewrite", **REWRITE, **{"from": [Path("PRIVATE.jsonl")]})
    assert ["too wide" in finding.detail for finding in result.findings] == [True]
    assert "Took 3 distinct steps from 1 file, redacted." in result.notes
    assert "PRIVATE" not in json.dumps(result.model_dump())


def test_samples_are_deduplicated_by_shape_and_bounded_in_number(write_file):
    assert (
        len(load_samples(write_file("a.json", [USER, *build_tool_exchange("a"), USER, *build_tool_exchange("b")]))) == 2
    )
    many = [build_turn(texts) | {"stopReason": stop} for texts in range(90) for stop in ("stop", "error", "length")]
    assert len(load_samples(write_file("b.json", [USER, *build_tool_exchange("a"), *many]))) == MAX_SAMPLES


def test_known_names_are_kept_and_each_slot_gets_its_own_ids(write_file):
    path = write_file("a.json", [USER, *build_tool_exchange("toolu_" + "Q" * 24, "todo_write")])
    assert "todo_write" not in repr(load_samples(path))
    call, notice, result = load_samples(path, "todo_write", "PRIVATE-ci")[1].rows
    assert (call.parts[0].name, notice.flags) == ("todo_write", {"type:PRIVATE-ci"})
    first, answer, second = (renumber_for_slot(*pair).parts[0].call_id for pair in ((call, 1), (result, 1), (call, 2)))
    assert first == answer != second
    assert len(first) == 30


def test_a_wire_log_gives_host_shaped_steps(write_file):
    items = [
        {"role": "developer", "content": "PRIVATE prompt"},
        USER,
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "PRIVATE"},
        {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "PRIVATE", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "PRIVATE"},
    ]
    samples = load_samples(write_file("log.json", {"model": "m", "input": items}))
    shapes = [[(row.role, *(part.kind for part in row.parts)) for row in step.rows] for step in samples]
    assert shapes == [[("user", "text")], [("assistant", "reasoning", "call"), ("toolResult", "result")]]
    assert "PRIVATE" not in repr(samples)


@pytest.mark.parametrize("content", [None, "{", '{"type": "session", "version": 3, "id": "s"}'])
def test_a_file_that_gives_no_step_is_an_error_that_does_not_name_it(write_file, run_cli, content):
    write_file("a.py", WIDE)
    if content:
        write_file("PRIVATE.jsonl", content)
    completed = run_cli("check", "a.py:rewrite", "--from", "PRIVATE.jsonl", "--json", "-")
    assert (completed.status, "file 1 of --from" in completed.err) == (2, True)
    assert "PRIVATE" not in completed.out


def test_the_config_key_is_from(write_file):
    (check,) = load_checks(write_file("turncheck.toml", '[checks.a]\ncandidate = "a.ts"\nfrom = ["s.jsonl"]'))
    assert check.from_ == ["s.jsonl"]


def test_a_result_inside_a_turn_gets_a_row_of_its_own(write_file):
    call = {"type": "tool_use", "id": "toolu_1", "name": "PRIVATE", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "PRIVATE"}
    body = {"max_tokens": 1, "messages": [USER, {"role": "assistant", "content": [call, result]}]}
    assert [row.role for row in load_samples(write_file("log.json", body))[1].rows] == ["assistant", "toolResult"]

"""The context that turncheck builds from a session equals the context that each real host builds."""

import json
import os
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turncheck import notate, parse
from turncheck.harness.sessions.conversations import get_context_builder
from turncheck.harness.sessions.files import read_file
from turncheck.harness.sessions.host_contexts import iter_contexts
from turncheck.harness.workers.hosts import Host
from turncheck.harness.workers.jobs import ExecutionOptions, Job
from turncheck.strategies.lanes import LANES

#: Each host, and the length of the context that it builds from the recorded session.
HOSTS = {"omp@14.9.9": 914, "omp@18.2.3": 892, "omp@19.9.4": 892, "pi@1.12.0": 914}
EXAMPLES = int(os.environ.get("TURNCHECK_SESSION_EXAMPLES", 400))
HEADER = {"type": "session", "version": 3, "id": "s", "cwd": "."}


def dictionaries_with(required, **optional):
    """Return a strategy for dicts with the `required` and `optional` keys, each given as a strategy or a value list."""

    def to_strategies(fields):
        return {key: st.sampled_from(value) if isinstance(value, list) else value for key, value in fields.items()}

    return st.fixed_dictionaries(to_strategies(required), optional=to_strategies(optional))


TEXT = {"type": "text", "text": "text"}
BLOCKS = [
    *({"type": "toolCall", "id": call, "name": "read", "arguments": {}} for call in "ab"),
    TEXT,
    {"type": "text", "text": " "},
    {"type": "thinking", "thinking": "", "thinkingSignature": "signed"},
    {"type": "thinking", "thinking": ""},
    {"type": "redactedThinking", "data": "hidden"},
]
TURN = {
    "role": ["assistant"],
    "content": st.lists(st.sampled_from(BLOCKS), max_size=3),
    "stopReason": ["stop", "aborted", "error", "toolUse"],
}
MESSAGES = st.one_of(
    dictionaries_with({"role": ["user"], "content": ["question"]}),
    dictionaries_with({"role": ["toolResult"], "toolCallId": ["a", "b"], "toolName": ["read"], "content": [[TEXT]]}),
    dictionaries_with(TURN),
    dictionaries_with(
        TURN, retryRecovery=[{"status": "continued"}, {"status": "recovered"}], errorRequiresCompaction=[True]
    ),
)
NOTICES = ["note", "interrupted-thinking", "rewind-report", "plan-mode-context", "prewalk-plan", "eval-state-context"]
IDLE = {"method": "soft", "trigger": "idle-timer", "tokensBefore": 9}
PROVIDERS_SUMMARIES = [
    {"openaiRemoteCompaction": {"provider": "openai", "replacementHistory": [{"type": "compaction"}]}},
    {"anthropicCompaction": {"provider": "anthropic", "content": "summary"}},
]
#: An entry references another by backward offset. An out-of-range offset produces a dangling id.
BACKWARD_OFFSETS = st.integers(1, 5)
NOTICE = {"type": ["custom_message"], "content": ["notice"], "display": [True]}
MESSAGE = dictionaries_with({"type": ["message"], "message": MESSAGES})
BRANCH_SUMMARY = dictionaries_with({"type": ["branch_summary"], "summary": ["summary", ""], "fromId": ["root"]})
COMPACTION = {
    "type": ["compaction"],
    "summary": ["sum"],
    "tokensBefore": [9],
    "firstKeptEntryId": BACKWARD_OFFSETS | st.just(""),
}
IDLE_MARKER = dictionaries_with(
    {**NOTICE, "customType": ["idle-compaction-marker"], "details": [IDLE, {**IDLE, "tokensBefore": 8}]}
)
ENTRIES = st.one_of(
    MESSAGE,
    BRANCH_SUMMARY,
    IDLE_MARKER,
    dictionaries_with(COMPACTION),
    dictionaries_with({**NOTICE, "customType": NOTICES}, excludeFromContext=[True], attribution=["user"]),
    dictionaries_with({"type": ["reset_boundary", "label", "custom", "of_the_future"]}),
    dictionaries_with(
        {"type": ["context_edit"], "targetId": BACKWARD_OFFSETS, "replacement": [None, {"content": "edited"}]}
    ),
)
#: Some entries affect only an adjacent entry, and random generation would rarely make them adjacent.
RUNS = st.one_of(
    st.lists(MESSAGE, min_size=1, max_size=3),
    st.lists(ENTRIES, min_size=1, max_size=3),
    st.tuples(BRANCH_SUMMARY, dictionaries_with({**NOTICE, "customType": ["rewind-report"]})),
    st.tuples(dictionaries_with(COMPACTION), IDLE_MARKER),
    st.tuples(
        dictionaries_with({"type": ["message"], "message": dictionaries_with({**TURN, "stopReason": ["aborted"]})}),
        dictionaries_with({**NOTICE, "customType": ["interrupted-thinking"]}),
    ),
    st.tuples(
        dictionaries_with(
            {**COMPACTION, "preserveData": PROVIDERS_SUMMARIES}, providerReplayThroughEntryId=BACKWARD_OFFSETS
        ),
        MESSAGE,
    ),
)
LINKS = ("parentId", "firstKeptEntryId", "providerReplayThroughEntryId", "targetId", "activeLeafId")


@st.composite
def session_trees(draw, name):
    """Return `(entries, leaf_id)` for a generated session of the host `name`. `leaf_id` is an entry id or None."""
    entries = [entry for run in draw(st.lists(RUNS, min_size=1, max_size=6)) for entry in run]
    for index, entry in enumerate(entries):
        entry |= {"id": f"e{index}", "timestamp": f"2026-01-02T03:04:{index:02}.000Z"}
        entry["parentId"] = draw(st.sampled_from([1] * 10 + [2, 3])) if index else None
        if get_context_builder(name) is get_context_builder("omp") and draw(st.integers(0, 3)) == 3:
            entry["activeLeafId"] = draw(BACKWARD_OFFSETS | st.none())
        entry |= {key: f"e{index - entry[key]}" for key in LINKS if isinstance(entry.get(key), int)}
    return [HEADER, *entries], draw(st.none() | st.sampled_from([entry["id"] for entry in entries]))


def build_contexts(host, name, path, leaf):
    entries = [json.loads(line) for line in path.read_bytes().splitlines()]
    reply = host.runner.submit_job(
        Job([], [{"value": entries}, {"value": leaf}], 1, ExecutionOptions(), function="context")
    )()
    (session,) = read_file(str(path), [], leaf=leaf)
    return [message for _, message in session.build_context(get_context_builder(name))], reply.get_entries(
        reply.outputs[0]
    )


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.nightly
def test_generated_session_contexts_match_the_real_host(write_file, name):
    with ExitStack() as stack:
        host = Host(name, LANES["messages"], stack)

        @settings(max_examples=EXAMPLES)
        @given(session_trees(name))
        def assert_agreement(tree):
            entries, leaf = tree
            actual, expected = build_contexts(
                host, name, write_file("s.jsonl", "\n".join(map(json.dumps, entries))), leaf
            )
            assert actual == expected

        assert_agreement()


def load_session(write_file, entries, notes):
    (session,) = read_file(str(write_file("s.jsonl", "\n".join(map(json.dumps, [HEADER, *entries])))), notes)
    return session


def build_user_entry(index):
    parent = str(index - 1) if index else None
    return {"type": "message", "id": str(index), "parentId": parent, "message": {"role": "user", "content": str(index)}}


def test_a_metadata_entry_does_not_move_the_leaf(write_file):
    usage = {"type": "model_usage", "id": "u", "parentId": "0", "activeLeafId": "2"}
    session = load_session(write_file, [*map(build_user_entry, range(3)), usage], [])
    assert (
        session.family,
        [message["content"] for _, message in session.build_context(get_context_builder("omp"))],
    ) == (
        "omp",
        ["0", "1", "2"],
    )


def test_an_unsupported_context_edit_is_reported(write_file):
    notes = []
    load_session(
        write_file,
        [build_user_entry(0), {"type": "custom", "customType": "shake-delta-v1", "id": "1", "parentId": "0"}],
        notes,
    )
    assert notes == ["at line 3 OMP shortens earlier messages; only `lint` and `shrink` apply that, with the real host"]


def test_the_real_host_builds_a_context_with_a_shake(write_file):
    messages = parse("U [R M] U")
    entries = [{**build_user_entry(index), "message": message} for index, message in enumerate(messages)]
    delta = {"at": 1, "ops": [{"kind": "thinking", "entryId": "1"}]}
    shake = {"type": "custom", "customType": "shake-delta-v1", "id": "3", "parentId": "2", "data": delta}
    session = load_session(write_file, [*entries, shake], [])
    unshaken, shaken = iter_contexts(session, "omp", [3, 4])
    assert [notate([message for _, message in context]) for context in (unshaken, shaken)] == [
        "U [R M] U",
        "U [M]:shaken U",
    ]
    assert [line for line, _ in shaken] == [2, 3, 4]


@pytest.mark.parametrize(("name", "length"), HOSTS.items())
@pytest.mark.nightly_except("pi@1.12.0-*")
def test_the_recorded_session_context_matches_the_real_host(recorded_session_path, name, length):
    with ExitStack() as stack:
        actual, expected = build_contexts(Host(name, LANES["messages"], stack), name, recorded_session_path, None)
    assert (len(actual), actual == expected) == (length, True)

from functools import cache
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncheck import parse
from turncheck.strategies import SITUATIONS, Transcript
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.generation.short_cases import iter_short_cases
from turncheck.strategies.generation.swarm import select_focus_situations
from turncheck.strategies.lanes import Messages
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_features

LANE = Messages()


def get_features(history):
    return extract_features(LANE.parse_history(history), LANE)


@cache
def generate_histories(without=frozenset(), batches=60):
    source = BatchGenerator(InputDomain(LANE, without), seed=1)
    return [
        batch.get_case(index).history
        for number in range(batches)
        for batch in [source[2 * number + 1]]
        for index in range(len(batch))
    ]


def test_the_search_generates_each_situation():
    assert InputDomain(LANE).situations.difference(*map(get_features, generate_histories()[::4])) == set()


@pytest.mark.parametrize("name", sorted(InputDomain(LANE).situations))
@pytest.mark.nightly_except("late-result", "tool-call", "notice")
def test_without_excludes_each_situation(name):
    assert not any(name in get_features(history) for history in generate_histories(frozenset({name}), 5))


def test_an_ordinary_conversation_holds_no_situation_but_its_call():
    assert get_features(parse("U [M Ca] Oa [M] U")) & SITUATIONS.keys() == {"tool-call"}


def test_lengths_run_from_one_to_past_a_hundred_and_most_are_short():
    lengths = sorted(map(len, generate_histories()))
    assert (lengths[0], lengths[-1] > 100, lengths[len(lengths) // 2] < 12) == (1, True, True)


def test_each_transcript_is_a_valid_host_input():
    for history in generate_histories()[::50]:
        Transcript.validate_python(history)
        times = [message["timestamp"] for message in history]
        assert times == sorted(set(times))
        assert history[0]["role"] not in ("assistant", "toolResult")


def test_the_model_refuses_a_result_without_its_id():
    with pytest.raises(ValueError, match="toolCallId"):
        Transcript.validate_python(
            [{"role": "toolResult", "toolName": "f", "content": [], "isError": False, "timestamp": 1}]
        )


def test_a_batch_depends_only_on_its_seed_and_index():
    first, second, other = (
        BatchGenerator(InputDomain(LANE), 7),
        BatchGenerator(InputDomain(LANE), 7),
        BatchGenerator(InputDomain(LANE), 8),
    )
    second[3], second[12]
    assert first[9] == second[9] != other[9]


def test_a_round_of_batches_stresses_every_pair_of_situations():
    names = sorted(InputDomain(LANE).situations)
    lines = [set(select_focus_situations(names, 3, number)) for number in range(56)]
    assert all(any({first, second} <= line for line in lines) for first in names for second in names)


def test_every_search_generates_a_very_long_result_early():
    early = islice(iter_short_cases(InputDomain(LANE)), 100)
    results = [part for case in early for row in LANE.parse_history(case.history) for part in row.get_parts("result")]
    assert max(len(part.text) for part in results) > 60_000


@given(st.lists(st.sampled_from(["instruction", "echo", "filé", "message", " #", "#", " ", "7", "x"])).map("".join))
def test_marker_search_equals_the_pattern(text):
    text += " echo #1echo #2 instruction #3"
    assert vocabulary.find_generated_markers(text) == vocabulary.GENERATED_MARKER.findall(text)


def test_the_first_cases_combine_each_turn_form_with_each_call_form():
    features = [get_features(case.history) for case in islice(iter_short_cases(InputDomain(LANE)), 250)]
    for turn_form in ("native-replay", "aborted-turn", "failed-turn", "truncated-turn", "model-switch"):
        for call_form in ("blank-name", "blank-id", "composite-id", "odd-id", "long-id"):
            assert any({turn_form, call_form, "missing-result"} <= case for case in features)
            assert any({turn_form, call_form, "+result"} <= case for case in features)


def test_the_enumeration_reuses_an_id_after_each_form_of_a_turn():
    histories = [case.history for case in islice(iter_short_cases(InputDomain(LANE)), 2000)]
    for notation in ("U [Ca:nameless] [Ca] Oa", "U [Ca]:from-anthropic Oa [Ca] Oa", "U [Ca] Oa [Ca] Oa [Ca] Oa"):
        assert parse(notation) in histories, notation


def test_batches_grow_only_after_the_enumeration_and_reach_the_domains_size():
    source = BatchGenerator(InputDomain(LANE, batch_size=8192), seed=1)
    assert [*map(source.get_batch_size, (0, 10, 23, 24, 51, 52))] == [16, 512, 512, 2048, 2048, 8192]

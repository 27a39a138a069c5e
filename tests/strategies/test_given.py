"""The public strategies, used directly with Hypothesis."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import Phase, find, given, seed, settings
from hypothesis import strategies as st

import turncheck
from turncheck import TurncheckError, cuts, histories, notate, transcripts
from turncheck.oracles import models, project, violations
from turncheck.oracles.providers import BUILT_IN
from turncheck.strategies import SITUATIONS
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_features

#: The expected minimal example of each situation on the messages lane.
MINIMA = {
    "tool-call": "U [Ca] Oa",
    "parallel-calls": "U [Ca Cb] Oa Ob",
    "wide-batch": "U [Ca Cb Cc Cd Ce Cf Cg Ch] Oa Ob Oc Od Oe Of Og Oh",
    # A wide batch takes fewer draws than two calls, so Hypothesis may shrink to one.
    "shuffled-results": ("U [Ca Cb] Ob Oa", "U [Ca Cb Cc Cd Ce Cf Cg Ch] Oa Oc Od Oe Of Og Oh Ob"),
    "image-message": "(U I)",
    "notice": "N",
    "developer": "S",
    "shell": "B",
    "summary": "K",
    "no-user-turn": "N",
    "interjection": "U [Ca] U Oa",
    "late-result": "U [Ca] U Oa",
    "distant-result": "U [Ca] [M] Oa",
    "missing-result": "U [Ca]",
    "repeated-result": "U [Ca] Oa Oa",
    "orphan-result": "U Oa",
    "reused-id": "U [Ca] Oa [Ca] Oa",
    "reused-id-in-turn": "U [Ca Ca] Oa Oa",
    "split-id": "U [Ca] Ob",
    "signed-reasoning": "U [R M]",
    "unsigned-reasoning": "U [R M]",
    "reasoning-only": "U [R]",
    "interleaved-reasoning": "U [M R]",
    "text-after-call": "U [Ca M] Oa",
    "empty-turn": "U []",
    "aborted-turn": "U [M]:aborted",
    "failed-turn": "U [M]:error",
    "truncated-turn": "U [M]:length",
    "long-transcript": "U" + " [M] U" * 50 + " [M]",
    # These can occur in a user message or an assistant turn, and Hypothesis does not shrink from one to the other.
    **dict.fromkeys(("blank-text", "odd-text", "block-content", "emoji-run"), ("U", "(U I)", "U [M]", "U [Ca] Oa")),
    "composite-id": ("U [Ca] Oa", "U [Ca] Ob"),
    **dict.fromkeys(("model-switch", "native-replay", "item-ids"), "U [M]"),
    **dict.fromkeys(("error-result", "blank-result", "image-result", "blank-id", "blank-name"), "U [Ca] Oa"),
    **dict.fromkeys(("long-id", "huge-id", "renamed-id", "odd-id"), "U [Ca] Oa"),
}


def get_situations(history, lane="messages"):
    return extract_features(LANES[lane].parse_history(history), LANES[lane]) & SITUATIONS.keys()


def find_minimal_example(strategy, condition):
    return find(strategy, condition, settings=settings(max_examples=3000))


@pytest.mark.parametrize("name", sorted(InputDomain(LANES["messages"]).situations))
@pytest.mark.nightly_except("late-result", "tool-call")
def test_plain_hypothesis_shrinks_a_situation_to_its_minimum(name):
    actual = notate(find_minimal_example(transcripts(), lambda history: name in get_situations(history)))
    assert actual in (MINIMA[name] if isinstance(MINIMA[name], tuple) else [MINIMA[name]])


@pytest.mark.parametrize("seed_count", [4, pytest.param(100, marks=pytest.mark.nightly)])
def test_a_message_directly_between_a_call_and_its_result_occurs_in_100_examples(seed_count):
    def is_found(number):
        @seed(number)
        @settings(max_examples=100, derandomize=False, phases=[Phase.generate])
        @given(transcripts())
        def assert_absent(history):
            assert not re.search(r"C(\w)[^\]]*\]\S* ([USNBKJ]|\([^)]*\))\S* O\1", notate(history))

        try:
            assert_absent()
        except AssertionError:
            return True
        return False

    assert [number for number in range(seed_count) if not is_found(number)] == []


@pytest.mark.parametrize("seed_count", [2, pytest.param(20, marks=pytest.mark.nightly)])
def test_late_result_drift_is_found_in_100_examples_and_shrinks_to_four_messages(seed_count):
    model = models.get_model_record("omp", models.DEFAULT_MODEL)

    def find_shrunk_failure(number):
        failing = []

        @seed(number)
        @settings(max_examples=100, derandomize=False)
        @given(transcripts())
        def assert_agreement(history):
            if models.run_host_model(models.MODELS["omp"], "messages", history, model, {"pull-late-result"}) != project(
                history
            ):
                failing.append(history)
                raise AssertionError

        with pytest.raises(AssertionError):
            assert_agreement()
        return failing[-1]

    actual = [*map(find_shrunk_failure, range(seed_count))]
    assert ([*map(notate, actual)], len({*map(json.dumps, actual)})) == (["U [Ca] U Oa"] * seed_count, 1)


@pytest.mark.parametrize("profile", BUILT_IN, ids=lambda profile: profile.name)
def test_histories_satisfy_their_profile_and_contain_tool_calls(profile):
    lane, seen = profile.lanes[0], set()

    @settings(max_examples=40)
    @given(histories(lane, profile.name))
    def assert_valid(history):
        seen.update(get_situations(history, lane))
        found_violations = violations(history, profile.name)
        assert [
            violation
            for violation in found_violations
            if not (violation.warning and violation.rule in ("duplicate-call-id", "empty-content"))
        ] == []

    assert_valid()
    assert ("tool-call" in seen, "no-user-turn" in seen) == (True, lane == "messages" and "no-user-turn" in seen)


@given(st.data(), histories("chat"))
def test_cuts_lie_within_their_history(data, history):
    params = data.draw(cuts(history))
    edges = [edge for fold in params["folds"] for edge in fold]
    assert (1 <= params["keep"] <= len(history), edges) == (True, sorted(edges))
    assert all(0 <= start < end <= len(history) for start, end in params["folds"])


def test_the_simplest_cut_keeps_everything():
    assert find_minimal_example(cuts(turncheck.parse("U [M] U")), bool) == {"keep": 3, "folds": []}


@given(transcripts(features=["tool-call", "notice"], host="pi"))
def test_features_are_the_only_situations(history):
    assert get_situations(history) <= {"tool-call", "notice"}
    assert json.loads(json.dumps(history)) == history


@pytest.mark.parametrize("name", ["late-result", "shuffled-results", "split-id", "reasoning-only", "huge-id"])
@pytest.mark.nightly_except("late-result")
def test_a_feature_enables_its_prerequisites(name):
    assert name in get_situations(
        find_minimal_example(transcripts(features=[name]), lambda history: name in get_situations(history))
    )


@pytest.mark.parametrize(
    ("build_strategy", "expected_text"),
    [
        (lambda: transcripts(without=["late-results"]), "did you mean late-result"),
        (lambda: transcripts(features=["late-result"], without=["tool-call"]), "needs tool-call"),
        (lambda: histories("anthropic", features=["late-result"]), "cannot occur here"),
        (lambda: histories("chat", "gemini"), "does not support"),
        (lambda: transcripts(tools=["read"]), "must be a Hypothesis strategy"),
    ],
)
def test_an_impossible_choice_is_an_error(build_strategy, expected_text):
    with pytest.raises(TurncheckError, match=expected_text):
        build_strategy()


@given(transcripts(tools=st.just("todo_write"), notices=st.just("ci"), texts=st.just("mine"), without=["blank-name"]))
def test_options_take_strategies(history):
    parts = [part for row in LANES["messages"].parse_history(history) for part in row.parts]
    assert {part.name for part in parts if part.kind in ("call", "result")} <= {"todo_write"}
    assert {part.text for part in parts if part.kind in ("text", "result")} <= {"mine"}
    assert {message["customType"] for message in history if message["role"] == "custom"} <= {"ci"}


@pytest.mark.nightly
def test_situations_are_events_and_a_failure_saves_one_repro(pytester, examples_directory, run_cli):
    candidate = f"{examples_directory.as_posix()}/projection/project.py:faulty"
    pytester.makepyfile(f"""
        from hypothesis import given, seed, settings
        from turncheck import assert_case, transcripts
        @seed(1)
        @settings(deadline=None)
        @given(transcripts())
        def test_it(history):
            assert_case("{candidate}", history)
    """)
    printed = pytester.runpytest_subprocess("--hypothesis-show-statistics").stdout.str()
    (repro,) = Path().glob(".turncheck/*/*.json")
    assert ("situation: tool-call" in printed, notate(json.loads(repro.read_bytes())["input"])) == (True, "U [Ca] U Oa")
    assert run_cli("replay", repro, candidate).status == 1

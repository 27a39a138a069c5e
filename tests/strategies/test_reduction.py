import pytest

from turncheck import notate, parse
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.lanes import LANES, Messages
from turncheck.strategies.model.case_params import CutParams
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.shrinking import reduce_case

LANE = Messages()


def reduce_notation(case, domain, is_interesting):
    return reduce_case(
        case, domain, lambda cases: next((index for index, case in enumerate(cases) if is_interesting(case)), None)
    )


@pytest.mark.parametrize(
    ("situation", "smallest"),
    [
        ("late-result", "U [Ca] U Oa"),
        ("repeated-result", "U [Ca] Oa Oa"),
        ("reused-id", "U [Ca] [Ca]"),
        ("long-id", "U Oa"),
        ("shell", "B"),
        ("shuffled-results", "U [Ca Cb] Ob Oa"),
    ],
)
@pytest.mark.nightly_except("late-result*")
def test_different_inputs_reduce_to_the_same_minimum(situation, smallest):
    def is_interesting(case):
        return situation in extract_features(LANE.parse_history(case.history), LANE)

    batches = BatchGenerator(InputDomain(LANE), seed=2)
    starts = [
        next(filter(is_interesting, map(batch.get_case, range(len(batch)))), None)
        for batch in map(batches.__getitem__, range(21, 81, 2))
    ]
    ends = [reduce_notation(start, InputDomain(LANE), is_interesting).history for start in starts if start]
    assert len(ends) >= 3
    assert {len(end) for end in ends} == {len(parse(smallest))}
    assert [notate(end) for end in ends].count(smallest) >= len(ends) / 2


def test_an_unknown_field_is_kept_only_if_the_fault_requires_it():
    history = [{**message, "needed": 1, "needless": 2} for message in parse("U [M] U [Ca] Oa")]
    (message,) = reduce_notation(
        Case(history), InputDomain(LANE), lambda case: any("needed" in entry for entry in case.history)
    ).history
    assert message.keys() == {"role", "content", "timestamp", "needed"}


def test_cut_params_are_adjusted_when_entries_are_removed():
    domain = InputDomain(LANES["chat"], params=CutParams())
    start = Case(parse("U [M] U [Ca Cb] Oa Ob [M] U", "chat"), {"keep": 3, "folds": [[1, 2]]})
    end = reduce_notation(start, domain, lambda case: case.history[-case.params["keep"]]["role"] == "tool")
    assert (notate(end.history, "chat"), end.params) == ("U Oa", {"keep": 1, "folds": []})

"""The pairing of results with calls, which every rewrite must preserve."""

import pytest

from turncheck.oracles.properties.integrity import find_broken_pairs
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.notation import parse

LANE = get_lane("responses")


def build_rows(*outputs):
    *history, first, second = parse("U [Ca Cb] Oa Ob", LANE)
    results = ({**result, "output": output} for result, output in zip((first, second), outputs, strict=True))
    return LANE.parse_history([*history, *results])


@pytest.mark.parametrize(
    ("before", "after", "is_broken"),
    [
        (("", "(no tool output)"), ("(no tool output)", "(no tool output)"), False),
        (("output #1", "output #2"), ("output #2", "output #2"), True),
        (("yes", "no"), ("no", "yes"), True),
    ],
)
def test_a_shared_placeholder_is_no_reassigned_result(before, after, is_broken):
    assert bool([*find_broken_pairs(build_rows(*before), build_rows(*after), LANE, LANE)]) == is_broken

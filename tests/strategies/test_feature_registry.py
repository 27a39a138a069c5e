"""The registry declares each feature that extraction yields."""

import re

import pytest

from turncheck.strategies import SITUATIONS, parse
from turncheck.strategies.lanes import LANES
from turncheck.strategies.lanes.base import CACHE_FLAGS
from turncheck.strategies.model.feature_registry import FEATURES
from turncheck.strategies.model.features import extract_features


@pytest.mark.parametrize("lane", LANES)
def test_each_extracted_feature_is_declared(lane):
    for situation in SITUATIONS.values():
        rows = LANES[lane].parse_history(parse(situation.example, lane))
        implicit_features = {f"+{name}" for row in rows for name in (row.role, *row.flags)}
        features = extract_features(rows, LANES[lane]) - implicit_features
        assert {re.sub(r"(:|>=).*", r"\1", feature) for feature in features} - FEATURES.keys() == set()


@pytest.mark.parametrize(
    "fields", [["roles"], ["flags"], ["client_calls", "server_calls", "items", "reasoning_fields", "files"]]
)
def test_each_value_implies_one_feature(fields):
    values = [value for feature in FEATURES.values() for field in fields for value in getattr(feature, field)]
    assert len(values) == len(set(values)) > 0


def test_each_cache_flag_implies_the_cache_marker_situation():
    assert set(FEATURES["cache-marker"].flags) == CACHE_FLAGS.keys()

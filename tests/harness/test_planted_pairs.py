"""A seeded sample of the benchmark's pairs of a known and a new fault."""

import importlib
from pathlib import Path

import pytest

SAMPLE_SIZE = 4

with pytest.MonkeyPatch.context() as patch:
    # The benchmarks are scripts that import each other by bare names.
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    changes, pairs, planting = map(importlib.import_module, ("changes", "pairs", "planting"))

SIMILAR_PAIRS = [pair for pair in pairs.iter_fault_pairs() if pair.is_similar and pair.family.plugin]


@pytest.mark.parametrize("pair", pairs.sample_pairs(SIMILAR_PAIRS, SAMPLE_SIZE), ids=str)
@pytest.mark.nightly
def test_both_gates_pass_with_the_known_fault_and_fail_with_the_new_one(pair, tmp_path):
    injector = planting.FaultInjector(tmp_path)
    assert injector.is_valid_pair(*pair)
    project = pairs.Project(injector, pair.family, [pair.known], cases=400)
    assert project.unchanged_result.status == 0, pairs.format_result(project.unchanged_result)
    assert project.has_new_finding(changed := project.run_with_baseline(pair.new)), pairs.format_result(changed)
    assert (unchanged := project.run_against_base(seed=2)).status == 0, pairs.format_result(unchanged)
    assert (changed := project.run_against_base(pair.new, seed=2)).findings, pairs.format_result(changed)


@pytest.mark.parametrize("change", changes.CHANGES, ids=str)
@pytest.mark.nightly_except("*chat-drops-newest")
def test_against_fails_on_a_moved_fault_and_passes_on_a_refactor(change, tmp_path):
    result = changes.run_change(planting.FaultInjector(tmp_path), change, cases=300)
    assert change.is_expected(result), pairs.format_result(result)

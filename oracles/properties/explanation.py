"""Explain a difference by finding the host rules that, when disabled, reproduce the candidate's output."""

from collections.abc import Callable

from turncheck.oracles.models import DisabledRules, HostModel
from turncheck.strategies.model.rows import History

_MAX_DISABLED_RULES = 3


def find_missing_rules(
    host: HostModel, run: Callable[[DisabledRules], History], matches: Callable[[History], bool]
) -> DisabledRules:
    """Return the smallest set of `host` rules that must be disabled for the output of `run` to satisfy `matches`.

    Return an empty set if there is no such set of at most `_MAX_DISABLED_RULES` rules. One rule can mask another, so
    the breadth-first search continues from each rule that changes the output.
    """
    frontier: dict[DisabledRules, History] = {frozenset(): run(frozenset())}
    for _ in range(_MAX_DISABLED_RULES):
        next_frontier: dict[DisabledRules, History] = {}
        for disabled_rules, output in frontier.items():
            for name in host.rules:
                extended_rules = disabled_rules | {name}
                if (
                    name in disabled_rules
                    or extended_rules in next_frontier
                    or (new_output := run(extended_rules)) == output
                ):
                    continue
                if matches(new_output):
                    return extended_rules
                next_frontier[extended_rules] = new_output
        frontier = next_frontier
    return frozenset()

"""The verdicts of a conversation, each with the index of its script step."""

from collections.abc import Callable, Iterable

from turncheck.oracles.verdicts import Failure, Pass

LineVerdicts = list[tuple[int, Failure | Pass]]


def list_violated_rules(verdicts: Iterable[tuple[int, Failure | Pass]]) -> set[tuple[int, str]]:
    """Return (step index, rule) for each violation in `verdicts`."""
    failures = ((line, verdict) for line, verdict in verdicts if isinstance(verdict, Failure))
    return {(line, violation.rule) for line, failure in failures for violation in failure.violations}


def filter_violations(verdicts: LineVerdicts, predicate: Callable[[int, str], bool]) -> LineVerdicts:
    """Return `verdicts` with only the violations for which `predicate(step index, rule)` is True."""

    def filter_verdict(line: int, verdict: Failure | Pass) -> Failure | Pass:
        if not isinstance(verdict, Failure):
            return verdict
        remaining = [violation for violation in verdict.violations if predicate(line, violation.rule)]
        return verdict.select_violations(remaining) if remaining else Pass.OK

    return [(line, filter_verdict(line, verdict)) for line, verdict in verdicts]

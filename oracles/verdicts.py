"""Verdicts: the outcome of one case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple, TypeAlias

from turncheck.oracles.violations import Symptom, Violation, ViolationKey
from turncheck.strategies.model.rows import History, Json, Row


class Side(NamedTuple):
    """One history of a failure, which a report displays next to the input."""

    title: str
    rows: Sequence[Row]


class Evidence(NamedTuple):
    """The data that a report shows for a violation. The violation's row index refers to the last of `sides`."""

    sides: Sequence[Side] = ()
    output: Json = None
    expected: History | None = None
    #: For a live agent, the steps that led to the violation.
    step_trace: Sequence[str] = ()


Occurrence: TypeAlias = tuple[Violation, Evidence]


@dataclass(frozen=True)
class Failure:
    #: Every violation of the case, most severe first.
    violations: dict[Violation, Evidence]
    #: False if there was no output to evaluate.
    compared: bool = True
    #: False if the candidate's behavior was not exercised, as with `Pass.IDLE`.
    exercised: bool = True
    #: True if the worker process died or was killed.
    fatal: bool = False
    #: Violations that occurred in only some runs of this input.
    flaky: tuple[Violation, ...] = ()
    #: Violations that the base revision also has. A failure may have only these.
    inherited: tuple[Violation, ...] = ()
    #: For a merged failure, the violations of every request. Equal violations in two requests may affect other rows.
    occurrences: tuple[Occurrence, ...] = ()

    @cached_property
    def violations_by_key(self) -> dict[ViolationKey, Violation]:
        """A mapping from each violation key to the first violation in `self.violations` with that key."""
        violations_by_key: dict[ViolationKey, Violation] = {}
        for violation in self.violations:
            violations_by_key.setdefault(violation.key, violation)
        return violations_by_key

    @property
    def has_errors(self) -> bool:
        return any(not violation.warning for violation in self.violations)

    def list_occurrences(self) -> list[Occurrence]:
        """Return the occurrences of each violation key in `violations`."""
        occurrences = self.occurrences or self.violations.items()
        return [occurrence for occurrence in occurrences if occurrence[0].key in self.violations_by_key]

    def select_violations(self, violations: Iterable[Violation]) -> "Failure":
        return replace(self, violations={violation: self.violations[violation] for violation in violations})

    def __or__(self, other: "Failure") -> "Failure":
        """Return the union of `self` and `other`. A violation present in both retains the evidence from `self`."""
        return Failure(
            self.violations | other.violations | self.violations,
            self.compared and other.compared,
            self.exercised or other.exercised,
            self.fatal or other.fatal,
            occurrences=(*(self.occurrences or self.violations.items()), *other.list_occurrences()),
        )


class Skip(NamedTuple):
    reason: str


class Pass(Enum):
    OK = "ok"
    #: No violation, but the candidate's behavior was not exercised: for example, a trimmer changed nothing.
    IDLE = "idle"


Verdict: TypeAlias = Failure | Skip | Pass
HOST_FAILURE_SKIP = Skip("the host itself fails on this input")
FLAKY = Violation.from_rule("flaky", Symptom("wavered"), "two calls with the same arguments gave different answers")


def is_fatal(verdict: Verdict) -> bool:
    return isinstance(verdict, Failure) and verdict.fatal


def build_verdict(violations: Iterable[Violation], evidence: Evidence) -> Failure | Pass:
    evidence_by_violation = dict.fromkeys(sorted(violations, key=lambda violation: violation.warning), evidence)
    return Failure(evidence_by_violation) if evidence_by_violation else Pass.OK


def merge_verdicts(verdicts: Iterable[Failure | Pass]) -> Failure | Pass:
    """Return the union of the failures in `verdicts`, or else the last pass other than `Pass.IDLE`, or `Pass.IDLE`."""
    merged: Failure | Pass = Pass.IDLE
    for verdict in verdicts:
        if isinstance(merged, Failure):
            merged = merged | verdict if isinstance(verdict, Failure) else merged
        elif verdict is not Pass.IDLE:
            merged = verdict
    return merged

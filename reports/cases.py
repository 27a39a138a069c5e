"""A failing case, before and after reduction."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from turncheck.oracles.models import DisabledRules
from turncheck.oracles.signatures import Features, Signature
from turncheck.oracles.verdicts import Evidence, Failure
from turncheck.oracles.violations import Violation, ViolationKey
from turncheck.reports.findings import compute_finding_id
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.situations import RARE
from turncheck.strategies.shrinking import compute_complexity


class FailingCase(NamedTuple):
    case: Case
    failure: Failure
    features: Features
    #: The number of additional evaluations, for a fault that does not occur on every call.
    repeats: int = 0


@dataclass(frozen=True)
class ReducedCase:
    """A failing case, reduced to what one of its violations requires."""

    failing: FailingCase
    signature: Signature
    domain: InputDomain
    #: The id of the simplest case with this violation that it reduces to when features may be added.
    simplest_id: str = ""
    #: False if an interrupt or the shrink budget ended the reduction early.
    fully_shrunk: bool = True
    #: The host rules that explain the violation. They affect only the report.
    host_rules: DisabledRules = frozenset()

    @property
    def key(self) -> ViolationKey:
        return self.signature.key

    @property
    def violation(self) -> Violation:
        return self.failing.failure.violations_by_key[self.key]

    @property
    def evidence(self) -> Evidence:
        return self.failing.failure.violations[self.violation]

    @property
    def rare_situations(self) -> list[str]:
        """Return the sorted situations in `RARE` that the violation requires."""
        return sorted(RARE & self.failing.features & self.signature.features)

    @cached_property
    def complexity(self) -> tuple[object, ...]:
        """Return the `compute_complexity` sort key of the failing case."""
        return compute_complexity(self.failing.case, self.domain)

    @cached_property
    def id(self) -> str:
        return compute_finding_id(self.key.rule, self.failing.case)

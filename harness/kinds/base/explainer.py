"""Diagnostics that a kind adds to a failure. They never change a verdict."""

from turncheck.oracles.models import DisabledRules
from turncheck.oracles.verdicts import Evidence
from turncheck.oracles.violations import Violation
from turncheck.strategies.model.cases import Case


class Explainer:
    def find_host_rules(self, case: Case, violation: Violation, evidence: Evidence) -> DisabledRules:
        """Return the host rules that explain `violation`, or an empty set."""
        return frozenset()

    def format_summary(self, host_rules: DisabledRules) -> str:
        """Return a one-line summary of a violation that `host_rules` explains."""
        return ""

    def format_note(self, evidence: Evidence) -> str:
        """Return an additional note on `evidence` for the finding, or an empty string."""
        return ""

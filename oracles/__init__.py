"""Test oracles: host models, real hosts, row comparison, provider rules, and the reference fold and repair."""

from turncheck.oracles.models import project
from turncheck.oracles.properties.folding import fold, repair
from turncheck.oracles.providers import Request, Violation, add_profile, rule, violations

__all__ = ["Request", "Violation", "add_profile", "fold", "project", "repair", "rule", "violations"]

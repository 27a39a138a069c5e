"""Signatures, which deduplicate failures by violation key and required input features."""

from typing import NamedTuple, TypeAlias

from turncheck.oracles.violations import ViolationKey
from turncheck.strategies.model.features import COMMON_FEATURES

Features: TypeAlias = frozenset[str]
#: The alternatives that satisfy one requirement. An input must have every feature of at least one.
Requirement: TypeAlias = frozenset[Features]


class Signature(NamedTuple):
    key: ViolationKey
    requirements: frozenset[Requirement]

    def is_triggered_by(self, features: Features) -> bool:
        """Return True if `features` satisfies every requirement."""
        return all(any(alternative <= features for alternative in requirement) for requirement in self.requirements)

    def covers(self, key: ViolationKey, features: Features) -> bool:
        """Return True if `key` equals `self.key` and `features` satisfies every requirement."""
        return key == self.key and self.is_triggered_by(features)

    @property
    def features(self) -> Features:
        """The union of the features in `self.requirements`."""
        alternatives = (alternative for requirement in self.requirements for alternative in requirement)
        return frozenset[str]().union(*alternatives)

    @property
    def is_rare(self) -> bool:
        """True if a required feature is not in `COMMON_FEATURES` and does not start with `+cut` or `+fold`."""
        return any(not feature.startswith(("+cut", "+fold")) for feature in self.features - COMMON_FEATURES)

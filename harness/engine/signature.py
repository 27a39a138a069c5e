"""Building a signature from a reduced input and its failing neighbors, and converting it to and from JSON."""

from collections.abc import Iterable

from turncheck.oracles.signatures import Features, Signature
from turncheck.oracles.violations import Symptom, ViolationKey
from turncheck.reports.findings import StoredSignature
from turncheck.strategies.model.features import COMMON_FEATURES, drop_implied_features


def build_signature(key: ViolationKey, reduced: Features, neighbors: Iterable[Features] = ()) -> Signature:
    """Return a signature for `key` that requires each feature in `reduced`, or its substitute in one of `neighbors`.

    The signature therefore covers only feature sets that were observed to fail.
    """
    alternatives = {feature: {frozenset({feature})} for feature in reduced}
    for features in neighbors:
        added = features - reduced - COMMON_FEATURES
        # Inserting a row can make two rows of one role adjacent by chance.
        added = frozenset(feature for feature in added if not feature.startswith("+twice:")) or added
        for feature in reduced - features:
            alternatives[feature].add(drop_implied_features(added))
    required = frozenset(feature for feature in reduced if frozenset() not in alternatives[feature])
    requirements = (_keep_minimal_sets(alternatives[feature]) for feature in drop_implied_features(required))
    return Signature(key, frozenset(requirements))


def _keep_minimal_sets(sets: set[Features]) -> frozenset[Features]:
    return frozenset(features for features in sets if not any(other < features for other in sets))


def serialize_signature(signature: Signature) -> StoredSignature:
    requirements = sorted(
        sorted(" ".join(sorted(alternative)) for alternative in requirement) for requirement in signature.requirements
    )
    return StoredSignature(symptom=[*signature.key.symptom], needs=requirements)


def deserialize_signature(rule: str, stored: StoredSignature) -> Signature:
    requirements = frozenset(
        frozenset(frozenset(alternative.split()) for alternative in requirement) for requirement in stored.needs
    )
    return Signature(ViolationKey(rule, Symptom(*stored.symptom)), requirements)

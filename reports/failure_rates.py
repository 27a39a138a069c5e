"""The failure rate of each finding, estimated from a weighted sample of the failing cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from turncheck.oracles.signatures import Features, Signature
from turncheck.oracles.violations import ViolationKey
from turncheck.reports.clustering import Cluster

#: Enough for the two significant digits that a report shows.
_MAX_SAMPLE_SIZE = 2000


class FailureSample(NamedTuple):
    """One failing case that represents `weight` cases."""

    keys: tuple[ViolationKey, ...]
    features: Features
    weight: int = 1


def downsample_failures(samples: list[FailureSample], max_size: int = _MAX_SAMPLE_SIZE) -> list[FailureSample]:
    """Return at most `max_size` samples, by repeatedly merging pairs of `samples`.

    A merge selects one of the two with probability proportional to its weight, and assigns it the sum of both weights.
    """
    rng = Random(len(samples))
    while len(samples) > max_size:
        samples = sorted(samples, key=lambda sample: sample.weight)
        merged = []
        for lighter, heavier in zip(samples[::2], samples[1::2], strict=False):
            weight = lighter.weight + heavier.weight
            merged.append((lighter if rng.random() * weight < lighter.weight else heavier)._replace(weight=weight))
        samples = merged + samples[2 * len(merged) :]
    return samples


def estimate_failure_rates(
    clusters: Sequence[Cluster], samples: Sequence[FailureSample], case_count: int
) -> dict[str, float]:
    """Return the estimated fraction of `case_count` that fails for each of `clusters`, keyed by primary case id.

    One element of `samples` can count for more than one cluster.
    """
    signatures_by_key: defaultdict[ViolationKey, list[tuple[Signature, str]]] = defaultdict(list)
    for primary, variants in clusters:
        for member in (primary, *variants):
            signatures_by_key[member.key].append((member.signature, primary.id))
    failure_counts: Counter[str] = Counter()
    for keys, features, weight in samples:
        matched_ids = set()
        for key in keys:
            signatures = signatures_by_key[key]
            # A failed run does not shrink every variant. An uncovered case counts if only one cluster has its key.
            is_unambiguous = len({finding_id for _, finding_id in signatures}) == 1
            matched_ids |= {
                finding_id for signature, finding_id in signatures if is_unambiguous or signature.covers(key, features)
            }
        failure_counts.update(dict.fromkeys(matched_ids, weight))
    if case_count <= 1:
        return {}
    return {finding_id: round(min(1, count / case_count), 6) for finding_id, count in failure_counts.items()}

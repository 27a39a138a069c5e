"""Clustering for display: signatures that are probably one fault are shown as one finding with variants.

It is a heuristic, so it affects neither the search nor the exit status. Each variant has its own baseline entry.
"""

from collections.abc import Iterable
from typing import NamedTuple

from turncheck.oracles.properties.tampering import TAMPER_TARGETS
from turncheck.oracles.violations import RUNTIME_RULES
from turncheck.reports.cases import ReducedCase
from turncheck.strategies.model.features import COMMON_FEATURES, LARGE_INPUT_FEATURE
from turncheck.strategies.model.situations import RARE, SITUATIONS


class Cluster(NamedTuple):
    primary: ReducedCase
    variants: list[ReducedCase]


#: These rules are not about the rows of a request, so they are never a variant of another rule's fault.
_UNCLUSTERED_RULES = {*RUNTIME_RULES, "reply-mismatch"}
_FENCE_RULES = {"false-refusal", "false-accept"}
#: These rules have the same symptom for unrelated faults, so a shared simplest case is weak evidence.
_NONSPECIFIC_RULES = {"false-refusal", "crash", "hang"}


def _get_situations(reduced: ReducedCase) -> frozenset[str]:
    return (reduced.failing.features - COMMON_FEATURES - {"no-user-turn"}).intersection((*SITUATIONS, "+cut"))


def _contains_trigger(reduced: ReducedCase, member: ReducedCase) -> bool:
    """Return True if the features of `reduced` trigger `member.signature`.

    The `+odd:`, `+blank:` and `+ends-in-turn` features of `member` are treated as present in `reduced`.
    """
    positional_features = {
        feature for feature in member.failing.features if feature.startswith(("+odd:", "+blank:", "+ends-in-turn"))
    }
    return member.signature.is_triggered_by(reduced.failing.features | positional_features)


def _are_both_folds(reduced: ReducedCase, member: ReducedCase) -> bool:
    """Return True if `reduced` and `member` both have the `+fold` feature and `member.key.symptom.where` is empty.

    Removing a range can make any two rows adjacent, so inputs with different features can trigger the same fault.
    """
    return "+fold" in reduced.failing.features & member.failing.features and not member.key.symptom.where


def _share_simplest_case(reduced: ReducedCase, member: ReducedCase) -> bool:
    """Return True if `reduced` and `member` have equal `simplest_id` and their situations overlap or one has none."""
    situations, member_situations = _get_situations(reduced), _get_situations(member)
    are_disjoint = situations and member_situations and situations.isdisjoint(member_situations)
    return reduced.simplest_id == member.simplest_id and not are_disjoint


def _is_variant(reduced: ReducedCase, member: ReducedCase, reported_host_rules: frozenset[str]) -> bool:
    """Return True if the clustering heuristics assign `reduced` to the same fault as `member`."""
    rules, symptom, member_symptom = {reduced.key.rule, member.key.rule}, reduced.key.symptom, member.key.symptom
    if reduced.violation.warning != member.violation.warning or (len(rules) > 1 and rules & _UNCLUSTERED_RULES):
        return False
    if rules in ({"reply-mismatch"}, {"altered-setting"}) and symptom.where != member_symptom.where:
        return False
    if member.signature.covers(reduced.key, reduced.failing.features) or reduced.failing.case == member.failing.case:
        return True
    has_new_host_rule = not reduced.host_rules <= reported_host_rules
    if reduced.host_rules and (member.host_rules or (reported_host_rules and has_new_host_rule)):
        return not has_new_host_rule and not reduced.host_rules.isdisjoint(member.host_rules)
    has_same_key, is_specific = reduced.key == member.key, not rules & _NONSPECIFIC_RULES
    if has_same_key and is_specific and (_share_simplest_case(reduced, member) or _are_both_folds(reduced, member)):
        return True
    contains_trigger = _contains_trigger(reduced, member)
    has_same_change = len(rules) == 1 and symptom._replace(where="") == member_symptom._replace(where="")
    if has_same_change and (contains_trigger or _get_situations(reduced) == _get_situations(member)):
        return has_same_key or is_specific
    # A fault on common inputs co-occurs with every other fault, so only a rare trigger is evidence.
    is_rare = member.signature.is_rare or LARGE_INPUT_FEATURE in member.failing.features
    co_occurs = rules <= _FENCE_RULES or member.key in reduced.failing.failure.violations_by_key
    return contains_trigger and is_rare and co_occurs


def _accepts_anything(cases: Iterable[ReducedCase]) -> bool:
    """Return True if `cases` has a `false-accept` for each of `TAMPER_TARGETS` that requires only common situations."""
    keys = (reduced.key for reduced in cases if (reduced.signature.features - COMMON_FEATURES).isdisjoint(SITUATIONS))
    return {key.symptom.how for key in keys if key.rule == "false-accept"} >= TAMPER_TARGETS


def _get_sort_key(reduced: ReducedCase) -> tuple[object, ...]:
    """Return the key that orders `reduced` for selection as the primary case of a cluster.

    Cases sort later if they are not fully shrunk, contain a `RARE` situation, or have more than one host rule, in that
    order of precedence. The feature count of large inputs and `complexity` break ties.
    """
    features = reduced.failing.features
    return (
        not reduced.fully_shrunk,
        bool(RARE & features),
        len(reduced.host_rules) > 1,
        LARGE_INPUT_FEATURE in features and len(features - COMMON_FEATURES),
        reduced.complexity,
        [*reduced.failing.failure.violations_by_key].index(reduced.key),
    )


def cluster_cases(cases: Iterable[ReducedCase]) -> list[Cluster]:
    """Return the clusters of `cases`, simplest first and those that require a rare situation last."""
    clusters: list[Cluster] = []
    cases = sorted(cases, key=_get_sort_key)
    accepts_anything = _accepts_anything(cases)
    for reduced in cases:
        reported_host_rules = frozenset[str]().union(*(cluster.primary.host_rules for cluster in clusters))
        for primary, variants in clusters:
            if (accepts_anything and reduced.key.rule == primary.key.rule == "false-accept") or any(
                _is_variant(reduced, member, reported_host_rules) for member in (primary, *variants)
            ):
                variants.append(reduced)
                break
        else:
            clusters.append(Cluster(reduced, []))
    return sorted(clusters, key=lambda cluster: (bool(cluster.primary.rare_situations), cluster.primary.complexity))


def find_similar_case(reduced: ReducedCase, known_cases: Iterable[ReducedCase]) -> ReducedCase | None:
    """Return the first of `known_cases` of which `reduced` is a variant according to `_is_variant`, or None."""
    return next((known for known in known_cases if _is_variant(reduced, known, known.host_rules)), None)

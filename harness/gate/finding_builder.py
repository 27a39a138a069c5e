"""Building a finding from a reduced case."""

from collections.abc import Sequence
from dataclasses import replace

from turncheck.harness.engine.signature import build_signature, serialize_signature
from turncheck.harness.kinds.base.kind import Kind
from turncheck.oracles.violations import COMPARISON_RULES, NO_ROW, Violation, ViolationKey
from turncheck.reports.cases import FailingCase, ReducedCase
from turncheck.reports.difference import Difference
from turncheck.reports.findings import Finding, Variant
from turncheck.reports.headlines import format_comparison_headline, format_rule_headline
from turncheck.strategies.model.domain import extract_example_features
from turncheck.strategies.model.features import COMMON_FEATURES
from turncheck.strategies.model.notation import notate
from turncheck.strategies.model.situations import SITUATIONS

#: The maximum number of violation details in one finding.
_MAX_DETAIL_LINES = 4
_MAX_SUGGESTED_SITUATIONS = 3
#: Violations of these rules have no row index, and refer to every difference between two histories.
_WHOLE_HISTORY_RULES = (
    "flaky",
    "idempotent",
    "false-accept",
    "empty-history",
    "row-order",
    "stale-branch",
    "restart-stable",
)


def _is_comparison(kind: Kind, violation: Violation) -> bool:
    return kind.predicts_host_output and violation.rule in COMPARISON_RULES


def add_host_rules(kind: Kind, reduced: ReducedCase) -> ReducedCase:
    """Return `reduced` with the host rules that explain its violation. This may call the candidate."""
    host_rules = kind.explainer.find_host_rules(reduced.failing.case, reduced.violation, reduced.evidence)
    return replace(reduced, host_rules=host_rules)


def _format_headline(kind: Kind, reduced: ReducedCase, difference: Difference) -> str:
    if reduced.host_rules:
        return kind.explainer.format_summary(reduced.host_rules)
    if _is_comparison(kind, reduced.violation):
        return format_comparison_headline(reduced.violation, difference)
    profile = reduced.violation.vendor or kind.options.profile
    return format_rule_headline(reduced.violation, difference, profile, has_host=kind.has_host)


def _get_related_violations(reduced: ReducedCase) -> list[Violation]:
    """Return the violation of `reduced`, followed by the others that share its evidence."""
    evidence_by_violation = reduced.failing.failure.violations
    return [
        *dict.fromkeys(
            [
                reduced.violation,
                *(related for related in evidence_by_violation if evidence_by_violation[related] is reduced.evidence),
            ]
        )
    ]


def _build_difference(kind: Kind, reduced: ReducedCase, title: str = "input") -> Difference:
    primary_violation, sides = reduced.violation, reduced.evidence.sides
    compared = _is_comparison(kind, primary_violation) or (
        len(sides) == 2 and primary_violation.rule in ("flaky", "idempotent")
    )
    # A step trace describes a live agent's input better than its rows do.
    input_sides = (
        []
        if reduced.evidence.step_trace and len(sides) > 1
        else [(title, kind.domain.lane.parse_history(reduced.failing.case.history))]
    )
    difference = Difference([*input_sides, *sides], compared=compared)
    if compared or (sides and primary_violation.row_index == NO_ROW and primary_violation.rule in _WHOLE_HISTORY_RULES):
        difference.mark_all_differences(include_moves="row-order" not in kind.options.ignore)
    else:
        same_rule = [
            violation for violation in _get_related_violations(reduced) if violation.rule == primary_violation.rule
        ]
        if primary_violation.rule in ("orphan-result", "missing-result"):
            unpaired = [(related.row_index, related.subject) for related in same_rule]
            difference.mark_broken_pairs(unpaired, is_result=primary_violation.rule == "orphan-result")
        else:
            difference.mark_rows(
                {related.row_index for related in same_rule}, {related.source_index for related in same_rule} - {NO_ROW}
            )
    return difference


def format_summary(kind: Kind, reduced: ReducedCase) -> str:
    return _format_headline(kind, reduced, _build_difference(kind, reduced))


def build_variants(kind: Kind, primary: ReducedCase, variants: Sequence[ReducedCase]) -> list[Variant]:
    return [
        Variant(
            id=variant.id,
            rule=variant.key.rule,
            summary=format_summary(kind, variant),
            notation=notate(variant.failing.case.history, kind.domain.lane),
            input=variant.failing.case.history,
            params=variant.failing.case.params,
            signature=serialize_signature(variant.signature),
        )
        for variant in variants
        if not primary.signature.covers(variant.key, variant.failing.features)
    ]


def _suggest_workaround(kind: Kind, reduced: ReducedCase) -> list[str]:
    """Return a `--without` hint if `reduced` is a `crash` or `bad-shape` that requires a situation, else `[]`."""
    situations = (reduced.failing.features & reduced.signature.features).intersection(SITUATIONS) - COMMON_FEATURES
    if reduced.key.rule not in ("crash", "bad-shape") or not situations:
        return []
    # A server tool's item always has an id, so `item-ids` adds no information and would exclude far more inputs.
    implied_features = {name: extract_example_features(name, kind.domain.lane) for name in situations}
    required = sorted(
        name
        for name in situations
        if not any(
            name in implied_features[other_name] and other_name not in implied_features[name]
            for other_name in situations
        )
    )
    flags = " or ".join(f"--without {name}" for name in required[:_MAX_SUGGESTED_SITUATIONS])
    return [f"if it is not meant for such an input, pass {flags}"]


def build_finding(kind: Kind, reduced: ReducedCase, similar_known: ReducedCase | None = None) -> Finding:
    """Return the finding for `reduced`. `similar_known` is the baseline fault to cite as similar, or None."""
    case, primary_violation, evidence = reduced.failing.case, reduced.violation, reduced.evidence
    arguments = kind.build_arguments(case)
    is_folded = arguments[0] is not case.history
    difference = _build_difference(kind, reduced, "original" if is_folded and not kind.has_host else "input")
    headline, texts = _format_headline(kind, reduced, difference), difference.get_text_changes()
    # The table and the text changes already show the details of these rules.
    displayed_rules = (
        {"row-missing", "row-extra", "role", *(["content"] if texts else [])}
        if _is_comparison(kind, primary_violation)
        else set()
    )
    detail_lines = dict.fromkeys(
        violation.detail if violation.rule == primary_violation.rule else f"{violation.rule}: {violation.detail}"
        for violation in _get_related_violations(reduced)
        if violation.rule not in displayed_rules
    )
    details = [*detail_lines][:_MAX_DETAIL_LINES]
    details += (
        [f"it resembles {similar_known.id} of the baseline, which does not cover this form"] if similar_known else []
    )
    details += _suggest_workaround(kind, reduced)
    return Finding(
        id=reduced.id,
        rule=primary_violation.rule,
        check=kind.options.name,
        setting=replace(kind.options.setting, profile=primary_violation.vendor or kind.options.profile),
        input=arguments[0],
        params=case.params,
        original=case.history if is_folded else None,
        repeats=reduced.failing.repeats,
        signature=serialize_signature(reduced.signature),
        traits=sorted(reduced.failing.features),
        rare=reduced.rare_situations,
        fully_shrunk=reduced.fully_shrunk,
        arguments=arguments,
        story=[*evidence.step_trace],
        expected=evidence.expected,
        output=evidence.output,
        summary=headline,
        detail="\n".join(filter(None, [*details, kind.explainer.format_note(evidence)])),
        host_rules=sorted(reduced.host_rules),
        error=primary_violation.error,
        warning=primary_violation.warning,
        columns=difference.columns,
        texts=texts,
    )


def build_exact_finding(kind: Kind, failing: FailingCase, key: ViolationKey) -> Finding:
    """Return the finding for the violation `key` of an input that the user supplied, without shrinking it."""
    reduced = ReducedCase(failing, build_signature(key, failing.features), kind.domain)
    return build_finding(kind, add_host_rules(kind, reduced))

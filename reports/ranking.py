"""Rank findings for display, and describe their failure rates and required features. This affects only display."""

from collections.abc import Iterable

from turncheck.reports.findings import Finding, Repro
from turncheck.strategies.model.features import COMMON_FEATURES
from turncheck.strategies.model.situations import SITUATIONS

_MAX_ALTERNATIVES = 3


def _format_situations(alternative: str) -> str:
    return " with ".join(sorted(set(alternative.split()).intersection(SITUATIONS) - COMMON_FEATURES))


def get_required_features(finding: Repro) -> list[str]:
    """Return the situations that the input of `finding` requires, excluding `COMMON_FEATURES`."""
    requirements = finding.signature.needs if finding.signature else [[feature] for feature in finding.traits]
    # Omit a requirement that can be met without a situation.
    choices = [
        alternatives
        for requirement in requirements
        if "" not in (alternatives := sorted({*map(_format_situations, requirement)}))
    ]
    # A requirement with many alternatives is uninformative, so one is kept only if no other remains.
    selective = [alternatives for alternatives in choices if len(alternatives) <= _MAX_ALTERNATIVES] or choices[:1]
    return sorted(
        {
            " or ".join(alternatives[:_MAX_ALTERNATIVES]) + " or others" * (len(alternatives) > _MAX_ALTERNATIVES)
            for alternatives in selective
        }
    )


def rank_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Return `findings` sorted and grouped by rule, summary and `warning`.

    Warnings sort last, then findings with rare situations, then findings with required features. Ties are ordered by
    descending failure rate.
    """
    groups: dict[object, list[Finding]] = {}
    for finding in sorted(
        findings, key=lambda f: (f.warning, bool(f.rare), bool(get_required_features(f)), -(f.share or 0))
    ):
        groups.setdefault((finding.rule, finding.summary, finding.warning), []).append(finding)
    return [*groups.values()]


def format_percentage(rate: float | None) -> str:
    if not rate:
        return ""
    return "under 0.1%" if rate < 0.001 else f"{rate:.1%}" if rate < 0.0995 else f"{rate:.0%}"


def format_failure_conditions(finding: Repro) -> str:
    """Format the failure rate and required features of `finding`, omitting whichever is unknown."""
    sentences = (
        [f"Failure rate: {format_percentage(finding.share)}."] if isinstance(finding, Finding) and finding.share else []
    )
    if not finding.fully_shrunk:
        # Its input still has features that the fault does not require.
        sentences.append("Not fully shrunk: the shrink budget ran out, or the run was interrupted.")
    elif required_features := get_required_features(finding):
        sentences.append(f"Required feature{'s' * (len(required_features) > 1)}: {', '.join(required_features)}.")
    return " ".join(sentences)

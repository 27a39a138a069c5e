"""Merging the results of shards or of several runs, without duplicate findings."""

from collections.abc import Iterable

from turncheck.harness.engine.outcome import assign_exit_status
from turncheck.harness.engine.signature import deserialize_signature
from turncheck.reports import coverage
from turncheck.reports.findings import Finding, Result, RunStatistics


def _covers_finding(kept: Finding, other: Finding) -> bool:
    """Return True if `other` has the id of `kept`, or a signature of `kept` or of its variants covers `other`."""
    if kept.id == other.id or not other.signature:
        return kept.id == other.id
    key = deserialize_signature(other.rule, other.signature).key
    signatures = [deserialize_signature(variant.rule, variant.signature) for variant in kept.variants]
    signatures += [deserialize_signature(kept.rule, kept.signature)] if kept.signature else []
    return any(signature.covers(key, frozenset(other.traits)) for signature in signatures)


def _deduplicate_findings(findings: Iterable[Finding]) -> list[Finding]:
    kept: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: (bool(finding.rare), len(finding.input), len(finding.traits))):
        index = next((index for index, earlier in enumerate(kept) if _covers_finding(earlier, finding)), None)
        if index is None:
            kept.append(finding)
        else:
            new_variants = [variant for variant in finding.variants if variant not in kept[index].variants]
            kept[index] = kept[index].model_copy(update={"variants": kept[index].variants + new_variants})
    return kept


def _add_failure_rate(finding: Finding, shards: list[Result]) -> Finding:
    failure_count = sum(
        shard.cases
        * max(
            (
                shard_finding.share or 0
                for shard_finding in shard.findings + shard.warnings
                if _covers_finding(finding, shard_finding)
            ),
            default=0,
        )
        for shard in shards
    )
    return finding.model_copy(
        update={"share": round(failure_count / sum(shard.cases for shard in shards), 6) if failure_count else None}
    )


def _merge_shards(shards: list[Result]) -> Result:
    statistics = RunStatistics()
    for shard in shards:
        statistics.add_statistics(shard)
    merged_fields = {
        **dict(statistics),
        **{
            field: [
                _add_failure_rate(shard_finding, shards)
                for shard_finding in _deduplicate_findings(
                    finding for shard in shards for finding in getattr(shard, field)
                )
            ]
            for field in ("findings", "warnings", "known")
        },
        **{
            field: list(dict.fromkeys(item for shard in shards for item in getattr(shard, field)))
            for field in ("stale", "notes")
        },
        # Shards run in parallel.
        "seconds": max(shard.seconds for shard in shards),
        "unreached": sorted({name for shard in shards for name in shard.unreached}.difference(statistics.reached)),
        "coverage": coverage.merge_coverage(shard.coverage for shard in shards),
        "stop_reason": next((shard.stop_reason for shard in shards if shard.stop_reason), None),
        "interrupted": any(shard.interrupted for shard in shards),
        "error": next((shard.error for shard in shards if shard.error), None),
    }
    return assign_exit_status(shards[0].model_copy(update=merged_fields))


def merge_results(results: Iterable[Result]) -> list[Result]:
    checks: dict[str, list[Result]] = {}
    for result in results:
        if "compared" not in result.model_fields_set:
            # Reports of the first release have no `compared`.
            result = result.model_copy(update={"compared": result.cases - sum(result.skipped.values())})
        if result not in (shards := checks.setdefault(result.key, [])):
            shards.append(result)
    return [*map(_merge_shards, checks.values())]

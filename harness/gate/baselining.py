"""One check's use of a baseline: selecting its entries, replaying them, and updating them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.shrinking import Shrinker
from turncheck.harness.engine.signature import deserialize_signature, serialize_signature
from turncheck.harness.engine.triage import Triage
from turncheck.harness.gate import baseline
from turncheck.harness.gate.baseline import Baseline, BaselineEntry, SearchRecord
from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.finding_builder import add_host_rules, format_summary
from turncheck.harness.gate.orphans import is_candidate_deleted, is_orphaned_entry, load_sibling_checks
from turncheck.harness.gate.repros import is_case_in_domain
from turncheck.harness.kinds.base.kind import Kind
from turncheck.oracles.signatures import Signature
from turncheck.oracles.violations import ViolationKey
from turncheck.reports.cases import FailingCase, ReducedCase
from turncheck.reports.clustering import Cluster, find_similar_case
from turncheck.reports.text import format_count


def _replay_entry(entry: BaselineEntry, executor: CaseExecutor) -> tuple[FailingCase, ViolationKey] | None:
    """Return the failure of `entry` and its key, or None if the entry no longer has its violation."""
    expected_key = entry.signature and deserialize_signature(entry.rule, entry.signature).key
    retries = executor.limits.retries
    for is_retry in (False, True):
        case, repeats = entry.case, entry.repeats
        if is_retry:
            # An earlier entry has the same ids, which the candidate may remember.
            case = case if executor.evaluator.restart_workers() else executor.relabel_case(case)
            repeats = retries.flaky_replay_repeats if entry.rule == "flaky" else repeats
        if not (failing := executor.retry_case(case, repeats)):
            continue
        for key in failing.failure.violations_by_key:
            if key.rule == entry.rule and expected_key in (None, key):
                repeats = entry.repeats or min(repeats, retries.flaky_verify_repeats)
                return failing._replace(case=entry.case, repeats=repeats), key
    return None


def _accept_variant(kind: Kind, members: list[ReducedCase], reduced: ReducedCase) -> bool:
    """Append `reduced` to `members` and return True if it is a variant of one of them."""
    reduced = add_host_rules(kind, reduced)
    if is_variant := find_similar_case(reduced, members) is not None:
        members.append(reduced)
    return is_variant


def _report_other_failure(entry: BaselineEntry, executor: CaseExecutor, triage: Triage) -> bool:
    """Pass the failure of `entry.case`, if any, to `triage`. Return True if one of its violations is a finding."""
    if not (failing := executor.retry_case(entry.case)):
        return False
    triage.process_failures([failing])
    return any(
        reduced.key in failing.failure.violations_by_key and not reduced.violation.warning for reduced in triage.found
    )


def _find_baseline(check: Check) -> Path | None:
    """Return the path of the baseline of `check`, or of the default file if that was written for its candidate."""
    if check.against:
        # With a base, no signature suppresses a failure, so that none can hide a regression.
        return None
    if check.baseline:
        return check.root / check.baseline
    if check.name or not (path := check.root / baseline.DEFAULT_BASELINE).is_file():
        return None
    entries = baseline.load_baseline(path, missing_ok=False).entries
    return (
        path
        if any((entry.check, entry.candidate) == (check.baseline_scope, check.owner) for entry in entries)
        else None
    )


class BaselineManager:
    def __init__(self, check: Check, notes: list[str]) -> None:
        self._check, self._notes = check, notes
        self._candidate = None if check.name else check.owner
        self._path = _find_baseline(check)
        baseline_file = (
            baseline.load_baseline(self._path, missing_ok=check.update_baseline) if self._path else Baseline(entries=[])
        )
        self._records: list[SearchRecord | BaselineEntry] = [*baseline_file.searches, *baseline_file.entries]
        check_records = self._select_candidate_records(
            [record for record in self._records if record.check == check.baseline_scope]
        )
        self._entries = [record for record in check_records if isinstance(record, BaselineEntry)]
        self.seed = next((record.seed for record in check_records if isinstance(record, SearchRecord)), None)
        self._still_failing: list[tuple[BaselineEntry, ReducedCase]] = []
        #: The ids of this check's entries that no longer fail.
        self.stale_ids: list[str] = []
        configured_scopes = (
            {configured_check.baseline_scope for configured_check in load_sibling_checks(check)}
            if baseline_file.entries
            else set()
        )
        orphan_counts = Counter(
            entry.check
            for entry in baseline_file.entries
            if is_orphaned_entry(check, entry.check, entry.candidate, configured_scopes)
        )
        notes += [
            f"The baseline lists {format_count(entry_count, 'fault')} for `{scope}`, which is not this "
            f"check or a configured one. "
            "If that check was renamed or its setting changed, remove those entries or correct their `check`."
            for scope, entry_count in orphan_counts.items()
        ]

    def _select_candidate_records(
        self, records: list[SearchRecord | BaselineEntry]
    ) -> list[SearchRecord | BaselineEntry]:
        """Return the `records` of this candidate, or all `records` if none matches, as after a rename."""
        candidate_records = [record for record in records if record.candidate == self._candidate]
        if other_candidates := sorted(
            {record.candidate for record in records if record.candidate} if not candidate_records else ()
        ):
            self._notes.append(
                f"The baseline was made for {', '.join(other_candidates)}. Pass --update-baseline to add this one."
            )
        return candidate_records or records

    @property
    def known_faults(self) -> list[ReducedCase]:
        """Return the baseline's faults that still reproduce, excluding their variants."""
        primary_ids = {entry.id for entry, _ in self._still_failing if not entry.variant_of}
        return [reduced for entry, reduced in self._still_failing if entry.variant_of not in primary_ids]

    def _get_signature(self, entry: BaselineEntry, shrinker: Shrinker) -> Signature:
        # Only an update may change what an entry suppresses. Otherwise a new fault could widen it.
        if entry.signature and not self._check.update_baseline:
            return deserialize_signature(entry.rule, entry.signature)
        return shrinker.compute_signature(shrinker.best)

    def replay_entries(self, kind: Kind, executor: CaseExecutor, triage: Triage) -> None:
        """Add the signature of each entry that still fails to `triage`, and the other ids to `stale_ids`."""
        stale_entries = []
        for entry in self._entries:
            is_case_in_domain(entry.case, executor.domain, self._check.baseline or self._path)
            if not (replayed := _replay_entry(entry, executor)):
                stale_entries.append(entry)
                continue
            failing, key = replayed
            signature = self._get_signature(entry, Shrinker(executor, failing, key))
            reduced = ReducedCase(failing, signature, executor.domain, entry.id)
            self._still_failing.append((entry, add_host_rules(kind, reduced)))
            triage.add_signature(signature, is_fatal=failing.failure.fatal)
        version_1_cases = [reduced for entry, reduced in self._still_failing if not entry.signature]
        if version_1_cases and not self._check.update_baseline:
            # A version 1 entry stands for a fault and lists none of its variants.
            triage.accept_known_variant = partial(_accept_variant, kind, version_1_cases)
            self._notes.append(
                "The baseline has entries of version 1, which suppress every failure that resembles their fault. "
                "Run with --update-baseline once to make them exact."
            )
        stale_entries = [entry for entry in stale_entries if not _report_other_failure(entry, executor, triage)]
        primary_ids = {entry.id for entry in stale_entries if not entry.variant_of}
        self.stale_ids = list(dict.fromkeys(entry.id for entry in stale_entries if entry.variant_of not in primary_ids))

    def _build_entries(self, kind: Kind, clusters: Iterable[Cluster]) -> Iterator[BaselineEntry]:
        still_failing = [(reduced, entry.variant_of) for entry, reduced in self._still_failing]
        primary_ids = {reduced.id for reduced, variant_of in still_failing if not variant_of}
        cases = [(reduced, variant_of if variant_of in primary_ids else None) for reduced, variant_of in still_failing]
        for primary, variants in clusters:
            if not primary.violation.warning:
                # A new variant of an entry is listed under that entry.
                known = find_similar_case(primary, self.known_faults)
                cases.append((primary, known.id if known else None))
                cases += [(variant, (known or primary).id) for variant in variants]
        for reduced, variant_of in cases:
            yield BaselineEntry(
                id=reduced.id,
                rule=reduced.key.rule,
                check=self._check.baseline_scope,
                candidate=self._candidate,
                summary=format_summary(kind, reduced),
                variant_of=variant_of,
                signature=serialize_signature(reduced.signature),
                repeats=reduced.failing.repeats,
                input=reduced.failing.case.history,
                params=reduced.failing.case.params,
            )

    def update_file(self, kind: Kind, clusters: Iterable[Cluster], seed: int) -> None:
        check, entries = self._check, list(self._build_entries(kind, clusters))
        if self._path is None:
            return
        # A version 1 entry has no owner. It is another candidate's if this one has faults but none of the listed.
        replaces_unowned = bool(self._still_failing) or not entries

        def is_replaced(record: SearchRecord | BaselineEntry) -> bool:
            if record.check != check.baseline_scope or record.candidate == self._candidate:
                return record.check == check.baseline_scope
            return is_candidate_deleted(record.candidate, check.root) if record.candidate else replaces_unowned

        search = SearchRecord(check=check.baseline_scope, candidate=self._candidate, seed=seed)
        baseline.update_baseline_file(self._path, search, entries, is_replaced)
        fault_count = sum(not entry.variant_of for entry in entries)
        variant_suffix = (
            f", with {format_count(len(entries) - fault_count, 'variant')}" if len(entries) > fault_count else ""
        )
        self._notes.append(
            f"The baseline {check.baseline} now lists {format_count(fault_count, 'fault')} for this "
            f"check{variant_suffix}."
        )

"""Triage: each violation that no signature covers is confirmed, shrunk and given a signature."""

import time
from collections.abc import Callable, Iterable
from math import inf
from typing import Protocol

from turncheck.harness.engine.confirmation import Confirmer
from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.options import EngineOptions
from turncheck.harness.engine.outcome import StopReason
from turncheck.harness.engine.probes import Probe
from turncheck.harness.engine.shrinking import Shrinker
from turncheck.harness.engine.signature import build_signature
from turncheck.oracles.signatures import Signature
from turncheck.oracles.verdicts import FLAKY
from turncheck.oracles.violations import ViolationKey
from turncheck.reports.cases import FailingCase, ReducedCase
from turncheck.reports.findings import compute_finding_id
from turncheck.strategies.model.features import LARGE_INPUT_FEATURE
from turncheck.strategies.model.situations import RARE


class TriageListener(Protocol):
    def handle_confirmed_case(self, unshrunk: ReducedCase) -> None:
        """Handle `unshrunk`, a confirmed failure, before it is shrunk."""

    def handle_shrunk_case(self, reduced: ReducedCase) -> None:
        """Handle `reduced`, a shrunk failure with a new signature."""


class Triage:
    def __init__(self, executor: CaseExecutor, options: EngineOptions, listener: TriageListener) -> None:
        self._executor, self._options, self._listener = executor, options, listener
        self.confirmer = Confirmer(executor)
        #: One case for each signature that this run added.
        self.found: list[ReducedCase] = []
        #: The `time.monotonic()` value at which the run ends.
        self.deadline = inf
        #: If set, a reduced case for which it returns True is a known fault and no finding.
        self.accept_known_variant: Callable[[ReducedCase], bool] | None = None
        #: The reductions in progress whose failure is already verified.
        self._active_shrinkers: list[Shrinker] = []
        #: The keys in `found` that are not warnings. It is empty in an exhaustive run, which accepts its findings.
        self._error_keys: set[ViolationKey] = set()
        self._fatal_failure_count = 0

    @property
    def error_count(self) -> int:
        """Return the number of distinct violation keys that fail the run."""
        return len(self._error_keys)

    @property
    def has_failed(self) -> bool:
        return bool(self._error_keys)

    @property
    def stop_reason(self) -> StopReason | None:
        """Return the reason to end the search before its budget is exhausted, or None."""
        limits = self._executor.limits
        if self.confirmer.unconfirmed and not self.has_failed:
            return StopReason.UNCONFIRMED_FAILURE
        if len(self.found) >= limits.max_signatures or self.error_count >= limits.max_violations:
            return StopReason.VIOLATION_LIMIT
        max_fatal_failures = limits.max_fatal_failures_after_failure if self.has_failed else limits.max_fatal_failures
        if (
            self._fatal_failure_count >= max_fatal_failures
            or self.confirmer.transient_failure_count >= limits.max_transient_failures
        ):
            return StopReason.FATAL_LIMIT
        return None

    @property
    def should_stop(self) -> bool:
        return self.stop_reason is not None or time.monotonic() > self.deadline

    @property
    def has_unreported_flakiness(self) -> bool:
        """Return True if flakiness was observed, is neither reported nor inherited, and `has_failed` is False."""
        known = self._executor.known
        is_reported = self.confirmer.is_base_flaky or any(signature.key == FLAKY.key for signature in known.signatures)
        return known.flaky and not is_reported and not self.has_failed

    def add_signature(self, signature: Signature, *, is_fatal: bool) -> None:
        """Add `signature` to the known signatures and, if `is_fatal`, to those whose inputs are not evaluated."""
        known = self._executor.known
        self._executor.known = known._replace(
            signatures=(*known.signatures, signature),
            avoided=(*known.avoided, signature) if is_fatal else known.avoided,
            flaky=known.flaky or signature.key == FLAKY.key,
        )

    def list_unfinished_cases(self) -> list[ReducedCase]:
        """Return the verified failures whose reduction was aborted by an interrupt or an error."""
        return [
            self._build_unshrunk_case(shrinker)
            for shrinker in self._active_shrinkers
            if not self._executor.known.covers_violation(shrinker.key, shrinker.best.features)
        ]

    def process_failures(self, failures: Iterable[FailingCase], *, even_if_covered: bool = False) -> None:
        """Confirm, shrink and record each violation in `failures`. Skip known violations unless `even_if_covered`."""
        executor, cases = self._executor, list(failures)
        # A slow evaluator's batches are split by measured cost, so only the order of evaluation is reproducible.
        if not executor.cost.is_slow:
            cases.sort(key=lambda failing: (len(failing.failure.violations_by_key), len(failing.case.history)))
        was_stateful = executor.known.stateful
        for failing in cases:
            if failing.failure.fatal and not failing.failure.violations:
                self._avoid_inherited_failure(failing)
            for key in failing.failure.violations_by_key:
                if executor.known.should_avoid(failing.features):
                    break
                if not even_if_covered and self._should_skip(failing, key):
                    continue
                if self.should_stop:
                    return
                self._process_violation(failing, key)
                if executor.known.stateful != was_stateful:
                    self._reprocess_with_unique_ids(cases)
                    return

    def _reprocess_with_unique_ids(self, cases: list[FailingCase]) -> None:
        """Re-evaluate `cases` with unique ids, and process those that still fail."""
        if not self.should_stop:
            failures = Probe(self._executor, cases[0], None).iter_failing_cases([failing.case for failing in cases])
            self.process_failures(failing for _, failing in failures)

    def _should_skip(self, failing: FailingCase, key: ViolationKey) -> bool:
        """Return True if a signature covers `key` for `failing`, or a limit on further variants of `key` applies."""
        if self._executor.known.covers_violation(key, failing.features):
            return True
        same_key = [reduced for reduced in self.found if reduced.key == key]
        if any(not reduced.fully_shrunk for reduced in same_key):
            # Its signature is too narrow to cover other cases, and each of those would use the whole budget again.
            return True
        limits = self._executor.limits
        if not self.has_failed:
            return bool(same_key) and self._executor.cost.is_slow and not self._options.is_exhaustive
        if len(failing.case.history) <= limits.always_shrunk_length:
            return False
        if len(same_key) >= limits.max_signatures_per_violation:
            return True
        # A fault that requires a long history has many symptoms there. Any other fault occurs in a shorter one too.
        lengths = (len(reduced.failing.case.history) for reduced in self.found if not reduced.violation.warning)
        if any(limits.max_sampled_length < length <= len(failing.case.history) for length in lengths):
            return True
        triggered = [reduced for reduced in self.found if reduced.signature.is_triggered_by(failing.features)]
        # A fault that requires a large input has many symptoms, and each is expensive to shrink.
        if any(
            LARGE_INPUT_FEATURE in reduced.failing.features and reduced.key.rule == key.rule for reduced in triggered
        ):
            return True
        return bool(triggered) and len(same_key) >= limits.max_signatures_with_known_trigger

    def _avoid_inherited_failure(self, failing: FailingCase) -> None:
        """Add the signature of `failing`, a hang or crash inherited from the base, to `known.avoided`."""
        executor, key = self._executor, failing.failure.inherited[0].key
        if executor.known.should_avoid(failing.features):
            return
        self._fatal_failure_count += 1
        candidate_executor = CaseExecutor(executor.evaluator.without_base, executor.domain, is_deterministic=True)
        candidate_executor.known = executor.known
        if (retried := candidate_executor.retry_case(failing.case)) and key in retried.failure.violations_by_key:
            shrinker = Shrinker(candidate_executor, retried, key)
            shrinker.deadline = self._compute_shrink_deadline()
            signature = shrinker.compute_signature(shrinker.shrink_failure())
            executor.known = executor.known._replace(avoided=(*executor.known.avoided, signature))

    def _process_violation(self, suspect: FailingCase, key: ViolationKey) -> None:
        self._fatal_failure_count += suspect.failure.fatal
        if not (confirmed := self.confirmer.confirm_failure(suspect, key)):
            return
        failing, key = confirmed
        is_covered = self._executor.known.covers_violation(key, failing.features)
        if is_covered and key not in suspect.failure.violations_by_key:
            return
        shrinker = Shrinker(self._executor, failing, key)
        is_new_key = key not in {reduced.key for reduced in self.found} | {
            active.key for active in self._active_shrinkers
        }
        # Only the reduced input shows whether a failure is a state collision.
        is_new_finding = is_new_key and not is_covered and not self.confirmer.may_be_state_collision(failing.features)
        if is_new_finding and not self._verify_and_announce(shrinker):
            return
        shrinker.deadline = self._compute_shrink_deadline()
        self._shrink_and_record(shrinker)
        if is_new_finding:
            self._active_shrinkers.remove(shrinker)

    def _verify_and_announce(self, shrinker: Shrinker) -> bool:
        """Verify `shrinker.best` and register `shrinker` as active. Return False if the failure does not recur.

        The listener is notified of each failure of a slow evaluator, and of the run's first if it is fatal or long.
        """
        failing, key, executor = shrinker.best, shrinker.key, self._executor
        # Any other failure is shrunk in less time than a restart takes, and is verified and announced after that.
        is_slow_to_shrink = failing.failure.fatal or len(failing.case.history) > executor.limits.max_sampled_length
        is_announced = executor.cost.is_slow or (is_slow_to_shrink and not self.has_failed)
        # A fatal failure ended the worker, so its confirmation already ran in a fresh process.
        if not failing.failure.fatal:
            is_first = not self.has_failed and not self._active_shrinkers
            signature = build_signature(key, failing.features)
            if not (verified := self.confirmer.verify_failure(failing, signature, restart=is_announced and is_first)):
                return False
            shrinker.best = verified
        self._active_shrinkers.append(shrinker)
        if self.accept_known_variant:
            # Only the reduced case shows whether this failure is a finding.
            return True
        unshrunk = self._build_unshrunk_case(shrinker)
        if self._options.has_default_length and not self._options.is_exhaustive and not unshrunk.violation.warning:
            self.deadline = min(self.deadline, time.monotonic() + self._executor.limits.seconds_after_failure)
        if is_announced:
            self._listener.handle_confirmed_case(unshrunk)
        return True

    def _build_unshrunk_case(self, shrinker: Shrinker) -> ReducedCase:
        signature = build_signature(shrinker.key, shrinker.best.features)
        return ReducedCase(shrinker.best, signature, self._executor.domain, fully_shrunk=False)

    def _compute_shrink_deadline(self) -> float:
        if self._options.is_exhaustive:
            # A baseline entry that is not fully shrunk would cover almost no other input.
            return inf
        if self._options.shrink_budget:
            return time.monotonic() + self._options.shrink_budget
        return min(self.deadline, time.monotonic() + self._executor.limits.shrink_seconds)

    def _shrink_and_record(self, shrinker: Shrinker) -> None:
        executor, key = self._executor, shrinker.key
        reduced = simplest = shrinker.shrink_failure()
        if executor.known.covers_violation(key, reduced.features):
            return
        # A slow evaluator follows up each violation once, so only its baseline needs more than one reduction.
        is_thorough = self._options.is_exhaustive or not executor.cost.is_slow
        if self._options.may_add_features and (is_thorough or RARE & reduced.features):
            simplest = shrinker.find_simplest_case()
            if not simplest.failure.fatal:
                self.process_failures(shrinker.find_plausible_failures(simplest))
        simplest_id = compute_finding_id(key.rule, simplest.case)
        # The simplest case may belong to another fault, so it replaces `reduced` only if its signature covers that.
        for failing in (reduced,) if simplest is reduced else (simplest, reduced):
            if executor.known.covers_violation(key, failing.features):
                continue
            signature = shrinker.compute_signature(failing) if is_thorough else build_signature(key, failing.features)
            is_new_key = all(other.key != key for other in self.found)
            if not (verified := self.confirmer.verify_failure(failing, signature, restart=is_new_key)):
                return
            self._record_case(ReducedCase(verified, signature, executor.domain, simplest_id, not shrinker.timed_out))
            if self._options.is_exhaustive:
                # The reduced input may have violations that its original lacks, and the gate replays it as a repro.
                self.process_failures([verified])

    def _record_case(self, reduced: ReducedCase) -> None:
        self.add_signature(reduced.signature, is_fatal=reduced.failing.failure.fatal)
        if self.accept_known_variant and self.accept_known_variant(reduced):
            return
        self.found.append(reduced)
        if not reduced.violation.warning and not self._options.is_exhaustive:
            self._error_keys.add(reduced.key)
        self._listener.handle_shrunk_case(reduced)

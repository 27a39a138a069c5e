"""Confirming a failure, and classifying one that does not recur as flakiness, retained state or a transient error."""

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.oracles.activity import track_activity
from turncheck.oracles.signatures import Features, Signature
from turncheck.oracles.verdicts import FLAKY
from turncheck.oracles.violations import ViolationKey
from turncheck.reports.cases import FailingCase

#: Features whose values cannot be made unique, so a stateful candidate may remember them from an earlier case.
_NON_UNIQUE_FEATURES = frozenset(
    {"long-id", "odd-id", "renamed-id", "blank-id", "blank-text", "blank-result", "image-message", "image-result"}
)
#: The exit statuses of a worker that received SIGKILL or SIGTERM.
_KILLED_STATUSES = ("status -9", "status -15")


def _has_violation(failing: FailingCase | None, key: ViolationKey) -> bool:
    return failing is not None and key in failing.failure.violations_by_key


def _is_flaky(failing: FailingCase) -> bool:
    return FLAKY in (*failing.failure.violations, *failing.failure.inherited)


class Confirmer:
    def __init__(self, executor: CaseExecutor) -> None:
        self._executor = executor
        #: A description of each failure that did not recur and has no explanation.
        self.unconfirmed: list[str] = []
        #: The number of hangs and external kills that did not recur.
        self.transient_failure_count = 0
        self.is_base_flaky = False

    def confirm_failure(self, suspect: FailingCase, key: ViolationKey) -> tuple[FailingCase, ViolationKey] | None:
        """Evaluate `suspect` again, and return it with the key to shrink: `key`, or `FLAKY.key` if that is the cause.

        Return None if the failure does not recur, or if the base has it too.
        """
        retries, is_fatal = self._executor.limits.retries, suspect.failure.fatal
        first_repeats, *later_repeats = retries.confirm_repeats
        if is_fatal:
            first_repeats = 0
        elif self._executor.known.flaky or key == FLAKY.key:
            # A single evaluation cannot distinguish flakiness from a stable violation.
            first_repeats = first_repeats or retries.flaky_filter_repeats
        for repeats in (first_repeats, *later_repeats):
            with track_activity(f"confirming {key.rule}"):
                retried = self._executor.retry_case(suspect.case, repeats)
            if not retried:
                continue
            if _has_violation(retried, key) and key != FLAKY.key:
                return retried._replace(repeats=repeats if is_fatal else 0), key
            if _is_flaky(retried):
                self._record_flakiness(retried)
                retried = retried._replace(repeats=retries.flaky_shrink_factor * repeats)
                return (retried, FLAKY.key) if FLAKY in retried.failure.violations else None
            if key in (violation.key for violation in retried.failure.inherited):
                return None
        self._record_unconfirmed(suspect, key)
        return None

    def may_be_state_collision(self, features: Features) -> bool:
        """Return True if the candidate is stateful and `features` intersects `_NON_UNIQUE_FEATURES`."""
        return self._executor.known.stateful and bool(features & _NON_UNIQUE_FEATURES)

    def verify_failure(self, failing: FailingCase, signature: Signature, *, restart: bool) -> FailingCase | None:
        """Re-evaluate `failing` without state from earlier cases. Return the failure, or None if it does not recur.

        Unless `restart`, a failure with new ids and timestamps in the same process is sufficient.
        """
        executor, key = self._executor, signature.key
        retries = executor.limits.retries
        default_repeats = retries.flaky_verify_repeats if executor.known.flaky else retries.verify_repeats
        repeats = failing.repeats or (0 if failing.failure.fatal else default_repeats)
        with track_activity(f"verifying {key.rule}"):
            if not restart and _has_violation(self._retry_relabeled(failing, repeats), key):
                return failing
            if executor.evaluator.restart_workers():
                retried = self._retry_in_new_process(failing, key, repeats)
            else:
                retried = self._retry_relabeled(failing, repeats)
                if _has_violation(retried, key) and not executor.known.stateful:
                    return failing
        if retried and _has_violation(retried, key):
            return retried._replace(repeats=failing.repeats)
        known = executor.known
        if retried and _is_flaky(retried):
            self._record_flakiness(retried)
        elif (
            self.may_be_state_collision(signature.features)
            and len(known.avoided) < executor.limits.max_avoided_signatures
        ):
            executor.known = known._replace(avoided=(*known.avoided, signature))
        else:
            self._record_unconfirmed(failing, key)
        return None

    def _retry_relabeled(self, failing: FailingCase, repeats: int) -> FailingCase | None:
        return self._executor.retry_case(self._executor.relabel_case(failing.case), repeats, keep_ids=True)

    def _retry_in_new_process(self, failing: FailingCase, key: ViolationKey, repeats: int) -> FailingCase | None:
        executor = self._executor
        retried = executor.retry_case(failing.case, repeats, keep_ids=True)
        if repeats or failing.failure.fatal or _has_violation(retried, key):
            return retried
        # A single pass does not distinguish a flaky candidate from a stateful one.
        repeated = executor.retry_case(failing.case, executor.limits.retries.flaky_filter_repeats, keep_ids=True)
        return retried if _has_violation(repeated, key) else repeated

    def _record_flakiness(self, failing: FailingCase) -> None:
        self._executor.known = self._executor.known._replace(flaky=True)
        self.is_base_flaky |= FLAKY in failing.failure.inherited

    def _record_unconfirmed(self, failing: FailingCase, key: ViolationKey) -> None:
        known = self._executor.known
        if key.rule == "hang" or key.symptom.how.endswith(_KILLED_STATUSES):
            self.transient_failure_count += 1
        elif not known.stateful and not failing.failure.fatal:
            self._executor.known = known._replace(stateful=True)
        elif not known.flaky:
            self.unconfirmed.append(f"{key.rule}: {failing.failure.violations_by_key[key].detail}")

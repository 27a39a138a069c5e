"""Evaluating individual cases, in the mode that the candidate's known behavior requires."""

import time
from collections.abc import Hashable, Sequence

from turncheck.harness.engine.cost import CostEstimate
from turncheck.harness.engine.evaluator import Evaluator
from turncheck.harness.engine.known_faults import KnownFaults
from turncheck.harness.engine.limits import Limits, select_limits
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.signatures import Features
from turncheck.oracles.verdicts import Failure, Verdict, is_fatal
from turncheck.oracles.violations import ViolationKey
from turncheck.reports.cases import FailingCase
from turncheck.strategies.model import numbering
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.domain import InputDomain


class CaseExecutor:
    """An evaluator together with the state that all phases of a run share."""

    def __init__(
        self, evaluator: Evaluator, domain: InputDomain | None = None, *, is_deterministic: bool = False
    ) -> None:
        """Store `evaluator`. `domain` bounds shrinking, and defaults to the evaluator's."""
        self.evaluator = evaluator
        self.domain = domain or evaluator.domain
        self.cost = CostEstimate(is_declared_slow=evaluator.is_slow, is_deterministic=is_deterministic)
        self.known = KnownFaults()
        #: The violation keys of short cases that were probed, by a hash of the case and its execution options.
        self.probe_cache: dict[Hashable, frozenset[ViolationKey]] = {}

    @property
    def limits(self) -> Limits:
        return select_limits(is_slow=self.cost.is_slow)

    def extract_features(self, case: Case) -> Features:
        return self.domain.extract_case_features(self.domain.lane.parse_history(case.history), case)

    def relabel_case(self, case: Case) -> Case:
        """Return a copy of `case` with ids and timestamps that are unique in this run."""
        return next(numbering.renumber_uniquely(Batch.from_cases([case]), self.domain.lane))

    def evaluate_cases(self, cases: Sequence[Case], execution: ExecutionOptions) -> list[Verdict]:
        """Return the verdicts of `cases`, and update the cost estimate."""
        start_time = time.monotonic()
        verdicts = self.evaluator.submit_batch(Batch.from_cases(cases), execution)()
        if not any(map(is_fatal, verdicts)):
            self.cost.record_request(time.monotonic() - start_time, len(cases) * (1 + execution.repeat_count))
        return verdicts

    def evaluate_case(self, case: Case, repeats: int = 0, *, keep_ids: bool = False) -> Verdict:
        """Return the verdict of `case`, evaluated once and up to `repeats` more times.

        A stateful candidate receives unique ids unless `keep_ids` is True.
        """
        retries = self.limits.retries
        execution = ExecutionOptions(unique_ids=self.known.stateful and not keep_ids)
        if repeats := min(repeats, retries.max_repeated_entries // max(1, len(case.history))):
            deadline = time.time() + retries.max_repeat_seconds
            if verdicts := self.evaluate_cases([case], execution._replace(repeat_count=repeats, deadline=deadline)):
                return verdicts[0]
        return self.evaluate_cases([case], execution)[0]

    def retry_case(self, case: Case, repeats: int = 0, *, keep_ids: bool = False) -> FailingCase | None:
        """Evaluate `case` as `evaluate_case` does, and return None unless it fails."""
        verdict = self.evaluate_case(case, repeats, keep_ids=keep_ids)
        if not isinstance(verdict, Failure):
            return None
        return FailingCase(case, verdict, self.extract_features(case), repeats)

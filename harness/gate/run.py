"""The wiring of one check, from loading its candidate to its result. The CLI, pytest and `fuzz` all call it."""

import gc
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.options import EngineOptions
from turncheck.harness.engine.outcome import MIN_COMPARED_RATIO, StopReason, assign_exit_status
from turncheck.harness.engine.search import Search
from turncheck.harness.engine.triage import Triage
from turncheck.harness.gate.against import BaseComparingEvaluator, open_evaluator
from turncheck.harness.gate.base import build_base_check
from turncheck.harness.gate.baselining import BaselineManager
from turncheck.harness.gate.building import run_build
from turncheck.harness.gate.check_files import validate_check_outputs
from turncheck.harness.gate.checks import Check, resolve_check
from turncheck.harness.gate.finding_builder import build_finding
from turncheck.harness.gate.finding_collector import FindingCollector
from turncheck.harness.gate.project_inputs import add_project_inputs
from turncheck.harness.gate.repros import ReproStore
from turncheck.harness.gate.search_workers import create_batch_runner, open_runner_pool
from turncheck.harness.gate.source.coverage import CoverageCollector
from turncheck.harness.kinds.base.kind import CHANGE_REQUIREMENT
from turncheck.harness.kinds.options import get_candidate_label
from turncheck.harness.mock_server.request_log import truncate_log
from turncheck.harness.workers.watchdog import keep_watchdog_alive
from turncheck.oracles.activity import track_activity
from turncheck.reports.effects import count_refused_tools
from turncheck.reports.events import CheckFinished, Event, Listener, Progress
from turncheck.reports.findings import Finding, Result, RunStatistics
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.situations import resolve_situation_names

_PROGRESS_SECONDS = 1.0
#: The number of initial batches that a batch observer receives. They contain the shortest histories.
_OBSERVED_BATCH_COUNT = 6
#: An observed batch is generated again, outside the search's budget, so only one batch in this many is observed.
_OBSERVATION_INTERVAL = 16
#: A search allocates many small acyclic lists, for which the default threshold collects far too often.
_GC_THRESHOLD = 50_000
#: If this fraction of at least this many cases fails, the adapter is a more likely cause than the plugin.
_WRONG_SHAPE_FAILURE_RATE, _WRONG_SHAPE_MIN_CASES = 0.9, 20


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. `result` contains the findings up to that point."""

    def __init__(self, result: Result) -> None:
        self.result = result


def generate_seed() -> int:
    """Return the environment variable TURNCHECK_SEED if it is set, otherwise a random seed."""
    if not (text := os.environ.get("TURNCHECK_SEED")):
        return secrets.randbelow(10**9)
    if not text.isdecimal():
        raise TurncheckError(f"TURNCHECK_SEED={text!r} is not a non-negative integer")
    return int(text)


def ignore_event(event: object) -> None:
    return


def prepare_check(check: Check) -> Check:
    """Validate `check`, run its build command, and return the resolved check."""
    validate_check_outputs([check])
    check = resolve_check(check)
    if check.build and not check.built:
        run_build(check.build, check.root)
    return replace(check, built=True)


def _add_reached_situations(result: Result) -> None:
    """Move each situation that a finding of `result` has from `result.unreached` to `result.reached`."""
    features: set[str] = set()
    for finding in result.findings + result.warnings + result.known:
        features.update(finding.traits)
        for signature in filter(None, (finding.signature, *(variant.signature for variant in finding.variants))):
            features.update(*(alternative.split() for requirement in signature.needs for alternative in requirement))
    result.reached = sorted({*result.reached, *features.intersection(result.unreached)})
    result.unreached = [name for name in result.unreached if name not in features]


class Run:
    """One running check. Its inputs come from `run_search`, or are passed to `evaluate_cases`."""

    def __init__(
        self, check: Check, stack: ExitStack, listener: Listener = ignore_event, *, real: bool = False
    ) -> None:
        """Load the candidate of `check`.

        If `real`, inputs are recorded conversations and the domain is unrestricted.
        """
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_GC_THRESHOLD)
        stack.enter_context(keep_watchdog_alive())
        check = prepare_check(check)
        self.repros = ReproStore(check)
        if check.log:
            truncate_log(check.root / check.log)
        self._stack, self._listener = stack, listener
        self._notes: list[str] = []
        self._baseline = BaselineManager(check, self._notes)
        self._seed = next(seed for seed in (check.seed, self._baseline.seed, generate_seed()) if seed is not None)
        self._base = build_base_check(check, stack, self._notes)
        check = check if real else add_project_inputs(check, self._base, self._notes)
        self._coverage = CoverageCollector(check, stack) if check.coverage else None
        self.check = check = self._coverage.check if self._coverage else check
        self.evaluator = open_evaluator(check, self._base, stack)
        self.kind = self.evaluator.kind

        has_user_inputs = real or check.strategy is not None
        self.domain = self.kind.domain.remove_restrictions() if has_user_inputs else self.kind.domain
        self._excluded_situations = self.domain.find_removed_situations(resolve_situation_names(check.without))
        self._options = options = EngineOptions(
            budget=check.budget,
            cases=check.cases,
            shrink_budget=check.shrink_budget,
            shard=check.shard,
            case_timeout=check.timeout,
            is_exhaustive=check.update_baseline,
            may_add_features=not has_user_inputs,
            has_real_inputs=real,
        )
        self._executor = CaseExecutor(self.evaluator, self.domain, is_deterministic=options.is_deterministic)
        self._collector = FindingCollector(self.kind, self.repros, self._baseline, self._emit_finding_event)
        self._triage = Triage(self._executor, options, self._collector)
        self._runner = create_batch_runner(check, self._executor)
        self._search = Search(self._executor, self._triage, self._runner, options)
        self._start_time = time.monotonic()
        self._added_findings: list[Finding] = []
        self._error: TurncheckError | None = None

    def _emit_progress(self) -> None:
        fraction_done = self._search.fraction_done or None
        self._listener(Progress(self.get_partial_result(), self._collector.finding_count, fraction_done))

    def _emit_finding_event(self, event: Event) -> None:
        self._listener(event)
        self._emit_progress()

    def evaluate_cases(self, cases: Iterable[Case], *, counted: bool = False) -> RunStatistics:
        """Evaluate `cases`, process their failures and return their statistics.

        If `counted`, add these to the totals.
        """
        return self._search.evaluate_cases(cases, is_counted=counted)

    def replay_saved(self) -> None:
        """Evaluate the baseline's entries and the saved repros. Set `_error` if the candidate skips a repro."""
        with track_activity("replaying saved failures"):
            self._baseline.replay_entries(self.kind, self._executor, self._triage)
            for path, repro in self.repros.load_repros(self.domain).items():
                if skipped := self.evaluate_cases([repro.case]).skipped:
                    self._error = TurncheckError(
                        f"the candidate now skips the saved repro {path} ({min(skipped)})",
                        "delete that file if the candidate is right to skip it",
                    )

    def run_search(self, observe_batch: Callable[[Batch], object] | None = None) -> None:
        """Run the search.

        `observe_batch` receives each batch with an index below `_OBSERVED_BATCH_COUNT`, then one in
        `_OBSERVATION_INTERVAL` (for a slow candidate, one per `_PROGRESS_SECONDS`), and the last batch.
        """
        # The other runners load and prepare in the meantime.
        pool = open_runner_pool(self._runner, self.kind, self.check, self._base, self._stack)
        with track_activity("preparing the search"):
            self.kind.prepare_search()
        progress_time, request = time.monotonic(), None
        # The requests that called a tool which has accepted no call. Only those are repeated on a base.
        requests, refusal_count = [], 0
        for request_index, request in enumerate(self._search.iter_requests(pool, self._seed)):
            if self._base and refusal_count != (refusal_count := self._count_refused_calls()):
                requests.append(request)
            if is_due := time.monotonic() - progress_time > _PROGRESS_SECONDS:
                progress_time = time.monotonic()
                self._emit_progress()
            is_sampled = is_due if self._executor.cost.is_slow else request_index % _OBSERVATION_INTERVAL == 1
            if observe_batch and (is_sampled or request.batch_index < _OBSERVED_BATCH_COUNT):
                observe_batch(self._runner.build_batch(request))
        if observe_batch and request:
            observe_batch(self._runner.build_batch(request))
        if isinstance(self.evaluator, BaseComparingEvaluator) and not self._triage.has_failed:
            with track_activity("calling the base's tools"):
                self.evaluator.check_tools(self._search.effects, map(self._runner.build_batch, requests))

    def _count_refused_calls(self) -> int:
        return sum(count_refused_tools(self._search.effects).values())

    @property
    def broken_rules(self) -> set[str]:
        """Return the rule ids of all known signatures, from this run or from the baseline."""
        return {signature.key.rule for signature in self._executor.known.signatures}

    def add_finding(self, finding: Finding) -> None:
        """Add `finding`, which has no input to shrink, to the result."""
        self._added_findings.append(finding)

    def add_note(self, text: str) -> None:
        self._notes.append(text)

    def get_partial_result(self) -> Result:
        """Return a `Result` with the current counters and no findings. `seconds` includes replaying and shrinking."""
        statistics = self._search.statistics
        statistics.seconds = round(time.monotonic() - self._start_time, 4)
        situations = frozenset() if self._options.has_real_inputs else self.domain.situations
        return self.check.build_result(
            judged_by=self.kind.oracle_description,
            rules_off=self.kind.inactive_rules,
            against=get_candidate_label(self.check.against) if self._base else None,
            seed=self._seed,
            unreached=sorted(situations.difference(statistics.reached)),
            excluded=sorted(self._excluded_situations),
            **dict(statistics),
        )

    def _iter_notes(self, result: Result, stop_reason: StopReason | None) -> Iterator[str]:
        findings = result.findings
        if stop_reason and findings:
            yield "Interrupted." if result.interrupted else f"The search stopped early: {stop_reason.value}."
        if unconfirmed := self._triage.confirmer.unconfirmed:
            yield f"This failure did not recur in a fresh process: {unconfirmed[0]}"
        if self._executor.known.stateful:
            yield "The candidate remembers earlier calls, so each case was given unique ids and timestamps."
        is_default_pass = self._options.has_default_length and not findings and not stop_reason
        if is_default_pass and 0 < result.compared < self._executor.limits.min_cases:
            yield f"Warning: only {result.compared:,} cases were compared, too few to trust. Pass a longer --budget."
        unskipped_count = result.cases - result.skipped.total()
        if (
            self.kind.is_function
            and unskipped_count >= _WRONG_SHAPE_MIN_CASES
            and result.failed >= _WRONG_SHAPE_FAILURE_RATE * unskipped_count
            and findings
            and not findings[0].host_rules
        ):
            yield (
                "Nearly every case fails, so the adapter probably has the wrong shape. It should be:\n"
                f"  {self.kind.expected_signature}"
            )

    def _assign_status(self, result: Result, stop_reason: StopReason | None) -> Result:
        requirement = self.kind.exercise_requirement
        if requirement is CHANGE_REQUIREMENT and (self.check.allow_unchanged or self.check.lossless):
            requirement = None
        min_ratio = 0 if self._options.has_real_inputs else MIN_COMPARED_RATIO
        return assign_exit_status(result, requirement, stop_reason, min_compared_ratio=min_ratio)

    def _update_baseline(self, result: Result, stop_reason: StopReason | None) -> Result:
        """Write the baseline and return `result` with its findings as known, unless the run is inconclusive."""
        accepted = {"known": result.known + result.findings, "findings": [], "stale": [], "notes": []}
        updated = self._assign_status(result.model_copy(update=accepted), stop_reason)
        if updated.error:
            self._notes.append(f"The baseline was not written for this check: {updated.error}")
            return result
        self._baseline.update_file(self.kind, self._collector.clusters, self._seed)
        return updated

    def build_result(self, error: TurncheckError | None = None, *, interrupted: bool = False) -> Result:
        """Return the final result, including `error` and `interrupted`.

        Call no worker, since the workers may have exited.
        """
        triage, result = self._triage, self.get_partial_result()
        findings = self._collector.build_findings(
            triage.list_unfinished_cases(), self._search.failure_samples, result.cases
        )
        result.findings = [finding for finding in findings if not finding.warning] + self._added_findings
        result.warnings = [finding for finding in findings if finding.warning]
        if not error and not interrupted:
            result.known = [build_finding(self.kind, reduced) for reduced in self._baseline.known_faults]
        _add_reached_situations(result)
        coverage_error = self._coverage.add_to_result(result) if self._coverage else None
        error = error or self._error or coverage_error
        result.stale, result.error, result.interrupted = (
            self._baseline.stale_ids,
            str(error) if error else None,
            interrupted,
        )
        stop_reason = StopReason.INTERRUPTED if interrupted else triage.stop_reason
        if not stop_reason and triage.has_unreported_flakiness:
            stop_reason = StopReason.UNCONFIRMED_FAILURE
        result.stop_reason = stop_reason.value if stop_reason else None
        result.notes = [*self._iter_notes(result, stop_reason)]
        if self.check.update_baseline:
            result = self._update_baseline(result, stop_reason)
        result.notes += [*self.kind.notes, *self._notes, *self.repros.notes]
        return self._assign_status(result, stop_reason)


def _run_gate(run: Run) -> None:
    run.replay_saved()
    run.run_search()


def run_check(
    check: Check, listener: Listener = ignore_event, work: Callable[[Run], None] = _run_gate, *, real: bool = False
) -> Result:
    """Call `work` on a `Run` of `check` and return the result. Raise `TurncheckError` only during initialization."""
    with ExitStack() as stack:
        run = Run(check, stack, listener, real=real)
        try:
            work(run)
            result = run.build_result()
        except KeyboardInterrupt:
            raise Interrupted(run.build_result(interrupted=True)) from None
        except TurncheckError as error:
            result = run.build_result(error)
    listener(CheckFinished(result))
    return result

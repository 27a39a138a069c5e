"""The engine against a fake evaluator and a fake clock: no kind, no worker process and no waiting."""

from collections import Counter
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from turncheck import notate, parse
from turncheck.harness.engine import executor, probes, search, shrinking, triage
from turncheck.harness.engine.batch_runner import BatchRunner
from turncheck.harness.engine.limits import DEFAULT_LIMITS, SLOW_LIMITS
from turncheck.harness.engine.options import EngineOptions
from turncheck.harness.engine.outcome import StopReason
from turncheck.harness.engine.runner_pool import RunnerPool
from turncheck.oracles.verdicts import FLAKY, Evidence, Failure, Pass
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain

DOMAIN = InputDomain(get_lane("messages"), batch_size=64)
LONG_CASE = Case(parse("U [M] U [Ca Cb] Oa Ob [M] B U [R M] N U [Cc] Oc [M] U"))


def fail(*rules, fatal=False):
    return Failure({Violation.from_rule(rule, Symptom("fake"), rule): Evidence() for rule in rules}, fatal=fatal)


def fail_on_roles(*roles, rule="content", fatal=False):
    def evaluate(history):
        return fail(rule, fatal=fatal) if set(roles) <= {message["role"] for message in history} else Pass.OK

    return evaluate


class FakeEvaluator:
    """Calls `evaluate` on each history, and advances `now` by `case_seconds` for each call."""

    domain, min_search_size = DOMAIN, 1

    def __init__(self, evaluate, case_seconds=0.001, is_slow=False, on_restart=lambda: None):
        self._evaluate, self._case_seconds, self._on_restart = evaluate, case_seconds, on_restart
        self.is_slow, self.without_base = is_slow, self
        self.now = self.evaluation_count = self.restart_count = self.fatal_count = 0

    def _evaluate_case(self, case, repeat_count):
        self.evaluation_count += 1 + repeat_count
        self.now += self._case_seconds * (1 + repeat_count)
        first, *repeats = (self._evaluate(case.history) for _ in range(1 + repeat_count))
        return first if all(repeat == first for repeat in repeats) else Failure({FLAKY: Evidence()})

    def submit_batch(self, batch, execution):
        def collect_verdicts():
            verdicts = []
            for index in range(len(batch)):
                verdicts.append(self._evaluate_case(batch.get_case(index), execution.repeat_count))
                if getattr(verdicts[-1], "fatal", False):
                    self.fatal_count += 1
                    break
            return verdicts

        return collect_verdicts

    def restart_workers(self):
        self.restart_count += 1
        self._on_restart()
        return True

    def pop_effects(self):
        return Counter()


class Engine:
    """The engine's parts, wired as the gate wires them. It records the evaluation count at each event."""

    def __init__(self, monkeypatch, evaluator, **options):
        clock = SimpleNamespace(monotonic=lambda: evaluator.now, time=lambda: evaluator.now)
        for module in (executor, probes, search, shrinking, triage):
            monkeypatch.setattr(module, "time", clock)
        options = EngineOptions(**options)
        self.evaluator, self.confirmed_at, self.shrunk_at = evaluator, [], []
        self.executor = executor.CaseExecutor(evaluator, is_deterministic=options.is_deterministic)
        self.triage = triage.Triage(self.executor, options, self)
        self._runner = BatchRunner(self.executor, partial(BatchGenerator, DOMAIN))
        self.search = search.Search(self.executor, self.triage, self._runner, options)

    def handle_confirmed_case(self, unshrunk):
        self.confirmed_at.append(self.evaluator.evaluation_count)

    def handle_shrunk_case(self, reduced):
        self.shrunk_at.append(self.evaluator.evaluation_count)

    def run_search(self, runner_count=1):
        list(self.search.iter_requests(RunnerPool([self._runner], runner_count), seed=1))
        return self

    @property
    def findings(self):
        return [(reduced.key.rule, notate(reduced.failing.case.history)) for reduced in self.triage.found]


@pytest.fixture
def create_engine(monkeypatch):
    return partial(Engine, monkeypatch)


def test_sound_candidate_gets_exactly_the_requested_cases(create_engine):
    engine = create_engine(FakeEvaluator(lambda history: Pass.OK), cases=100).run_search()
    assert (engine.findings, engine.search.statistics.compared, engine.evaluator.evaluation_count) == ([], 100, 100)


def test_a_slow_search_does_not_enlarge_its_requests_when_other_runners_finish_first(create_engine):
    evaluator, batch_sizes = FakeEvaluator(lambda history: Pass.OK, case_seconds=0, is_slow=True), []
    submit_batch = evaluator.submit_batch

    def submit_uneven_batch(batch, execution):
        # The search waits for one request in four. The other three are ready by then.
        batch_sizes.append(len(batch))
        evaluator.now += 4 * (len(batch_sizes) % 4 == 1)
        return submit_batch(batch, execution)

    evaluator.submit_batch = submit_uneven_batch
    create_engine(evaluator, cases=60).run_search()
    assert set(batch_sizes) == {1}


def test_each_violation_of_one_input_is_shrunk_separately(create_engine):
    def evaluate(history):
        rules = {"content": "bashExecution", "row-extra": "custom"}
        violated = [rule for rule, role in rules.items() if any(message["role"] == role for message in history)]
        return fail(*violated) if violated else Pass.OK

    engine = create_engine(FakeEvaluator(evaluate), may_add_features=False)
    engine.search.evaluate_cases([LONG_CASE])
    assert engine.findings == [("content", "U B"), ("row-extra", "U N")]


def test_exhaustive_run_covers_a_violation_that_only_the_reduced_input_has(create_engine):
    def evaluate(history):
        if not any(message["role"] == "bashExecution" for message in history):
            return Pass.OK
        return fail("content", "row-extra") if len(history) == 2 else fail("content")

    engine = create_engine(FakeEvaluator(evaluate), may_add_features=False, is_exhaustive=True)
    engine.search.evaluate_cases([LONG_CASE])
    assert engine.findings == [("content", "U B"), ("row-extra", "U B")]


def test_covered_failure_is_not_shrunk_again(create_engine):
    engine = create_engine(FakeEvaluator(fail_on_roles("bashExecution")))
    engine.search.evaluate_cases([Case(parse("U B"))])
    evaluation_count = engine.evaluator.evaluation_count
    engine.search.evaluate_cases([LONG_CASE])
    assert engine.evaluator.evaluation_count == evaluation_count + 1


@pytest.mark.parametrize("is_slow", [False, True])
def test_findings_do_not_depend_on_speed_or_queue_depth(create_engine, is_slow):
    outcomes = []
    for case_seconds, queue_depth in ((0.0001, 1), (0.02, 2), (0.2, 4)):
        evaluator = FakeEvaluator(fail_on_roles("custom", "bashExecution"), case_seconds, is_slow)
        engine = create_engine(evaluator, cases=300).run_search(queue_depth)
        outcomes.append((engine.findings, engine.search.statistics.failed))
    assert outcomes[0][0]
    assert outcomes == [outcomes[0]] * 3


def test_slow_evaluator_confirms_with_two_evaluations_and_shrinks_with_few(create_engine):
    engine = create_engine(FakeEvaluator(fail_on_roles("custom", "bashExecution"), 1, is_slow=True))
    engine.search.evaluate_cases([LONG_CASE])
    assert (engine.findings, engine.confirmed_at) == ([("content", "U B N")], [3])
    assert (engine.shrunk_at[0] <= 30, engine.evaluator.restart_count) == (True, 2)


@pytest.mark.parametrize(("is_declared", "max_evaluations"), [(True, 2), (False, 40)])
def test_slow_search_follows_up_its_first_failure_at_once(create_engine, is_declared, max_evaluations):
    failing_calls = []

    def evaluate(history):
        verdict = fail_on_roles("custom")(history)
        failing_calls.extend([engine.evaluator.evaluation_count] * (verdict is not Pass.OK))
        return verdict

    engine = create_engine(FakeEvaluator(evaluate, 1, is_declared))
    engine.run_search()
    assert engine.confirmed_at[0] - failing_calls[0] <= max_evaluations
    assert engine.evaluator.now - engine.confirmed_at[0] <= SLOW_LIMITS.seconds_after_failure + 2


def test_default_slow_run_ends_a_minute_after_its_first_failure_however_many_follow(create_engine):
    engine = create_engine(FakeEvaluator(lambda history: fail(*map(str, range(len(history)))), 2, is_slow=True))
    engine.run_search()
    assert len(engine.findings) > 1
    assert engine.evaluator.now - 2 * engine.confirmed_at[0] <= SLOW_LIMITS.seconds_after_failure + 8


def test_shrink_budget_keeps_the_smallest_case_so_far(create_engine):
    engine = create_engine(FakeEvaluator(fail_on_roles("bashExecution"), 1, is_slow=True), shrink_budget=2)
    engine.search.evaluate_cases([LONG_CASE, Case(parse("U [M] B"))])
    (reduced,) = engine.triage.found
    assert (reduced.fully_shrunk, 2 < len(reduced.failing.case.history) < len(LONG_CASE.history)) == (False, True)


def test_baseline_update_ignores_the_shrink_budget(create_engine):
    evaluator = FakeEvaluator(fail_on_roles("bashExecution"), 1, is_slow=True)
    engine = create_engine(evaluator, shrink_budget=2, is_exhaustive=True)
    engine.search.evaluate_cases([LONG_CASE])
    assert {reduced.fully_shrunk for reduced in engine.triage.found} == {True}


@pytest.mark.parametrize(("is_slow", "search_count"), [(False, 8), (True, 5)])
def test_baseline_update_of_a_slow_candidate_runs_fewer_searches(create_engine, is_slow, search_count):
    evaluator = FakeEvaluator(lambda history: Pass.OK, is_slow=is_slow)
    assert (
        create_engine(evaluator, cases=16, is_exhaustive=True).run_search().search.statistics.cases == 16 * search_count
    )


@pytest.mark.parametrize(("interrupt_at", "expected_count"), [(2, 0), (8, 1)])
def test_interrupt_keeps_only_a_verified_failure(create_engine, interrupt_at, expected_count):
    calls = count(1)

    def evaluate(history):
        if next(calls) == interrupt_at:
            raise KeyboardInterrupt
        return fail_on_roles("bashExecution")(history)

    engine = create_engine(FakeEvaluator(evaluate, 1, is_slow=True))
    with pytest.raises(KeyboardInterrupt):
        engine.search.evaluate_cases([LONG_CASE], is_counted=True)
    lengths = [len(unfinished.failing.case.history) for unfinished in engine.triage.list_unfinished_cases()]
    assert (len(lengths), engine.search.statistics.cases) == (expected_count, 1)
    assert all(length < len(LONG_CASE.history) for length in lengths)


@pytest.mark.parametrize("is_slow", [False, True])
def test_failure_that_needs_earlier_calls_is_never_announced(create_engine, is_slow):
    calls = []

    def evaluate(history):
        calls.append(history)
        return fail("content") if len(calls) > 40 else Pass.OK

    engine = create_engine(FakeEvaluator(evaluate, is_slow=is_slow, on_restart=calls.clear), cases=300).run_search()
    assert (engine.confirmed_at, engine.findings) == ([], [])
    assert engine.triage.stop_reason is StopReason.UNCONFIRMED_FAILURE or engine.triage.has_unreported_flakiness


@pytest.mark.parametrize("is_slow", [False, True])
def test_intermittent_failure_is_reported_as_flaky(create_engine, is_slow):
    calls = count()

    def evaluate(history):
        verdict = fail_on_roles("bashExecution")(history)
        return verdict if verdict is not Pass.OK and next(calls) % 3 == 0 else Pass.OK

    engine = create_engine(FakeEvaluator(evaluate, is_slow=is_slow))
    engine.search.evaluate_cases([Case(parse("U [M] B U"))])
    assert [rule for rule, _ in engine.findings] == ["flaky"]


def test_inputs_of_a_known_crash_are_not_run_again(create_engine):
    engine = create_engine(FakeEvaluator(fail_on_roles("toolResult", rule="crash", fatal=True)), cases=200)
    statistics = engine.run_search().search.statistics
    assert (engine.findings, statistics.cases + statistics.avoided) == ([("crash", "U Oa")], 200)
    assert engine.evaluator.fatal_count < statistics.avoided / 2


@pytest.mark.parametrize(("violation_count", "expected_fraction"), [(19, 1), (20, 0.5)])
def test_many_violations_halve_a_default_search(create_engine, violation_count, expected_fraction):
    failure = fail(*map(str, range(violation_count)))
    engine = create_engine(FakeEvaluator(lambda history: failure, case_seconds=0.01)).run_search()
    expected_seconds = expected_fraction * DEFAULT_LIMITS.search_seconds
    assert engine.search.statistics.seconds == pytest.approx(expected_seconds, abs=0.2)


def test_search_stops_at_the_violation_limit(create_engine):
    failure = fail(*map(str, range(DEFAULT_LIMITS.max_violations + 5)))
    engine = create_engine(FakeEvaluator(lambda history: failure), cases=100).run_search()
    assert (engine.triage.stop_reason, len(engine.findings)) == (
        StopReason.VIOLATION_LIMIT,
        DEFAULT_LIMITS.max_violations,
    )


def test_long_inputs_are_shrunk_once_and_do_not_hide_a_fault_of_short_inputs(create_engine):
    def evaluate(history):
        if len(history) >= 40:
            return fail("lost-prompt" if len(history) % 2 else "lost-result")
        return fail_on_roles("bashExecution")(history)

    engine = create_engine(FakeEvaluator(evaluate), cases=1000).run_search()
    lengths = [len(reduced.failing.case.history) for reduced in engine.triage.found]
    assert len([length for length in lengths if length >= 40]) == 1
    assert ("content", "U B") in engine.findings


def test_each_runner_gets_both_enumerated_and_random_batches():
    batch_indexes = [], []
    runners = [
        SimpleNamespace(is_ready=lambda: True, submit_request=lambda request, seen=seen: seen.append(request) or list)
        for seen in batch_indexes
    ]
    pool = RunnerPool(runners, queue_depth=2)
    for batch_index in range(8):
        if not pool.has_capacity():
            pool.collect_result()
        pool.submit_request(batch_index)
    assert batch_indexes == ([0, 1, 4, 5], [2, 3, 6, 7])

"""Adapts a kind to the engine's `Evaluator` protocol, and adds the runtime violations that apply to every kind."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace

from turncheck.harness.kinds import get_kind_class
from turncheck.harness.kinds.base.kind import Kind
from turncheck.harness.kinds.base.runtime_violations import build_crash_failure, build_runtime_failure
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.jobs import ExecutionOptions, Reply
from turncheck.oracles.activity import track_activity
from turncheck.oracles.masking import mask_message
from turncheck.oracles.verdicts import FLAKY, Evidence, Failure, Pass, Side, Skip, Verdict, is_fatal
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model import numbering
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.domain import InputDomain

_MUTATED = Violation.from_rule(
    "mutated-input", Symptom("changed"), "the call modified its arguments; copy a value before changing it"
)
#: To detect flakiness, a search repeats one case in this many. It starts past the first cases, which are trivial.
_REPEAT_INTERVAL, _FIRST_REPEATED_INDEX = 64, 7
#: A skip reason is a counter key in reports.
_MAX_SKIP_REASON_LENGTH = 120


def open_kind(options: KindOptions, stack: ExitStack) -> Kind:
    """Return the kind for `options` after its workers have loaded. Closing `stack` stops them.

    The kind receives only the fields of `options` that its `options_class` declares.
    """
    kind_class = get_kind_class(options.kind).select_implementation(options)
    declared = {field.name: getattr(options, field.name) for field in fields(kind_class.options_class)}
    with track_activity(f"loading {options.label}"):
        kind = kind_class(kind_class.options_class(**declared), stack)
        kind.candidate.wait_until_ready()
    tools = tuple(name for name in options.tools if name not in kind.candidate_tools)
    kind.domain = replace(kind.domain, tools=tools, notices=tuple(options.notices), samples=options.samples)
    return kind


def _prepend_violation(violation: Violation, evidence: Evidence, verdict: Verdict) -> Failure:
    """Return a failure with the runtime `violation` first, followed by the violations of `verdict`."""
    failure = Failure({violation: evidence}, compared=not isinstance(verdict, Skip), exercised=verdict is Pass.OK)
    return failure | verdict if isinstance(verdict, Failure) else failure


class KindEvaluator:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    @property
    def domain(self) -> InputDomain:
        return self.kind.domain

    @property
    def is_slow(self) -> bool:
        return self.kind.is_slow

    @property
    def min_search_size(self) -> int:
        return self.kind.min_search_size

    @property
    def without_base(self) -> "KindEvaluator":
        return self

    def prepare_runner(self) -> None:
        self.kind.prepare_runner()

    def restart_workers(self) -> bool:
        return self.kind.restart_candidate()

    def pop_effects(self) -> Counter[str]:
        effects = self.kind.effects.copy()
        self.kind.effects.clear()
        return effects

    def evaluate_cases(self, cases: Sequence[Case], execution: ExecutionOptions = ExecutionOptions()) -> list[Verdict]:  # noqa: B008
        return self.submit_batch(Batch.from_cases(cases), execution)()

    def _renumber_batch(self, batch: Batch) -> Batch:
        return Batch.from_cases(numbering.renumber_uniquely(batch, self.domain.lane))

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], list[Verdict]]:
        size, batch = len(batch), self._renumber_batch(batch) if execution.unique_ids else batch
        repeated_indexes = [*range(size)] * execution.repeat_count
        if execution.repeat_sample and size:
            repeated_indexes += range(min(_FIRST_REPEATED_INDEX, size - 1), size, _REPEAT_INTERVAL)
        wait_for_trial = self.kind.submit_batch(batch.select_cases([*range(size), *repeated_indexes]), execution)

        def collect_verdicts() -> list[Verdict]:
            reply, evaluate = wait_for_trial()
            outputs = reply.outputs
            verdicts = [self._evaluate_output(reply, evaluate, index) for index in range(min(size, len(outputs)))]
            for repeat_index, index in zip(range(size, len(outputs)), repeated_indexes, strict=False):
                if outputs[repeat_index] != outputs[index]:
                    repeat = self._evaluate_output(reply, evaluate, repeat_index)
                    verdicts[index] = self._merge_repeated_verdicts(
                        verdicts[index], repeat, reply, (index, repeat_index)
                    )
            return [*map(self._drop_ignored_rules, verdicts)] if self.kind.options.ignore else verdicts

        return collect_verdicts

    def _evaluate_output(self, reply: Reply, evaluate: Callable[[int], Verdict], index: int) -> Verdict:
        output = reply.outputs[index]
        if type(output) is dict:
            if "fatal" in output or ("error" in output and not self.kind.may_throw):
                return build_crash_failure(output)
            if isinstance(value := output.get("value"), dict) and value.keys() == {"skip"}:
                return Skip(str(value["skip"])[:_MAX_SKIP_REASON_LENGTH])
        try:
            verdict = evaluate(index)
        except ShapeError as error:
            detail = f"{error}\nthe right shape is {self.kind.expected_signature}"
            verdict = build_runtime_failure("bad-shape", Symptom("returned", "", mask_message(str(error))), detail)
        return _prepend_violation(_MUTATED, Evidence(), verdict) if index in reply.mutated else verdict

    def _merge_repeated_verdicts(
        self, first: Verdict, second: Verdict, reply: Reply, output_indexes: tuple[int, int]
    ) -> Verdict:
        """Return the merged verdict of `first` and `second`, two evaluations of one input.

        If their output keys differ, the result has `FLAKY` and only the violations common to both.
        """
        if is_fatal(second):
            return second
        output_keys = [self.kind.get_output_key(reply, index) for index in output_indexes]
        if output_keys[0] == output_keys[1]:
            return first
        sides = [
            Side(title, [*map(self.kind.parse_entry, reply.get_entries(reply.outputs[index]))])
            for title, index, output_key in zip(("one answer", "another"), output_indexes, output_keys, strict=True)
            if isinstance(output_key, tuple)
        ]
        first_failure, second_failure = (
            verdict if isinstance(verdict, Failure) else Failure({}) for verdict in (first, second)
        )
        stable = first_failure.select_violations(
            violation
            for violation in first_failure.violations
            if violation.key in second_failure.violations_by_key or violation == FLAKY
        )
        observed = dict.fromkeys([*first_failure.flaky, *first_failure.violations, *second_failure.violations])
        return replace(_prepend_violation(FLAKY, Evidence(sides), stable), flaky=tuple(observed))

    def _drop_ignored_rules(self, verdict: Verdict) -> Verdict:
        if not isinstance(verdict, Failure):
            return verdict
        remaining = verdict.select_violations(
            violation for violation in verdict.violations if violation.rule not in self.kind.options.ignore
        )
        if remaining.violations:
            return remaining
        if not verdict.compared:
            return Skip(f"the candidate breaks the ignored rule {next(iter(verdict.violations)).rule}")
        return Pass.OK if verdict.exercised else Pass.IDLE

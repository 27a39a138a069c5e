"""Evaluating against a base: a violation is new unless the base has it on the same row of the same input."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

from turncheck.harness.engine.limits import select_limits
from turncheck.harness.gate.inheritance import subtract_base_failure
from turncheck.harness.kinds.base.kind import Kind
from turncheck.harness.kinds.evaluator import KindEvaluator, open_kind
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.verdicts import FLAKY, Failure, Verdict
from turncheck.reports.effects import count_refused_tools
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.cases import Batch, Case

#: A tool that accepts none of this many calls in the base is assumed to accept none there.
_MAX_BASE_TOOL_CALLS = 40


class BaseComparingEvaluator(KindEvaluator):
    def __init__(self, kind: Kind, base: Kind) -> None:
        super().__init__(kind)
        self._base = KindEvaluator(base)

    @property
    def without_base(self) -> KindEvaluator:
        return KindEvaluator(self.kind)

    def prepare_runner(self) -> None:
        super().prepare_runner()
        self._base.prepare_runner()

    def restart_workers(self) -> bool:
        return super().restart_workers() & self._base.restart_workers()

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], list[Verdict]]:
        if execution.unique_ids:
            # Rows are matched by their markers and ids, so both revisions must get the same ones.
            batch, execution = self._renumber_batch(batch), execution._replace(unique_ids=False)
        wait_for_verdicts = super().submit_batch(batch, execution)
        retries = select_limits(is_slow=self.is_slow).retries
        flaky_repeats = max(retries.flaky_base_repeats, retries.flaky_base_factor * execution.repeat_count)

        def collect_verdicts() -> list[Verdict]:
            verdicts = wait_for_verdicts()
            failures = {index: verdict for index, verdict in enumerate(verdicts) if isinstance(verdict, Failure)}
            for is_flaky, repeats in ((False, execution.repeat_count), (True, flaky_repeats)):
                indexes = [index for index, failure in failures.items() if (FLAKY in failure.violations) == is_flaky]
                base_execution = execution._replace(repeat_sample=False, deadline=None, repeat_count=repeats)
                cases = [*map(batch.get_case, indexes)]
                base_verdicts = self._evaluate_base(cases, base_execution)
                for index, case, base_verdict in zip(indexes, cases, base_verdicts, strict=True):
                    if isinstance(base_verdict, Failure):
                        input_rows = self.domain.lane.parse_history(case.history)
                        verdicts[index] = subtract_base_failure(failures[index], base_verdict, input_rows)
            return verdicts

        return collect_verdicts

    def check_tools(self, effects: Mapping[str, int], batches: Iterable[Batch]) -> None:
        """Raise `TurncheckError` if a tool accepted no call in `effects` but accepts one in the base on `batches`."""
        if not (call_counts := count_refused_tools(effects)):
            return
        self._base.kind.fold_triggers = self.kind.fold_triggers
        self._base.kind.prepare_search()
        base_effects = self._base.kind.effects
        for case in (batch.get_case(index) for batch in batches for index in range(len(batch))):
            self._evaluate_base([case], ExecutionOptions(may_share_state=True))
            for tool, call_count in call_counts.items():
                if base_effects[f"accepted {tool}"]:
                    raise TurncheckError(
                        f"the tool {tool} accepted none of {call_count:,} calls, and the base accepts such calls",
                        f"fix the tool, or pass --leave-alone {tool} if it now needs other arguments",
                    )
            if all(base_effects[f"tool {tool}"] >= _MAX_BASE_TOOL_CALLS for tool in call_counts):
                return

    def _evaluate_base(self, cases: list[Case], execution: ExecutionOptions) -> list[Verdict]:
        """Return the base's verdict for each of `cases`, resuming after a case that terminates the worker."""
        verdicts: list[Verdict] = []
        while len(verdicts) < len(cases):
            verdicts += self._base.evaluate_cases(cases[len(verdicts) :], execution)
        return verdicts


def open_evaluator(options: KindOptions, base_options: KindOptions | None, stack: ExitStack) -> KindEvaluator:
    kind = open_kind(options, stack)
    if base_options is None:
        return KindEvaluator(kind)
    try:
        return BaseComparingEvaluator(kind, open_kind(base_options, stack))
    except TurncheckError as error:
        raise TurncheckError(
            f"the base does not run: {error.cause}", "if it needs a build, pass --build COMMAND"
        ) from None

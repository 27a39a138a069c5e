"""The repair kind: the candidate repairs the output of the reference fold, and properties check the result."""

from collections.abc import Callable
from contextlib import ExitStack

from turncheck.harness.kinds.base.kind import RowCache, Trial, get_entry_indexes
from turncheck.harness.kinds.base.profile_kind import ProfileKind
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.jobs import ExecutionOptions, Job
from turncheck.oracles.properties import folding
from turncheck.oracles.properties.integrity import find_broken_pairs
from turncheck.oracles.properties.model_context import ModelContext
from turncheck.oracles.properties.repair_checks import find_disallowed_edits
from turncheck.oracles.properties.row_matching import get_comparison_key
from turncheck.oracles.verdicts import Evidence, Pass, Side, Verdict, build_verdict
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.case_params import FoldParams
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.rows import History, Json

# A repair matches each folded entry to the original by content, which is ambiguous in these situations.
_AMBIGUOUS_SITUATIONS = frozenset({"blank-text", "empty-turn", "reused-id", "image-message"})


class Repair(ProfileKind):
    expected_signature = "(folded, original) -> the repaired history"

    @classmethod
    def get_default_profile(cls, lane: Lane) -> str | None:
        return "responses-run-order" if lane.is_flat else None

    def __init__(self, options: KindOptions, stack: ExitStack) -> None:
        super().__init__(
            options,
            stack,
            FoldParams(),
            without=_AMBIGUOUS_SITUATIONS,
            is_valid_case=self._is_repairable,
            batch_size=256,
        )
        self.candidate = self._open_candidate()

    def _fold_history(self, case: Case) -> History:
        assert case.params is not None
        return folding.fold_rows(
            case.history, self.parse_rows(case.history), case.params["folds"], case.params["carrier"], self.lane
        )

    def _is_repairable(self, case: Case) -> bool:
        """Return True if the rows of `case.history` are distinct and the reference repair has no violation.

        Some `folds` violate a rule that no repair may fix, for example by separating an item from its required
        reasoning. With two equal entries, a repair cannot determine which one was retained.
        """
        original = self.parse_rows(case.history)
        if len({*map(get_comparison_key, original)}) < len(original):
            return False
        repaired = self._fold_history(case)
        if self.lane.is_flat:
            repaired = folding.repair_rows(repaired, case.history, original)
        rows = self.parse_rows(repaired)
        return bool(rows) and not self.profile.find_violations(self._build_request(rows, original))

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        cases = [batch.get_case(case_index) for case_index in range(len(batch))]
        folded = [self._fold_history(case) for case in cases]
        combined_batch = Batch.from_cases([*map(Case, folded), *cases])
        columns = [{"lists": combined_batch.histories[: len(cases)]}, {"lists": combined_batch.histories[len(cases) :]}]
        pending = self.candidate.submit_job(
            Job(combined_batch.pool, columns, len(cases), execution, self.lane.history_key)
        )

        def collect_trial() -> Trial:
            reply = pending()
            rows = RowCache(reply, self.lane.parse_entry)

            def evaluate_case(case_index: int) -> Verdict:
                output_indexes = get_entry_indexes(reply.outputs[case_index])
                folded_indexes, original_indexes = (
                    combined_batch.histories[case_index],
                    combined_batch.histories[len(cases) + case_index],
                )
                before, original, after = (
                    rows.get_rows(folded_indexes),
                    rows.get_rows(original_indexes),
                    rows.get_rows(output_indexes),
                )
                violations = self.profile.find_violations(self._build_request(after, original))
                if output_indexes != folded_indexes:
                    position_by_entry = {entry_index: position for position, entry_index in enumerate(original_indexes)}
                    original_positions = [position_by_entry.get(entry_index) for entry_index in folded_indexes]
                    orphaned_reasoning = (
                        folding.find_orphaned_reasoning(original, set(original_positions), by_turn=False)
                        if self.lane.is_flat
                        else set()
                    )
                    violations += find_broken_pairs(before, after, self.lane, self.lane)
                    violations += find_disallowed_edits(
                        before,
                        after,
                        {
                            position
                            for position, origin in enumerate(original_positions)
                            if origin in orphaned_reasoning
                        },
                        lambda first, second: (
                            self.lane.is_flat
                            and folding.has_order_conflict(
                                original, original_positions[first], original_positions[second]
                            )
                        ),
                        lambda alternative_rows: (
                            not self.profile.find_violations(self._build_request(alternative_rows, original))
                        ),
                    )
                    violations += self.content_rules.find_violations(ModelContext(before), ModelContext(after))
                else:
                    self.content_rules.record_unchanged_request()
                if not violations:
                    return Pass.OK
                sides = [Side("folded", before), Side("candidate", after)]
                return build_verdict(violations, Evidence(sides, reply.get_entries(output_indexes)))

            return reply, evaluate_case

        return collect_trial

    def build_arguments(self, case: Case) -> list[Json]:
        return [self._fold_history(case), case.history]

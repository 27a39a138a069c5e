"""The rewrite kind: a candidate that trims, folds or converts a valid history must return a valid history."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import partial
from itertools import islice, pairwise

from turncheck.harness.conversation.content_rules import Omissions, build_model_context
from turncheck.harness.conversation.request_checks import ParsedRequest
from turncheck.harness.kinds.base.kind import CHANGE_REQUIREMENT, RowCache, Trial, get_entry_indexes
from turncheck.harness.kinds.base.profile_kind import ProfileKind
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.jobs import ExecutionOptions, Job, Reply
from turncheck.oracles.properties.model_context import ModelContext
from turncheck.oracles.properties.row_matching import get_comparison_key
from turncheck.oracles.verdicts import Evidence, Failure, Pass, Side, Verdict, build_verdict, merge_verdicts
from turncheck.oracles.violations import Symptom, Violation
from turncheck.reports import effects
from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model.case_params import CutParams
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.requests import build_request_body, find_extra_tool_names
from turncheck.strategies.model.rows import Entry, Json, Row
from turncheck.strategies.model.settings import get_lane_family, parse_settings, strip_settings

#: In a search, `prefix-stable` is checked on one case in this many, in a batch that exceeds the size below.
_PREFIX_SAMPLE_INTERVAL, _MAX_UNSAMPLED_BATCH_SIZE = 16, 64


class Rewrite(ProfileKind):
    expected_signature = (
        '(history, {"keep": N, "folds": [[start, end], ...], "request": {...}}) -> a list of entries, or a body'
    )
    setting_options = ("to", "from_profile", "damaged", "lossless", "allow_loss")
    opt_in_rules = ("idempotent", "prefix-stable")
    default_lane = "messages"
    exercise_requirement = CHANGE_REQUIREMENT
    draws_settings = True

    def __init__(self, options: KindOptions, stack: ExitStack) -> None:
        super().__init__(options, stack, CutParams(uncut_probability=0.6 if options.lossless else 0))
        self.candidate = self._open_candidate()
        self._enables_followups = not {*self.opt_in_rules}.isdisjoint(options.enable)

    def _find_nonstandard_tool_calls(self, batch: Batch) -> dict[int, Row]:
        """Return the rows of `batch` for which `find_extra_tool_names` is non-empty, keyed by pool index."""
        rows_by_index = {}
        for entry_index in set().union(*batch.histories):
            # The evaluator reports entries that cannot be parsed.
            with suppress(ShapeError):
                if find_extra_tool_names(rows := self.parse_rows([batch.pool[entry_index]])):
                    rows_by_index[entry_index] = rows[0]
        return rows_by_index

    def _build_params_column(self, batch: Batch) -> Entry:
        """Return the job column for `batch.params`, with each distinct request stored once under `shared`."""
        if not get_lane_family(self.domain.lane):
            return {"values": batch.params}
        calls = self._find_nonstandard_tool_calls(batch)
        requests = [
            self.get_request_settings(
                params, [calls[entry_index] for entry_index in calls.keys() & history] if calls else ()
            )
            for history, params in zip(batch.histories, batch.params, strict=True)
        ]
        shared = {id(request): request for request in requests}
        index_by_identity = {identity: index for index, identity in enumerate(shared)}
        return {
            "values": [*map(strip_settings, batch.params)],
            "key": "request",
            "shared": [*shared.values()],
            "picks": [index_by_identity[id(request)] for request in requests],
        }

    def _submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], tuple[Reply, dict[int, Entry]]]:
        """Submit `batch` and return a function that waits for the result.

        The result is the reply, with each returned body replaced by its history, and the other fields of those bodies
        by case index.
        """
        columns = [{"lists": batch.histories}, self._build_params_column(batch)]
        pending = self.candidate.submit_job(
            Job(batch.pool, columns, len(batch), execution, self.lane.history_key, rest=True)
        )

        def collect_reply() -> tuple[Reply, dict[int, Entry]]:
            reply, returned_settings = pending(), {}
            for case_index, output in enumerate(reply.outputs):
                if type(output) is dict and "list" in output:
                    reply.outputs[case_index] = output["list"]
                    # An object that contains only the history specifies no settings.
                    if len(rest := reply.get_entry(output["rest"])) > 1:
                        returned_settings[case_index] = rest
            return reply, returned_settings

        return collect_reply

    def _resolve_request_bodies(
        self, params: Entry | None, returned_settings: Entry | None
    ) -> tuple[Entry | None, Entry | None]:
        """Return (output settings, input settings) for a case with `params` whose output has `returned_settings`."""
        input_body = self.get_request_settings(params) if get_lane_family(self.domain.lane) else None
        if returned_settings or not self.converts:
            return returned_settings or input_body, input_body
        return build_request_body(
            self.lane, parse_settings(params).convert_between_lanes(self.domain.lane, self.lane)
        ), input_body

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        pending = self._submit_batch(batch, execution)

        def collect_trial() -> Trial:
            reply, returned_settings = pending()
            inputs = RowCache(reply, lambda entry: self.parse_rows([entry])[0])
            outputs = RowCache(reply, self.lane.parse_entry) if self.converts else inputs
            followup_checks = self._run_followup_checks(batch, reply, inputs, execution)

            def evaluate_case(case_index: int) -> Verdict:
                output_indexes = get_entry_indexes(reply.outputs[case_index])
                is_unchanged = output_indexes == batch.histories[case_index] and case_index not in returned_settings
                if is_unchanged and not self.changes_rules and case_index not in followup_checks:
                    self.content_rules.record_unchanged_request()
                    return Pass.IDLE
                before, after = inputs.get_rows(batch.histories[case_index]), outputs.get_rows(output_indexes)
                params = batch.params[case_index] or {}
                body, input_body = self._resolve_request_bodies(params, returned_settings.get(case_index))
                # A plain list has no system prompt field, so the system prompt counts as unchanged.
                input_context = build_model_context(
                    self.domain.lane, before, input_body if case_index in returned_settings else None
                )
                output_context = build_model_context(self.lane, after, returned_settings.get(case_index))
                reference = ParsedRequest(self.domain.lane, before, input_body, input_context)
                request = ParsedRequest(self.lane, after, body, output_context)
                omissions = Omissions(params.get("folds", ()), max(0, len(before) - params.get("keep", len(before))))
                violations = self.checker.check_request(reference, request, omissions)
                self.effects[effects.MASKED] += reference.has_masked
                # An invalid output usually breaks the cache too, which would be a second finding for one fault.
                has_followups = case_index in followup_checks and (self._enables_followups or not violations)
                verdicts = [*followup_checks[case_index](output_context)] if has_followups else []
                if violations:
                    verdicts.insert(
                        0,
                        build_verdict(
                            violations, Evidence([Side("candidate", after)], reply.get_entries(output_indexes))
                        ),
                    )
                if (
                    self.changes_rules
                    or len(before) != len(after)
                    or [*map(get_comparison_key, before)] != [*map(get_comparison_key, after)]
                ):
                    verdicts.append(Pass.OK)
                return merge_verdicts(verdicts) if verdicts else Pass.IDLE

            return reply, evaluate_case

        return collect_trial

    def _run_followup_checks(
        self, batch: Batch, reply: Reply, inputs: RowCache, execution: ExecutionOptions
    ) -> dict[int, Callable[[ModelContext], Iterator[Failure | Pass]]]:
        """Run the `idempotent` and `prefix-stable` calls for `batch`, and return an evaluator function per case index.

        Each function takes the context of the case's output in `reply`. `prefix-stable` runs up to two previous
        requests.
        """
        followups: list[tuple[int, str, Case]] = []
        is_sampled = execution.repeat_sample and len(batch) > _MAX_UNSAMPLED_BATCH_SIZE
        step = _PREFIX_SAMPLE_INTERVAL if is_sampled and not self._enables_followups else 1
        for case_index in range(0, len(reply.outputs), step):
            output = reply.outputs[case_index]
            history, params = batch.get_case(case_index)
            if params and isinstance(output, list) and output:
                if "idempotent" in self.options.enable:
                    followups.append(
                        (case_index, "idempotent", Case(reply.get_entries(output), {**params, "folds": []}))
                    )
                ends = self._iter_previous_request_ends(inputs.get_rows(batch.histories[case_index]), params)
                for end in islice(ends, 1 if self.prefix_rule.is_strict else 2):
                    earlier_case = Case(history[:end], {**params, "keep": params["keep"] - len(history) + end})
                    followups.append((case_index, "prefix-stable", earlier_case))
        if not followups:
            return {}
        followup_reply, bodies = self._submit_batch(
            Batch.from_cases(case for _, _, case in followups), execution._replace(deadline=None)
        )()
        rows = RowCache(followup_reply, self.lane.parse_entry)
        followups_by_case: dict[int, list[tuple[str, int]]] = {}
        for index, (case_index, rule, _) in enumerate(followups[: len(followup_reply.outputs)]):
            if isinstance(followup_reply.outputs[index], list):
                followups_by_case.setdefault(case_index, []).append((rule, index))

        def evaluate_followups(case_index: int, first_context: ModelContext) -> Iterator[Failure | Pass]:
            contexts = [first_context]
            for rule, index in followups_by_case[case_index]:
                # A malformed second output is reported when that input is generated as a case itself.
                with suppress(ShapeError):
                    followup_context = build_model_context(
                        self.lane, rows.get_rows(followup_reply.outputs[index]), bodies.get(index)
                    )
                    if rule == "prefix-stable":
                        contexts.insert(0, followup_context)
                    elif followup_context.rows != first_context.rows:
                        detail = "a second call on the output, with the same keep and no folds, changes it"
                        sides = [Side("once", first_context.rows), Side("twice", followup_context.rows)]
                        yield build_verdict([Violation.from_rule(rule, Symptom("changed"), detail)], Evidence(sides))
            input_rows = inputs.get_rows(batch.histories[case_index])
            yield from self.prefix_rule.check_pairs(pairwise(contexts), input_rows, may_fold=False)[-1:]

        return {case_index: partial(evaluate_followups, case_index) for case_index in followups_by_case}

    def _iter_previous_request_ends(self, rows: Sequence[Row], params: Json) -> Iterator[int]:
        """Return the end indexes, descending, of earlier requests in `rows` that include all ranges in `params`."""
        min_end = max([1, len(rows) - params["keep"] + 1, *(end for _, end in params["folds"])])
        ends = (
            end for end in range(len(rows) - 1, min_end - 1, -1) if rows[end].role == "assistant" != rows[end - 1].role
        )
        return (end for end in ends if self.domain.contains_rows(rows[:end]))

    def build_arguments(self, case: Case) -> list[Json]:
        if not get_lane_family(self.domain.lane):
            return [case.history, case.params]
        request = self.get_request_settings(case.params, self.parse_rows(case.history))
        return [case.history, {**strip_settings(case.params), "request": deepcopy(request)}]

"""Evaluates one conversation with an extension. Some rules need further conversations, which it runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from turncheck.harness.conversation.content_rules import ContentRules, build_model_context
from turncheck.harness.conversation.prefix_rule import PrefixRule
from turncheck.harness.conversation.request_checks import RequestChecker
from turncheck.harness.conversation.summary_rule import find_empty_summary
from turncheck.harness.conversation.tool_call_stats import ToolCallStats
from turncheck.harness.conversation.tool_definitions import is_excluded
from turncheck.harness.kinds.extension.compactions import UNAFFECTED_RULES, remove_compactions
from turncheck.harness.kinds.extension.conversations import Conversation
from turncheck.harness.kinds.extension.driver import SessionDriver, SessionJob
from turncheck.harness.kinds.extension.full_context import build_full_case
from turncheck.harness.kinds.extension.line_verdicts import LineVerdicts, filter_violations, list_violated_rules
from turncheck.harness.kinds.extension.options import ExtensionOptions
from turncheck.harness.kinds.extension.requests import Comparison, Rules
from turncheck.harness.kinds.extension.state_rules import StateRules
from turncheck.harness.kinds.extension.step_traces import StepTracer
from turncheck.harness.mock_server.request_log import RequestLog
from turncheck.oracles.verdicts import (
    HOST_FAILURE_SKIP,
    Evidence,
    Failure,
    Pass,
    Side,
    Skip,
    Verdict,
    build_verdict,
    merge_verdicts,
)
from turncheck.reports import effects
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.rows import Entry
from turncheck.strategies.model.turns import pad_history
from turncheck.strategies.scripts.scheduled_steps import SUMMARY_FAULTS, FailSummaries
from turncheck.strategies.scripts.script import Script
from turncheck.strategies.scripts.step import Step


class ExpandedCase(NamedTuple):
    case: Case
    steps: list[Step]
    job: SessionJob


class ConversationEvaluator:
    def __init__(
        self,
        options: ExtensionOptions,
        driver: SessionDriver,
        control_driver: SessionDriver,
        checker: RequestChecker,
        effect_counts: Counter[str],
        log: RequestLog | None,
    ) -> None:
        """Evaluate the conversations of `driver` with `checker`, whose content rules count in `effect_counts` too."""
        self._options, self._driver, self._control_driver = options, driver, control_driver
        self._host, self._effects, self._log = control_driver.host, effect_counts, log
        self._tool_stats = ToolCallStats(effect_counts)
        hoists = self._host.name.adapter.hoists_system_messages
        self._rules = Rules(checker, PrefixRule(options, effect_counts), self._host.title, hoists)
        content = ContentRules(options, driver.lane, driver.lane, checker.profile, Counter())
        self._uncounted_rules = self._rules._replace(
            checker=checker._replace(content=content), prefix=PrefixRule(options, Counter())
        )

    def expand_case(self, case: Case, *, reuses_modules: bool = False) -> ExpandedCase:
        script = Script.from_case(Case(pad_history(case.history, self._options.pad), case.params))
        steps = self._driver.expand_script(script)
        job = self._driver.build_script_job(script, steps, case.params)
        return ExpandedCase(case, steps, job._replace(reuses_modules=reuses_modules))

    def _record_activity(self, run: Conversation) -> dict[int, str]:
        """Update the effects and the request log from `run`. Return the names of accepted tools by step index."""
        for name, run_count in run.counts.items():
            category, _, item_name = name.partition(" ")
            if category == "handler" or not is_excluded(item_name, self._options.leave_alone):
                self._effects[name] += run_count
        self._effects[effects.AUXILIARY] += sum(request.role == "side" for request in run.requests)
        if self._log:
            for request in run.requests:
                self._log.append_request(
                    request.lane.name, run.records.build_body(request), model=self._host.model["id"]
                )
        return {
            line: call["tool"]
            for line, call in run.iter_extension_calls()
            if self._tool_stats.record_call(call["tool"], call["result"], is_error=bool(call.get("isError")))
        }

    def _compare_runs(self, rules: Rules, case: ExpandedCase, run: Conversation, control: Conversation) -> Comparison:
        return Comparison(rules, run, control, self._host.messages.parse_history(case.case.history), case.job.usage)

    def _recheck_run(self, case: ExpandedCase, run: Conversation, steps: Sequence[Entry]) -> set[tuple[int, str]]:
        """Return (step index, rule) for each violation of `run` against a control run of `steps`. Count no effect."""
        control_run = self._control_driver.submit_jobs([case.job._replace(steps=steps, is_control=True)])()[0]
        comparison = control_run and self._compare_runs(self._uncounted_rules, case, run, control_run)
        return list_violated_rules(comparison.iter_verdicts() if comparison else ())

    def _drop_uncompacted_violations(
        self, case: ExpandedCase, run: Conversation, verdicts: LineVerdicts
    ) -> LineVerdicts:
        """Return `verdicts` without the violations that the uncompacted history has too.

        The extension's compaction may keep an invalid row that the host's compaction removes in the control run.
        """
        if all(rule in UNAFFECTED_RULES for _, rule in list_violated_rules(verdicts)):
            return verdicts
        violated = self._recheck_run(case, run, remove_compactions(run.executed_steps))
        return filter_violations(verdicts, lambda line, rule: rule in UNAFFECTED_RULES or (line, rule) in violated)

    def _is_result_lost_at_full_size(self, case: ExpandedCase) -> bool:
        """Return True if `case` violates `lost-result` with a history that has the size of its reported usage."""
        token_count = case.job.usage * self._host.get_case_record(case.case.params)["contextWindow"]
        full_case = self.expand_case(build_full_case(case.case, token_count, self._host.messages))
        run = self._driver.submit_jobs([full_case.job])()[0]
        violated = self._recheck_run(full_case, run, run.executed_steps) if run else set()
        return any(rule == "lost-result" for _, rule in violated)

    def evaluate_run(self, case: ExpandedCase, run: Conversation, control_run: Conversation | None) -> Verdict:
        """Return the verdict of `run`, and count its effects. `control_run` is None if the host did not finish it."""
        accepted_tools = self._record_activity(run)
        if control_run is None:
            return HOST_FAILURE_SKIP
        comparison = self._compare_runs(self._rules, case, run, control_run)
        shortened_count = self._effects[effects.SHORTENED]
        line_verdicts = [*comparison.iter_verdicts()]
        if comparison.divergent_compactions:
            line_verdicts = self._drop_uncompacted_violations(case, run, line_verdicts)
            # A compaction of its own is a fold, even if it keeps more than the host's.
            self._effects[effects.SHORTENED] = max(self._effects[effects.SHORTENED], shortened_count + 1)
        loses_result = any(rule == "lost-result" for _, rule in list_violated_rules(line_verdicts))
        if loses_result and case.job.usage and not self._is_result_lost_at_full_size(case):
            line_verdicts = filter_violations(line_verdicts, lambda _, rule: rule != "lost-result")
        self._effects[effects.CONVERSATIONS] += 1
        self._effects[effects.SHORTENED_CONVERSATIONS] += self._effects[effects.SHORTENED] > shortened_count
        self._effects[effects.MASKED] += comparison.is_masked
        if accepted_tools:
            self._tool_stats.record_folds(comparison.iter_contexts(accepted_tools))
        line_verdicts += self._check_state(case.job, run)
        line_verdicts += self._check_summaries(case, comparison)
        line_verdicts.sort(key=lambda pair: pair[0])
        verdict = merge_verdicts(verdict for _, verdict in line_verdicts)
        if isinstance(verdict, Failure):
            return StepTracer(case.steps, case.job.usage, run, self._host.messages).add_traces(verdict, line_verdicts)
        return verdict if run.requests else Skip("no request reached the model")

    def _check_state(self, job: SessionJob, run: Conversation) -> LineVerdicts:
        rules = StateRules(self._driver, self._control_driver, job, run)
        verdicts = [*rules.check_stale_branch()] if "stale-branch" not in self._options.ignore else []
        verdicts += [*rules.check_interruptions(), *rules.check_fork(), *rules.check_memory_session()]
        if not (verdicts and job.reuses_modules):
            return verdicts
        # These rules compare two conversations, and the second one may have learned from the first.
        job = job._replace(reuses_modules=False)
        isolated_run = self._driver.submit_jobs([job])()[0]
        return self._check_state(job, isolated_run) if isolated_run else []

    def _check_summaries(self, case: ExpandedCase, comparison: Comparison) -> Iterator[tuple[int, Failure | Pass]]:
        """Yield (step index, verdict) of `empty-summary` for each shortened request after a summary fault in `case`."""
        fault = next((step for step in case.steps if isinstance(step, FailSummaries)), None)
        if not fault or not (shortened_pairs := comparison.find_shortened_pairs_after_summary()):
            return
        steps = [step for step in case.job.steps if step["do"] not in SUMMARY_FAULTS]
        run = self._driver.submit_jobs([case.job._replace(steps=steps)])()[0]
        requests = {request.line: request for request in run.requests if request.role == "turn"} if run else {}
        for recorded, reference, request in shortened_pairs:
            if run and (other := requests.get(recorded.line)) and other.entry_indexes is not None:
                without_fault = build_model_context(other.lane, run.records.parse_rows(other), other.settings)
                violations = find_empty_summary(fault, reference.context, request.context, without_fault)
                sides = [Side("with a complete summary", without_fault.rows), Side("with the failed one", request.rows)]
                yield recorded.line, build_verdict(violations, Evidence(sides))

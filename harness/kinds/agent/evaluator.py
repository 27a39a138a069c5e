"""Runs cases on one agent, and applies the rules that concern a whole conversation."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import compress

from turncheck.harness.conversation.content_rules import ContentRules
from turncheck.harness.conversation.mock_model import MockModel
from turncheck.harness.conversation.prefix_rule import PrefixRule
from turncheck.harness.conversation.request_checks import RequestChecker
from turncheck.harness.conversation.respond_hook import RespondHook
from turncheck.harness.conversation.summary_rule import contains_summary, find_empty_summary
from turncheck.harness.conversation.tool_call_stats import ToolCallStats
from turncheck.harness.kinds.agent.conversation import Conversation
from turncheck.harness.kinds.agent.driver import SCRIPT_LANE
from turncheck.harness.kinds.agent.probe import Probe
from turncheck.harness.kinds.agent.process import Sandbox
from turncheck.harness.kinds.agent.provider import ProviderSettings
from turncheck.harness.kinds.agent.request_evaluator import AcceptedRequest
from turncheck.harness.kinds.agent.runner import run_conversations
from turncheck.harness.kinds.agent.server import AgentServer
from turncheck.harness.kinds.agent.transport import Transport
from turncheck.harness.kinds.options import IsolatedOptions
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.request_log import open_request_log
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.properties.shortening import iter_shortened_markers
from turncheck.oracles.providers import Profile, resolve_profile
from turncheck.oracles.providers.inputs import build_input_domain
from turncheck.oracles.verdicts import Evidence, Failure, Pass, Side, Skip, Verdict, build_verdict
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.model_params import get_case_model
from turncheck.strategies.model.situations import resolve_situation_names
from turncheck.strategies.model.turns import pad_history
from turncheck.strategies.scripts.scheduled_steps import FailSummaries
from turncheck.strategies.scripts.script import Schedule, Script
from turncheck.strategies.scripts.stored_prefix import find_unplayable_rows

_UNPLAYABLE_SKIP = Skip("an agent writes its own history, so an input can have only prompts, replies and results")


def get_default_model(options: IsolatedOptions, profile: Profile) -> str:
    return options.model or profile.model or resolve_profile(get_lane(str(options.lane))).model


class AgentEvaluator:
    def __init__(
        self,
        options: IsolatedOptions,
        profile: Profile,
        counts: Counter[str],
        create_transport: Callable[[Sandbox], Transport],
        stack: ExitStack,
    ) -> None:
        """Start and probe the agent of `create_transport`. Its steps are added to `counts`, and `stack` stops it."""
        self._options, self._model = options, get_default_model(options, profile)
        if (lane := get_lane(str(options.lane))).name not in APIS:
            hint = f"the lanes are {', '.join(APIS)}"
            raise TurncheckError(f"{options.label} cannot be checked on the {lane.name} lane", hint)
        # The reference is no request of the agent, so the differences from it are not reported as its effects.
        content_rules, self._prefix_rule = (
            ContentRules(options, lane, lane, profile, Counter()),
            PrefixRule(options, Counter()),
        )
        hook = RespondHook(options.respond, options.root, stack) if options.respond else None
        self.settings = ProviderSettings(
            lane,
            RequestChecker(profile, content_rules, inherits_violations=False),
            MockModel(hook, options.leave_alone),
            build_input_domain(lane, options.profile, model=options.model, enable=options.enable).required_variations,
            counts,
            ToolCallStats(counts),
            stack.enter_context(open_request_log(options.root / options.log)) if options.log else None,
        )
        server = AgentServer(stack)
        self._run_coroutine = server.loop.run_coroutine
        self.transport = create_transport(Sandbox(options, server, stack))
        stack.callback(self.stop_process)
        self.settings.has_ordered_results = not self.transport.uses_mcp
        needs_tools = "tool-call" not in resolve_situation_names(options.without)
        probe = Probe(self.transport, self.settings, self._create_conversation)
        #: The body of one of the agent's turn requests.
        self.turn_request = self._run_coroutine(probe.configure_settings(needs_tools=needs_tools))

    def stop_process(self) -> None:
        self._run_coroutine(self.transport.stop_process())

    def _create_conversation(
        self, script: Script, model: str | None = None, timeout: float | None = None
    ) -> Conversation:
        return Conversation(
            self.transport, self.settings, script, model or self._model, timeout or self._options.timeout
        )

    def run_cases(self, cases: Sequence[Case], execution: ExecutionOptions) -> list[Conversation | Verdict]:
        """Return the conversation of each of `cases`, or its verdict if it did not run to its end.

        The result ends at `execution.deadline`, or after a fatal verdict.
        """
        # Only a user's strategy or a real session supplies a history that cannot be played.
        is_playable = [not find_unplayable_rows(SCRIPT_LANE.parse_history(case.history)) for case in cases]
        factories = [
            partial(
                self._create_conversation,
                Script.from_case(Case(pad_history(case.history, self._options.pad), case.params)),
                get_case_model(case.params),
                execution.timeout,
            )
            for case in compress(cases, is_playable)
        ]
        played = iter(self._run_coroutine(run_conversations(self.transport, factories, execution.deadline)))
        results: list[Conversation | Verdict] = []
        for can_play in is_playable:
            if (result := next(played, None) if can_play else _UNPLAYABLE_SKIP) is None:
                break
            results.append(result)
        return results

    def _run_variant(self, case: Case, schedule: Schedule) -> Sequence[AcceptedRequest]:
        """Return the accepted requests of `case` with `schedule` in place of its own."""
        params = {**(case.params or {}), **schedule.to_params()}
        (result,) = self.run_cases([Case(case.history, params)], ExecutionOptions())
        return result.provider.evaluator.accepted_requests if isinstance(result, Conversation) else []

    def _is_trimmed(self, case: Case, schedule: Schedule, index: int, summarized: AcceptedRequest) -> bool:
        """Return True if request `index` omits what `summarized` does, also when the agent requests no summary."""
        requests = self._run_variant(case, schedule._replace(usage=0)) if schedule.usage else []
        replaced_markers = {*iter_shortened_markers(summarized.reference, summarized.context)}
        return any(
            not contains_summary(request.context)
            and replaced_markers <= {*iter_shortened_markers(request.reference, request.context)}
            for request in requests[index : index + 1]
        )

    def _check_summaries(self, case: Case, conversation: Conversation) -> Iterator[Failure | Pass]:
        """Yield the verdict of `empty-summary`, if `case` makes summaries fail and the agent requested one."""
        schedule, fault = Script.from_case(case).schedule, conversation.provider.summary_fault
        if not schedule or not fault or not conversation.provider.auxiliary_count:
            return
        steps = [scheduled for scheduled in schedule.steps if not isinstance(scheduled.step, FailSummaries)]
        schedule = schedule._replace(steps=steps)
        requests, control_requests = (
            conversation.provider.evaluator.accepted_requests,
            self._run_variant(case, schedule),
        )
        # A later request may lack the same rows because the agent also trims.
        index = next((index for index, other in enumerate(control_requests) if contains_summary(other.context)), None)
        if index is None or index >= len(requests):
            return
        request, other = requests[index], control_requests[index]
        violations = [*find_empty_summary(fault, request.reference, request.context, other.context)]
        is_comparable = len(request.reference.rows) == len(other.reference.rows)
        if violations and is_comparable and not self._is_trimmed(case, schedule, index, other):
            sides = [
                Side("with a complete summary", other.context.rows),
                Side("with the failed one", request.context.rows),
            ]
            yield build_verdict(violations, Evidence(sides))

    def build_verdict(self, case: Case, result: Conversation | Verdict) -> Verdict:
        """Return the verdict of `result`, which `run_cases` returned for `case`."""
        if not isinstance(result, Conversation):
            return result
        requests = result.provider.evaluator
        verdicts = *requests.check_prefix_stability(self._prefix_rule), *requests.check_restarts()
        for verdict in (*verdicts, *self._check_summaries(case, result)):
            result.outcome.record_verdict(verdict)
        return result.outcome.build_verdict()

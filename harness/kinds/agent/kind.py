"""The agent kind: an agent's own loop runs conversations with the mock model, and each request is checked."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from turncheck.harness.engine.outcome import ExerciseRequirement
from turncheck.harness.kinds.agent.adapter import AdapterTransport
from turncheck.harness.kinds.agent.driver import AgentDriver
from turncheck.harness.kinds.agent.evaluator import AgentEvaluator, get_default_model
from turncheck.harness.kinds.agent.inputs import AgentScheduleParams, build_agent_domain
from turncheck.harness.kinds.agent.model_replies import OPENAI_MODEL
from turncheck.harness.kinds.agent.process import Sandbox
from turncheck.harness.kinds.agent.reply_variants import select_variants
from turncheck.harness.kinds.agent.transport import Transport
from turncheck.harness.kinds.base.kind import Kind, Trial, build_trial, share_failures
from turncheck.harness.kinds.options import IsolatedOptions
from turncheck.harness.mock_server.model_catalog import OTHER_MODELS
from turncheck.harness.workers import isolation
from turncheck.harness.workers.candidates import ACP_PREFIX
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.harness.workers.runners import InProcessRunner
from turncheck.oracles.providers.inactive import find_inactive_search_rules
from turncheck.oracles.verdicts import Verdict
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.model_params import ParamsWithModel
from turncheck.strategies.model.rows import Json
from turncheck.strategies.model.situations import resolve_situation_names
from turncheck.strategies.scripts.scheduled_steps import DenyPermission, KillAgent, Restart
from turncheck.strategies.scripts.step import Step

#: This many conversations share each restart, which takes a framework as long as all of them.
_SHARED_RESTART_SIZE = 64


class Agent(Kind):
    expected_signature = "create_session(context), which returns an async function send(prompt), or acp:COMMAND"
    options: IsolatedOptions
    options_class = IsolatedOptions
    setting_options = ("pad",)
    opt_in_rules = ("prefix-stable",)
    default_lane = "chat"
    needs_wire_lane = True
    is_function = False
    is_slow = True
    # turncheck and the agent mostly wait for each other.
    cores_per_runner = 1
    takes_tools_from_source = False
    exercise_requirement: ExerciseRequirement | None = ExerciseRequirement(
        0,
        "no request contained an earlier turn",
        "keep the conversation between calls of send, in the agent's own session store",
    )

    def __init__(self, options: IsolatedOptions, stack: ExitStack) -> None:
        super().__init__(options, stack)
        self.lane, self.candidate = get_lane(str(options.lane)), InProcessRunner(list)
        self._profile = self._load_profile(self.lane, options.profile)
        self._model = get_default_model(options, self._profile)
        self._agent = AgentEvaluator(options, self._profile, self.effects, self._create_transport, stack)
        self.min_search_size = _SHARED_RESTART_SIZE if self._agent.transport.concurrency > 1 else 1
        self.oracle_description = self._describe_profile(self._profile, self.lane)
        self.domain = build_agent_domain(self._build_params(), resolve_situation_names(options.without))
        self.inactive_rules = find_inactive_search_rules(self._profile, self._model, generates_settings=True)
        self.notes += filter(None, [isolation.format_warning()])
        if not self._agent.transport.can_resume:
            self.notes.append("The agent cannot load a session, so it was not restarted.")

    def _create_transport(self, sandbox: Sandbox) -> Transport:
        if not self.options.label.startswith(ACP_PREFIX):
            return AdapterTransport(sandbox)
        # The protocol's models are slow to import.
        from turncheck.harness.kinds.agent.acp import AcpTransport, build_shell_launch

        return AcpTransport(sandbox, build_shell_launch(sandbox))

    def _build_params(self) -> Params:
        transport = self._agent.transport
        unavailable: list[type[Step]] = [] if transport.uses_mcp else [DenyPermission]
        unavailable += [] if transport.can_resume else [Restart, KillAgent]
        # An ACP agent has its own list of models, and a profile other than the lane's default is for one vendor's.
        has_fixed_model = self.options.model or transport.uses_mcp or self._profile.name != self.lane.profile
        models = () if has_fixed_model else OTHER_MODELS[self.lane.name]
        requested_model = str(self._agent.turn_request.get("model"))
        is_openai_only = OPENAI_MODEL.search(requested_model) and (has_fixed_model or requested_model != self._model)
        variants = self._agent.settings.reply_variants = select_variants(
            self.lane.name, is_vendor_only=bool(is_openai_only)
        )
        # A framework may summarize by the message count. Coding agents go by tokens, and their requests are slow.
        step_types = AgentDriver.supported_steps.difference(unavailable)
        return ParamsWithModel(
            AgentScheduleParams(step_types, len(variants), compacts_by_tokens=transport.uses_mcp), models
        )

    def _evaluate_cases(self, cases: Sequence[Case], execution: ExecutionOptions) -> list[Verdict]:
        return [*map(self._agent.build_verdict, cases, self._agent.run_cases(cases, execution))]

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        def collect_trial() -> Trial:
            verdicts = self._evaluate_cases([*map(batch.get_case, range(len(batch)))], execution)
            # What an agent has read or stored at a cancel or a kill depends on timing, and each outcome must be valid.
            return build_trial(share_failures(batch, verdicts, lambda params: True))

        return collect_trial

    def restart_candidate(self) -> bool:
        self._agent.stop_process()
        return True

    def build_arguments(self, case: Case) -> list[Json]:
        return [case.history]

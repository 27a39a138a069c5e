"""The extension kind for a host that is driven over ACP: its agent loop runs with the plugin, and without it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from turncheck.harness.conversation.calibration import MEDIUM_SIZE, find_fold_triggers
from turncheck.harness.conversation.tool_definitions import find_candidate_tools
from turncheck.harness.kinds.agent import mcp
from turncheck.harness.kinds.agent.acp import AcpLaunch, AcpTransport
from turncheck.harness.kinds.agent.conversation import Conversation
from turncheck.harness.kinds.agent.driver import SCRIPT_LANE
from turncheck.harness.kinds.agent.evaluator import AgentEvaluator
from turncheck.harness.kinds.agent.inputs import PLUGIN_STEPS
from turncheck.harness.kinds.agent.kind import Agent
from turncheck.harness.kinds.agent.process import Sandbox
from turncheck.harness.kinds.agent.server import DEFAULT_KEY
from turncheck.harness.kinds.agent.transport import Transport
from turncheck.harness.kinds.base.kind import SHORTENING_REQUIREMENT
from turncheck.harness.kinds.extension.options import ExtensionOptions
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.workers.candidates import LoadError
from turncheck.harness.workers.extensions import resolve_extension_path
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.hosts.acp_adapter import LaunchRequest
from turncheck.oracles.hosts.install import locate_executable
from turncheck.oracles.hosts.releases import find_acp_host, parse_version
from turncheck.oracles.properties.shortening import iter_shortened_markers
from turncheck.oracles.verdicts import HOST_FAILURE_SKIP, Failure, Pass, Skip, Verdict
from turncheck.reports import effects
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.notation import parse
from turncheck.strategies.scripts.fold_schedules import build_fold_schedule
from turncheck.strategies.scripts.fold_triggers import FoldTrigger, HistorySize
from turncheck.strategies.scripts.schedule_params import ScheduleParams
from turncheck.strategies.scripts.scheduled_steps import CallTool

#: Each calibration conversation takes seconds, so there are fewer sizes than for a host that runs in a worker.
_CALIBRATION_SIZES = (HistorySize(), MEDIUM_SIZE, HistorySize(6_000, 12))
_MAX_ERROR_LENGTH = 500
#: What the host has stored at a cancel or a kill depends on timing, so such a control run is repeated.
_INTERRUPTED_CONTROL_RUNS = 3


def _get_omitted_markers(result: Conversation | Verdict) -> frozenset[str]:
    """Return the markers of the content that the last request of `result` omits."""
    requests = result.provider.evaluator.accepted_requests if isinstance(result, Conversation) else []
    return frozenset(iter_shortened_markers(requests[-1].reference, requests[-1].context) if requests else ())


class AcpExtension(Agent):
    expected_signature = "a plugin that the host loads as it is"
    options: ExtensionOptions
    options_class = ExtensionOptions
    has_host = True
    # Each runner calibrates the plugin again, and has a second host process for control runs.
    cores_per_runner = 2

    def __init__(self, options: ExtensionOptions, stack: ExitStack) -> None:
        host = find_acp_host(options.oracle)
        assert host is not None
        self._adapter, self._version = host
        if options.lossless or options.recording:
            flag = "--lossless" if options.lossless else "--coverage"
            raise TurncheckError(f"{flag} is not available for a plugin of {self._adapter.title}", f"remove {flag}")
        self._executable = locate_executable(self._adapter, self._version)
        self._plugin_paths = [
            resolve_extension_path(name, options.root) for name in (options.label, *options.extensions)
        ]
        self._has_shortened = False
        super().__init__(options, stack)
        self.oracle_description += f", against {self._adapter.title} {self._version}"
        self.exercise_requirement = None if options.allow_unchanged else SHORTENING_REQUIREMENT

    def _create_host_transport(self, plugin_paths: Sequence[Path], sandbox: Sandbox) -> Transport:
        server, lane = sandbox.server, self.lane.name
        base_url = f"http://127.0.0.1:{server.port}/{DEFAULT_KEY}{APIS[lane].version}"
        mcp_server = mcp.SERVER_NAME, server.mcp_url
        request = LaunchRequest(
            parse_version(self._version), lane, self._model, base_url, mcp_server, plugin_paths, sandbox.home_directory
        )
        arguments, environment, home_files, registration_seconds = self._adapter.build_launch(request)
        for name, text in home_files.items():
            if not (path := sandbox.home_directory / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
        command = [str(self._executable), *arguments]
        launch = AcpLaunch(
            self._adapter.title,
            command,
            environment,
            is_preconfigured=True,
            tool_registration_seconds=registration_seconds,
        )
        return AcpTransport(sandbox, launch)

    def _create_transport(self, sandbox: Sandbox) -> Transport:
        return self._create_host_transport(self._plugin_paths, sandbox)

    @cached_property
    def _control(self) -> AgentEvaluator:
        """The host without the plugin."""
        options = replace(self.options, respond=None, log=None)
        return AgentEvaluator(options, self._profile, Counter(), partial(self._create_host_transport, ()), self._stack)

    def _build_params(self) -> Params:
        if load_error := self._adapter.find_load_error(self._agent.transport.sandbox.home_directory):
            hint = f"check that its packages are installed, and that it is for {self._adapter.title} {self._version}"
            raise LoadError(f"cannot load {self.options.label}: {load_error[:_MAX_ERROR_LENGTH]}", hint)
        settings = self._agent.settings
        host_tool_names = [tool.name for tool in find_candidate_tools(self._control.turn_request, ())]
        settings.candidate_tools = settings.model.find_tools(self._agent.turn_request, host_tool_names)
        self.candidate_tools = frozenset(tool.name for tool in settings.candidate_tools)
        step_types = PLUGIN_STEPS if self.candidate_tools and not self.options.respond else PLUGIN_STEPS - {CallTool}
        return ScheduleParams(step_types, len(self.candidate_tools), self._get_triggers)

    def _find_omitted_markers(self, trigger: FoldTrigger, notation: str) -> frozenset[str]:
        history = parse(notation, SCRIPT_LANE)
        case = Case(history, build_fold_schedule(trigger, len(history)).to_params())
        return _get_omitted_markers(*self._agent.run_cases([case], ExecutionOptions()))

    def _get_triggers(self) -> Sequence[FoldTrigger]:
        if self.fold_triggers is None:
            tools = () if self.options.respond else self._agent.settings.candidate_tools
            self.fold_triggers = find_fold_triggers(self._find_omitted_markers, tools, _CALIBRATION_SIZES)
        return self.fold_triggers

    def prepare_search(self) -> None:
        self._get_triggers()

    def _count_shortened_requests(self, case: Case, conversation: Conversation) -> int:
        provider = conversation.provider
        if not provider.auxiliary_count and not provider.has_irregular_turn:
            requests = provider.evaluator.accepted_requests
            return sum(any(iter_shortened_markers(request.reference, request.context)) for request in requests)
        # The host omits rows too after a fault or a summary. A control run is spent only to show that the plugin folds.
        if self._has_shortened or not (omitted_markers := _get_omitted_markers(conversation)):
            return 0
        return bool(omitted_markers - _get_omitted_markers(*self._control.run_cases([case], ExecutionOptions())))

    def _record_folds(self, case: Case, conversation: Conversation) -> None:
        requests = conversation.provider.evaluator.accepted_requests
        contexts = ((request.accepted_tool, request.reference, request.context) for request in requests)
        self._agent.settings.tool_stats.record_folds(contexts)
        shortened_count = self._count_shortened_requests(case, conversation)
        self._has_shortened |= bool(shortened_count)
        counts = {effects.REQUESTS: len(requests), effects.SHORTENED: shortened_count, effects.CONVERSATIONS: 1}
        self.effects.update(counts | {effects.SHORTENED_CONVERSATIONS: bool(shortened_count)})

    def _subtract_control_run(self, case: Case, failure: Failure) -> Verdict:
        """Return `failure` without the violations that the host has on `case` without the plugin."""
        control = self._control.build_verdict(case, *self._control.run_cases([case], ExecutionOptions()))
        if not isinstance(control, Failure):
            return control if isinstance(control, Skip) else failure
        new_violations = [
            violation for violation in failure.violations if violation.key not in control.violations_by_key
        ]
        self.effects[effects.MASKED] += len(new_violations) < len(failure.violations)
        if new_violations:
            return failure.select_violations(new_violations)
        return HOST_FAILURE_SKIP if failure.fatal else Pass.IDLE

    def _evaluate_cases(self, cases: Sequence[Case], execution: ExecutionOptions) -> list[Verdict]:
        verdicts = []
        for case, result in zip(cases, self._agent.run_cases(cases, execution), strict=False):
            if isinstance(result, Conversation):
                self._record_folds(case, result)
            verdict = self._agent.build_verdict(case, result)
            for _ in range(
                _INTERRUPTED_CONTROL_RUNS if isinstance(result, Conversation) and result.was_interrupted else 1
            ):
                verdict = self._subtract_control_run(case, verdict) if isinstance(verdict, Failure) else verdict
            verdicts.append(verdict)
        return verdicts

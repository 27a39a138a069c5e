"""The extension kind: an unmodified extension runs in the host's own session, and each request is checked."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from turncheck.harness.conversation.content_rules import ContentRules
from turncheck.harness.conversation.mock_model import MockModel
from turncheck.harness.conversation.request_checks import FORM_RULES, RequestChecker
from turncheck.harness.conversation.respond_hook import RespondHook
from turncheck.harness.conversation.tool_definitions import is_excluded
from turncheck.harness.kinds.base.host_kind import HostKind
from turncheck.harness.kinds.base.kind import SHORTENING_REQUIREMENT, Kind, Trial, build_trial
from turncheck.harness.kinds.extension.calibration import ExtensionCalibrator
from turncheck.harness.kinds.extension.driver import SessionDriver, SessionJob
from turncheck.harness.kinds.extension.evaluator import ConversationEvaluator
from turncheck.harness.kinds.extension.options import ExtensionOptions
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.mock_server.request_log import open_request_log
from turncheck.harness.workers import isolation
from turncheck.harness.workers.extensions import find_entry_files
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.hosts.releases import find_acp_host, parse_host_name
from turncheck.oracles.providers.inactive import find_inactive_search_rules
from turncheck.oracles.verdicts import (
    HOST_FAILURE_SKIP,
    Verdict,
)
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.rows import Entry, Json
from turncheck.strategies.scripts.fold_triggers import FoldTrigger
from turncheck.strategies.scripts.schedule_params import ScheduleParams
from turncheck.strategies.scripts.scheduled_steps import (
    CallTool,
    CallToolInParallel,
    NoContinuation,
    RunCommand,
    SideTurn,
)
from turncheck.strategies.scripts.step import Step
from turncheck.strategies.scripts.stored_prefix import find_stored_situations

_BATCH_SIZE = 32


class Extension(HostKind):
    expected_signature = "an extension that the host loads as it is"
    options: ExtensionOptions
    options_class = ExtensionOptions
    setting_options = ("pad", "lossless", "allow_loss")
    opt_in_rules = ("prefix-stable", "restart-stable")
    needs_wire_lane = True
    is_function = False
    is_slow = True
    min_runner_count = 2

    @classmethod
    def select_implementation(cls, options: KindOptions) -> type[Kind]:
        if not find_acp_host(options.oracle):
            return cls
        # The protocol's models are slow to import.
        from turncheck.harness.kinds.agent.plugin_kind import AcpExtension

        return AcpExtension

    def __init__(self, options: ExtensionOptions, stack: ExitStack) -> None:
        super().__init__(options, stack)
        if not isinstance(options.candidate, str):
            raise TurncheckError("an extension must be given as a file, a directory or a package name")
        family = parse_host_name(options.oracle).family
        names = options.candidate, *options.extensions
        paths = [path for name in names for path in find_entry_files(name, family, options.root)]
        hook = RespondHook(options.respond, options.root, stack) if options.respond else None
        self._model = MockModel(hook, options.leave_alone)
        self.driver = SessionDriver(options, self.lane, stack, self._model, paths)
        self._control_driver = SessionDriver(options, self.lane, stack, MockModel())
        self.candidate, self.host = self.driver.host.runner, self._control_driver.host
        log = stack.enter_context(open_request_log(options.root / options.log)) if options.log else None
        self._configure_domain([capability.split(" ", 1) for capability in self.candidate.wait_until_ready()["has"]])
        self._calibrator = ExtensionCalibrator(self.driver, self._model, self.candidate_tools, options.pad)
        # A host adapts ids and reasoning to the vendor after the extension has run.
        vendors = self._load_vendors(self.lane, FORM_RULES)
        checker = RequestChecker(
            self.profile, ContentRules(options, self.lane, self.lane, self.profile, self.effects), vendors
        )
        self.evaluator = ConversationEvaluator(options, self.driver, self._control_driver, checker, self.effects, log)
        profile_description = self._describe_profile(self.profile, self.lane, vendors)
        self.oracle_description = f"{profile_description}, against {self.host.description}"
        self.inactive_rules = find_inactive_search_rules(
            self.profile, str(self.host.model["id"]), generates_settings=True
        )
        if not (options.allow_unchanged or options.lossless):
            self.exercise_requirement = SHORTENING_REQUIREMENT
        self.notes += filter(None, [isolation.format_warning()])

    def _configure_domain(self, capabilities: Sequence[Sequence[str]]) -> None:
        """Set `domain`, enabling tool call and command steps from the (category, name) pairs in `capabilities`."""
        options = self.options
        self.candidate_tools = frozenset(name for category, name in capabilities if category == "tool")
        categories = {category for category, name in capabilities if not is_excluded(name, options.leave_alone)}
        # A command may activate a tool.
        can_call_tools = bool(categories & {"tool", "command"}) and not options.respond
        is_available: dict[type[Step], bool] = {
            CallTool: can_call_tools,
            CallToolInParallel: can_call_tools,
            SideTurn: self.host.name.adapter.has_side_turns,
            NoContinuation: self.lane.name in self.host.name.adapter.continuation_lanes,
            RunCommand: "command" in categories,
        }
        step_types = {step_type for step_type in self.driver.supported_steps if is_available.get(step_type, True)}
        reads_payload = any(
            name == "before_provider_request" for category, name in capabilities if category == "handler"
        )
        params = ScheduleParams(
            step_types, len(self.candidate_tools), self._get_fold_triggers, prioritizes_probes=reads_payload
        )
        domain = self._build_host_domain(params, _BATCH_SIZE)
        self.domain = replace(domain, infrequent_situations=find_stored_situations(domain.lane))

    def _get_fold_triggers(self) -> Sequence[FoldTrigger]:
        if self.fold_triggers is None:
            may_fold = not self.options.lossless and (self.candidate_tools or not self.options.allow_unchanged)
            self.fold_triggers = self._calibrator.find_triggers() if may_fold else []
        return self.fold_triggers

    def prepare_runner(self) -> None:
        self._calibrator.can_reuse_modules()

    def prepare_search(self) -> None:
        super().prepare_search()
        self._get_fold_triggers()

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        reuses_modules = execution.may_share_state and self._calibrator.can_reuse_modules()
        cases = [
            self.evaluator.expand_case(batch.get_case(index), reuses_modules=reuses_modules)
            for index in range(len(batch))
        ]
        wait_for_records = self.driver.submit_jobs([case.job for case in cases], execution)

        def collect_trial() -> Trial:
            records = wait_for_records()
            outputs = records.reply.outputs
            runs = {index: run for index in range(len(outputs)) if (run := records[index])}
            # Each control run is a separate job, so that one is evaluated while the next one runs.
            control_runs = {
                index: self._control_driver.submit_jobs(
                    [cases[index].job._replace(steps=run.executed_steps, is_control=True)]
                )
                for index, run in runs.items()
            }
            verdicts = {
                index: self.evaluator.evaluate_run(cases[index], run, control_runs[index]()[0])
                for index, run in runs.items()
            }
            return build_trial(
                [
                    verdicts.get(index) or self._evaluate_unfinished(cases[index].job, output)
                    for index, output in enumerate(outputs)
                ]
            )

        return collect_trial

    def _evaluate_unfinished(self, job: SessionJob, output: Entry) -> Verdict | Entry:
        """Return `output` if the control run completes `job`, else `HOST_FAILURE_SKIP`."""
        if job.reuses_modules:
            # The state of an earlier conversation may be the cause, and each further hang would cost its timeout.
            self._calibrator.forbid_module_reuse()
        return (
            output if self._control_driver.submit_jobs([job._replace(reuses_modules=False)])()[0] else HOST_FAILURE_SKIP
        )

    def build_arguments(self, case: Case) -> list[Json]:
        return [case.history]

"""The proxy kind: runs conversations through a proxy to the local provider, and evaluates requests and replies."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache

from turncheck.harness.conversation.mock_model import MockModel
from turncheck.harness.conversation.respond_hook import RespondHook
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.harness.engine.outcome import ExerciseRequirement
from turncheck.harness.kinds.base.kind import Trial, build_trial, share_failures
from turncheck.harness.kinds.base.profile_kind import ProfileKind
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.kinds.proxy.calibration import calibrate_proxy
from turncheck.harness.kinds.proxy.client import ProxyClient
from turncheck.harness.kinds.proxy.clients import CLIENTS, get_client_shape
from turncheck.harness.kinds.proxy.clients.base import ClientShape
from turncheck.harness.kinds.proxy.clients.generic import list_optional_fields
from turncheck.harness.kinds.proxy.concurrent_runner import DEFAULT_CONCURRENCY, ConversationRunner
from turncheck.harness.kinds.proxy.events import list_supported_events
from turncheck.harness.kinds.proxy.headers import HEADER_NAME_PATTERN, Headers
from turncheck.harness.kinds.proxy.options import ProxyOptions
from turncheck.harness.kinds.proxy.process import ProxyProcess
from turncheck.harness.kinds.proxy.reply_evaluator import ReplyEvaluator
from turncheck.harness.kinds.proxy.request_evaluator import RequestEvaluator
from turncheck.harness.kinds.proxy.session import ProxyContext
from turncheck.harness.kinds.proxy.traffic import TRANSPORT_FLAGS, Traffic, parse_traffic
from turncheck.harness.kinds.proxy.traffic_params import Calibration, TrafficDomain, TrafficParams, add_traffic
from turncheck.harness.kinds.proxy.upstream_handler import UpstreamHandler
from turncheck.harness.mock_server.model_catalog import OTHER_MODELS
from turncheck.harness.mock_server.quirks import QUIRKS_BY_LANE
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.request_log import open_request_log
from turncheck.harness.mock_server.server import DEFAULT_PORT
from turncheck.harness.mock_server.upstream import open_upstream
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.harness.workers.runners import InProcessRunner
from turncheck.oracles.providers import resolve_profile
from turncheck.oracles.verdicts import Failure
from turncheck.reports.text import format_count
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import get_base_dialect
from turncheck.strategies.model.case_params import CutParams, Params
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.model_params import ParamsWithModel, set_case_model
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.rows import Json

#: A proxy may initialize lazily on its first request.
_PROBE_TIMEOUT_SECONDS = 30
_IDLE_HINT = "pass --lossless if it should lose nothing, or --allow-unchanged"


class Proxy(ProfileKind):
    expected_signature = (
        "a proxy at this URL that forwards each request to turncheck's provider, and each reply to its client"
    )
    options: ProxyOptions
    options_class = ProxyOptions
    setting_options = ("to", "from_profile", "damaged", "lossless", "allow_loss", "pad")
    opt_in_rules = ("prefix-stable",)
    needs_wire_lane = True
    is_function = False
    supports_parallel_search = False
    draws_settings = True
    # The proxy would execute a generated call to one of its tools, and invalid arguments would cause false alarms.
    takes_tools_from_source = False

    def __init__(self, options: ProxyOptions, stack: ExitStack) -> None:
        # Only the respond hook receives the cut and fold params.
        super().__init__(options, stack, CutParams() if options.respond else Params(), batch_size=1024)
        for lane in (self.domain.lane, self.lane):
            if lane.name not in APIS:
                raise TurncheckError(
                    f"a proxy cannot be checked on the {lane.name} lane", f"the lanes are {', '.join(APIS)}"
                )
        if options.session_header is not None and not HEADER_NAME_PATTERN.fullmatch(options.session_header):
            raise TurncheckError("--session-header takes the name of a header", "write it like x-session-id")
        self._shapes = self._select_clients()
        params = TrafficParams(self.domain.params, self._get_calibration, self._build_traffic_domain())
        self.candidate = InProcessRunner(list)
        self._calibration: Calibration | None = None
        self._runner = self._create_runner(stack)
        self._tools = self._probe_proxy()
        self.domain = replace(self.domain, params=ParamsWithModel(params, self._probe_models()))
        self._update_exercise_requirement()

    def _select_clients(self) -> list[type[ClientShape]]:
        options, lane = self.options, self.domain.lane.name
        if options.client is None:
            shapes = (shape for shape in CLIENTS.values() if lane in shape.lanes)
            return [shape for shape in shapes if not (shape.is_program and options.unstreamed)]
        if (shape := get_client_shape(options.client, lane)).is_program and options.unstreamed:
            raise TurncheckError(f"the client {shape.name} always streams", "remove --unstreamed or --client")
        return [shape]

    def _build_traffic_domain(self) -> TrafficDomain:
        options, lane = self.options, self.domain.lane.name
        checks_buffering = options.lossless and "stream" not in options.allow_loss and not options.unstreamed
        is_enabled = {"interleaved": self.lane.name == "chat", "held": checks_buffering}
        events_by_client = {
            shape.name * shape.is_program: list_supported_events(
                shape, lane, converts=self.converts, can_restart=bool(options.start)
            )
            for shape in self._shapes
        }
        return TrafficDomain(
            not options.unstreamed,
            [name for name in TRANSPORT_FLAGS if is_enabled.get(name, True)],
            events_by_client,
            QUIRKS_BY_LANE[self.lane.name],
            list_optional_fields(lane),
        )

    def _build_probe_case(self, model: str | None = None, *, peer: bool = False) -> Case:
        traffic = Traffic(not self.options.unstreamed, peer=peer)
        hook_params = {"keep": 1, "folds": []} if self.options.respond else None
        return Case(parse("U", self.domain.lane), set_case_model(add_traffic(hook_params, traffic), model))

    def _is_routed(self, model: str) -> bool:
        """Return True if the proxy forwards a request for `model` to the upstream, on the expected lane."""
        try:
            _, conversation = self._runner.run_isolated(self._build_probe_case(model), _PROBE_TIMEOUT_SECONDS)
        except TurncheckError:
            return False
        return any(exchange.rounds for exchange in conversation.exchanges)

    def _probe_models(self) -> list[str]:
        """Return the alternatives to the default model that the proxy routes, and record them in the context."""
        if self.options.model:
            return []
        context = self._runner.context
        # A profile other than the lane's default is for one vendor's models.
        is_default_profile = self._source_profile.name == resolve_profile(self.domain.lane).name
        names = OTHER_MODELS[self.domain.lane.name] if is_default_profile else ()
        program_models = (shape.default_model for shape in self._shapes if shape.is_program and is_default_profile)
        tried_models = [*dict.fromkeys([*names, *program_models])]
        context.routed_models.update(filter(self._is_routed, tried_models))
        if refused_models := [name for name in tried_models if name not in context.routed_models]:
            self.notes.append(
                f"The proxy does not forward these models, so no case uses them: {', '.join(refused_models)}."
            )
        return [name for name in names if name in context.routed_models]

    def _configure_for_model(self, model: str | None) -> None:
        super()._configure_for_model(model)
        if self.domain.find_invalid_rows:
            # Each request of a conversation must be valid. Most were validated during generation, so cache the results.
            offenders = lru_cache(maxsize=1024)(self.domain.find_invalid_rows)
            self.domain = replace(self.domain, find_invalid_rows=lambda rows: offenders(tuple(rows)))

    @classmethod
    def get_checkout_error(cls, options: KindOptions) -> str | None:
        assert isinstance(options, ProxyOptions)
        can_start_second_instance = options.start and "{port}" in options.label
        return (
            None
            if can_start_second_instance
            else "pass --start COMMAND, and write {port} in the URL, so that two can run"
        )

    def _create_runner(self, stack: ExitStack) -> ConversationRunner:
        options, lane = self.options, self.domain.lane
        hook = RespondHook(options.respond, options.root, stack) if options.respond else None
        log = stack.enter_context(open_request_log(options.root / options.log)) if options.log else None
        is_upstream_configured = options.start or any("{upstream}" in text for text in (options.label, *options.header))
        upstream = stack.enter_context(
            open_upstream(options.upstream_port or (0 if is_upstream_configured else DEFAULT_PORT))
        )
        header_options = [header.replace("{upstream}", upstream.url) for header in options.header]
        headers = Headers(header_options, get_base_dialect(lane))
        process, client = ProxyProcess(options, upstream.url, headers, stack), ProxyClient()
        stack.callback(lambda: upstream.loop.run_coroutine(client.close_session()))
        has_hook = bool(options.respond)
        model_name = options.model or self._source_profile.model or resolve_profile(lane).model
        request_evaluator, reply_evaluator = (
            RequestEvaluator(self, headers, has_hook=has_hook),
            ReplyEvaluator(self, headers),
        )
        context = ProxyContext(
            self,
            options,
            process,
            model_name,
            set(),
            headers,
            client,
            upstream,
            UpstreamHandler(request_evaluator, MockModel(hook, options.leave_alone), log),
            request_evaluator,
            reply_evaluator,
        )
        return ConversationRunner(context, options.workers or DEFAULT_CONCURRENCY)

    def _probe_proxy(self) -> list[ToolDefinition]:
        """Verify that the proxy forwards a request, and return the tools that it adds."""
        context = self._runner.context
        verdict, conversation = self._runner.run_isolated(self._build_probe_case(), _PROBE_TIMEOUT_SECONDS)
        rounds = [
            (exchange, upstream_round) for exchange in conversation.exchanges for upstream_round in exchange.rounds
        ]
        if not rounds:
            failure_detail = f" ({next(iter(verdict.violations)).detail})" if isinstance(verdict, Failure) else ""
            hint = f"point it at {context.upstream.url}, with {{upstream}} in --start, --header or the URL"
            hint += ", or with --upstream-port"
            if isinstance(verdict, Failure) and any(
                key.symptom.where in ("401", "403") for key in verdict.violations_by_key
            ):
                hint = "pass its API key with --header, as in --header 'authorization: Bearer KEY'"
            raise TurncheckError(
                f"the proxy at {context.process.url} did not forward a request to turncheck{failure_detail}", hint
            )
        if all(upstream_round.request.route.lane != self.lane.name for _, upstream_round in rounds):
            lane = rounds[-1][1].request.route.lane
            raise TurncheckError(f"the proxy forwards on the {lane} lane", f"pass --to {lane}")
        if self.options.model and (model := context.headers.redact_text(rounds[-1][1].request.model)):
            # The client's model name may be an alias.
            self._configure_for_model(model)
        if not all(conversation.tag.encode() in upstream_round.request.data for _, upstream_round in rounds):
            self._runner.concurrency, self._runner.allows_peer = 1, False
        return context.upstream_handler.find_proxy_tools(rounds[0][0], rounds[0][1].request)

    def _get_calibration(self) -> Calibration:
        options, tool_count = self.options, len(self._tools)
        if self._calibration is None:
            if options.respond or options.lossless or (options.allow_unchanged and not tool_count):
                self._calibration = Calibration(0 if options.respond else tool_count)
            else:
                self._calibration = calibrate_proxy(
                    self._runner, self._tools, _PROBE_TIMEOUT_SECONDS, streams=not options.unstreamed
                )
            auxiliary_count = self._runner.context.upstream_handler.auxiliary_count
            self._calibration = self._calibration._replace(requests_summaries=auxiliary_count > 0)
        return self._calibration

    def prepare_search(self) -> None:
        # The runner stops running conversations concurrently if this one shows a leak.
        self._runner.run_isolated(self._build_probe_case(peer=True), self.options.timeout * 3)
        self._get_calibration()

    def _update_exercise_requirement(self) -> None:
        """Set `exercise_requirement`, with an error that says why the proxy has not shortened a request yet."""
        if self.options.lossless or self.options.allow_unchanged:
            return
        error_message, stats = "the proxy never shortened a request", self._runner.context.upstream_handler.tool_stats
        if refusals := stats.refusals:
            refusal_text = refusals.most_common(1)[0][0]
            error_message += (
                f", and refused {refusals.total():,} of "
                f"{format_count(stats.call_count, 'call')} to its own tools: {refusal_text}"
            )
        elif self._tools or self.options.respond:
            error_message += f" after {format_count(stats.call_count, 'call')} to its own tools"
        suggestion = "script the calls with --respond" if self._tools else "lower its thresholds"
        self.exercise_requirement = ExerciseRequirement(
            0, error_message, f"{suggestion}, or pass a larger --pad; {_IDLE_HINT}", needs_accepted_call=False
        )

    def restart_candidate(self) -> bool:
        self._runner.restart_proxy()
        return bool(self.options.start)

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        def collect_trial() -> Trial:
            cases = [*map(batch.get_case, range(len(batch)))]
            verdicts = self._runner.run_cases(cases, execution.timeout or self.options.timeout * 3, execution.deadline)
            self._update_exercise_requirement()
            return build_trial(share_failures(batch, verdicts, lambda params: parse_traffic(params).depends_on_timing))

        return collect_trial

    def build_arguments(self, case: Case) -> list[Json]:
        return [case.history]

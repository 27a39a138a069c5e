"""The model and the tools of one conversation with an agent."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast, get_args

from turncheck.harness.conversation.mock_model import MockModel, ModelRequest, ReplyOverride
from turncheck.harness.conversation.request_checks import RequestChecker
from turncheck.harness.conversation.tool_call_stats import ToolCallStats
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.harness.kinds.agent.auxiliary import RequestShape
from turncheck.harness.kinds.agent.candidate_calls import CandidateCalls
from turncheck.harness.kinds.agent.driver import (
    AgentDriver,
    CandidateCall,
    DefectiveReply,
    ReportUsage,
    TruncatedCall,
    is_irregular_reply,
)
from turncheck.harness.kinds.agent.model_replies import AgentTool, ReplyBuilder
from turncheck.harness.kinds.agent.outcome import Outcome
from turncheck.harness.kinds.agent.reply_variants import ReplyVariant
from turncheck.harness.kinds.agent.request_evaluator import RequestEvaluator
from turncheck.harness.kinds.agent.tool_runs import ToolRuns
from turncheck.harness.kinds.agent.transport import ToolResult
from turncheck.harness.kinds.agent.turn import Turn
from turncheck.harness.kinds.base.runtime_violations import build_runtime_failure
from turncheck.harness.mock_server.apis.base import HttpFault
from turncheck.harness.mock_server.bodies import Body
from turncheck.harness.mock_server.compaction import is_compaction_request
from turncheck.harness.mock_server.delivery import (
    OutgoingResponse,
    StreamFault,
    build_error_response,
    build_response_body,
    encode_response,
)
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ApiError, ModelResponse, ResponseStyle, Usage
from turncheck.harness.mock_server.request_log import RequestLog
from turncheck.oracles.verdicts import Pass
from turncheck.oracles.violations import Symptom
from turncheck.reports import effects
from turncheck.strategies.lanes import Lane, get_lane
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Json, Part, Row
from turncheck.strategies.scripts import faults
from turncheck.strategies.scripts.message_steps import Reply
from turncheck.strategies.scripts.scheduled_steps import FailSummaries

#: An agent that exceeds this many requests for one prompt is assumed to be in an infinite loop.
_MAX_REQUESTS_PER_TURN = 50
#: A script's `usage` is a fraction of this. The agent's own limit is unknown, so this is the largest common one.
_CONTEXT_WINDOW_TOKENS = 1_048_576
_REJECTION_ERROR = ApiError("The request was not accepted.")


@dataclass
class ProviderSettings:
    """What all conversations of a check share. The probe sets `tools` and `turn_shape`."""

    lane: Lane
    checker: RequestChecker
    model: MockModel
    required_variations: Sequence[str]
    counts: Counter[str]
    tool_stats: ToolCallStats
    log: RequestLog | None
    tools: Sequence[AgentTool] = ()
    #: The shape of the agent's turn requests, or None until the probe has seen one.
    turn_shape: RequestShape | None = None
    #: The tools of the plugin under test, if the agent is its host.
    candidate_tools: Sequence[ToolDefinition] = ()
    reply_variants: Sequence[ReplyVariant] = ()
    #: Whether a result that turncheck sends before a cancel is certain to reach the agent first.
    has_ordered_results: bool = False


class ConversationProvider:
    def __init__(
        self,
        settings: ProviderSettings,
        driver: AgentDriver,
        outcome: Outcome,
        summary_fault: FailSummaries | None,
        usage: float,
    ) -> None:
        """Answer summary requests with `summary_fault`, and report `usage` of the context window until the first."""
        self._settings, self._driver, self._outcome = settings, driver, outcome
        self.summary_fault, self.reported_tokens = summary_fault, int(usage * _CONTEXT_WINDOW_TOKENS)
        if usage:
            outcome.record_step(ReportUsage(self.reported_tokens))
        self._builder = ReplyBuilder(settings.tools, settings.required_variations)
        self._candidate_calls = CandidateCalls(settings.tool_stats, settings.lane.name)
        self.evaluator = RequestEvaluator(settings.lane, settings.checker)
        self._tool_runs = ToolRuns()
        #: The turn in progress, or None while the agent is idle.
        self.turn: Turn | None = None
        #: The number of requests and tool calls so far, which shows that the agent is making progress.
        self.event_count = self.tool_call_count = self.auxiliary_count = 0
        #: The row count of the previous turn request, and `auxiliary_count` at that time.
        self._previous_counts = 0, 0
        #: The requests from which the probe learns the agent's lane and tools.
        self.first_requests: list[IncomingRequest] = []
        #: Whether the latest turn request contains content of an earlier turn.
        self.has_history = False
        self.has_irregular_turn = False

    def record_restart(self) -> None:
        self.evaluator.record_restart()
        # An agent that was killed cannot know which tools have finished.
        self._tool_runs = ToolRuns()

    def decide_permission(self) -> bool:
        is_allowed = not (self.turn and self.turn.denies_permission)
        self._settings.counts[f"{effects.STEP} {'permit' if is_allowed else 'deny'}"] += 1
        return is_allowed

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        self.event_count += 1
        self.tool_call_count += 1
        self._outcome.record_violations([*self._tool_runs.check_run(arguments)], (), is_refused=False)
        if not (turn := self.turn) or not (pending := turn.pop_result(arguments)):
            # The agent runs a call again after a restart, or runs one of an interrupted reply.
            return ToolResult(self._driver.generate_text(RESULT_ROLE))
        if pending.interrupting_reply:
            await turn.wait_for_release(pending.interrupting_reply)
        if turn is self.turn:
            result = Part("result", pending.result.text, pending.call.id, pending.call.name)
            self.evaluator.record_result(result)
            if not pending.interrupting_reply:
                self._tool_runs.record_result(arguments, result._replace(error=pending.result.error))
        return ToolResult(pending.result.text, pending.result.error)

    def _build_style(self, response: ModelResponse) -> ResponseStyle:
        # A vendor that needs its reasoning back sends it as raw text.
        return ResponseStyle(
            fragments=True, summary=not self._builder.needs_reasoning, quirks=frozenset(response.quirks)
        )

    def _send_response(
        self, incoming: IncomingRequest, response: ModelResponse, *, is_auxiliary: bool
    ) -> OutgoingResponse:
        style = self._build_style(response)
        response_body = build_response_body(incoming, response, style)
        self.evaluator.record_response(incoming, response, response_body, is_auxiliary=is_auxiliary)
        return encode_response(incoming, response_body, style)

    def _send_faulty_stream(
        self, incoming: IncomingRequest, response: ModelResponse, turn: Turn, reply: Reply
    ) -> OutgoingResponse:
        assert reply.fault
        style = self._build_style(response)
        response_body = build_response_body(incoming, response, style)
        self.evaluator.record_response(incoming, response, response_body, is_auxiliary=False)
        if not isinstance(reply.fault, faults.CancelReply):
            return encode_response(incoming, response_body, style, cast(StreamFault, reply.fault.name))
        (head,), complete = (
            encode_response(incoming, response_body, style, "early-end").chunks,
            encode_response(incoming, response_body, style),
        )
        chunks = [head, complete.chunks[0].removeprefix(head)]
        return complete._replace(chunks=chunks, wait_after_chunk=partial(turn.wait_for_release, reply))

    def _send_next_reply(self, incoming: IncomingRequest, turn: Turn) -> OutgoingResponse:
        reply = turn.replies.popleft() if turn.replies else self._driver.generate_reply()
        fault = reply.fault
        if is_irregular_reply(reply) or self.reported_tokens:
            turn.is_irregular = self.has_irregular_turn = True
            self.evaluator.record_fault_or_summary()
        if fault and fault.is_retried:
            turn.record_provider_fault()
        if fault and not isinstance(fault, faults.CancelReply):
            self._settings.counts[f"{effects.STEP} {fault.name}"] += 1
        if isinstance(reply, DefectiveReply):
            self._settings.counts[f"{effects.STEP} {reply.defect.name}"] += 1
        if fault and fault.replaces_reply:
            self._outcome.record_step(reply)
            error = cast(HttpFault, fault.name) if fault.name in get_args(HttpFault) else _REJECTION_ERROR
            return build_error_response(incoming.route.lane, error)
        response = self._builder.build_response(reply, incoming)
        if self.reported_tokens:
            response.usage = Usage(input=self.reported_tokens)
        self._outcome.record_step(self._builder.describe_reply(reply, response))
        turn.expect_calls(reply, response.calls)
        self._tool_runs.record_calls(response.calls, is_truncated=isinstance(fault, TruncatedCall))
        if fault and not isinstance(fault, faults.TokenLimit):
            return self._send_faulty_stream(incoming, response, turn, reply)
        return self._send_response(incoming, response, is_auxiliary=False)

    def _call_candidate_tool(self, request: ModelRequest, rows: Sequence[Row], turn: Turn) -> ReplyOverride | None:
        """Return the call to a plugin's tool that `turn` schedules for `request`, which has `rows`, or None."""
        calls, settings = self._candidate_calls, self._settings
        if observation := calls.record_result(rows):
            self._outcome.record_observation(observation)
            if not observation["isError"]:
                self.evaluator.record_accepted_call(observation["tool"])
        while turn.replies and isinstance(reply := turn.replies[0], CandidateCall):
            needs_reasoning = self._builder.needs_reasoning_before_calls(request.body, request.lane.name)
            pending = calls.build_pending_call(
                reply.step, settings.candidate_tools, rows, needs_reasoning=needs_reasoning
            )
            override = None if settings.model.hook else settings.model.override_reply(request, pending)
            calls.record_override(pending, override)
            if override:
                self._outcome.record_step(reply.step)
                self.evaluator.record_fault_or_summary()
                return override
            turn.replies.popleft()
        return None

    def _update_reported_tokens(self, row_count: int) -> None:
        """Stop reporting a full context if an auxiliary request has kept the history from growing to `row_count`.

        The agent would otherwise compact forever, in a first turn or after failed summaries.
        """
        previous_row_count, previous_auxiliary_count = self._previous_counts
        if row_count <= previous_row_count and self.auxiliary_count > previous_auxiliary_count:
            self.reported_tokens = 0
        self._previous_counts = row_count, self.auxiliary_count

    async def _build_reply(self, incoming: IncomingRequest) -> OutgoingResponse:
        settings, turn, lane = self._settings, self.turn, incoming.route.lane
        if turn:
            turn.request_count += 1
        if turn and turn.request_count > _MAX_REQUESTS_PER_TURN:
            detail = f"the agent sent more than {_MAX_REQUESTS_PER_TURN} requests for one prompt"
            self._outcome.record_verdict(
                build_runtime_failure("hang", Symptom("sent", "requests"), detail), is_blocking=True
            )
            await turn.wait_for_release(Reply())
            return build_error_response(lane, ApiError(detail))
        body = self.evaluator.parse_request(incoming)
        is_auxiliary = not turn or lane != settings.lane.name or is_compaction_request(incoming)
        if isinstance(body, Body) and settings.turn_shape and not is_auxiliary:
            forwarded_names = [tool.name for tool in settings.tools]
            is_auxiliary = RequestShape.from_body(body).is_auxiliary(settings.turn_shape, forwarded_names)
        violations, sides, refusal = self.evaluator.evaluate_request(body, is_auxiliary=is_auxiliary)
        if sides and not is_auxiliary and settings.has_ordered_results:
            is_reported = any(violation.rule == "lost-result" for violation in violations)
            replaced_results = [*self._tool_runs.check_request(sides[-1].rows)]
            violations = violations if is_reported else [*violations, *replaced_results]
        self._outcome.record_violations(violations, sides, is_refused=refusal is not None)
        if refusal:
            return build_error_response(lane, refusal)
        if is_auxiliary:
            settings.counts[effects.AUXILIARY] += 1
            self.auxiliary_count += 1
            self.evaluator.record_fault_or_summary()
            if turn and self.summary_fault:
                turn.is_irregular = True
                turn.record_provider_fault()
            # An agent that compacts has done so by now. Requests for a title come before its history is long.
            self.reported_tokens = 0 if self.has_history else self.reported_tokens
        elif turn:
            settings.counts[f"{effects.STEP} request"] += 1
            turn.accepted_count += 1
            self._update_reported_tokens(len(sides[-1].rows))
            turn.clear_provider_fault()
            self._outcome.record_recovery()
            self.has_history = self.evaluator.has_earlier_turn(sides[-1].rows)
            self._outcome.record_verdict(Pass.OK if self.has_history else Pass.IDLE)
        request = ModelRequest(
            {"model": incoming.model, **incoming.json_body}, get_lane(lane), is_auxiliary, {}, self.summary_fault
        )
        if turn and not is_auxiliary and (call := self._call_candidate_tool(request, sides[-1].rows, turn)):
            return self._send_response(incoming, call.response, is_auxiliary=False)
        # A hook blocks on its worker.
        model = settings.model
        override = (
            await asyncio.to_thread(model.override_reply, request) if model.hook else model.override_reply(request)
        )
        if not override:
            return self._send_next_reply(incoming, cast(Turn, turn))
        if override.is_rejected:
            return build_error_response(lane, _REJECTION_ERROR)
        return self._send_response(incoming, override.response, is_auxiliary=is_auxiliary)

    async def handle_request(self, incoming: IncomingRequest) -> OutgoingResponse:
        self.event_count += 1
        if not self._settings.turn_shape and len(self.first_requests) < _MAX_REQUESTS_PER_TURN:
            self.first_requests.append(incoming)
        outgoing = await self._build_reply(incoming)
        if self._settings.log and incoming.json_body:
            self._settings.log.append_request(
                incoming.route.lane, incoming.json_body, outgoing.status, model=incoming.model
            )
        return outgoing

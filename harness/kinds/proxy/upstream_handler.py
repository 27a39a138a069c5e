"""Handles a proxy's upstream requests: checks each, gets the mock model's response, and encodes it."""

import asyncio
from collections.abc import Sequence
from typing import cast, get_args

from turncheck.harness.conversation.mock_model import MockModel, ModelRequest, PendingCall, ReplyOverride
from turncheck.harness.conversation.tool_call_stats import ToolCallStats
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.harness.kinds.proxy.exchange import Exchange, UpstreamRound
from turncheck.harness.kinds.proxy.pacing import ReplyPacer
from turncheck.harness.kinds.proxy.request_evaluator import RequestEvaluator
from turncheck.harness.kinds.proxy.request_settings import list_tool_containers
from turncheck.harness.kinds.proxy.scripted_responses import FINAL_TEXT, LONG_RESPONSE
from turncheck.harness.mock_server.apis.base import HttpFault
from turncheck.harness.mock_server.bodies import Body
from turncheck.harness.mock_server.delivery import (
    OutgoingResponse,
    StreamFault,
    build_error_response,
    build_response_body,
    encode_response,
)
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import (
    ApiError,
    ModelResponse,
    ResponseStyle,
    generate_id,
)
from turncheck.harness.mock_server.quirks import QUIRKS_BY_LANE
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.request_log import RequestLog
from turncheck.harness.mock_server.response_store import ResponseStore
from turncheck.oracles.properties.model_context import extract_markers, get_marker
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.requests import extract_system_prompt
from turncheck.strategies.model.rows import Part, Row, iter_parts
from turncheck.strategies.model.settings import parse_settings
from turncheck.strategies.scripts.faults import ServerError
from turncheck.strategies.scripts.scheduled_steps import SUMMARY_FAULTS


def _get_rows_before_prompt(rows: Sequence[Row], prompt: Row) -> Sequence[Row]:
    """Return the `rows` before the last one that contains the marker of `prompt`, or all `rows` if none does."""
    marker = get_marker(prompt.parts[0])
    matching_indexes = (index for index, part in iter_parts(rows, "text") if marker in extract_markers(part.text))
    return rows[: max(matching_indexes, default=len(rows))]


def _is_auxiliary(exchange: Exchange, incoming: IncomingRequest) -> bool:
    """Return True if `incoming` is the proxy's own request: it lacks the client's tools and tagged system prompt."""
    if incoming.route.is_compaction:
        return exchange.purpose != "remote-compaction"
    if list_tool_containers(incoming.json_body):
        return False
    system_prompt = extract_system_prompt(get_lane(incoming.route.lane), incoming.json_body)
    is_tagged = any(exchange.tag in part.text for part in system_prompt)
    return not is_tagged and bool(
        exchange.request.get("tools") or any(exchange.tag in text for text in exchange.tool_strings)
    )


class UpstreamHandler:
    def __init__(self, evaluator: RequestEvaluator, model: MockModel, log: RequestLog | None) -> None:
        self._evaluator, self._model, self._log = evaluator, model, log
        self._kind = evaluator.kind
        self.auxiliary_count = 0
        self.tool_stats = ToolCallStats(self._kind.effects)
        self._store = ResponseStore()
        self._pacer = ReplyPacer(self._kind.options.timeout)

    def _expand_previous_response(self, incoming: IncomingRequest) -> None:
        """Prepend the history stored for `previous_response_id` to `incoming.body`, unless that id is unknown."""
        if incoming.json_body.get("previous_response_id") and isinstance(incoming.body, Body):
            expanded = self._store.expand_previous_response(incoming.body)
            incoming.body = expanded if isinstance(expanded, Body) else incoming.body

    def find_proxy_tools(self, exchange: Exchange, incoming: IncomingRequest) -> list[ToolDefinition]:
        """Return the tools that the proxy added to `incoming`, except those excluded by `--leave-alone`."""
        return self._model.find_tools(incoming.json_body, exchange.tool_strings)

    def _record_tool_results(self, exchange: Exchange, body: Body) -> None:
        """Record whether each of `exchange.unanswered_calls` was accepted, according to its result in `body`.

        A missing result counts as accepted, because a proxy may remove a successful call and its result.
        """
        results = {part.call_id: part for _, part in iter_parts(body.rows, "result")}
        for call_id, tool in exchange.unanswered_calls.items():
            result = results.get(call_id, Part("result"))
            text = self._evaluator.headers.redact_text(result.text)
            if self.tool_stats.record_call(tool, text, is_error=result.error):
                exchange.accepted_tool = tool
                exchange.memory.attempts[-1] = exchange.memory.attempts[-1]._replace(accepted=True)
        exchange.unanswered_calls = {}

    def _build_pending_call(self, exchange: Exchange, incoming: IncomingRequest) -> PendingCall | None:
        if not exchange.pending_call or not isinstance(incoming.body, Body):
            return None
        has_thinking = parse_settings(exchange.params).thinking in ("on", "adaptive")
        # The chat lane has no thinking setting, and one of its vendors requires reasoning in each request.
        has_thinking |= incoming.route.lane == "chat" and bool(self._kind.checker.vendors)
        return PendingCall(
            exchange.pending_call,
            self.find_proxy_tools(exchange, incoming),
            _get_rows_before_prompt(incoming.body.rows, exchange.sent_rows[-1]),
            exchange.memory.attempts,
            exchange.attempt_count,
            generate_id(APIS[incoming.route.lane].call_prefix),
            needs_reasoning=has_thinking or bool(self._kind.domain.required_variations),
            marker_number=next(exchange.memory.marker_numbers),
        )

    async def _get_override_response(self, exchange: Exchange, pending_round: UpstreamRound) -> ReplyOverride | None:
        """Return the response that replaces `exchange.scripted_response`, or None."""
        incoming, model = pending_round.request, self._model
        if not ((model.hook and exchange.purpose == "turn") or pending_round.is_auxiliary or exchange.pending_call):
            return None
        params = {name: value for name, value in exchange.params.items() if name not in ("settings", "traffic")}
        request = ModelRequest(
            {"model": incoming.model, **incoming.json_body},
            get_lane(incoming.route.lane),
            pending_round.is_auxiliary,
            {**params, "round": len(exchange.rounds)},
            SUMMARY_FAULTS.get(exchange.traffic.summaries),
        )
        call = self._build_pending_call(exchange, incoming)
        # A hook blocks on its worker.
        override = (
            await asyncio.to_thread(model.override_reply, request)
            if model.hook
            else model.override_reply(request, call)
        )
        if override is None:
            exchange.pending_call = None
            return None
        if not pending_round.is_auxiliary:
            exchange.tool_results = override.results
            # The model does not repeat a mistake if the proxy asks again.
            exchange.pending_call = None if exchange.model_fault else exchange.pending_call
            response = override.response
            exchange.memory.issued_calls |= {tool_call.id: response.reasoning for tool_call in response.calls}
        if override.attempts:
            exchange.memory.attempts += override.attempts
            exchange.attempt_count += len(override.attempts)
            tools = {attempt.tool for attempt in override.attempts}
            exchange.unanswered_calls = {made.id: made.name for made in override.response.calls if made.name in tools}
        return override

    async def _build_reply(
        self, exchange: Exchange, pending_round: UpstreamRound
    ) -> tuple[UpstreamRound, OutgoingResponse]:
        incoming, traffic = pending_round.request, exchange.traffic
        pending_round = pending_round._replace(violations=self._evaluator.find_violations(exchange, pending_round))
        if refusal := self._evaluator.find_refusal(pending_round.violations):
            return pending_round, build_error_response(incoming.route.lane, refusal)
        if exchange.unanswered_calls and not pending_round.is_auxiliary and isinstance(incoming.body, Body):
            self._record_tool_results(exchange, incoming.body)
        override = await self._get_override_response(exchange, pending_round)
        self.auxiliary_count += pending_round.is_auxiliary
        response, fault = override.response if override else exchange.scripted_response.response, ""
        if override and override.is_rejected:
            fault = ServerError.name
        if exchange.pending_fault and not override:
            fault, exchange.pending_fault = exchange.pending_fault.name, None
        if fault in get_args(HttpFault):
            return pending_round._replace(fault=fault), build_error_response(
                incoming.route.lane, cast(HttpFault, fault)
            )
        if fault == "token-limit":
            text, signature = response.text.strip() or FINAL_TEXT, response.signature if response.reasoning else None
            response, fault = (
                ModelResponse(reasoning=response.reasoning, signature=signature, text=text, cut_off=True),
                "",
            )
        style = ResponseStyle(
            traffic.fragments or response is LONG_RESPONSE.response,
            traffic.interleaved,
            traffic.keep_alives,
            # OpenAI sends only a summary of its reasoning.
            summary=self._kind.converts,
            quirks=frozenset(traffic.quirks).intersection(QUIRKS_BY_LANE[incoming.route.lane]).union(response.quirks),
        )
        response_body = build_response_body(incoming, response, style)
        # The client's request shows the reasoning of a transcript's turn, unless the proxy changes it.
        if (lane := incoming.route.lane) != "chat" and response.has_reasoning:
            rows = get_lane(lane).parse_history(APIS[lane].parse_body(response_body).entries)
            exchange.memory.sent_reasoning |= {(part.text, part.signature) for _, part in iter_parts(rows, "reasoning")}
        outgoing = encode_response(incoming, response_body, style, cast(StreamFault, fault) if fault else None)
        if not fault:
            self._store.store_response(incoming, response, response_body, len(outgoing.chunks[0]))
        completed_round = pending_round._replace(
            response=None if fault else response, response_body=response_body, data=outgoing.chunks[0], fault=fault
        )
        return completed_round, self._pacer.pace_reply(exchange, completed_round, outgoing)

    async def __call__(self, exchange: Exchange, incoming: IncomingRequest) -> OutgoingResponse:
        if incoming.data == exchange.data:
            incoming.json_body = exchange.body
        self._expand_previous_response(incoming)
        is_unchanged = incoming.route.lane == exchange.lane.name and incoming.json_body == exchange.body
        pending_round = UpstreamRound(incoming, is_unchanged, not is_unchanged and _is_auxiliary(exchange, incoming))
        try:
            completed_round, outgoing = await self._build_reply(exchange, pending_round)
        except TurncheckError as error:
            exchange.errors.append(error)
            completed_round, outgoing = pending_round, build_error_response(incoming.route.lane, ApiError(error.cause))
        exchange.rounds.append(completed_round)
        if self._log and incoming.json_body:
            body = self._evaluator.headers.redact_json(incoming.json_body)
            self._log.append_request(
                incoming.route.lane, body, outgoing.status, model=self._evaluator.headers.redact_text(incoming.model)
            )
        return outgoing

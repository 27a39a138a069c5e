"""Runs one case through a proxy, and applies the rules that compare the requests of a conversation."""

from collections.abc import Sequence
from dataclasses import replace

from turncheck.harness.conversation.summary_rule import find_empty_summary
from turncheck.harness.kinds.proxy.clients import get_client_shape
from turncheck.harness.kinds.proxy.clients.base import ClientConfig, ClientShape
from turncheck.harness.kinds.proxy.clients.generic import GenericClient, add_optional_fields
from turncheck.harness.kinds.proxy.driver import ProxyDriver
from turncheck.harness.kinds.proxy.event_runner import EventRunner
from turncheck.harness.kinds.proxy.events import EVENT_TYPES, list_supported_events
from turncheck.harness.kinds.proxy.exchange import Exchange
from turncheck.harness.kinds.proxy.peer import Peer, SessionLeakError
from turncheck.harness.kinds.proxy.scripted_responses import LONG_RESPONSE, ScriptedResponse, build_scripted_response
from turncheck.harness.kinds.proxy.session import ClientSession, ProxyContext
from turncheck.harness.kinds.proxy.state_rules import FOLD_PRESERVING_EVENTS, StateRules
from turncheck.harness.kinds.proxy.traffic import Traffic, parse_traffic
from turncheck.harness.kinds.proxy.traffic_params import add_traffic
from turncheck.harness.mock_server.upstream import generate_tag
from turncheck.oracles.verdicts import Failure, Pass, Side, Skip, Verdict, build_verdict, merge_verdicts
from turncheck.reports import effects
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.model_params import get_case_model
from turncheck.strategies.model.requests import find_extra_tool_names
from turncheck.strategies.model.rows import Entry, History
from turncheck.strategies.model.settings import parse_settings
from turncheck.strategies.model.vocabulary import TOOL_NAMES
from turncheck.strategies.scripts.faults import InjectedFault
from turncheck.strategies.scripts.message_steps import AppendMessages, Reply
from turncheck.strategies.scripts.scheduled_steps import SUMMARY_FAULTS, CallTool, FailSummaries, Jump
from turncheck.strategies.scripts.script import Script
from turncheck.strategies.scripts.step import Step


def is_taggable(case: Case) -> bool:
    """Return True if the requests of `case` have a tool description that can hold the conversation's tag."""
    return not parse_settings(case.params).tools and "request" not in (case.params or {})


def _is_forwarded_unchanged(exchange: Exchange) -> bool:
    return all(upstream_round.is_unchanged for upstream_round in exchange.rounds)


class Conversation:
    def __init__(self, context: ProxyContext, case: Case, timeout: float, *, allows_peer: bool = True) -> None:
        self._context, self._case, self._timeout = context, case, timeout
        self._lane, self._traffic = context.kind.domain.lane, parse_traffic(case.params)
        client_name = self._traffic.client or context.options.client or GenericClient.name
        self._shape_type = get_client_shape(client_name, self._lane.name)
        fixed_settings = self._shape_type.fixed_settings
        self._params = case.params if fixed_settings is None else {**(case.params or {}), "settings": fixed_settings}
        self.has_peer = self._traffic.peer and allows_peer and is_taggable(case)
        # Unfragmented replies keep each marker whole, and split ones overlap in time.
        traffic = self._traffic._replace(fragments=False, cuts=True) if self.has_peer else self._traffic
        self._session = self._create_session(traffic)
        self._peer = Peer(self._session, self._create_session(traffic), context.headers) if self.has_peer else None
        self.tag, self.verdicts = self._session.shape.config.tag, self._session.verdicts
        #: The exchanges of the script's history, without those of its events.
        self.exchanges: list[Exchange] = []
        #: The exchange of the prompt that follows each event.
        self._event_exchanges: list[Exchange] = []
        #: The index of an event to skip, in the control run for that event.
        self._skipped_event_index: int | None = None

    def _create_shape(self) -> ClientShape:
        context, shape_type, lane = self._context, self._shape_type, self._lane
        rows = context.kind.parse_rows(self._case.history)
        fields = add_optional_fields(
            context.kind.get_request_settings(self._params, rows), lane.name, self._traffic.fields
        )
        default_model = shape_type.default_model if shape_type.default_model in context.routed_models else ""
        model = get_case_model(self._params) or default_model or context.model_name
        tool_names = (*TOOL_NAMES, *find_extra_tool_names(rows))
        return shape_type(ClientConfig(lane, model, generate_tag(), fields, tool_names, context.kind.converts))

    def _create_session(self, traffic: Traffic) -> ClientSession:
        hook_params: Entry = {"keep": len(self._case.history), "folds": [], **(self._params or {})}
        return ClientSession(self._context, self._create_shape(), traffic, hook_params, self._timeout)

    async def _exchange_once(
        self, scripted: ScriptedResponse, fault: InjectedFault | None, call: CallTool | None, *, is_last: bool
    ) -> Exchange:
        exchange = self._session.build_exchange(scripted, is_last=is_last)
        exchange.pending_fault, exchange.pending_call = fault, call
        self.exchanges.append(exchange)
        await (self._peer.send_with(exchange) if self._peer else self._session.send_request(exchange))
        return exchange

    async def _run_reply(
        self, reply: Reply, call: CallTool | None, next_step: AppendMessages, *, is_last: bool
    ) -> bool:
        """Request `reply` and store it. Return False if the conversation cannot go on."""
        turn_entries = next_step.messages[: len(reply.rows)]
        scripted = build_scripted_response(reply.rows, turn_entries, self._lane, self._context.kind.lane)
        scripted = LONG_RESPONSE if self._traffic.held and not reply.rows else scripted
        exchange = await self._exchange_once(scripted, reply.fault, call, is_last=is_last)
        if exchange.last_round and exchange.last_round.fault:
            # Retry after the injected fault, as a real agent does.
            exchange = await self._exchange_once(scripted, None, None, is_last=is_last)
        return self._session.store_reply(exchange)

    def _resume_in_new_session(self, transcript: History) -> None:
        """Continue from `transcript` in a new session, so that a faulty reply does not hide the faults after it."""
        session, self._peer = self._create_session(self._traffic), None
        session.verdicts, session.exchanges = self.verdicts, self._session.exchanges
        session.append_entries(transcript)
        self._session = session

    async def _apply_steps(self, steps: Sequence[Step]) -> bool:
        """Send the history's requests. Return False if the client cannot continue from the last reply."""
        last_reply = next((step for step in reversed(steps) if isinstance(step, Reply)), None)
        transcript: History = []
        call, received_count, is_stored = None, 0, True
        for step, next_step in zip(steps, [*steps[1:], None], strict=True):
            if isinstance(step, AppendMessages):
                self._session.append_entries(step.messages[received_count:], step.rows[received_count:])
                transcript += step.messages
            elif isinstance(step, CallTool):
                call = step
            elif isinstance(step, Reply) and isinstance(next_step, AppendMessages):
                if not is_stored:
                    self._resume_in_new_session(transcript)
                is_stored = await self._run_reply(step, call, next_step, is_last=step is last_reply)
                if call and not is_stored and not self.exchanges[-1].has_override:
                    # The request was refused for what an earlier call left behind, before the model made this one.
                    self._resume_in_new_session(transcript)
                    is_stored = await self._run_reply(step, call, next_step, is_last=step is last_reply)
                call, received_count = None, len(step.rows)
        return is_stored

    async def _apply_events(self, events: Sequence[Step]) -> None:
        context, session = self._context, self._session
        runner, rules = EventRunner(context, session, self._params), StateRules(context.request_evaluator)
        supported_names = list_supported_events(
            self._shape_type, self._lane.name, converts=context.kind.converts, can_restart=bool(context.options.start)
        )
        previous = self.exchanges[-1]
        for index, event in enumerate(events):
            is_applied = event.name in supported_names and index != self._skipped_event_index
            if (is_applied and not await runner.apply_event(event)) or not (exchange := await runner.run_turn(session)):
                return
            self._event_exchanges.append(exchange)
            if isinstance(event, Jump):
                self.verdicts += rules.check_abandoned_branch(previous, exchange)
            elif (
                (
                    is_applied
                    and event.name in FOLD_PRESERVING_EVENTS
                    and rules.find_restored_markers(previous, exchange)
                )
                and self._skipped_event_index is None
                and (control := await self._run_without_event(index))
            ):
                self.verdicts += rules.check_reverted_fold(event.name, previous, exchange, control)
            previous = exchange

    def _create_variant(self, traffic: Traffic) -> "Conversation":
        case = Case(self._case.history, add_traffic(self._case.params, traffic._replace(peer=False)))
        return Conversation(self._context, case, self._timeout)

    async def _run_without_event(self, index: int) -> Exchange | None:
        """Rerun the script up to the event at `index`, skip that event, and return the next exchange."""
        control = self._create_variant(self._traffic._replace(events=self._traffic.events[: index + 1]))
        control._skipped_event_index = index
        await control.run_script()
        return next(iter(control._event_exchanges[index:]), None)

    async def _run_steps(self) -> None:
        context, case = self._context, self._case
        script = Script(case.history, self._traffic.to_schedule(len(case.history)))
        steps = ProxyDriver(context.kind, self._params, self._traffic, self._session.shape).expand_script(script)
        events = [step for step in steps if step.name in EVENT_TYPES]
        if not await self._apply_steps(steps) or not self.exchanges:
            return
        if events:
            await self._apply_events(events)
        elif context.options.respond and self.exchanges[-1].has_override:
            # One more request shows the effect of the respond hook's tool call.
            followup = await EventRunner(context, self._session, self._params).run_valid_turn()
            self.exchanges += [followup] if followup else []

    async def run_script(self) -> Verdict:
        """Run the conversation and return its verdict.

        Raise `TimeoutError` if the proxy hangs, and `ConnectionDroppedError` if it closes the connection.
        """
        context, kind, exchanges = self._context, self._context.kind, self.exchanges
        try:
            await self._run_steps()
        except SessionLeakError as leak:
            return leak.failure
        if any(exchange.memory.attempts for exchange in exchanges):
            context.upstream_handler.tool_stats.record_folds(context.request_evaluator.iter_contexts(exchanges))
        if self._traffic.summaries:
            await self._check_summaries(SUMMARY_FAULTS[self._traffic.summaries])
        if len(exchanges) > 1 and (kind.prefix_rule.is_strict or not all(map(_is_forwarded_unchanged, exchanges))):
            self.verdicts += context.request_evaluator.evaluate_prefix_stability(exchanges)
        kind.effects[effects.MASKED] += any(exchange.is_masked for exchange in self._session.exchanges)
        shortened = any(exchange.shortened for exchange in exchanges)
        kind.effects.update({effects.CONVERSATIONS: 1, effects.SHORTENED_CONVERSATIONS: shortened})
        if isinstance(merged_verdict := merge_verdicts(self.verdicts), Failure):
            return replace(merged_verdict, exercised=shortened)
        if not any(exchange.rounds for exchange in exchanges):
            return Skip("the proxy forwarded nothing" if exchanges else "the client has no valid request to send")
        return Pass.OK if shortened else Pass.IDLE

    async def _check_summaries(self, fault: FailSummaries) -> None:
        """If a request was shortened, rerun the script without `fault` and append the `empty-summary` verdicts."""
        if not any(exchange.shortened for exchange in self.exchanges):
            return
        repeated = self._create_variant(self._traffic._replace(summaries="", events=()))
        await repeated.run_script()
        evaluator = self._context.request_evaluator
        requests_without_fault = {
            len(reference.rows): request for _, reference, request in evaluator.iter_contexts(repeated.exchanges)
        }
        for _, reference, request in evaluator.iter_contexts(self.exchanges):
            if without_fault := requests_without_fault.get(len(reference.rows)):
                sides = [Side("with a complete summary", without_fault.rows), Side("with the failed one", request.rows)]
                evidence = self._context.headers.build_redacted_evidence(sides, None)
                self.verdicts.append(
                    build_verdict(find_empty_summary(fault, reference, request, without_fault), evidence)
                )

"""One client session: its stored history, its requests through the proxy, and their verdicts."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from turncheck.harness.kinds.base.profile_kind import ProfileKind
from turncheck.harness.kinds.proxy.client import HttpResponse, ProxyClient, build_url
from turncheck.harness.kinds.proxy.clients.base import ClientShape, Purpose
from turncheck.harness.kinds.proxy.exchange import Exchange, ModelMemory
from turncheck.harness.kinds.proxy.headers import Headers
from turncheck.harness.kinds.proxy.options import ProxyOptions
from turncheck.harness.kinds.proxy.process import ProxyProcess
from turncheck.harness.kinds.proxy.reply_evaluator import ReplyEvaluation, ReplyEvaluator
from turncheck.harness.kinds.proxy.request_evaluator import RequestEvaluator
from turncheck.harness.kinds.proxy.scripted_responses import ScriptedResponse
from turncheck.harness.kinds.proxy.traffic import Traffic
from turncheck.harness.kinds.proxy.upstream_handler import UpstreamHandler
from turncheck.harness.mock_server.model_responses import generate_id
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.upstream import Upstream
from turncheck.harness.workers.codec import encode_json
from turncheck.oracles.properties.model_context import get_marker
from turncheck.oracles.verdicts import Failure, Pass, Skip
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, History, Part, Row

_DEFAULT_SESSION_HEADER = "x-session-id"
#: How long a client waits for the start of a reply that it is going to abort, and how long the proxy has to notice.
_ABORT_DELAY_SECONDS, _ABORT_GRACE_SECONDS = 0.1, 0.03


class ProxyContext(NamedTuple):
    """The state shared by all conversations with one proxy."""

    kind: ProfileKind
    options: ProxyOptions
    process: ProxyProcess
    model_name: str
    #: The other model names that the proxy forwards. A client program uses its own default model only if it is one.
    routed_models: set[str]
    headers: Headers
    client: ProxyClient
    upstream: Upstream
    upstream_handler: UpstreamHandler
    request_evaluator: RequestEvaluator
    reply_evaluator: ReplyEvaluator


class ConnectionDroppedError(Exception):
    """The proxy closed the connection although no upstream fault was injected."""


class ClientSession:
    def __init__(
        self, context: ProxyContext, shape: ClientShape, traffic: Traffic, params: Entry, timeout: float
    ) -> None:
        """`params` are passed to the respond hook, and `timeout` applies to each request."""
        self._context, self.shape, self._traffic, self._params, self._timeout = context, shape, traffic, params, timeout
        self._lane = shape.config.lane
        session_header = context.options.session_header or ("" if shape.is_program else _DEFAULT_SESSION_HEADER)
        self._session_headers = {session_header.lower(): generate_id("")} if session_header else {}
        #: The stored history, with each reply as the client received it.
        self.history: History = []
        self.verdicts: list[Failure | Pass] = []
        #: The exchanges of this session and of its subagents, and the evaluation of this session's latest reply.
        self.exchanges: list[Exchange] = []
        self.evaluation = ReplyEvaluation()
        self.memory = ModelMemory()
        #: Maps the identity of an entry to its row. The entry is stored too, so that its identity is not reused.
        self._parsed_entries: dict[int, tuple[Entry, Row]] = {}
        #: Call ids that the proxy changed: transcript id to client id, and client id to upstream id.
        self._client_ids: dict[str, str] = {}
        self._upstream_ids: dict[str, str] = {}

    def create_branch(self, shape: ClientShape) -> "ClientSession":
        """Return a session with an empty history, which shares this one's session header, exchanges and verdicts."""
        branch = ClientSession(self._context, shape, self._traffic, self._params, self._timeout)
        branch._session_headers, branch.verdicts, branch.exchanges = (
            self._session_headers,
            self.verdicts,
            self.exchanges,
        )
        branch.memory.has_replaced_history = True
        return branch

    def parse_rows(self, entries: Sequence[Entry]) -> list[Row]:
        for entry in entries:
            if id(entry) not in self._parsed_entries:
                self._parsed_entries[id(entry)] = entry, self._lane.parse_entry(entry)
        return [self._parsed_entries[id(entry)][1] for entry in entries]

    def append_entries(self, entries: Sequence[Entry], rows: Sequence[Row] = ()) -> None:
        """Store `entries`, with the call ids that the client received. `rows` are their rows, if already parsed."""
        self._parsed_entries |= {id(entry): (entry, row) for entry, row in zip(entries, rows, strict=False)}
        for entry, row in zip(entries, self.parse_rows(entries), strict=True):
            if self._client_ids:
                for call in row.get_parts("call"):
                    self._client_ids.pop(call.call_id, None)
                if row.has_part("result"):
                    entry = map_strings(entry, lambda text: self._client_ids.get(text, text))
            self.history.append(entry)

    def replace_history(self, history: History) -> None:
        self.history, self.memory.has_replaced_history = history, True

    def append_rows(self, *rows: Row) -> None:
        self.append_entries([*map(self.shape.prepare_entry, self._lane.serialize_history(rows))])

    def _append_results(self, calls: Sequence[Part], results: Sequence[Part]) -> None:
        """Answer `calls`, which are not in the transcript, with the texts of `results` for those to the same tool."""
        pending_results, rows = [*results], []
        for call in calls:
            # A call to one of the proxy's own tools may reach the client, which does not know it.
            has_result = bool(pending_results) and pending_results[0].name == call.name
            text = pending_results.pop(0).text if has_result else "Unknown tool."
            rows.append(Row(RESULT_ROLE, (Part("result", text, call.call_id, call.name, subtype=call.subtype),)))
        self.append_rows(*rows)

    def store_reply(self, exchange: Exchange) -> bool:
        """Append the reply to `exchange` as the client received it. Return False if the script cannot go on from it."""
        evaluation, scripted, last_round = self.evaluation, exchange.scripted_response, exchange.last_round
        if not evaluation.entries:
            return False
        is_scripted = bool(last_round and last_round.response is scripted.response)
        has_empty_arguments = "empty-arguments" in self._traffic.quirks and any(
            not call.arguments for call in scripted.response.calls
        )
        if is_scripted and scripted.entries and not (evaluation.is_changed or has_empty_arguments):
            # The transcript has the same content, in the serialization of its client.
            self.append_entries(scripted.entries)
            return True
        entries = [*map(self.shape.prepare_entry, evaluation.entries)]
        calls = [call for row in self.parse_rows(entries) for call in row.client_calls]
        if evaluation.has_wrong_calls:
            # What follows from wrong calls is no further fault.
            return False
        self.append_entries(entries)
        if evaluation.is_changed and (marker := get_marker(Part("text", scripted.response.text))):
            self.memory.original_texts[marker] = scripted.response.text
        if not scripted.call_ids:
            self._append_results(calls, exchange.tool_results)
            return True
        if not is_scripted or [bool(call.call_id) for call in calls] != [*map(bool, scripted.call_ids)]:
            return False
        for transcript_id, upstream_call, call in zip(scripted.call_ids, scripted.response.calls, calls, strict=True):
            self._client_ids |= {transcript_id: call.call_id} if transcript_id != call.call_id else {}
            self._upstream_ids |= {call.call_id: upstream_call.id} if upstream_call.id not in ("", call.call_id) else {}
        if not scripted.response.has_reasoning:
            self.memory.issued_calls |= {call.call_id: "" for call in calls}
        return True

    def build_exchange(
        self, scripted: ScriptedResponse, purpose: Purpose = "turn", *, is_last: bool = False
    ) -> Exchange:
        request = self.shape.build_request([*self.history], purpose)
        traffic = self._traffic if request.may_stream else self._traffic._replace(stream=False)
        fields = {**request.fields, self._lane.history_key: request.history}
        path, body = APIS[self._lane.name].build_request(fields, self.shape.config.model, streamed=traffic.stream)
        return Exchange(
            self._lane,
            self.parse_rows(request.history),
            request.fields,
            body,
            encode_json(body),
            path + request.path_suffix,
            request.headers,
            self.shape.config.tag,
            purpose,
            scripted,
            traffic,
            {**self._params, "last": is_last},
            self.memory,
        )

    async def _post_request(self, exchange: Exchange) -> HttpResponse:
        context = self._context
        url = build_url(context.process.url, self._lane.name, exchange.path)
        headers = {**exchange.headers, **context.headers.request_headers, **self._session_headers}
        return await context.client.post_request(url, exchange.data, headers, exchange.receive_chunk)

    async def _post_and_abort(self, exchange: Exchange) -> None:
        """Send the request of `exchange`, and close the connection while the upstream holds back its reply's end."""
        request, held = asyncio.create_task(self._post_request(exchange)), asyncio.create_task(exchange.held.wait())
        try:
            await asyncio.wait((request, held), return_when=asyncio.FIRST_COMPLETED)
            with suppress(TimeoutError):
                async with asyncio.timeout(_ABORT_DELAY_SECONDS):
                    await exchange.wait_for_data(b"")
        finally:
            request.cancel()
            held.cancel()
        await asyncio.sleep(_ABORT_GRACE_SECONDS)
        exchange.released.set()
        await asyncio.sleep(_ABORT_GRACE_SECONDS)

    async def send_request(self, exchange: Exchange) -> None:
        """Send the request of `exchange`, append its verdicts, and set `evaluation`.

        Raise `TimeoutError` if the proxy hangs, and `ConnectionDroppedError` if it closes the connection.
        """
        context, tag = self._context, self.shape.config.tag
        self.exchanges.append(exchange)
        self.evaluation, response = ReplyEvaluation(), None
        context.upstream.handlers_by_tag[tag] = partial(context.upstream_handler, exchange)
        try:
            async with asyncio.timeout(self._timeout):
                if exchange.is_aborted:
                    await self._post_and_abort(exchange)
                else:
                    response = await self._post_request(exchange)
        finally:
            del context.upstream.handlers_by_tag[tag]
            exchange.released.set()
            self.verdicts += context.request_evaluator.collect_verdicts(exchange, self._upstream_ids)
        self._upstream_ids = {}
        if exchange.errors:
            raise exchange.errors[0]
        if response is None:
            return
        if response.connection_error and not exchange.has_fault:
            raise ConnectionDroppedError(context.headers.redact_text(response.connection_error))
        self.evaluation = context.reply_evaluator(exchange, response)
        self.verdicts += [] if isinstance(self.evaluation.verdict, Skip) else [self.evaluation.verdict]

"""The Responses API over a WebSocket. Each `response.create` message reaches the handler as a streamed request."""

from collections.abc import Awaitable, Callable

from aiohttp import WSMsgType, web

from turncheck.harness.mock_server.delivery import (
    OutgoingResponse,
    build_error_response,
    build_response_body,
    encode_response,
)
from turncheck.harness.mock_server.incoming_requests import MAX_BODY_BYTES, IncomingRequest, Route
from turncheck.harness.mock_server.model_responses import ApiError, ModelResponse
from turncheck.harness.mock_server.reply_parsing import parse_events
from turncheck.harness.workers.codec import decode_json, encode_json
from turncheck.strategies.model.rows import Entry, History

_ENVELOPE_FIELDS = ("type", "generate")


class ResponsesSocket:
    def __init__(self, handler: Callable[[IncomingRequest], Awaitable[OutgoingResponse]], route: Route) -> None:
        self._handler, self._route = handler, route
        self._socket = web.WebSocketResponse(max_msg_size=MAX_BODY_BYTES)
        #: The id of the connection's latest response, and the conversation up to its end. A request may continue from
        #: it even with `store: false`.
        self._latest_id = ""
        self._latest_history: History = []

    def _build_request(self, message: Entry) -> IncomingRequest:
        body = {name: value for name, value in message.items() if name not in _ENVELOPE_FIELDS} | {"stream": True}
        if isinstance(body.get("input"), str):
            body["input"] = [{"role": "user", "content": body["input"]}]
        continues_latest = self._latest_id and body.get("previous_response_id") == self._latest_id
        if continues_latest and isinstance(items := body.get("input", []), list):
            del body["previous_response_id"]
            body["input"] = self._latest_history + items
        return IncomingRequest(self._route, encode_json(body))

    async def _build_reply(self, message: Entry, incoming: IncomingRequest) -> OutgoingResponse:
        if message.get("type") != "response.create":
            return build_error_response("responses", ApiError("a message must be an object of type response.create"))
        if message.get("generate") is False:
            return encode_response(incoming, build_response_body(incoming, ModelResponse()))
        return await self._handler(incoming)

    async def _answer_message(self, data: bytes) -> None:
        message = IncomingRequest(self._route, data).json_body
        incoming = self._build_request(message)
        outgoing = await self._build_reply(message, incoming)
        reply = b"".join(outgoing.chunks).decode()
        if outgoing.status != 200:
            await self._socket.send_json({"type": "error", "status": outgoing.status, **decode_json(reply)})
            return
        output: History = []
        has_ended = False
        for event in (event for event in parse_events(reply) if event.name):
            await self._socket.send_str(event.data)
            output += [event.json_data["item"]] if event.name == "response.output_item.done" else []
            has_ended = event.name in ("response.completed", "response.incomplete", "response.failed")
            # A request that still has a `previous_response_id` is incomplete here, and the handler stores it.
            is_whole = not incoming.json_body.get("previous_response_id")
            if has_ended and is_whole and isinstance(items := incoming.json_body.get("input", []), list):
                self._latest_id, self._latest_history = event.json_data["response"]["id"], items + output
        if not has_ended:
            await self._socket.close()

    async def serve_connection(self, request: web.BaseRequest) -> web.WebSocketResponse:
        await self._socket.prepare(request)
        async for message in self._socket:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                await self._answer_message(message.data.encode() if isinstance(message.data, str) else message.data)
        return self._socket

"""The local provider's HTTP server. It never reads credential headers, so it cannot log or store them."""

import asyncio
import logging
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeAlias, TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError

from turncheck.harness.mock_server.delivery import JSON_CONTENT_TYPE, OutgoingResponse, build_error_response
from turncheck.harness.mock_server.incoming_requests import (
    BODY_TOO_LARGE_ERROR,
    MAX_BODY_BYTES,
    IncomingRequest,
    decompress_body,
    estimate_tokens,
    match_route,
)
from turncheck.harness.mock_server.model_catalog import build_models_response
from turncheck.harness.mock_server.model_responses import ApiError
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.websocket import ResponsesSocket
from turncheck.harness.workers.codec import encode_json
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Json

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

DEFAULT_PORT = 8787
SERVED_ROUTES = "POST " + ", ".join(api.version + api.path for api in APIS.values())
_WEBSOCKET_ROUTE = match_route("/responses")
#: The official SDKs and most proxies read these headers to set their retry delay.
_IMMEDIATE_RETRY_HEADERS = {"retry-after": "0", "retry-after-ms": "1"}

Handler: TypeAlias = Callable[[IncomingRequest], Awaitable[OutgoingResponse]]
_Value = TypeVar("_Value")

# aiohttp logs the offending line of a malformed request, which may contain an API key.
_logger = logging.getLogger(__name__)
_logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class EventLoopThread:
    """An event loop that runs in a dedicated thread."""

    def __init__(self) -> None:
        self._loop = new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run_coroutine(self, coroutine: Coroutine[None, None, _Value]) -> _Value:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    @staticmethod
    async def _cancel_tasks() -> None:
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in other_tasks:
            task.cancel()
        await asyncio.gather(*other_tasks, return_exceptions=True)

    def close(self) -> None:
        self.run_coroutine(self._cancel_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def _build_json_response(value: Json) -> OutgoingResponse:
    return OutgoingResponse(200, JSON_CONTENT_TYPE, [encode_json(value)])


async def _read_body(request: web.BaseRequest) -> bytes | ApiError:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        return BODY_TOO_LARGE_ERROR
    data = bytearray()
    while chunk := await request.content.readany():
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            return BODY_TOO_LARGE_ERROR
    return decompress_body(bytes(data), request.headers.get("content-encoding", "identity"))


async def _dispatch_request(handler: Handler, request: web.BaseRequest) -> OutgoingResponse:
    if request.method == "GET" and (models := build_models_response(request.path)):
        return _build_json_response(models)
    if request.method != "POST" or not (route := match_route(request.path)):
        return build_error_response("chat", ApiError(f"turncheck serves {SERVED_ROUTES}", 404, "not_found"))
    if isinstance(data := await _read_body(request), ApiError):
        return build_error_response(route.lane, data)
    incoming = IncomingRequest(route, data, route.streams and request.query.get("alt") != "sse")
    if not route.is_token_count:
        return await handler(incoming)
    if not incoming.json_body:
        return build_error_response(route.lane, ApiError(str(incoming.body)))
    return _build_json_response(APIS[route.lane].build_token_count_body(estimate_tokens(data)))


async def handle_request(handler: Handler, request: web.BaseRequest) -> web.StreamResponse:
    response = web.StreamResponse()
    # The client may disconnect at any time.
    with suppress(ConnectionError):
        route = match_route(request.path)
        if route and route == _WEBSOCKET_ROUTE and request.headers.get("upgrade", "").lower() == "websocket":
            return await ResponsesSocket(handler, route).serve_connection(request)
        (
            status,
            content_type,
            (*leading_chunks, last_chunk),
            resets_connection,
            wait_after_chunk,
        ) = await _dispatch_request(handler, request)
        headers = {"content-type": content_type, **(_IMMEDIATE_RETRY_HEADERS if status in (429, 500) else {})}
        if not leading_chunks and not resets_connection:
            response = web.Response(body=last_chunk, status=status, headers=headers)
            if content_type != JSON_CONTENT_TYPE and request.version >= (1, 1):
                response.enable_chunked_encoding()
            return response
        response = web.StreamResponse(status=status, headers=headers)
        await response.prepare(request)
        for chunk in [*leading_chunks, last_chunk] if resets_connection else leading_chunks:
            await response.write(chunk)
            if wait_after_chunk:
                await wait_after_chunk()
        if not resets_connection:
            await response.write_eof(last_chunk)
        elif request.transport:
            request.transport.close()
    return response


async def start_server(
    handle_http_request: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], listener: socket.socket
) -> web.ServerRunner:
    server = web.Server(handle_http_request, access_log=None, logger=_logger, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=0.5)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner


@contextmanager
def run_server(
    handler: Handler, port: int = 0, host: str = "127.0.0.1", loop: EventLoopThread | None = None
) -> Iterator[str]:
    """Serve `handler` on a background thread and yield the base URL. Close `loop` on exit."""
    loop = loop or EventLoopThread()
    try:
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise TurncheckError(f"cannot listen on {host} port {port}: {error}", "pick another port") from None
        runner = loop.run_coroutine(start_server(partial(handle_request, handler), listener))
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            loop.run_coroutine(runner.cleanup())
    finally:
        loop.close()

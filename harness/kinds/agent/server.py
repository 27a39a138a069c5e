"""The HTTP server of an agent check. The first segment of a path is the key of the conversation that it belongs to."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager

from aiohttp import web

from turncheck.harness.mock_server.delivery import OutgoingResponse, build_error_response
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ApiError
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.server import EventLoopThread, Handler, handle_request, start_server

#: The key in the URLs that a whole process shares. They belong to the conversation that was opened last.
DEFAULT_KEY = "agent"
#: The SDKs of the other lanes add the API version to the base URL themselves.
_VERSIONED_LANES = ("chat", "responses")


class AgentServer:
    def __init__(self, stack: ExitStack) -> None:
        self.loop = EventLoopThread()
        stack.callback(self.loop.close)
        #: Maps the key of each open conversation, and `DEFAULT_KEY`, to the handler of its model requests.
        self.model_handlers: dict[str, Handler] = {}
        #: Handles the requests for `mcp_url`.
        self.mcp_handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]] | None = None
        #: Whether a model request has arrived at a URL with `DEFAULT_KEY`.
        self.has_used_default_key = False
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port: int = listener.getsockname()[1]
        self._runner = self.loop.run_coroutine(start_server(self._route_request, listener))
        stack.callback(lambda: self.loop.run_coroutine(self._runner.cleanup()))

    @property
    def mcp_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/mcp"

    def get_base_url(self, key: str, lane: str) -> str:
        """Return the base URL of the conversation `key`, as the official SDK of `lane` takes it."""
        return f"http://127.0.0.1:{self.port}/{key}" + APIS[lane].version * (lane in _VERSIONED_LANES)

    async def _route_request(self, request: web.BaseRequest) -> web.StreamResponse:
        key = request.path.split("/")[1]
        if key == "mcp" and self.mcp_handler:
            return await self.mcp_handler(request)

        async def handle_model_request(incoming: IncomingRequest) -> OutgoingResponse:
            self.has_used_default_key |= key == DEFAULT_KEY
            if handler := self.model_handlers.get(key):
                return await handler(incoming)
            return build_error_response(incoming.route.lane, ApiError("this conversation has ended", 404))

        return await handle_request(handle_model_request, request)

    @asynccontextmanager
    async def serve_listener(self, listener: socket.socket) -> AsyncIterator[None]:
        """Also serve `listener`, a socket in the agent's network namespace, within the context."""
        site = web.SockSite(self._runner, listener)
        await site.start()
        try:
            yield
        finally:
            await site.stop()

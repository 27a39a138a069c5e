"""The upstream server for proxies under test. A candidate and its base revision may share one fixed port.

Conversations run concurrently. Each adds a tag to a tool description, which identifies its upstream requests.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turncheck.harness.mock_server.delivery import (
    OutgoingResponse,
    build_error_response,
    build_response_body,
    encode_response,
)
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ApiError, ModelResponse, generate_id
from turncheck.harness.mock_server.server import EventLoopThread, Handler, run_server

_TAG = re.compile(rb"turncheck-[0-9a-f]{24}")


def generate_tag() -> str:
    return generate_id("turncheck-")


class Upstream:
    def __init__(self) -> None:
        self.url = ""
        #: The clients also run on this loop.
        self.loop = EventLoopThread()
        #: Maps the tag of each conversation with a pending client request to its handler.
        self.handlers_by_tag: dict[str, Handler] = {}
        #: Called for each request without a tag. Set only while conversations run concurrently.
        self.on_untagged_request: Callable[[], object] | None = None

    def _find_handler(self, data: bytes) -> Handler | None:
        if tag := _TAG.search(data):
            return self.handlers_by_tag.get(tag[0].decode())
        if self.on_untagged_request:
            self.on_untagged_request()
            return None
        return next(iter(self.handlers_by_tag.values()), None)

    async def __call__(self, incoming: IncomingRequest) -> OutgoingResponse:
        if handler := self._find_handler(incoming.data):
            return await handler(incoming)
        if isinstance(incoming.body, str):
            return build_error_response(incoming.route.lane, ApiError(incoming.body))
        return encode_response(incoming, build_response_body(incoming, ModelResponse(text="ok")))


_upstreams_by_port: dict[int, Upstream] = {}


@contextmanager
def open_upstream(port: int) -> Iterator[Upstream]:
    """Yield the upstream on `port`, starting it if necessary. `port=0` selects a free port."""
    if port and port in _upstreams_by_port:
        yield _upstreams_by_port[port]
        return
    upstream = Upstream()
    with run_server(upstream, port, loop=upstream.loop) as upstream.url:
        _upstreams_by_port[port] = upstream
        try:
            yield upstream
        finally:
            _upstreams_by_port.pop(port, None)

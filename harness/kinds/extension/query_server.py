"""The HTTP server for queries from the session driver, and from each subagent that an extension starts."""

import json
import os
import secrets
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler

from turncheck.harness.workers.watchdog import create_scratch_directory
from turncheck.strategies.model.rows import Entry, Json


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    handle_query: Callable[[Entry], Json]
    path: str

    def handle_error(self, request: object, client_address: object) -> None:
        # A worker may be killed during a query.
        if not isinstance(sys.exception(), ConnectionError | json.JSONDecodeError):
            super().handle_error(request, client_address)  # type: ignore[arg-type]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    server: _Server

    def do_POST(self) -> None:
        if self.path != self.server.path:
            return self.send_error(404)
        response_text = json.dumps(
            self.server.handle_query(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        )
        self.send_response_only(200)
        self.send_header("content-length", str(len(response_text)))
        self.end_headers()
        self.wfile.write(response_text.encode())
        return None

    def log_message(self, format: str, *args: object) -> None:
        return


@contextmanager
def serve_queries(handle_query: Callable[[Entry], Json]) -> Iterator[Entry]:
    """Start an HTTP server that calls `handle_query` for each POST, and yield its address (`url`, on Linux `unix`)."""
    path = f"/{secrets.token_hex(12)}"
    with ExitStack() as stack:
        if sys.platform == "linux":
            # A Unix socket is reachable from a network namespace. Its real path may exceed the limit of `bind`.
            directory = stack.enter_context(create_scratch_directory())
            stack.callback(os.close, directory_fd := os.open(directory, os.O_RDONLY))
            unix_server_class = type(
                "OnFile", (_Server,), {"address_family": socketserver.UnixStreamServer.address_family}
            )
            server = stack.enter_context(unix_server_class(f"/proc/self/fd/{directory_fd}/model", _Handler))
            address = {"url": f"http://turncheck{path}", "unix": str(directory / "model")}
        else:
            server = stack.enter_context(_Server(("127.0.0.1", 0), _Handler))
            address = {"url": f"http://127.0.0.1:{server.server_address[1]}{path}"}
        server.handle_query, server.path = handle_query, path
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(server.shutdown)
        yield address

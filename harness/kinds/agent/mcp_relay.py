"""Relays MCP from stdio to HTTP, for an agent without the HTTP transport: `mcp_relay.py URL`."""

import sys
import threading
from contextlib import suppress
from urllib.request import ProxyHandler, Request, build_opener


def relay_message(url: str, message: bytes) -> None:
    request = Request(url, message, {"content-type": "application/json"})
    with suppress(OSError), build_opener(ProxyHandler({})).open(request) as response:
        if reply := response.read():
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        # A tool call can block until its turn is cancelled.
        threading.Thread(target=relay_message, args=(sys.argv[1], line), daemon=True).start()

"""`proxy.py PORT UPSTREAM` removes every tool result from a Chat Completions request."""

import json
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body["messages"] = [message for message in body["messages"] if message["role"] != "tool"]
        upstream = HTTPConnection(urlsplit(sys.argv[2]).netloc)
        upstream.request("POST", self.path, json.dumps(body), {"content-type": "application/json"})
        response = upstream.getresponse()
        self.send_response(response.status)
        self.send_header("content-type", response.headers["content-type"])
        self.end_headers()
        self.wfile.write(response.read())


ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

"""A Responses proxy that labels each message, and folds a range of them when the model calls its `compress` tool.

Run as `faulty`, it strips the fold's summary and can merge two assistant turns. Run as `mended`, it repairs that.

    turncheck check "http://127.0.0.1:{port}" --kind proxy \
        --start "python examples/proxy/proxy.py faulty {port} {upstream}"
"""

import hashlib
import json
import os
import re
import sys
from collections import defaultdict
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from turncheck.oracles import fold, repair

Json = dict[str, Any]
LABEL = {"type": "string", "description": "A message's label, such as m3."}
COMPRESS = {
    "type": "function",
    "name": "compress",
    "description": "Folds the messages from start to end.",
    "parameters": {"type": "object", "properties": {"start": LABEL, "end": LABEL}, "required": ["start", "end"]},
}
#: As in real proxies, a range below this size is rejected because folding it saves too little.
MIN_FOLD_CHARACTERS = 1000
DIRECT_OPENER = build_opener(ProxyHandler({}))
#: Each session's folds, as [start, end, digest]. The digest identifies the branch that a fold belongs to.
FOLDS: dict[str, list[list[Any]]] = defaultdict(list)
#: Folds outlive a restart if this names a directory, as it does under `turncheck check --start`.
STATE_DIRECTORY = os.environ.get("TURNCHECK_STATE")


def respond(request: Json, params: Json) -> Json | None:
    """Request the first generated fold on the last request. A hook for --respond, which this proxy does not need."""
    if params["last"] and params["round"] == 0 and params["folds"]:
        start, end = params["folds"][0]
        return {"calls": [{"name": "compress", "arguments": {"start": f"m{start}", "end": f"m{end - 1}"}}]}
    return None


def add_label(item: Json, index: int) -> Json:
    content = item.get("content") if item.get("role") in ("user", "assistant") else None
    if isinstance(content, str):
        return {**item, "content": f"[m{index}] {content}"}
    if content and "text" in content[0]:
        return {**item, "content": [{**content[0], "text": f"[m{index}] {content[0]['text']}"}, *content[1:]]}
    return item


def is_assistant_item(item: Json) -> bool:
    return item.get("role", "assistant") == "assistant" and not str(item.get("type")).endswith(("_output", "_response"))


def fold_whole_turns(history: list[Json], folds: list[list[int]]) -> list[Json]:
    """Fold `history`, extending `folds` so that each turn is entirely dropped or entirely kept.

    OpenAI rejects a partial turn if its items have ids.
    """
    while True:
        remaining = fold(history, folds, carrier=False)
        kept = {*map(id, remaining)}
        split_turns = [
            [index, index + 2]
            for index, (first, second) in enumerate(pairwise(history))
            if is_assistant_item(first) and is_assistant_item(second) and (id(first) in kept) != (id(second) in kept)
        ]
        if not split_turns:
            return remaining
        folds = folds + split_turns


def apply_folds(history: list[Json], folds: list[list[int]]) -> list[Json]:
    if not folds:
        return history
    if sys.argv[1] == "mended":
        return repair(fold_whole_turns(history, folds), history)
    return fold(history, folds, carrier=False)


def compute_digest(items: list[Json]) -> str:
    return hashlib.sha256(json.dumps(items).encode()).hexdigest()


def get_folds(session: str, history: list[Json]) -> list[list[int]]:
    """Return the folds of `session` that were made on `history`, and not on another branch or in a subagent."""
    return [[start, end] for start, end, digest in FOLDS[session] if digest == compute_digest(history[: end + 1])]


def store_fold(session: str, history: list[Json], span: list[int]) -> None:
    FOLDS[session].append(stored_fold := [*span, compute_digest(history[: span[1] + 1])])
    if STATE_DIRECTORY:
        with Path(STATE_DIRECTORY, "folds.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps([session, stored_fold]) + "\n")


def load_folds() -> None:
    if STATE_DIRECTORY and (path := Path(STATE_DIRECTORY, "folds.jsonl")).exists():
        for session, stored_fold in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            FOLDS[session].append(stored_fold)


def parse_span(arguments: str, history: list[Json]) -> list[int] | None:
    numbers = [int(number) for number in re.findall(r'"m(\d+)"', arguments)]
    if len(numbers) != 2:
        return None
    # The system prompt, the user's first message and the newest item are never folded.
    task_index = next((index for index, item in enumerate(history) if item.get("role") == "user"), 0)
    start, end = max(numbers[0], task_index + 1), min(numbers[1] + 1, len(history) - 1)
    return [start, end] if len(json.dumps(history[start:end])) >= MIN_FOLD_CHARACTERS else None


class Reply(NamedTuple):
    status: int
    content_type: str
    data: bytes

    def items(self) -> list[Json]:
        if self.content_type != "text/event-stream":
            return json.loads(self.data).get("output", [])
        events = map(json.loads, re.findall(rb"^data: (\{.*)", self.data, re.MULTILINE))
        return [event["item"] for event in events if event["type"] == "response.output_item.done"]


class Proxy(BaseHTTPRequestHandler):
    def send_upstream(self, body: Json) -> Reply:
        """Send `body` upstream and buffer the whole reply, so that it can be checked for `compress` calls."""
        request = Request(sys.argv[3] + self.path, json.dumps(body).encode(), {"content-type": "application/json"})
        try:
            with DIRECT_OPENER.open(request) as response:
                return Reply(response.status, response.headers.get_content_type(), response.read())
        except HTTPError as refusal:
            return Reply(refusal.code, "application/json", refusal.read())
        except (HTTPException, OSError):
            return Reply(502, "application/json", b'{"error": {"message": "the upstream broke off"}}')

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        history = [add_label(item, index) for index, item in enumerate(body["input"])]
        # Codex sends `session-id`.
        session = self.headers["x-session-id"] or self.headers["session-id"]
        tools, refused = [*body.get("tools", []), COMPRESS], []
        while True:
            items = apply_folds(history, get_folds(session, history)) + refused
            reply = self.send_upstream({**body, "tools": tools, "input": items})
            if not (call := next((item for item in reply.items() if item.get("name") == "compress"), None)):
                break
            if requested_span := parse_span(call["arguments"], history):
                store_fold(session, history, requested_span)
            else:
                # The client never sees the turn, so its other calls are refused too.
                call_ids = [item["call_id"] for item in reply.items() if "call_id" in item]
                result = {"type": "function_call_output", "output": "Error: too small"}
                refused += [{"role": "user", "content": "Go on."}, *reply.items()]
                refused += [{**result, "call_id": call_id} for call_id in call_ids]
        self.send_response(reply.status)
        self.send_header("content-type", reply.content_type)
        self.end_headers()
        self.wfile.write(reply.data)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    load_folds()
    Server(("127.0.0.1", int(sys.argv[2])), Proxy).serve_forever()

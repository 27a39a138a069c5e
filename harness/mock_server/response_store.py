"""Stores the local provider's responses, so that it can reject the same follow-up requests as a real provider."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from turncheck.harness.mock_server.bodies import Body
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import (
    SIGNATURE_PREFIX,
    ApiError,
    ModelResponse,
    compute_signature,
    has_valid_checksum,
)
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Entry, History, Part

#: Above either limit the oldest response is evicted. A real provider expires responses after a month.
MAX_RESPONSES, MAX_STORED_BYTES = 1000, 128 * 1024**2
MAX_SIGNATURES = 10_000
_SIGNATURE_ERRORS = {
    "anthropic": ApiError("Invalid `signature` in `thinking` block"),
    "responses": ApiError("The encrypted content could not be verified.", code="invalid_encrypted_content"),
    "google": ApiError("Corrupted thought signature."),
}


class _StoredResponse(NamedTuple):
    history: History
    #: The total size in bytes of the requests and replies in `history`.
    size: int


def get_signature_error(lane: str) -> ApiError:
    return _SIGNATURE_ERRORS[lane]


class ResponseStore:
    def __init__(self) -> None:
        self._responses: OrderedDict[str, _StoredResponse] = OrderedDict()
        self._stored_bytes = 0
        #: The signature of each reasoning text that was sent. A signature is a digest of the text.
        self._signatures: OrderedDict[str, None] = OrderedDict()
        self._lock = threading.Lock()

    def expand_previous_response(self, body: Body) -> Body | ApiError:
        """Return `body` with the history of its `previous_response_id` prepended, or an error if the id is unknown."""
        settings = dict(body.settings or {})
        if body.lane.name != "responses" or not (previous_id := settings.pop("previous_response_id", None)):
            return body
        if not (stored := self._responses.get(str(previous_id))):
            message = f"Previous response with id '{str(previous_id)[:100]}' not found."
            return ApiError(message, code="previous_response_not_found", param="previous_response_id")
        history = stored.history + body.history
        rows = body.lane.parse_history(stored.history) + body.rows
        return replace(body, history=history, rows=rows, settings={**settings, body.lane.history_key: history})

    def _is_modified(self, part: Part, lane: str) -> bool:
        if part.signature.startswith(SIGNATURE_PREFIX) and not has_valid_checksum(part.signature):
            return True
        # Only Claude's signature covers the reasoning text. An unknown signature may come from an earlier session.
        if lane != "anthropic" or part.kind != "reasoning" or part.subtype:
            return False
        expected_signature = compute_signature(part.text)
        return part.signature != expected_signature and (
            part.signature.startswith(SIGNATURE_PREFIX) or expected_signature in self._signatures
        )

    def find_modified_reasoning(self, body: Body) -> Iterator[Violation]:
        lane = body.lane.name
        for index, row in enumerate(body.rows) if lane in _SIGNATURE_ERRORS else ():
            if any(part.signature and self._is_modified(part, lane) for part in row.parts):
                detail = "this reasoning or its signature differs from what the model sent"
                yield Violation(
                    index, detail, "", "modified-reasoning", Symptom("changed"), _SIGNATURE_ERRORS[lane].message
                )

    def store_response(
        self, incoming: IncomingRequest, response: ModelResponse, response_body: Entry, reply_size: int
    ) -> None:
        """Store the signature of `response`, and on Responses the conversation, for later requests."""
        request, lane = incoming.json_body, incoming.route.lane
        with self._lock:
            if lane == "anthropic" and response.reasoning and response.signature is None:
                self._signatures[response.effective_signature] = None
                if len(self._signatures) > MAX_SIGNATURES:
                    self._signatures.popitem(last=False)
            if lane != "responses" or request.get("store") is False or incoming.route.is_compaction:
                return
            previous = self._responses.get(str(request.get("previous_response_id")), _StoredResponse([], 0))
            items = request["input"]
            history = previous.history + ([{"role": "user", "content": items}] if isinstance(items, str) else items)
            size = previous.size + len(incoming.data) + reply_size
            self._responses[response_body["id"]] = _StoredResponse(history + response_body["output"], size)
            self._stored_bytes += size
            while len(self._responses) > MAX_RESPONSES or self._stored_bytes > MAX_STORED_BYTES:
                self._stored_bytes -= self._responses.popitem(last=False)[1].size

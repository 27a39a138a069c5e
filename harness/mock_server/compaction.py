"""Server-side compaction on the Responses API: the `/responses/compact` endpoint and the `compaction_trigger` item."""

from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import NativeResponse, compute_signature, generate_id
from turncheck.strategies.model.rows import Entry

_COMPACTED_RESPONSE_FIELDS = ("id", "created_at", "output", "usage")


def _list_input_items(incoming: IncomingRequest) -> list[Entry]:
    items = incoming.json_body.get("input")
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def is_compaction_request(incoming: IncomingRequest) -> bool:
    """Return True if `incoming` goes to the compaction endpoint, or its last item is a `compaction_trigger`."""
    return incoming.route.is_compaction or (
        incoming.route.lane == "responses"
        and b"compaction_trigger" in incoming.data
        and any(item.get("type") == "compaction_trigger" for item in _list_input_items(incoming)[-1:])
    )


def build_compaction_response() -> NativeResponse:
    item_id = generate_id("cmp_")
    return NativeResponse(
        entries=[{"type": "compaction", "id": item_id, "encrypted_content": compute_signature(item_id)}]
    )


def build_compacted_body(incoming: IncomingRequest, response_body: Entry) -> Entry:
    """Return `response_body` as the compaction endpoint sends it: the user messages of `incoming` lead its output."""
    user_messages = [
        {"type": "message", **item, "content": [{"type": "input_text", "text": content}]}
        if isinstance(content := item.get("content"), str)
        else {"type": "message", **item}
        for item in _list_input_items(incoming)
        if item.get("role") == "user"
    ]
    fields = {name: response_body[name] for name in _COMPACTED_RESPONSE_FIELDS}
    return {**fields, "object": "response.compaction", "output": user_messages + response_body["output"]}

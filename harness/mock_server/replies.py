"""Encodes a scripted reply for each API, streamed or not. This module has no server code, so it imports quickly."""

from turncheck.harness.mock_server.apis.anthropic import Anthropic
from turncheck.harness.mock_server.apis.base import Api, HttpFault
from turncheck.harness.mock_server.apis.chat import Chat
from turncheck.harness.mock_server.apis.google import Google
from turncheck.harness.mock_server.apis.responses import Responses
from turncheck.harness.mock_server.model_responses import (
    DEFAULT_STYLE,
    ApiError,
    ModelResponse,
    ResponseStyle,
    ToolCall,
    Usage,
)
from turncheck.harness.workers.codec import encode_json

__all__ = [
    "APIS",
    "ApiError",
    "HttpFault",
    "ModelResponse",
    "ToolCall",
    "Usage",
    "encode_error_reply",
    "encode_event_stream",
]

#: The API for each lane. The Codex lane uses `responses`.
APIS: dict[str, Api] = {"responses": Responses(), "chat": Chat(), "anthropic": Anthropic(), "google": Google()}


def encode_event_stream(
    lane: str, response: ModelResponse, model: str = "", style: ResponseStyle = DEFAULT_STYLE
) -> bytes:
    """Return `response` as a well-formed `text/event-stream` body."""
    api = APIS[lane]
    return b"".join(api.encode_stream(api.build_body(response, model, response.usage or Usage(), style), style))


def encode_error_reply(lane: str, error: HttpFault | ApiError) -> tuple[int, bytes]:
    """Return the HTTP status and JSON body that the provider of `lane` sends for `error`."""
    api = APIS[lane]
    api_error = error if isinstance(error, ApiError) else api.fault_errors[error]
    return api_error.status, encode_json(api.build_error_body(api_error))

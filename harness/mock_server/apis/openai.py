"""The error format shared by OpenAI's Responses and Chat Completions APIs."""

from turncheck.harness.mock_server.apis.base import Api
from turncheck.harness.mock_server.model_responses import ApiError
from turncheck.strategies.model.rows import Entry

RATE_LIMIT = ApiError(
    "Rate limit reached for requests per min (RPM): Limit 500, Used 500, Requested 1. Please try again in 1ms.",
    429,
    "rate_limit_exceeded",
)
SERVER_ERROR = ApiError("The server had an error while processing your request. Sorry about that!", 500)
_ERROR_TYPES = {429: "requests", 500: "server_error"}


class OpenAi(Api):
    def build_error_body(self, api_error: ApiError) -> Entry:
        error_type = _ERROR_TYPES.get(api_error.status, "invalid_request_error")
        return {
            "error": {
                "message": api_error.message,
                "type": error_type,
                "param": api_error.param,
                "code": api_error.code,
            }
        }

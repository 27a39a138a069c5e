"""The local provider's model list, built from the profiles. Any other model name is also accepted.

All three vendors' SDKs request the same path, so one response body contains the fields of each.
"""

import re

from turncheck.harness.mock_server.replies import APIS
from turncheck.oracles.providers import PROFILES
from turncheck.strategies.model.rows import Entry

#: The models that a case may ask for besides the profile's. Each accepts every generated request setting.
OTHER_MODELS = {
    "responses": ("gpt-5.4", "gpt-5.2"),
    "chat": ("gpt-5.4", "deepseek-reasoner"),
    "anthropic": ("claude-sonnet-4-6", "claude-opus-4-6"),
    "google": ("gemini-2.5-flash", "gemini-3-flash-preview"),
}
_MODELS_PATH = re.compile(r"/models(?:/(?P<name>[^:]+?))?/?$")


def _build_model_record(name: str) -> Entry:
    openai_fields = {"id": name, "object": "model", "created": 0, "owned_by": "turncheck"}
    anthropic_fields = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    google_fields = {"name": f"models/{name}", "supportedGenerationMethods": ["generateContent", "countTokens"]}
    return {**openai_fields, **anthropic_fields, **google_fields}


def build_models_response(path: str) -> Entry | None:
    """Return the response body for a GET of `path`, or None if `path` is not a models endpoint."""
    if not (match := _MODELS_PATH.search(path)):
        return None
    if match["name"]:
        return _build_model_record(match["name"])
    names = sorted({profile.model for profile in PROFILES.values() if APIS.keys() & profile.lanes} - {""})
    models = [*map(_build_model_record, names)]
    pagination = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
    return {"object": "list", "data": models, "models": models, **pagination}

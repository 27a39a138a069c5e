"""Redaction of a session's private metadata: its file name and the name of a non-public model."""

from dataclasses import replace
from pathlib import Path

from turncheck.harness.sessions.conversations import NextRequest
from turncheck.harness.sessions.files import Body, Session
from turncheck.harness.sessions.redaction import MODEL_FAMILY
from turncheck.harness.workers.hosts import is_in_catalog

_FILE_NAME_PLACEHOLDER = "the file"


def redact_file_name(source: Session | Body, name: str) -> Session | Body:
    """Return `source` with the file `name` replaced by a placeholder, because reports include error messages."""
    if isinstance(source, Session):
        return replace(source, name=_FILE_NAME_PLACEHOLDER)
    return replace(source, location=source.location.replace(name, _FILE_NAME_PLACEHOLDER, 1))


def redact_model_name(request: NextRequest) -> str | None:
    """Return `request.model` if it is in the host's catalog.

    For any other model, such as a fine-tune, return only the model family that rules depend on, or None.
    """
    if request.model is None or is_in_catalog(request.oracle, request.lane, request.model, Path.cwd()):
        return request.model
    family = MODEL_FAMILY.search(request.model)
    return f"private/{family[0]}" if family else None

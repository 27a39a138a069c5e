"""The `respond(request, params)` hook, with which a user scripts the model's responses."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from pydantic import ValidationError

from turncheck.harness.mock_server.replies import ModelResponse
from turncheck.harness.workers.candidates import open_candidate
from turncheck.harness.workers.jobs import ExecutionOptions, Job
from turncheck.harness.workers.runners import InProcessRunner, Runner
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry, Json

_RETURN_TYPE_HINT = (
    "return null, a string, or "
    '{"reasoning", "text", "calls": [{"name", "arguments"}], "cut_off", "usage": {"input", "output"}}'
)
_HOOK_TIMEOUT_SECONDS = 10


def parse_model_response(value: Json) -> ModelResponse:
    try:
        return ModelResponse(text=value) if isinstance(value, str) else ModelResponse.model_validate(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise TurncheckError(
            f"a scripted reply is invalid at {'.'.join(map(str, first_error['loc']))}: {first_error['msg']}",
            _RETURN_TYPE_HINT,
        ) from None


class RespondHook:
    def __init__(self, hook: str | Callable[..., Json], root: Path, stack: ExitStack) -> None:
        self._runner: Runner = (
            open_candidate(hook, root, {"kind": "respond"}, _HOOK_TIMEOUT_SECONDS)
            if isinstance(hook, str)
            else InProcessRunner(hook)
        )
        stack.callback(self._runner.close)
        self._runner.wait_until_ready()
        self._lock = threading.Lock()

    def __call__(self, request: Entry, params: Entry) -> ModelResponse | None:
        with self._lock:
            (output,) = self._runner.submit_job(
                Job([], [{"value": request}, {"value": params}], 1, ExecutionOptions())
            )().outputs
        if isinstance(output, list) or "value" not in output:
            cause = "it returned a list" if isinstance(output, list) else output.get("error") or output.get("opaque")
            raise TurncheckError(f"the respond hook failed: {cause}", _RETURN_TYPE_HINT)
        return None if output["value"] is None else parse_model_response(output["value"])

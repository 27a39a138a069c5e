"""Runtime violations, and masking that makes a candidate's error message independent of the input."""

import re

from turncheck.oracles.masking import mask_message
from turncheck.oracles.verdicts import Evidence, Failure
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Json

_STACK_LOCATION = re.compile(r"(?:(?P<function>.*) \()?(?:.*[\\/])?(?P<file>[^\\/]*?)(?::\d+)*\)?")


def normalize_throw_site(location: str) -> str:
    """Return the function and file name in `location`. The directory and line number vary between revisions."""
    match = _STACK_LOCATION.fullmatch(location)
    return " in ".join(filter(None, match.group("function", "file"))) if match else ""


def build_runtime_failure(rule: str, symptom: Symptom, detail: str, *, fatal: bool = False) -> Failure:
    """Return a `Failure` with one violation of `rule`, for a case that produced no output."""
    return Failure(
        {Violation.from_rule(rule, symptom, detail): Evidence()}, compared=False, exercised=False, fatal=fatal
    )


def build_crash_failure(output: Json) -> Failure:
    """Return the `Failure` for a worker `output` that reports an exception, a process exit or a timeout."""
    error, location, process_output = output["error"], output.get("place"), output.get("printed")
    detail = "\n".join(
        filter(None, (error, location and f"at {location}", process_output and f"it printed: {process_output}"))
    )[:2000]
    if "fatal" not in output:
        return build_runtime_failure(
            "crash", Symptom("threw", normalize_throw_site(location or ""), mask_message(error)), detail
        )
    symptom = Symptom("hung") if output["fatal"] == "hang" else Symptom("died", "", error)
    return build_runtime_failure(output["fatal"], symptom, detail, fatal=True)

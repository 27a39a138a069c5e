"""The only function that decides a check's exit status."""

from enum import Enum
from typing import NamedTuple

from turncheck.reports import effects
from turncheck.reports.findings import Result
from turncheck.strategies.errors import TurncheckError

#: With a smaller fraction of compared cases, a pass says little about the candidate.
MIN_COMPARED_RATIO = 0.2


class StopReason(Enum):
    """The reason that a search ended before its budget."""

    VIOLATION_LIMIT = "it reached the limit on distinct violations"
    FATAL_LIMIT = "the candidate repeatedly hangs or crashes"
    UNCONFIRMED_FAILURE = "the candidate fails on inputs that it passes in a fresh process"
    INTERRUPTED = "the run was interrupted"


class ExerciseRequirement(NamedTuple):
    """The behavior that a candidate must exhibit for a run to count as a test."""

    #: The minimum fraction of cases that must exhibit the behavior. If 0, one case is sufficient.
    min_rate: float
    error_message: str
    hint: str
    #: Whether one of the candidate's own tools, if it has any, must also accept a call.
    needs_accepted_call: bool = True
    #: Whether a changed request counts only if some request was also shortened.
    needs_shortened_request: bool = False


_UNUSED_TOOLS_HINT = (
    "supply its config with --home, longer texts with --pad, or scripted calls with --respond; "
    "pass --leave-alone NAME for a tool that does not change the context"
)
_STOP_HINTS = {
    StopReason.UNCONFIRMED_FAILURE: "it keeps state between calls; make the adapter reset that state on each call",
    StopReason.FATAL_LIMIT: "raise --timeout if it is only slow, or exclude the triggering situation with --without",
}


def _check_compared_ratio(result: Result, min_ratio: float) -> TurncheckError | None:
    generated_count = result.cases + result.avoided
    if result.compared and result.compared >= min_ratio * generated_count:
        return None
    if not generated_count:
        return TurncheckError("nothing was tested: no case was run")
    hint = "exclude the situations that the candidate does not handle, with --without"
    if result.avoided * 2 >= generated_count - result.compared:
        reason = "not run, because of a known hang, crash or id collision"
    elif result.skipped.total() * 2 >= result.cases - result.compared:
        reason = f"skipped ({max(result.skipped, key=result.skipped.__getitem__)})"
    else:
        reason = "without an output to evaluate"
        hint = "fix the crash or the malformed output first, or exclude the input or traffic that triggers it"
    if not result.compared:
        return TurncheckError(f"nothing was tested: every case was {reason}")
    return TurncheckError(
        f"too little was tested: {result.compared:,} of {generated_count:,} cases were compared, "
        f"and a pass requires {min_ratio:.0%}; most of the others were {reason}",
        hint,
    )


def _check_inherited_failures(result: Result) -> TurncheckError | None:
    """Return an error if `result` has a base and under 50% of its unskipped cases were compared, else None."""
    case_count = result.cases + result.avoided - result.skipped.total()
    if not result.against or result.compared * 2 >= case_count:
        return None
    return TurncheckError(
        f"too little was tested: {case_count - result.compared:,} of {case_count:,} cases gave no output to "
        f"evaluate, both here and at {result.against}",
        "run without --against and fix that crash, or exclude the triggering situation with --without",
    )


def _check_exercised(result: Result, requirement: ExerciseRequirement | None) -> TurncheckError | None:
    if requirement is None:
        return None
    if (
        requirement.needs_accepted_call
        and (tool_error := effects.get_most_common_tool_error(result.effects)) is not None
    ):
        cause = (
            f"no call to its tools was accepted ({tool_error})" if tool_error else "none of its tools was ever called"
        )
        return TurncheckError(f"its own tools were not tested: {cause}", _UNUSED_TOOLS_HINT)
    has_required_effect = result.effects[effects.SHORTENED] or not requirement.needs_shortened_request
    if has_required_effect and result.exercised and result.exercised >= requirement.min_rate * result.cases:
        return None
    return TurncheckError(f"nothing was tested: {requirement.error_message}", requirement.hint)


def assign_exit_status(
    result: Result,
    requirement: ExerciseRequirement | None = None,
    stop_reason: StopReason | None = None,
    *,
    min_compared_ratio: float = MIN_COMPARED_RATIO,
) -> Result:
    """Return a copy of `result` with its status: 1 for a finding or stale entry, else 2 if inconclusive, else 0."""
    if result.findings or result.stale:
        return result.model_copy(update={"status": 1})
    error = (
        result.error
        or (
            stop_reason
            and TurncheckError(f"the search stopped early: {stop_reason.value}", _STOP_HINTS.get(stop_reason, ""))
        )
        or _check_compared_ratio(result, min_compared_ratio)
        or _check_inherited_failures(result)
        or _check_exercised(result, requirement)
    )
    return result.model_copy(update={"status": 2 if error else 0, "error": str(error) if error else None})

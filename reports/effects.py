"""Describe a candidate's effects on its requests, from the counters in `Result.effects`."""

from collections.abc import Iterator, Mapping

#: Counters for all requests, shortened requests, and requests checked under `--lossless`.
REQUESTS, SHORTENED, LOSSLESS = "requests", "shorter", "lossless"
#: Counters for all conversations, and for those with a shortened request.
CONVERSATIONS, SHORTENED_CONVERSATIONS = "conversations", "shorter-conversations"
#: Counters for the characters of earlier requests, and for those that the next request reused as its prefix.
REPEATABLE, REPEATED = "repeatable", "repeated"
#: The counter for auxiliary requests, such as summary requests, which are not conversation turns.
AUXILIARY = "beside"
#: The category of the counters for the steps that ran in an agent's sessions, such as `step restart`.
STEP = "step"
#: Counters for the restarts after which an agent still had its history, and for the cancels that it ignored.
KEPT_HISTORY, IGNORED_CANCELS = "kept-history", "ignored-cancels"
#: The counter that becomes `RunStatistics.masked`.
MASKED = "masked"
_VERBS = {"lost": "dropped", "altered": "altered", "added": "added"}


def _select_counts(effects: Mapping[str, int], category: str) -> dict[str, int]:
    """Return the counters in `effects` whose name is `category`, a space and a suffix, keyed by that suffix."""
    return {name.partition(" ")[2]: count for name, count in sorted(effects.items()) if name.startswith(f"{category} ")}


def get_most_common_tool_error(effects: Mapping[str, int]) -> str | None:
    """Return the tool error with the highest count in `effects`, or "" if no error was recorded.

    Return None if no tool was called or at least one call was accepted.
    """
    if not _select_counts(effects, "tool") or _select_counts(effects, "accepted"):
        return None
    error_counts = _select_counts(effects, "refused")
    return max(error_counts, key=error_counts.__getitem__, default="")


def count_refused_tools(effects: Mapping[str, int]) -> dict[str, int]:
    """Return the call count, by tool name, of each tool in `effects` that has calls but no accepted call."""
    accepted = _select_counts(effects, "accepted")
    return {name: count for name, count in _select_counts(effects, "tool").items() if count and not accepted.get(name)}


def _describe_invocations(effects: Mapping[str, int]) -> Iterator[str]:
    accepted = _select_counts(effects, "accepted")
    folds = {name: f", {count:,} shortened a request" for name, count in _select_counts(effects, "folded").items()}
    tools = [
        f"{name} {count:,} ({accepted.get(name, 0):,} accepted{folds.get(name, '')})"
        for name, count in _select_counts(effects, "tool").items()
    ]
    commands = [f"/{name} {count:,}" for name, count in _select_counts(effects, "command").items()]
    handlers = [f"{name} {count:,}" for name, count in _select_counts(effects, "handler").items()]
    for title, counts in (("Tool calls", tools), ("Command calls", commands), ("Handler calls", handlers)):
        yield from [f"{title}: {', '.join(counts)}."] if counts else []
    if auxiliary_count := effects.get(AUXILIARY):
        yield f"Auxiliary requests, such as for a summary: {auxiliary_count:,}."


def _describe_agent_steps(effects: Mapping[str, int]) -> Iterator[str]:
    if steps := _select_counts(effects, STEP):
        yield f"Steps: {', '.join(f'{name} {count:,}' for name, count in steps.items())}."
    if steps.get("restart") and not effects.get(KEPT_HISTORY):
        yield "Warning: no session survived a restart, so restarts tested nothing. Store it in the state directory."
    if ignored_count := effects.get(IGNORED_CANCELS):
        yield f"Warning: the agent ignored {ignored_count:,} of {steps.get('cancel', 0):,} cancels."


def describe_effects(effects: Mapping[str, int], *, lossless: bool) -> Iterator[str]:
    yield from _describe_agent_steps(effects)
    yield from _describe_invocations(effects)
    if not (request_count := effects.get(REQUESTS)):
        return
    clauses = [f"shortened {effects.get(SHORTENED, 0) / request_count:.0%} of {request_count:,} requests"]
    if conversation_count := effects.get(CONVERSATIONS):
        clauses[0] += f", in {effects.get(SHORTENED_CONVERSATIONS, 0) / conversation_count:.0%} of the conversations"
    for action, verb in _VERBS.items():
        if kinds := sorted(name.removeprefix(f"{action} ") for name in effects if name.startswith(f"{action} ")):
            clauses.append(f"{verb} {', '.join(kinds)}")
    yield f"The candidate {'; '.join(clauses)}."
    if lossless:
        yield f"Content loss was checked in {effects.get(LOSSLESS, 0):,} requests."
    elif not _select_counts(effects, STEP):
        yield "Content loss was not checked: pass --lossless if the candidate must preserve all content."
    if size := effects.get(REPEATABLE):
        yield f"Prompt cache: a request repeats {effects.get(REPEATED, 0) / size:.0%} of the previous request."

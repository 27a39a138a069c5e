"""Summarizes replies, and compares the reply that the client received with the one that the upstream sent."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from turncheck.harness.mock_server.model_responses import StopReason
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import History, Part, Row

RULE = "reply-mismatch"
_STOP_DESCRIPTIONS = {
    "end": "a finished answer",
    "calls": "tool calls",
    "limit": "the token limit",
    "other": "another reason",
}


class ReplySummary(NamedTuple):
    """The content of a turn, independent of how it is split into entries and parts."""

    reasoning: str
    signatures: tuple[str, ...]
    text: str
    calls: tuple[Part, ...]
    #: The calls and results of server tools, and items such as a compaction.
    provider_parts: tuple[Part, ...]


def summarize_reply(rows: Sequence[Row], candidate_tools: Collection[str] = ()) -> ReplySummary:
    """Return the `ReplySummary` of `rows`, omitting calls to `candidate_tools`."""
    # The compaction endpoint returns the user's messages too, which are not the model's.
    model_rows = (row for row in rows if row.role == "assistant" or not row.text)
    parts = [
        part for row in model_rows for part in row.parts if part.kind != "call" or part.name not in candidate_tools
    ]
    reasoning_parts = [part for part in parts if part.kind == "reasoning"]
    calls = [part for part in parts if part.kind == "call"]
    # Some servers return the same reasoning in two fields.
    reasoning_texts = (
        "".join(part.text for part in reasoning_parts if part.subtype == subtype)
        for subtype in {part.subtype for part in reasoning_parts}
    )
    return ReplySummary(
        max(sorted(reasoning_texts), key=len, default=""),
        tuple(part.signature for part in parts if part.signature),
        "".join(part.text for part in parts if part.kind == "text"),
        # A call without arguments may stream no argument text.
        tuple(part._replace(text=part.text or "{}") for part in calls if not part.is_server_side),
        # The text of an unknown item is its JSON, which may be serialized differently.
        tuple(
            part if part.subtype else part._replace(text="")
            for part in parts
            if part.is_server_side or part.kind == "other"
        ),
    )


def map_call_namespaces(entries: History) -> dict[str, str]:
    """Return the namespace of each Responses call in `entries` that has one, by call id."""
    return {str(entry.get("call_id")): entry["namespace"] for entry in entries if entry.get("namespace")}


def build_mismatch(change: str, subject: str, headline: str, qualifier: str = "", details: str = "") -> Violation:
    return Violation.from_rule(RULE, Symptom(change, subject, qualifier), f"{headline}\n{details}".strip())


def _format_excerpt(text: str) -> str:
    return repr(text) if len(text) <= 80 else f"{text[:45]!r}…{text[-25:]!r}"


class Tolerance(NamedTuple):
    """The changes that a proxy is allowed to make to a reply."""

    may_add: bool
    #: The target format may have no field for reasoning or for this vendor's signature.
    converts: bool
    allowed_losses: Collection[str] = ()


def _diff_text(
    kind: str, expected: str, actual: str, tolerance: Tolerance, *, may_add: bool
) -> Iterator[tuple[str, str, str]]:
    expected, actual = expected.strip(), actual.strip()
    if expected == actual or (may_add and (not expected or actual.count(expected) == 1)):
        return
    if not actual and (kind in tolerance.allowed_losses or (kind == "reasoning" and tolerance.converts)):
        return
    change = (
        "lost" if not actual else "added" if not expected else "repeated" if actual.count(expected) > 1 else "altered"
    )
    yield (
        ("added" if change == "altered" and expected in actual else change),
        kind,
        f"sent {_format_excerpt(expected)}, got {_format_excerpt(actual)}",
    )


def _diff_calls(expected: Sequence[Part], actual: Sequence[Part]) -> Iterator[tuple[str, str, str]]:
    if len(expected) != len(actual):
        yield (
            "lost" if len(actual) < len(expected) else "added",
            "call",
            f"sent {len(expected)} calls, got {len(actual)}",
        )
        return
    expected_calls, actual_calls = ([(call.name, call.text) for call in calls] for calls in (expected, actual))
    if expected_calls != actual_calls and sorted(expected_calls) == sorted(actual_calls):
        # Order matters because a client may execute calls in the order received.
        yield "reordered", "call", ""
        return
    for expected_call, actual_call in zip(expected, actual, strict=True):
        for field, before, after in (
            ("name", expected_call.name, actual_call.name),
            ("arguments", expected_call.text, actual_call.text),
        ):
            if before != after:
                yield "altered", f"call's {field}", f"sent {_format_excerpt(before)}, got {_format_excerpt(after)}"


def _diff_provider_parts(
    expected: Sequence[Part], actual: Sequence[Part], tolerance: Tolerance
) -> Iterator[tuple[str, str, str]]:
    expected_count, actual_count = (sum(part.kind == "call" for part in parts) for parts in (expected, actual))
    if actual_count > expected_count and not tolerance.may_add:
        yield "added", "call to a server tool", ""
    for part in expected if not tolerance.converts else ():
        if part not in actual and ("item" if part.kind == "other" else part.kind) not in tolerance.allowed_losses:
            yield (
                "lost",
                "item" if part.kind == "other" else "server tool's part",
                f"it is a {part.subtype} {part.kind}",
            )
            return


def diff_replies(
    expected: ReplySummary, actual: ReplySummary, tolerance: Tolerance, *, needs_ids: bool
) -> Iterator[tuple[str, str, str]]:
    """Yield (change, subject, details) for each difference between `expected` and `actual`."""
    # A converter may move reasoning into the text if the target format has no reasoning field.
    is_reasoning_in_text = tolerance.converts and expected.reasoning and expected.reasoning in actual.text
    yield from _diff_text(
        "text", expected.text, actual.text, tolerance, may_add=tolerance.may_add or bool(is_reasoning_in_text)
    )
    yield from _diff_text("reasoning", expected.reasoning, actual.reasoning, tolerance, may_add=tolerance.may_add)
    is_dropped = bool(expected.reasoning and not actual.reasoning)
    if not tolerance.converts and not is_dropped and not {*expected.signatures} <= {*actual.signatures}:
        if actual.signatures:
            yield "altered", "signature", ""
        elif not {"signature", "reasoning"} & {*tolerance.allowed_losses}:
            yield "lost", "signature", ""
    yield from _diff_calls(expected.calls, actual.calls)
    yield from _diff_provider_parts(expected.provider_parts, actual.provider_parts, tolerance)
    if needs_ids and len({call.call_id for call in actual.calls} - {""}) < len(actual.calls):
        yield "lost", "call's id", "each call needs a unique id for its result to reference"


def find_stop_mismatch(expected: StopReason, actual: StopReason) -> Iterator[Violation]:
    if expected != actual:
        reason = f"stops for {_STOP_DESCRIPTIONS[actual]}" if actual else "gives no stop reason"
        headline = (
            f"the upstream stopped for {_STOP_DESCRIPTIONS.get(expected, 'no reason')}, and the client's reply {reason}"
        )
        yield build_mismatch("altered", "stop reason", headline, f"{expected} to {actual or 'none'}")

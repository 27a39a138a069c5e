"""The `empty-summary` rule: history must not be replaced by a summary that the model failed to write."""

from collections.abc import Iterator

from turncheck.harness.conversation.mock_model import SUMMARY_TEXT
from turncheck.oracles.properties.model_context import ModelContext
from turncheck.oracles.properties.shortening import iter_shortened_markers
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.scripts.scheduled_steps import FailSummaries


def contains_summary(context: ModelContext) -> bool:
    return any(SUMMARY_TEXT in part.text for _, _, part in context.iter_parts())


def find_empty_summary(
    fault: FailSummaries, reference: ModelContext, request: ModelContext, request_without_fault: ModelContext
) -> Iterator[Violation]:
    """Yield a violation if `request` omits every marker that a summary replaces in `request_without_fault`.

    Yield nothing if `request` contains the summary, or if `request_without_fault` does not.
    """
    replaced_markers = {*iter_shortened_markers(reference, request_without_fault)}
    if (
        replaced_markers
        and contains_summary(request_without_fault)
        and not contains_summary(request)
        and replaced_markers <= {*iter_shortened_markers(reference, request)}
    ):
        detail = f"history is replaced by a summary although {fault.description}"
        yield Violation.from_rule("empty-summary", Symptom("replaced", "history", fault.name), detail)

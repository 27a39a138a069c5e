"""Rules for a proxy's state across client events: `fold-reverted` and `stale-branch`."""

from collections.abc import Iterator, Sequence

from turncheck.harness.conversation.fold_rule import FOLD_PRESERVING_STEPS, find_reverted_fold
from turncheck.harness.kinds.proxy.events import CountTokens, RunSubagent, SideRequest
from turncheck.harness.kinds.proxy.exchange import Exchange
from turncheck.harness.kinds.proxy.request_evaluator import RequestEvaluator
from turncheck.oracles.properties.model_context import extract_markers
from turncheck.oracles.verdicts import Failure, Pass, Side, build_verdict
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Row
from turncheck.strategies.model.vocabulary import find_generated_markers
from turncheck.strategies.scripts.faults import CancelReply

#: The events that must not undo a fold, each with its name in a finding.
FOLD_PRESERVING_EVENTS = {
    **FOLD_PRESERVING_STEPS,
    CancelReply.name: "cancelled reply",
    SideRequest.name: "side request",
    RunSubagent.name: "subagent's conversation",
    CountTokens.name: "token count",
}


def _collect_markers(rows: Sequence[Row]) -> set[str]:
    texts = (text for row in rows for part in row.parts for text in find_generated_markers(part.text))
    return {marker for text in texts for marker in extract_markers(text)}


def _find_row_index(rows: Sequence[Row], markers: set[str]) -> int | None:
    return next((index for index, row in enumerate(rows) if markers & _collect_markers([row])), None)


class StateRules:
    def __init__(self, evaluator: RequestEvaluator) -> None:
        self._evaluator = evaluator

    def _get_forwarded_rows(self, exchange: Exchange) -> Sequence[Row]:
        return context.rows if (context := self._evaluator.build_forwarded_context(exchange)) else ()

    def find_restored_markers(self, earlier: Exchange, later: Exchange) -> set[str]:
        """Return the markers of the content that the proxy omitted in `earlier` and forwards in `later`."""
        if not earlier.shortened or not later.rounds:
            return set()
        return self._evaluator.find_omitted_markers(earlier) - self._evaluator.find_omitted_markers(later)

    def check_reverted_fold(
        self, event_name: str, earlier: Exchange, later: Exchange, control: Exchange
    ) -> Iterator[Failure | Pass]:
        """Yield a failure if `later` restores content that stays omitted in `control`, which lacks the event."""
        markers = self.find_restored_markers(earlier, later) & self._evaluator.find_omitted_markers(control)
        label, rows = FOLD_PRESERVING_EVENTS[event_name], self._get_forwarded_rows(later)
        if violation := find_reverted_fold(rows, markers, event_name, label):
            sides = [Side(f"with no {label}", self._get_forwarded_rows(control)), Side(f"after the {label}", rows)]
            yield build_verdict([violation], self._evaluator.headers.build_redacted_evidence(sides, None))

    def check_abandoned_branch(self, earlier: Exchange, later: Exchange) -> Iterator[Failure | Pass]:
        """Yield a failure if the proxy forwards content in `later` that the client has removed since `earlier`."""
        rows = self._get_forwarded_rows(later)
        abandoned_markers = _collect_markers(earlier.sent_rows) - _collect_markers(later.sent_rows)
        if (index := _find_row_index(rows, abandoned_markers)) is not None:
            detail = "content of an abandoned branch reaches the model after the client has rewound"
            violation = Violation.from_rule("stale-branch", Symptom("kept", "content"), detail, index)
            sides = [Side("client sent", later.sent_rows), Side("proxy's request", rows)]
            yield build_verdict([violation], self._evaluator.headers.build_redacted_evidence(sides, None))

"""The rules on how an agent runs the model's calls: once, with whole arguments, and without discarding the result."""

from collections import Counter
from collections.abc import Iterator, Sequence

from turncheck.harness.mock_server.model_responses import ToolCall
from turncheck.oracles.properties.model_context import extract_markers, get_marker
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.rows import Json, Part, Row, iter_parts


def _get_arguments_marker(arguments: Json) -> str:
    return next(iter(extract_markers(dump_compact_json(arguments))), "")


class ToolRuns:
    """The calls and tool runs of one conversation since the agent's last restart."""

    def __init__(self) -> None:
        #: The number of calls that the model made, and of runs that succeeded, by the marker in their arguments.
        self._call_counts, self._run_counts = Counter[str](), Counter[str]()
        self._has_truncated_call = self._has_failed_run = False
        #: The results that no request has had yet, and that the agent received before any tool failed.
        self._unsent_results: list[Part] = []

    def record_calls(self, calls: Sequence[ToolCall], *, is_truncated: bool) -> None:
        """Record the `calls` of a reply. `is_truncated` is True if the token limit cut their arguments off."""
        markers = [*filter(None, (_get_arguments_marker(call.arguments) for call in calls))]
        self._call_counts.update(markers)
        self._has_truncated_call, self._has_failed_run = is_truncated and bool(markers), False

    def check_run(self, arguments: Json) -> Iterator[Violation]:
        """Yield the violations of running a tool with `arguments` now."""
        marker, text = _get_arguments_marker(arguments), dump_compact_json(arguments)
        if self._has_truncated_call and not marker:
            detail = f"the reply ended at the token limit within a call's arguments, and the tool runs with {text}"
            yield Violation.from_rule("truncated-call", Symptom("ran", "call"), detail)
        if 0 < self._call_counts[marker] <= self._run_counts[marker]:
            detail = f"the tool runs again for the call {text}, which has already succeeded"
            yield Violation.from_rule("repeated-call", Symptom("ran", "call"), detail)

    def record_result(self, arguments: Json, result: Part) -> None:
        self._has_failed_run |= result.error
        if not result.error:
            self._run_counts[_get_arguments_marker(arguments)] += 1
        if not self._has_failed_run and result.call_id and get_marker(result):
            self._unsent_results.append(result)

    def check_request(self, rows: Sequence[Row]) -> Iterator[Violation]:
        """Yield a violation for each finished call that `rows` answer with a text other than its result."""
        results, self._unsent_results = self._unsent_results, []
        for result in results:
            indexes = [index for index, part in iter_parts(rows, "result") if part.call_id == result.call_id]
            marker = get_marker(result)
            if indexes and not any(marker in extract_markers(part.text) for row in rows for part in row.parts):
                detail = f"a tool finished before its turn was interrupted, and row {indexes[0]} has another result"
                yield Violation.from_rule("lost-result", Symptom("replaced", "result"), detail, indexes[0])

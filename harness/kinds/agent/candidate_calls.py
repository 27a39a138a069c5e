"""The model's calls to a plugin's own tools, in one conversation with the plugin's host."""

from collections.abc import Sequence

from turncheck.harness.conversation.candidate_tools import ToolCallAttempt
from turncheck.harness.conversation.mock_model import PendingCall, ReplyOverride
from turncheck.harness.conversation.tool_call_stats import ToolCallStats
from turncheck.harness.conversation.tool_definitions import ToolDefinition
from turncheck.harness.mock_server.replies import APIS
from turncheck.oracles.properties.content import find_latest_prompt
from turncheck.strategies.model.rows import Entry, Row, iter_parts
from turncheck.strategies.scripts.scheduled_steps import CallTool


class CandidateCalls:
    def __init__(self, stats: ToolCallStats, lane: str) -> None:
        self._stats, self._call_prefix = stats, APIS[lane].call_prefix
        self._attempts: list[ToolCallAttempt] = []
        #: The number of attempts of the current step.
        self._attempt_count = 0
        self._unanswered_call_id = ""

    def build_pending_call(
        self, step: CallTool, tools: Sequence[ToolDefinition], rows: Sequence[Row], *, needs_reasoning: bool
    ) -> PendingCall:
        """Return the state of `step`, whose call may name the labels in `rows` before the newest prompt."""
        call_id = f"{self._call_prefix}{len(self._attempts):024d}"
        old_rows = rows[: find_latest_prompt(rows)]
        return PendingCall(step, tools, old_rows, self._attempts, self._attempt_count, call_id, needs_reasoning)

    def record_override(self, call: PendingCall, override: ReplyOverride | None) -> None:
        """Record the attempt in `override`, or the end of the step of `call` if that is None."""
        self._attempt_count = self._attempt_count + 1 if override else 0
        if override:
            self._attempts += override.attempts
            self._unanswered_call_id = call.call_id

    def record_result(self, rows: Sequence[Row]) -> Entry | None:
        """Return a trace's observation for the last call if `rows` is the first request after it, else None."""
        call_id, self._unanswered_call_id = self._unanswered_call_id, ""
        if not call_id:
            return None
        # A plugin may remove a successful call and its result.
        text = next((part.text for _, part in iter_parts(rows, "result") if part.call_id == call_id), "")
        attempt = self._attempts[-1]
        is_accepted = self._stats.record_call(attempt.tool, text, is_error=False)
        self._attempts[-1] = attempt._replace(accepted=is_accepted)
        return {"tool": attempt.tool, "arguments": attempt.arguments, "result": text, "isError": not is_accepted}

"""Adds the steps that led to each violation of a conversation to its evidence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from turncheck.harness.kinds.extension.conversations import Conversation
from turncheck.harness.kinds.extension.line_verdicts import LineVerdicts
from turncheck.oracles.verdicts import Evidence, Failure
from turncheck.strategies.lanes import Lane
from turncheck.strategies.scripts.message_steps import Reply
from turncheck.strategies.scripts.scheduled_steps import CallTool
from turncheck.strategies.scripts.step import Step
from turncheck.strategies.scripts.step_trace import format_step_trace


class StepTracer(NamedTuple):
    steps: Sequence[Step]
    #: The script's `Schedule.usage`.
    usage: float
    run: Conversation
    #: The lane of the host's messages.
    lane: Lane

    def _add_trace(self, evidence: Evidence, line: int) -> Evidence:
        """Return `evidence` with the trace up to step `line`, without a final reply if it has `sides`."""
        steps, events = self.steps[: line + 1], self.run.events_by_line
        observation_count = len(events.get(len(steps) - 1, ()))
        is_reply = isinstance(steps[-1], Reply) or (isinstance(steps[-1], CallTool) and observation_count < 2)
        trace = format_step_trace(steps[:-1] if evidence.sides and is_reply else steps, events, self.lane)
        if self.usage:
            trace.insert(
                0, f"the provider reports that the context window is {self.usage:.0%} full, until a compaction"
            )
        return evidence._replace(step_trace=trace)

    def add_traces(self, failure: Failure, line_verdicts: LineVerdicts) -> Failure:
        """Return `failure` with a trace in each evidence, and only the first request of each violation key.

        A violation in one row recurs in every later request.
        """
        first_evidence_ids = {id(failure.violations[violation]) for violation in failure.violations_by_key.values()}
        traced_evidence = {
            id(evidence): self._add_trace(evidence, line)
            for line, verdict in line_verdicts
            if isinstance(verdict, Failure)
            for evidence in {id(evidence): evidence for evidence in verdict.violations.values()}.values()
        }
        violations = {
            violation: traced_evidence[id(evidence)]
            for violation, evidence in failure.violations.items()
            if id(evidence) in first_evidence_ids
        }
        occurrences = (
            (violation, traced_evidence.get(id(evidence), evidence))
            for violation, evidence in failure.list_occurrences()
        )
        return replace(failure, violations=violations, occurrences=tuple(occurrences))

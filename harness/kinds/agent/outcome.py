"""Collects the steps and violations of one conversation with an agent, and builds its verdict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from turncheck.harness.kinds.agent.driver import SCRIPT_LANE
from turncheck.oracles.verdicts import Evidence, Failure, Pass, Side, Verdict, build_verdict, merge_verdicts
from turncheck.oracles.violations import Violation
from turncheck.reports.text import format_count
from turncheck.strategies.model.rows import Entry
from turncheck.strategies.scripts.step import Step
from turncheck.strategies.scripts.step_trace import format_step_trace

#: After a turn has failed, this many further prompts show whether the session recovers.
RECOVERY_PROMPT_COUNT = 2
_MAX_ERROR_LENGTH = 100


class Outcome:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._observations: dict[int, list[Entry]] = defaultdict(list)
        self._verdicts: list[Failure | Pass] = []
        #: The failure that ended the script: a request that the provider refused, or an exception of the agent.
        self._blocking_failure: Failure | None = None
        self._recovery_prompt_count = 0
        self._has_recovered = False

    @property
    def is_blocked(self) -> bool:
        return self._blocking_failure is not None

    @property
    def needs_recovery_prompt(self) -> bool:
        return self.is_blocked and not self._has_recovered and self._recovery_prompt_count < RECOVERY_PROMPT_COUNT

    def record_step(self, step: Step) -> int:
        """Append `step` to the trace, and return its index."""
        self._steps.append(step)
        return len(self._steps) - 1

    def record_observation(self, observation: Entry) -> None:
        """Attach `observation` to the last step of the trace."""
        self._observations[len(self._steps) - 1].append(observation)

    def record_turn_error(self, step_index: int, error: str) -> None:
        self._observations[step_index].append({"refused": error.partition("\n")[0][:_MAX_ERROR_LENGTH]})

    def record_recovery_prompt(self) -> None:
        self._recovery_prompt_count += 1

    def record_recovery(self) -> None:
        self._has_recovered = self.is_blocked

    def add_trace(self, failure: Failure) -> Failure:
        """Return `failure` with the trace of the steps so far in each evidence."""
        trace = format_step_trace(self._steps, self._observations, SCRIPT_LANE)
        traced = {id(evidence): evidence._replace(step_trace=trace) for evidence in failure.violations.values()}
        violations = {violation: traced[id(evidence)] for violation, evidence in failure.violations.items()}
        return replace(failure, violations=violations)

    def record_verdict(self, verdict: Failure | Pass, *, is_blocking: bool = False) -> None:
        """Record `verdict`, unless the script has already ended. If `is_blocking`, it ends the script."""
        if self.is_blocked:
            return
        verdict = self.add_trace(verdict) if isinstance(verdict, Failure) else verdict
        if is_blocking and isinstance(verdict, Failure):
            self._blocking_failure = verdict
        else:
            self._verdicts.append(verdict)

    def record_violations(self, violations: Sequence[Violation], sides: Sequence[Side], *, is_refused: bool) -> None:
        if violations:
            self.record_verdict(build_verdict(violations, Evidence(sides)), is_blocking=is_refused)

    def _describe_recovery(self) -> str:
        if not self._has_recovered:
            return f"the session is stuck: its next {RECOVERY_PROMPT_COUNT} prompts fail too"
        if not self._recovery_prompt_count:
            return "the session recovers within the turn"
        return f"the session recovers {format_count(self._recovery_prompt_count, 'prompt')} later"

    def build_verdict(self) -> Verdict:
        verdicts = [*self._verdicts]
        if failure := self._blocking_failure:
            violations = {
                violation._replace(detail=f"{violation.detail}\n{self._describe_recovery()}"): evidence
                for violation, evidence in failure.violations.items()
            }
            verdicts.append(replace(failure, violations=violations))
        if not isinstance(verdict := merge_verdicts(verdicts), Failure):
            return verdict
        # A violation in one row recurs in every later request. An agent that raises has still been tested.
        first_violations = sorted(verdict.violations_by_key.values(), key=lambda violation: violation.warning)
        return replace(verdict.select_violations(first_violations), compared=True, exercised=Pass.OK in verdicts)

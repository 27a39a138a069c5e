"""A script: a history, and the steps that are scheduled between its messages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from turncheck.strategies.errors import TurncheckError, build_unknown_name_error
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.rows import Entry, History
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES
from turncheck.strategies.scripts.step import Step


class ScheduledStep(NamedTuple):
    #: The number of history entries that precede `step`.
    position: int
    step: Step


class Schedule(NamedTuple):
    """The part of a script that a case stores in its params, as `acts` and `usage`."""

    steps: Sequence[ScheduledStep] = ()
    #: The fraction of the context window that the model reports as used. With 0, it reports the request's size.
    usage: float = 0

    @classmethod
    def from_params(cls, params: Entry | None) -> "Schedule | None":
        """Parse the schedule in `params`. Return None if there is no `acts` key."""
        if not params or "acts" not in params:
            return None
        try:
            steps = [ScheduledStep(int(data["at"]), _parse_step(data)) for data in params["acts"]]
            return cls(steps, float(params.get("usage", 0)) or 0)
        except (KeyError, TypeError, ValueError) as error:
            hint = 'write it like {"usage": 0, "acts": [{"at": 1, "do": "restart"}]}'
            raise TurncheckError(f"params.acts is not a valid schedule: {error!r}", hint) from None

    def to_params(self) -> Entry:
        return {"usage": self.usage, "acts": [{"at": position, **step.to_json()} for position, step in self.steps]}


def _parse_step(data: Entry) -> Step:
    if data["do"] not in STEP_TYPES:
        raise build_unknown_name_error("step", data["do"], STEP_TYPES)
    return STEP_TYPES[data["do"]].from_json(data)


@dataclass(frozen=True)
class Script:
    """One conversation, independent of the transport."""

    history: History
    #: With a schedule, a driver adds the prompts and answers that `history` lacks. With None, it reproduces `history`.
    schedule: Schedule | None = None
    #: The step types that the user selected by name. A kind omits any other step that it does not support.
    required_steps: frozenset[type[Step]] = field(default=frozenset(), repr=False)

    @classmethod
    def from_case(cls, case: Case) -> "Script":
        return cls(case.history, Schedule.from_params(case.params))

    def require_support(self, supported_steps: Collection[type[Step]]) -> None:
        if names := sorted(step_type.name for step_type in self.required_steps if step_type not in supported_steps):
            supported_names = ", ".join(name for name, step_type in STEP_TYPES.items() if step_type in supported_steps)
            raise TurncheckError(f"this check cannot run the step {names[0]!r}", f"it supports {supported_names}")

    def build_history(self) -> History:
        """Return `history` as the scheduled steps transform it."""
        history = self.history
        for _, step in self.scheduled_steps:
            history = step.transform_history(history)
        return history

    @property
    def scheduled_steps(self) -> Sequence[ScheduledStep]:
        return self.schedule.steps if self.schedule else ()

"""The base class of script steps. A subclass defines a step's JSON form, strategy, shrinking and description."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar, Self

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Entry, History, Json

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from turncheck.strategies.scripts.session_builder import SessionBuilder

#: The largest generated value of a positional field. Positions wrap around, so this need only exceed typical counts.
_MAX_POSITION = 11


def quote_value(value: Json, max_length: int = 48) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= max_length else f"{text[:max_length]}…"


def format_outcome(observations: Sequence[Entry]) -> str:
    """Return a clause with the host's rejection reason in `observations`, or "" if there is no rejection."""
    reason = next((observation["refused"] for observation in observations if "refused" in observation), None)
    return "" if reason is None else f", which {f'fails: {reason}' if reason else 'has no effect'}"


@dataclass(frozen=True)
class Step:
    """One action of the user, the model, the tools or the environment.

    The fields of a step that can be scheduled are integers, and each default is the value that it shrinks to.
    """

    #: The value of `do` in the step's JSON form.
    name: ClassVar[str]
    #: The relative frequency of the step in generated schedules.
    weight: ClassVar[int] = 0
    #: The step's line in a finding's trace.
    description: ClassVar[str] = ""
    #: False for a step that a driver derives from the history, and that a schedule cannot contain.
    is_schedulable: ClassVar[bool] = True
    #: False if the step acts on the adjacent messages of the history, so that it has no effect after a fold.
    is_movable: ClassVar[bool] = True

    @classmethod
    def build_strategy(cls) -> "SearchStrategy[Step]":
        from hypothesis import strategies as st

        return st.builds(cls, **{field.name: st.integers(0, _MAX_POSITION) for field in fields(cls)})

    @classmethod
    def from_json(cls, data: Entry) -> Self:
        return cls(**{field.name: int(data[field.name]) for field in fields(cls) if field.name in data})

    def to_json(self) -> Entry:
        return {"do": self.name, **vars(self)}

    @property
    def cost(self) -> tuple[int, ...]:
        return tuple(vars(self).values())

    def iter_simplifications(self) -> Iterator["Step"]:
        for (name, value), minimum in zip(vars(self).items(), vars(type(self)()).values(), strict=True):
            for smaller_value in dict.fromkeys([*range(minimum, 4), value // 2, value * 3 // 4, value - 1]):
                if minimum <= smaller_value < value:
                    yield replace(self, **{name: smaller_value})

    def transform_history(self, history: History) -> History:
        """Return the messages that a script with this step has in place of `history`."""
        return history

    def add_to_session(self, builder: "SessionBuilder") -> None:
        """Append to `builder` the session steps that execute this step."""
        builder.add_between_turns(self)

    def iter_trace_lines(self, observations: Sequence[Entry], lane: Lane) -> Iterator[str]:
        """Yield this step's trace lines, given the `observations` that the driver recorded during the step."""
        yield self.description + format_outcome(observations)


class ModelStep(Step):
    """A turn of the model that depends on the pending request. A driver gets its reply from `MockModel`."""

    def add_to_session(self, builder: "SessionBuilder") -> None:
        builder.add_within_turn(self)

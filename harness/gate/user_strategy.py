"""Batches from a user's Hypothesis strategy."""

from itertools import cycle, islice
from pathlib import Path
from random import Random

from hypothesis.strategies import SearchStrategy
from pydantic import TypeAdapter, ValidationError

from turncheck.harness.workers.candidates import resolve_existing_file
from turncheck.harness.workers.loading import load_module
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.generation.batches import SituationBias
from turncheck.strategies.generation.hypothesis_runner import draw_examples
from turncheck.strategies.lanes import Lane, ShapeError
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.model.messages import JsonHistory, Transcript
from turncheck.strategies.model.rows import History, Json
from turncheck.strategies.scripts.script import Script

#: Hypothesis draws each history separately, so a larger batch would delay the first finding.
_MAX_BATCH_SIZE = 256
_MAX_DRAWS_PER_CASE = 20
_SHAPE_HINT = "it must give lists of the lane's entries, as plain JSON values"


def load_strategy(source: object, root: Path) -> SearchStrategy[Json]:
    """Return the strategy for `source`: a strategy, a function that returns one, or the `FILE:NAME` of either."""
    try:
        strategy = source
        if isinstance(source, str):
            module, _, name = source.rpartition(":")
            if not module or not name.isidentifier():
                raise TurncheckError(
                    f"{source!r} does not name a strategy", "write file.py:NAME or package.module:NAME"
                )
            if module.endswith(".py"):
                resolve_existing_file(module, root)
            strategy = getattr(load_module(module, root), name)
        strategy = strategy() if callable(strategy) else strategy
    except TurncheckError:
        raise
    except Exception as error:
        raise TurncheckError(f"cannot load the strategy {source}: {type(error).__name__}: {error}") from None
    if not isinstance(strategy, SearchStrategy):
        raise TurncheckError(f"{source} is not a Hypothesis strategy", "name one, or a function that returns one")
    return strategy


def _validate_history(value: Json, lane: Lane) -> History:
    model: TypeAdapter[Json]
    try:
        for model in (JsonHistory, Transcript) if lane.name == "messages" else (JsonHistory,):
            model.validate_python(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        json_path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first_error["loc"])
        raise TurncheckError(
            f"the strategy drew a wrong history{json_path}: {first_error['msg']}", _SHAPE_HINT
        ) from None
    for index, entry in enumerate(value):
        try:
            lane.parse_entry(entry)
        except ShapeError as error:
            raise TurncheckError(f"the strategy drew a wrong history[{index}]: {error}", _SHAPE_HINT) from None
    history: History = value
    return history


class UserStrategyBatches:
    """Batches that contain only the strategy's scripts, or its histories with generated params."""

    def __init__(self, strategy: SearchStrategy[Json], domain: InputDomain, without: frozenset[str], seed: int) -> None:
        self._strategy, self._domain, self._without, self._seed = strategy, domain, without, seed

    def get_batch_size(self, batch_index: int) -> int:
        return min(_MAX_BATCH_SIZE, self._domain.batch_size, 16 << min(batch_index, 10))

    def get_short_cases(self, batch_index: int) -> list[Case]:
        return []

    def _draw_inputs(self, count: int, name: str) -> list[History | Script]:
        try:
            drawn = draw_examples(self._strategy, count, name)
        except TurncheckError:
            raise
        except Exception as error:
            raise TurncheckError(f"the strategy fails: {type(error).__name__}: {error}") from None
        return [value for value in drawn if self._is_usable(value.history if isinstance(value, Script) else value)]

    def _is_usable(self, value: Json) -> bool:
        lane = self._domain.lane
        if not (history := _validate_history(value, lane)):
            return False
        return not (self._without and self._without & extract_features(lane.parse_history(history), lane))

    def build_batch(self, batch_index: int, bias: SituationBias) -> Batch:
        domain, size, name = self._domain, self.get_batch_size(batch_index), f"{self._seed}:{batch_index}"
        inputs, random_float = self._draw_inputs(max(16, size // domain.params.draw_count), name), Random(name).random
        # A strategy may have fewer values than `size`, and the domain may reject some params.
        cases = (
            Case(value.history, domain.params.encode_script(value))
            if isinstance(value, Script)
            else Case(value, domain.params.draw_params(len(value), random_float))
            for value in islice(cycle(inputs), size * _MAX_DRAWS_PER_CASE)
        )
        batch = Batch.from_cases(islice(filter(domain.case_filter, cases), size))
        if not len(batch):
            raise TurncheckError("the strategy gives no history that this check can use", "empty ones are left out")
        return batch

"""The case param `model`: the model that a case runs on, if it is not the check's default model."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.case_params import Params, ProbeType
from turncheck.strategies.model.rows import Entry

if TYPE_CHECKING:
    from turncheck.strategies.scripts.script import Script

#: Most faults need no particular model, and the default model's provider rules are the best known.
_DEFAULT_MODEL_PROBABILITY = 0.5
#: Each model of a batch needs its own copy of the batch's assistant turns, which halves the rate of a fast search. So
#: the models vary in each batch up to this size, and of the larger ones in one pair in `_MODEL_BATCH_INTERVAL`.
_MAX_SMALL_BATCH_SIZE, _MODEL_BATCH_INTERVAL = 32, 3


def get_case_model(params: Entry | None) -> str | None:
    """Return the model name in `params`, or None if the case runs on the default model."""
    model = params.get("model") if params else None
    if model is not None and not isinstance(model, str):
        raise TurncheckError(f"params.model={model!r} is not a string", "give the name of a model")
    return model


def set_case_model(params: Entry | None, model: str | None) -> Entry | None:
    """Return `params` with `model`, or without the key if `model` is None."""
    if model is not None:
        return {**(params or {}), "model": model}
    if not params or "model" not in params:
        return params
    return {name: value for name, value in params.items() if name != "model"} or None


class ParamsWithModel(Params):
    """Adds `model` to a kind's params. It must be the outermost `Params`; `inner` never sees the key.

    A case shrinks to the default model unless its fault needs another.
    """

    def __init__(self, inner: Params, models: Sequence[str] | Callable[[], Sequence[str]]) -> None:
        """Draw from `models`, the alternatives to the default model. With none, only stored cases have a model.

        A function is called on first use, which a run that only replays cases never reaches.
        """
        self.inner, self._models = inner, models
        self.draw_count, self.notations, self.is_optional = inner.draw_count, inner.notations, inner.is_optional
        self.prioritizes_probes, self.has_continuations = inner.prioritizes_probes, inner.has_continuations

    @property
    def models(self) -> Sequence[str]:
        if callable(self._models):
            self._models = self._models()
        return self._models

    @property
    def without_models(self) -> Params:
        return self.inner

    def select_for_batch(self, batch_index: int, size: int) -> Params:
        has_models = size <= _MAX_SMALL_BATCH_SIZE or batch_index // 2 % _MODEL_BATCH_INTERVAL == 0
        return self if has_models else self.inner

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry | None:
        params = self.inner.draw_params(length, random_float)
        if not self.models or random_float() < _DEFAULT_MODEL_PROBABILITY:
            return params
        return set_case_model(params, self.models[int(random_float() * len(self.models))])

    def enumerate_params(self, length: int) -> Iterator[Entry | None]:
        return self.inner.enumerate_params(length)

    def get_probe_params(self, length: int, probe_type: ProbeType) -> Entry | None:
        return self.inner.get_probe_params(length, probe_type)

    def encode_script(self, script: "Script") -> Entry | None:
        return self.inner.encode_script(script)

    def adjust_for_removal(self, params: Entry | None, length: int, kept_indexes: Sequence[int]) -> Entry | None:
        adjusted = self.inner.adjust_for_removal(set_case_model(params, None), length, kept_indexes)
        return set_case_model(adjusted, get_case_model(params))

    def adjust_for_insertion(self, params: Entry | None, length: int, index: int, count: int) -> Entry | None:
        adjusted = self.inner.adjust_for_insertion(set_case_model(params, None), length, index, count)
        return set_case_model(adjusted, get_case_model(params))

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry | None]:
        model, inner_params = get_case_model(params), set_case_model(params, None)
        if model is not None:
            yield inner_params
        yield from (set_case_model(simpler, model) for simpler in self.inner.iter_simplifications(inner_params, length))
        if model is not None:
            # These are neighbors, which widen a signature to each model that fails alike.
            yield from (set_case_model(params, other_model) for other_model in self.models if other_model != model)

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        return get_case_model(params) is not None, *self.inner.compute_cost(set_case_model(params, None), length)

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        features, model = self.inner.get_features(set_case_model(params, None), length), get_case_model(params)
        return features if model is None else features | {f"+model:{'_'.join(model.split())}"}

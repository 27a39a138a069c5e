"""Case params, such as the index ranges to remove. They are generated, enumerated and shrunk with the history."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Literal, TypeAlias

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry

if TYPE_CHECKING:
    from turncheck.strategies.scripts.script import Script


#: What a probe tries: a model, a single form, or several forms. These are sent to a running session, sent there without
#: continuations, loaded from a stored session, or folded.
ProbeType: TypeAlias = Literal["model", "single", "live", "whole", "stored", "folded"]


class Params:
    """The base class of params generators, used directly by kinds that take no params."""

    #: The number of cases to draw from each generated history.
    draw_count = 1
    #: Short histories on which these params are most likely to expose a fault. They are enumerated early.
    notations: tuple[str, ...] = ()
    #: Whether params of None are valid too, and mean that the history reaches the candidate exactly as it is.
    is_optional = False
    #: Whether the candidate is slow and reads the request that the host builds, so that probes must come early.
    prioritizes_probes = False
    #: Whether the host sends only what is new since the last response, unless a step turns that off.
    has_continuations = False

    @property
    def models(self) -> Sequence[str]:
        """The models that a case may run on besides the default one."""
        return ()

    @property
    def without_models(self) -> "Params":
        """These params, for cases that all run on the default model."""
        return self

    def select_for_batch(self, batch_index: int, size: int) -> "Params":
        """Return the params generator for the `size` random cases of batch `batch_index`."""
        return self

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry | None:
        return None

    def enumerate_params(self, length: int) -> Iterator[Entry | None]:
        """Yield the params to test on a history of `length` entries, simplest first."""
        yield None

    def get_probe_params(self, length: int, probe_type: ProbeType) -> Entry | None:
        """Return the params with which a model or a host-specific form is first tried on `length` entries."""
        return next(self.enumerate_params(length))

    def encode_script(self, script: "Script") -> Entry | None:
        """Return the params that store the steps of `script` which this kind supports."""
        raise TurncheckError("this kind takes histories, not scripts", "use transcripts() or histories()")

    def adjust_for_removal(self, params: Entry | None, length: int, kept_indexes: Sequence[int]) -> Entry | None:
        """Return the equivalent of `params` after removing all entries except those at `kept_indexes`."""
        return params

    def adjust_for_insertion(self, params: Entry | None, length: int, index: int, count: int) -> Entry | None:
        """Return the equivalent of `params` after inserting `count` entries at `index`."""
        return params

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry | None]:
        return self.enumerate_params(length)

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        """Return a sort key that orders `params` from simple to complex."""
        return ()

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        return frozenset()


class ChoiceParams(Params):
    """One parameter, `name`, with a short list of `values`, simplest first."""

    def __init__(self, name: str, values: Sequence[object], default_probability: float = 0) -> None:
        self._default_probability = default_probability
        self._options: list[Entry | None] = [{name: value} for value in values]

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry | None:
        return self._options[
            0 if random_float() < self._default_probability else int(random_float() * len(self._options))
        ]

    def enumerate_params(self, length: int) -> Iterator[Entry | None]:
        return iter(self._options if length <= 2 else self._options[:1])

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry | None]:
        return iter(self._options)

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        return (self._options.index(params) if params in self._options else len(self._options),)

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        overrides = params if params and params != self._options[0] else {}
        return frozenset(f"+{name}:{token}" for name, value in overrides.items() for token in str(value).split(":"))


class CutParams(Params):
    """The params `keep`, the target number of trailing entries, and `folds`, sorted disjoint half-open ranges."""

    draw_count = 4

    def __init__(self, uncut_probability: float = 0) -> None:
        """Set `uncut_probability`, the minimum probability of drawing `keep == length` with empty `folds`."""
        self._uncut_probability = uncut_probability

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry:
        if self._uncut_probability and random_float() < self._uncut_probability:
            return {"keep": length, "folds": []}
        keep = length if random_float() < 0.25 else length - int(random_float() * length)
        folds: list[list[int]] = []
        for start in sorted(int(random_float() * length) for _ in range(int(random_float() * 3.5 + 0.3))):
            if not folds or folds[-1][1] <= start:
                folds.append([start, start + 1 + int(random_float() ** 3 * (length - start))])
        return {"keep": keep, "folds": folds}

    def enumerate_params(self, length: int) -> Iterator[Entry]:
        for keep in range(length, 0, -1):
            yield {"keep": keep, "folds": []}
        for start, end in combinations(range(length + 1), 2):
            yield {"keep": length, "folds": [[start, end]]}

    def adjust_for_removal(self, params: Entry | None, length: int, kept_indexes: Sequence[int]) -> Entry:
        assert params is not None
        kept_before = [0] * (length + 1)
        kept_set = set(kept_indexes)
        for index in range(length):
            kept_before[index + 1] = kept_before[index] + (index in kept_set)
        folds = [
            [kept_before[start], kept_before[end]]
            for start, end in params["folds"]
            if kept_before[start] < kept_before[end]
        ]
        return {
            **params,
            "keep": max(1, len(kept_indexes) - kept_before[max(0, length - params["keep"])]),
            "folds": folds,
        }

    def adjust_for_insertion(self, params: Entry | None, length: int, index: int, count: int) -> Entry:
        assert params is not None
        folds = [[start + count * (index <= start), end + count * (index < end)] for start, end in params["folds"]]
        is_kept = params["keep"] >= length or index > length - params["keep"]
        return {**params, "keep": params["keep"] + count * is_kept, "folds": folds}

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry]:
        assert params is not None
        folds = params["folds"]
        yield {**params, "keep": length, "folds": []}
        yield {**params, "keep": length}
        yield {**params, "folds": []}
        for index, (start, end) in enumerate(folds):
            for narrowed_folds in ([], [[start + 1, end]], [[start, end - 1]]):
                if all(low < high for low, high in narrowed_folds):
                    yield {**params, "folds": [*folds[:index], *narrowed_folds, *folds[index + 1 :]]}
        if length <= 12:
            yield from (
                {**params, **alternative}
                for alternative in self.enumerate_params(length)
                if _has_same_operations(alternative, params, length)
            )

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        assert params is not None
        folds, keep = params["folds"], params["keep"]
        folded_count = sum(end - start for start, end in folds)
        return (len(folds), keep < length, folded_count, keep, *(boundary for fold in folds for boundary in fold))

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        assert params is not None
        return frozenset(
            name for name, is_present in (("+cut", params["keep"] < length), ("+fold", params["folds"])) if is_present
        )


def _has_same_operations(alternative: Entry, params: Entry, length: int) -> bool:
    """Return True if `alternative` and `params` agree on `keep < length` and on whether `folds` is empty.

    A reduction that exchanged truncation for range removal could reproduce a different fault.
    """
    return bool(alternative["folds"]) == bool(params["folds"]) and (alternative["keep"] < length) == (
        params["keep"] < length
    )


class FoldParams(CutParams):
    """The params `folds`, with `keep` fixed at the length, and `carrier`: True replaces each range with a summary."""

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry:
        return {**super().draw_params(length, random_float), "keep": length, "carrier": random_float() > 0.75}

    def enumerate_params(self, length: int) -> Iterator[Entry]:
        return (
            {**alternative, "carrier": False}
            for alternative in super().enumerate_params(length)
            if alternative["keep"] == length
        )

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry]:
        yield {**(params or {}), "carrier": False}
        yield from super().iter_simplifications(params, length)

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        return (bool(params and params["carrier"]), *super().compute_cost(params, length))

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        return super().get_features(params, length).union(["+carrier"] if params and params["carrier"] else [])

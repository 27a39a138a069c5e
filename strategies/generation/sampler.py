"""Sampling primitives for the grammar. Each draw is a small integer whose minimum, 0, selects the default case.

Hypothesis mixes the constants of loaded modules into its integers, but only constants of 100 or more. These draws are
below 100, so they depend only on the seed, in every process.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")

_BUCKET_COUNT = 100
_BUCKET_INDEXES = st.integers(0, _BUCKET_COUNT - 1)
#: The minimum number of buckets that terminate a list of variations, regardless of how many are enabled.
_MIN_STOP_BUCKETS = 12
_MAX_VARIATIONS = 16
_MAX_ODDS = 2.0


class Distribution:
    """The probability weight of each situation. An absent situation is never selected; one with weight 1 always is."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self._tables: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.weights

    def __repr__(self) -> str:
        return f"Mix({len(self.weights)} situations)"

    def get_lookup_table(self, variations: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """Return the `variations` that are always selected, and the variation assigned to each bucket.

        The lowest buckets contain the empty string, which terminates the list.
        """
        if variations not in self._tables:
            weights = {name: self.weights[name] for name in variations if name in self.weights}
            odds = {name: min(_MAX_ODDS, weight / (1 - weight)) for name, weight in weights.items() if weight < 1}
            # Each variation gets one bucket. The remaining buckets are allocated in proportion to the odds, so that the
            # probability of drawing a variation before a terminator equals its weight.
            total_odds = sum(odds.values())
            spare_bucket_count = min(
                _BUCKET_COUNT * total_odds / (1 + total_odds), _BUCKET_COUNT - _MIN_STOP_BUCKETS
            ) - len(odds)
            buckets = [
                name
                for name, item_odds in odds.items()
                for _ in range(1 + int(max(0, spare_bucket_count) * item_odds / total_odds))
            ]
            required = [name for name in weights if name not in odds]
            self._tables[variations] = required, [""] * (_BUCKET_COUNT - len(buckets)) + buckets if buckets else []
        return self._tables[variations]


class Sampler:
    def __init__(self, draw: st.DrawFn, distribution: Distribution) -> None:
        self.draw, self.distribution = draw, distribution

    def draw_fraction(self) -> float:
        """Return a random multiple of `1 / _BUCKET_COUNT` in the range [0, 1)."""
        return self.draw(_BUCKET_INDEXES) / _BUCKET_COUNT

    def draw_item(self, items: Sequence[T]) -> T:
        if len(items) > _BUCKET_COUNT:
            return items[int((self.draw_fraction() + self.draw_fraction() / _BUCKET_COUNT) * len(items))]
        return items[int(self.draw_fraction() * len(items))] if len(items) > 1 else items[0]

    def draw_variations(self, variations: tuple[str, ...]) -> Iterator[str]:
        """Yield a random sample of `variations`, with replacement, using one draw per item and one to terminate.

        The caller's draws for an item directly follow the item's own draw, so Hypothesis can delete both in one step.
        """
        required, buckets = self.distribution.get_lookup_table(variations)
        yield from required
        for _ in range(_MAX_VARIATIONS if buckets else 0):
            if not (name := buckets[self.draw(_BUCKET_INDEXES)]):
                return
            yield name

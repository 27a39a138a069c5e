"""Running a Hypothesis strategy outside a test, through its public API."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

T = TypeVar("T")

_SETTINGS = settings(
    settings.get_profile("default"),
    database=None,
    deadline=None,
    derandomize=False,
    phases=[Phase.generate],
    verbosity=Verbosity.quiet,
    # Health checks apply to tests, and this module only draws values.
    suppress_health_check=list(HealthCheck),
)


_lock = threading.RLock()
#: A stack of the active strategies, each with its drawn values. All strategies share one test function, because
#: creating one takes milliseconds.
_active_runs: list[tuple[st.SearchStrategy[Any], list[Any]]] = []


@cache
def _build_collector(count: int) -> Callable[[], None]:
    @settings(_SETTINGS, max_examples=count)
    @given(st.just(None).flatmap(lambda _: _active_runs[-1][0]))
    def collect_value(value: object) -> None:
        _active_runs[-1][1].append(value)

    return collect_value


def draw_examples(strategy: st.SearchStrategy[T], count: int, seed_key: str) -> list[T]:
    """Draw up to `count` values, determined by `seed_key`. The first is the minimal value of `strategy`."""
    values: list[T] = []
    with _lock:
        _active_runs.append((strategy, values))
        try:
            seed(seed_key)(_build_collector(count))()
        finally:
            _active_runs.pop()
    return values


def draw_example(strategy: st.SearchStrategy[T], seed_key: str) -> T:
    """Return one value of `strategy`, determined by `seed_key`.

    Each call starts a new Hypothesis run, because examples within one run are not independent.
    """
    # Hypothesis always generates the minimal value first. `st.none()` makes that example cheap.
    values = [value for value in draw_examples(st.none() | strategy, 2, seed_key) if value is not None]
    return values[0] if values else draw_example(strategy, f"{seed_key}+")

"""Swarm testing: each batch has its own distribution of situations, so frequent ones do not mask rare ones."""

from random import Random

from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.situations import HOST_SPECIFIC, MALFORMED, RARE, SITUATIONS

#: Situations that exclude most other situations from their step.
_EXCLUSIVE_SITUATIONS = MALFORMED | RARE | {name for name, feature in SITUATIONS.items() if feature.is_exclusive}
#: The other batches have no host-specific situation, so the common situations stay frequent.
_HOST_BATCH_PROBABILITY = 0.5
#: A batch with host-specific situations has a few at a high weight, and in half of them the rest at a low weight.
_HOST_FOCUS_COUNT, _HOST_FOCUS_WEIGHT, _HOST_BACKGROUND_WEIGHT = 4, 0.15, 0.015


def select_focus_situations(names: list[str], seed: int, batch_index: int) -> list[str]:
    """Return the subset of `names` that batch `batch_index` always enables. Each round covers every pair once.

    `names` is shuffled into a square grid for each round, and each batch selects one line of the grid.
    """
    # `grid_size` must be prime, so that exactly one line passes through each pair of cells.
    grid_size = next(prime for prime in (5, 7, 11, 13) if prime * prime >= len(names))
    grid = names + [""] * (grid_size * grid_size - len(names))
    round_number, line = divmod(batch_index, grid_size * (grid_size + 1))
    Random(f"{seed}:square:{round_number}").shuffle(grid)
    slope, offset = divmod(line, grid_size)
    cells = [(offset, x) if slope == grid_size else (x, (slope * x + offset) % grid_size) for x in range(grid_size)]
    return [name for x, y in cells if (name := grid[x * grid_size + y])]


def sample_batch_weights(domain: InputDomain, seed: int, batch_index: int, rng: Random) -> dict[str, float]:
    """Return a random weight for each situation of `domain` that batch `batch_index` enables."""
    names = sorted(domain.situations - HOST_SPECIFIC)
    inclusion_probability = rng.choice((0.0, 0.15, 0.4, 0.7, 1.0))
    weights = {
        name: SITUATIONS[name].weight * rng.choice((0.1, 0.3, 0.6))
        for name in names
        if rng.random() < inclusion_probability
    }
    weights |= {
        name: SITUATIONS[name].weight * rng.choice((0.5, 1))
        for name in select_focus_situations(names, seed, batch_index)
    }
    # These situations are frequent in real conversations, and most others depend on them.
    for name, default_weight in (
        ("tool-call", 1.0),
        ("parallel-calls", 0.25),
        ("signed-reasoning", 0.4),
        ("late-result", 0.2),
    ):
        if name in names and rng.random() < (0.97 if name == "tool-call" else 0.5):
            weights.setdefault(name, default_weight)
    if "long-transcript" in names:
        weights.setdefault("long-transcript", 0.005)
    weights |= {flag: rng.choice((0.0, 0.0, 0.4, 1.0)) for flag in domain.lane.serialization_flags}
    if domain.lane.name == "chat" and rng.random() < 0.2:
        weights["short-ids"] = 1
    # Some batches omit the required variations, so turns without tool calls are covered with and without them.
    if domain.required_variations and rng.random() < 0.85:
        weights |= dict.fromkeys(domain.required_variations, 1.0)
    return weights


def sample_host_weights(domain: InputDomain, seed: int, batch_index: int) -> dict[str, float]:
    """Return the weights of the host-specific situations in batch `batch_index`.

    They have their own random sequence, so they do not change the weights of the other situations.
    """
    names, rng = sorted(domain.situations & HOST_SPECIFIC), Random(f"{seed}:host:{batch_index}")
    if not names or rng.random() >= _HOST_BATCH_PROBABILITY:
        return {}
    weights = dict.fromkeys(names, rng.choice((0, _HOST_BACKGROUND_WEIGHT)))
    weights |= dict.fromkeys(rng.sample(names, min(len(names), _HOST_FOCUS_COUNT)), _HOST_FOCUS_WEIGHT)
    # This one situation has a form for each of the host's notice types.
    return weights | {name: _HOST_FOCUS_WEIGHT for name in names if name == "host-notice"}


def sample_dense_weights(domain: InputDomain, weights: dict[str, float], rng: Random) -> dict[str, float]:
    """Return weights that force a random subset of `domain.situations` into one step.

    Each situation is selected with probability 0.5, or 0.08 if it is in `_EXCLUSIVE_SITUATIONS`. Serialization flags
    and required variations keep their values from `weights`.
    """
    names = sorted(domain.situations - HOST_SPECIFIC - {"long-transcript"})
    selected_names = [name for name in names if rng.random() < (0.08 if name in _EXCLUSIVE_SITUATIONS else 0.5)]
    inherited_weights = {
        name: weights[name]
        for name in (*domain.lane.serialization_flags, *domain.required_variations, "short-ids")
        if name in weights
    }
    return inherited_weights | dict.fromkeys([*selected_names, *domain.situations & {"tool-call"}], 1.0) | {"call": 1.0}

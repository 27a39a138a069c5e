"""The reducer. It operates on histories, not on random draws, so it handles both generated and real inputs."""

from turncheck.strategies.shrinking.neighbors import find_neighbors
from turncheck.strategies.shrinking.reducer import Chooser, compute_complexity, reduce_case, renumber_case

__all__ = ["Chooser", "compute_complexity", "find_neighbors", "reduce_case", "renumber_case"]

"""A cache of the steps that Hypothesis draws for a search, shared by the processes of one test run.

Most tests search with the same seed, so they draw the same steps, and drawing takes a third of a short search.
"""

import hashlib
import os
import pickle
from pathlib import Path

from turncheck.strategies.generation import batches

DIRECTORY_VARIABLE = "TURNCHECK_TEST_DRAW_CACHE"


def install_draw_cache():
    """Patch `draw_pool_steps` to cache its results in the directory named by `DIRECTORY_VARIABLE`, if that is set."""
    draw_pool_steps = batches.draw_pool_steps

    def draw_cached_pool_steps(lane, *arguments):
        if not (directory := os.environ.get(DIRECTORY_VARIABLE)):
            return draw_pool_steps(lane, *arguments)
        path = Path(directory, hashlib.sha256(repr((type(lane), vars(lane), arguments)).encode()).hexdigest())
        if not path.exists():
            temporary_path = path.with_suffix(f".{os.getpid()}")
            temporary_path.write_bytes(pickle.dumps(draw_pool_steps(lane, *arguments)))
            temporary_path.replace(path)
        return pickle.loads(path.read_bytes())

    batches.draw_pool_steps = draw_cached_pool_steps

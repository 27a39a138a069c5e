"""A fold of Responses items that can merge two assistant turns, and its fixed counterpart.

turncheck check examples/fold/fold.py:faulty --kind rewrite --lane responses
turncheck check examples/fold/fold.py:mended --kind rewrite --lane responses
"""

from typing import Any

from turncheck.oracles import fold, repair

History = list[dict[str, Any]]


def faulty(history: History, params: dict[str, Any]) -> History:
    """Fold `history` and strip the summary, although it may be the only separator between two turns."""
    # OpenAI requires reasoning with an id to stay with its turn, so return such a history unchanged.
    if any(item.get("type") == "reasoning" and "id" in item for item in history):
        return history
    # The first message is the user's task, and is never folded.
    folds = [[max(start, 1), end] for start, end in params["folds"]]
    return fold(history, folds, carrier=False)


def mended(history: History, params: dict[str, Any]) -> History:
    return repair(faulty(history, params), history)

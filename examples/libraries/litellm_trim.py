"""LiteLLM's trimmer as a rewrite.

turncheck check examples/libraries/litellm_trim.py:trim --kind rewrite --lane chat
"""

import os
from typing import Any

# Without this, the import fetches a price list.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

from litellm.utils import token_counter, trim_messages

History = list[dict[str, Any]]


def trim(history: History, params: dict[str, Any]) -> Any:
    """Trim `history` to a token budget that exactly fits the last `params["keep"]` entries."""
    budget = token_counter(model="gpt-4", messages=history[-params["keep"] :])
    return trim_messages(history, model="gpt-4", max_tokens=budget)


def trim_with_room(history: History, params: dict[str, Any]) -> Any:
    return trim_messages(history, model="gpt-4", max_tokens=10**7)

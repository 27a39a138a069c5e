"""The transcript model of each lane, with transcript generation, reduction and parsing."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turncheck.strategies.generation.hypothesis_strategies import conversations, cuts, transcripts
    from turncheck.strategies.model.messages import Transcript
    from turncheck.strategies.model.notation import notate, parse
    from turncheck.strategies.model.situations import SITUATIONS

__all__ = ["SITUATIONS", "Transcript", "conversations", "cuts", "notate", "parse", "transcripts"]

_EXPORT_MODULES = {
    "SITUATIONS": "model.situations",
    "Transcript": "model.messages",
    "conversations": "generation.hypothesis_strategies",
    "cuts": "generation.hypothesis_strategies",
    "notate": "model.notation",
    "parse": "model.notation",
    "transcripts": "generation.hypothesis_strategies",
}


def __getattr__(name: str) -> object:
    # Import lazily: importing Hypothesis takes longer than running a short check.
    if name == "histories":
        # `histories` depends on the provider rules, which import this package.
        return getattr(import_module("turncheck"), name)
    if name not in _EXPORT_MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)

"""turncheck finds the conversation on which an agent plugin builds the wrong request, and shrinks it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turncheck.harness.api import CheckFailed, assert_case, check, emitted, run
    from turncheck.oracles.providers.inputs import histories
    from turncheck.strategies.errors import TurncheckError
    from turncheck.strategies.generation.hypothesis_strategies import conversations, cuts, transcripts
    from turncheck.strategies.model.notation import notate, parse
    from turncheck.strategies.model.scenarios import scenarios

__all__ = [
    "CheckFailed",
    "TurncheckError",
    "assert_case",
    "check",
    "conversations",
    "cuts",
    "emitted",
    "histories",
    "notate",
    "parse",
    "run",
    "scenarios",
    "transcripts",
]

_MODULE_BY_EXPORT = {
    "TurncheckError": "strategies.errors",
    "conversations": "strategies.generation.hypothesis_strategies",
    "cuts": "strategies.generation.hypothesis_strategies",
    "histories": "oracles.providers.inputs",
    "notate": "strategies.model.notation",
    "parse": "strategies.model.notation",
    "scenarios": "strategies.model.scenarios",
    "transcripts": "strategies.generation.hypothesis_strategies",
}


def __getattr__(name: str) -> object:
    # Import lazily: workers, `--help` and the pytest plugin import this package but use none of its exports.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT.get(name, 'harness.api')}"), name)

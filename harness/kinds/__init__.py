"""The kinds of check. Each kind's class is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from turncheck.strategies.errors import build_unknown_name_error

if TYPE_CHECKING:
    from turncheck.harness.kinds.base.kind import Kind

#: The kind that has no candidate and evaluates an unmodified request.
LINT = "lint"
#: The module that defines each kind's class, whose name is the kind's name in title case.
_KIND_MODULES = {
    "projection": "projection",
    "fence": "fence",
    "rewrite": "rewrite",
    "repair": "repair",
    "extension": "extension.kind",
    "proxy": "proxy.kind",
    "agent": "agent.kind",
    LINT: "lint",
}
#: The kinds that take a candidate. The first is the default.
KINDS = tuple(name for name in _KIND_MODULES if name != LINT)


def get_kind_class(name: str) -> "type[Kind]":
    if name not in _KIND_MODULES:
        raise build_unknown_name_error("kind", name, KINDS)
    kind: type[Kind] = getattr(import_module(f"{__name__}.{_KIND_MODULES[name]}"), name.title())
    return kind

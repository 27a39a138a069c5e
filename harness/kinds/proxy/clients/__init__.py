"""The request shapes of a proxy's clients, by the name that `--client` takes."""

from turncheck.harness.kinds.proxy.clients.base import ClientShape
from turncheck.harness.kinds.proxy.clients.claude_code import ClaudeCode
from turncheck.harness.kinds.proxy.clients.codex import Codex
from turncheck.harness.kinds.proxy.clients.generic import GenericClient
from turncheck.strategies.errors import TurncheckError, build_unknown_name_error

CLIENTS: dict[str, type[ClientShape]] = {shape.name: shape for shape in (GenericClient, Codex, ClaudeCode)}


def get_client_shape(name: str, lane: str) -> type[ClientShape]:
    """Return the client called `name`. Raise `TurncheckError` if there is none, or if it does not use `lane`."""
    if name not in CLIENTS:
        raise build_unknown_name_error("client", name, CLIENTS)
    if lane not in (shape := CLIENTS[name]).lanes:
        raise TurncheckError(f"the client {name} does not use the {lane} lane", f"pass --lane {shape.lanes[0]}")
    return shape

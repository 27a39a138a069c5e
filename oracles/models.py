"""Built-in host models: sets of named rules, verified against the real packages by a differential test."""

from collections.abc import Callable

from turncheck.oracles.hosts.model import DisabledRules, HostModel
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.oracles.hosts.releases import parse_host_name
from turncheck.strategies.errors import TurncheckError, build_unknown_name_error
from turncheck.strategies.lanes.base import DEFAULT_MODEL
from turncheck.strategies.lanes.host import DEFAULT_HOST
from turncheck.strategies.model.rows import Entry, History
from turncheck.strategies.model.vocabulary import TOOL_NAMES

__all__ = ["DEFAULT_MODEL", "MODELS", "DisabledRules", "HostModel", "project"]

MODELS = {family: adapter.model for family, adapter in HOSTS.items()}
#: Models of the request that a running session sends, which is the input of a fence.
LIVE_MODELS = {family: adapter.live_model for family, adapter in HOSTS.items()}
MODELLED_LANES = ("messages", "responses")
#: The system prompt of each request that an oracle builds.
SYSTEM_PROMPT = "You are a coding agent."


def load_catalogue(family: str) -> dict[str, Entry]:
    """Return the catalogue records of the host `family` for each lane's default model."""
    return HOSTS[family].catalogue


def get_model_record(family: str, name: str) -> Entry:
    if name not in load_catalogue(family):
        real_host = f"{family}@{MODELS[family].version}"
        hint = f"use the real host, --oracle {real_host}, or one of {', '.join(load_catalogue(family))}"
        raise TurncheckError(f"the built-in {family} oracle does not know the model {name}", hint)
    return load_catalogue(family)[name]


def run_host_model(
    host: HostModel,
    lane: str,
    messages: History,
    model: Entry,
    disabled_rules: DisabledRules = frozenset(),
    cold: bool = False,
) -> History:
    return (
        host.build_messages(messages, model, disabled_rules)
        if lane == "messages"
        else host.build_input_items(messages, model, disabled_rules, cold)
    )


def create_builtin_driver(
    family: str, lane: str, cold: bool, live: bool
) -> Callable[[History, Entry], History | Entry]:
    """Return a driver function for the built-in model of `family`, with the interface of the real host's driver.

    The function returns messages if `lane` is `messages`, and a request body otherwise.
    """
    host = (LIVE_MODELS if live else MODELS)[family]
    tools = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in TOOL_NAMES]
    prompt = {"role": "developer", "content": SYSTEM_PROMPT}

    def build_request(messages: History, model: Entry) -> Entry:
        input_items = host.build_input_items(messages, model, frozenset(), cold)
        return {"model": model["id"], "input": [prompt, *input_items], "stream": True, "store": False, "tools": tools}

    return (
        (lambda messages, model: host.build_messages(messages, model, frozenset()))
        if lane == "messages"
        else build_request
    )


def project(
    messages: History,
    model: Entry | None = None,
    *,
    host: str = DEFAULT_HOST,
    lane: str = "messages",
    live: bool = False,
) -> History:
    """Return the history that the built-in model of `host` sends for `messages`.

    Unchanged message objects are shared with `messages`. If `live` is True, the result includes the text that a running
    session injects, as in the request body that a fence receives.
    """
    if host not in MODELS:
        raise build_unknown_name_error("host", host, MODELS)
    if lane not in MODELLED_LANES:
        raise build_unknown_name_error("built-in lane", lane, MODELLED_LANES)
    return run_host_model(
        (LIVE_MODELS if live else MODELS)[host], lane, messages, model or get_model_record(host, DEFAULT_MODEL)
    )


def get_real_host_name(oracle: str) -> str:
    """Return `oracle` as `FAMILY@VERSION`. A built-in oracle resolves to the version that it models."""
    name = parse_host_name(oracle)
    return str(name) if name.version else f"{name}@{MODELS[name.family].version}"

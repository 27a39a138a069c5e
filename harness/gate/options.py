"""The options of a check, declared once for the CLI, the config and the API. This module has no slow imports."""

from collections.abc import Callable
from dataclasses import Field, dataclass
from pathlib import Path
from typing import Any

from turncheck.harness.kinds.extension.options import ExtensionOptions
from turncheck.harness.kinds.proxy.options import ProxyOptions
from turncheck.reports.setting import (
    EXECUTION_GROUP,
    GATE_GROUP,
    RULES_GROUP,
    SEARCH_GROUP,
    declare_option,
)


@dataclass(frozen=True, kw_only=True)
class Options(ProxyOptions, ExtensionOptions):
    """The options of every kind, and those of the search and the gate."""

    budget: float | None = declare_option(
        None, SEARCH_GROUP, "SECONDS", "search duration, such as 30, 10m or 1h (5, or up to 60 if slow)", gt=0
    )
    shrink_budget: float | None = declare_option(
        None,
        SEARCH_GROUP,
        "SECONDS",
        "time limit for shrinking each failure (300, or 45 if the candidate is slow)",
        gt=0,
    )
    cases: int | None = declare_option(None, SEARCH_GROUP, "N", "number of inputs to test", gt=0)
    seed: int | None = declare_option(None, SEARCH_GROUP, "N", "random seed, to reproduce an earlier search")
    strategy: Any = declare_option(None, SEARCH_GROUP, "FILE:NAME", "generate inputs with a custom Hypothesis strategy")
    from_: list[str] = declare_option(
        [], SEARCH_GROUP, "FILE", "add redacted steps from a real session or log", flag="--from"
    )
    coverage: Path | bool = declare_option(
        False, SEARCH_GROUP, "FILE", "list the candidate's lines that never ran, and write LCOV to FILE"
    )

    against: str | Callable[..., Any] | None = declare_option(
        None, GATE_GROUP, "BASE", "fail only on violations absent from BASE, a git revision or another candidate"
    )
    baseline: Path | None = declare_option(None, GATE_GROUP, "FILE", "suppress the known faults listed in FILE")
    update_baseline: bool = declare_option(
        False, GATE_GROUP, "", "search until no new fault is found, and write the baseline"
    )

    rules: list[str] = declare_option([], RULES_GROUP, "FILE", "a Python file or module that adds rules and profiles")

    build: str | None = declare_option(
        None, EXECUTION_GROUP, "COMMAND", "build the candidate first, and the base after its checkout"
    )

    # The remaining fields are set internally or by an API caller.
    #: The config file that defines this check.
    config: Path | None = None
    #: The 1-based shard number and the shard count.
    shard: tuple[int, int] = (1, 1)
    #: True if the `build` command has already run.
    built: bool = False


#: The user-facing options, by field name.
OPTION_FIELDS: dict[str, Field[Any]] = {
    name: option_field
    for name, option_field in Options.__dataclass_fields__.items()
    if "group" in option_field.metadata
}


def to_config_key(name: str) -> str:
    """Return the config key of the field `name`, without the trailing `_` that escapes a Python keyword."""
    return name.rstrip("_").replace("_", "-")


def to_cli_flag(name: str) -> str:
    return str(OPTION_FIELDS[name].metadata.get("flag", f"--{name.replace('_', '-')}"))


def is_option_set(options: Options, name: str) -> bool:
    return getattr(options, name) not in (OPTION_FIELDS[name].default, [])

"""The options that kinds share. `--help` loads this module, so it has no slow imports."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from turncheck.reports.setting import EXECUTION_GROUP, SEARCH_GROUP, TARGET_GROUP, Setting, declare_option


def get_candidate_label(candidate: object) -> str:
    """Return the display name of `candidate` in reports."""
    if isinstance(candidate, str):
        return candidate
    function = getattr(candidate, "func", candidate)
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"


@dataclass(frozen=True, kw_only=True)
class KindOptions(Setting):
    """What every kind receives: the setting, the candidate and how to run it, and the limits of its input domain."""

    candidate: str | Callable[..., Any]
    allow_unchanged: bool = declare_option(
        False,
        TARGET_GROUP,
        "",
        "pass even if the candidate never changes a history or, for an extension or proxy, never shortens one",
    )
    timeout: float = declare_option(
        3, EXECUTION_GROUP, "SECONDS", "timeout per case; exceeding it is a hang (default: 3)", gt=0
    )
    workers: int | None = declare_option(None, SEARCH_GROUP, "N", "number of parallel searches", gt=0, le=256)
    without: list[str] = declare_option(
        [], SEARCH_GROUP, "SITUATION", "generate no input with this situation, or with any `rare` one"
    )
    tools: list[str] = declare_option(
        [], SEARCH_GROUP, "NAME", "add a tool name to those found in the source", flag="--tool"
    )
    notices: list[str] = declare_option(
        [], SEARCH_GROUP, "TYPE", "add a notice type to those found in the source", flag="--notice"
    )

    # The remaining fields are set internally or by an API caller.
    #: The name of the configured check.
    name: str | None = None
    #: The lane's other built-in profiles, which also apply unless `profile` was given.
    vendors: tuple[str, ...] = ()
    #: The base directory of relative paths, which contains `.turncheck`.
    root: Path = field(default_factory=Path.cwd)
    #: Directories to prepend to a Python candidate's `sys.path`.
    import_paths: tuple[str, ...] = ()
    #: Environment variables to set for the candidate's process.
    variables: dict[str, str] = field(default_factory=dict)
    #: The steps read from the `from_` files.
    samples: tuple[Any, ...] = ()
    #: The coverage settings for workers: the log directory and the project directories to measure.
    recording: dict[str, Any] | None = None

    @property
    def setting(self) -> Setting:
        return Setting(**{option_field.name: getattr(self, option_field.name) for option_field in fields(Setting)})

    @property
    def label(self) -> str:
        return get_candidate_label(self.candidate)


@dataclass(frozen=True, kw_only=True)
class ConversationOptions(KindOptions):
    """The options of a kind whose candidate runs multi-turn conversations with the mock model."""

    leave_alone: list[str] = declare_option(
        [], EXECUTION_GROUP, "NAME", "never run this tool or command of the plugin; * is a wildcard", of_kind=True
    )
    respond: str | Callable[..., Any] | None = declare_option(
        None,
        EXECUTION_GROUP,
        "FILE:FUNCTION",
        "a hook (request, params) that scripts the model's replies",
        of_kind=True,
    )
    log: Path | None = declare_option(
        None, EXECUTION_GROUP, "FILE", "write every request that reached the model, for `show` and `lint`", of_kind=True
    )


@dataclass(frozen=True, kw_only=True)
class IsolatedOptions(ConversationOptions):
    """The options of a kind whose candidate runs isolated, with a temporary home directory."""

    home: Path | None = declare_option(
        None, EXECUTION_GROUP, "DIR", "copy DIR into the temporary home of the extension or agent", of_kind=True
    )

"""The options that determine how an input is evaluated. `--help` loads this module, so it has no slow imports."""

from dataclasses import dataclass, field
from typing import Any, Literal

from turncheck.strategies.lanes.host import DEFAULT_HOST


def declare_option(default: object, group: str, metavar: str, description: str, **extra_metadata: object) -> Any:
    """Return a dataclass field with `default` that declares an option for the command line, the config and the API.

    `extra_metadata` takes pydantic's bounds, such as `gt`; `flag`, if the flag differs from the option name; and
    `of_kind`, for an option that only the kinds which list it accept.
    """
    metadata = {"group": group, "metavar": metavar, "description": description, **extra_metadata}
    if default == []:
        return field(default_factory=list, metadata=metadata)
    return field(default=default, metadata=metadata)


TARGET_GROUP, SEARCH_GROUP, GATE_GROUP, RULES_GROUP, EXECUTION_GROUP = (
    "what to check",
    "search",
    "gate",
    "rules",
    "running the candidate",
)
LANE_NAMES = "messages, responses, codex, chat, anthropic, google or bedrock"


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The options for evaluating an input. They are stored in each repro, and name nothing executable."""

    kind: str = declare_option("projection", TARGET_GROUP, "KIND", "the way in which the candidate is tested")
    oracle: str = declare_option(
        DEFAULT_HOST,
        TARGET_GROUP,
        "HOST",
        "omp (default) or pi, built in; omp@VERSION, pi@VERSION or omp@local[:ALIAS], the real host; "
        "opencode@VERSION, for a plugin",
    )
    lane: str | None = declare_option(None, TARGET_GROUP, "LANE", LANE_NAMES)
    to: str | None = declare_option(None, TARGET_GROUP, "LANE", "the lane that a converter returns", of_kind=True)
    profile: str | None = declare_option(
        None, RULES_GROUP, "PROFILE", "whose provider rules apply; see `turncheck rules`"
    )
    from_profile: str | None = declare_option(
        None, TARGET_GROUP, "PROFILE", "the profile that inputs satisfy, if not the output's", of_kind=True
    )
    model: str | None = declare_option(
        None, RULES_GROUP, "MODEL", "the host's model, as PROVIDER/ID; it also enables the rules that depend on it"
    )
    session: Literal["warm", "cold"] = declare_option(
        "warm", TARGET_GROUP, "STATE", "warm (default) or cold: whether OMP 18 replays native Responses items"
    )
    ignore: list[str] = declare_option([], RULES_GROUP, "RULE", "do not report this rule")  # noqa: RUF009
    enable: list[str] = declare_option([], RULES_GROUP, "RULE", "enable an opt-in rule, or make a warning fail")  # noqa: RUF009
    strict: bool = declare_option(False, RULES_GROUP, "", "make every warning fail")
    damaged: bool = declare_option(
        False, TARGET_GROUP, "", "also give a rewrite histories with missing or orphan results", of_kind=True
    )
    lossless: bool | None = declare_option(
        None,
        TARGET_GROUP,
        "",
        "nothing may be lost or altered (default: on where --to names another format)",
        of_kind=True,
    )
    allow_loss: list[str] = declare_option(  # noqa: RUF009
        [], TARGET_GROUP, "KIND", "a kind of content that a lossless candidate may drop, such as image", of_kind=True
    )
    pad: int = declare_option(
        0,
        SEARCH_GROUP,
        "N",
        "lengthen each text by N characters, for plugins with a size threshold",
        ge=0,
        of_kind=True,
    )

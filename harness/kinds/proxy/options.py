"""The options of the proxy kind. `--help` loads this module, so it has no slow imports."""

from dataclasses import dataclass

from turncheck.harness.kinds.options import ConversationOptions
from turncheck.reports.setting import EXECUTION_GROUP, declare_option


@dataclass(frozen=True, kw_only=True)
class ProxyOptions(ConversationOptions):
    start: str | None = declare_option(
        None,
        EXECUTION_GROUP,
        "COMMAND",
        "start the proxy with this command, expanding {port} and {upstream}",
        of_kind=True,
    )
    upstream_port: int = declare_option(
        0, EXECUTION_GROUP, "N", "the port that the proxy forwards to (default: any free port)", ge=0, le=65535
    )
    client: str | None = declare_option(
        None,
        EXECUTION_GROUP,
        "NAME",
        "send only the requests of this client: generic, codex or claude-code (default: all that fit the lane)",
        of_kind=True,
    )
    session_header: str | None = declare_option(
        None,
        EXECUTION_GROUP,
        "NAME",
        "the header that identifies a session to the proxy (default: each client's own)",
    )
    unstreamed: bool = declare_option(
        False, EXECUTION_GROUP, "", "send only non-streaming requests to the proxy", of_kind=True
    )
    header: list[str] = declare_option(
        [],
        EXECUTION_GROUP,
        "NAME:VALUE",
        "send this header to the proxy, expanding {upstream}; its value is never stored or shown",
        of_kind=True,
    )

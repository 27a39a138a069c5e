"""Host names, and the lookup of a host's packages and entry points by version."""

import re
from typing import NamedTuple

from turncheck.oracles.hosts.acp_adapter import AcpHostAdapter
from turncheck.oracles.hosts.adapter import HostAdapter, Release
from turncheck.oracles.hosts.registry import ACP_HOSTS, HOSTS
from turncheck.strategies.errors import TurncheckError

_HOST_NAME_PATTERN = re.compile(
    r"([\w-]+)(?:@(local(?::(?:@[\w-][\w.-]*/)?[\w-][\w.-]*)?|latest|\d+\.\d+\.\d+(?:-[\w.-]+)?))?"
)


class HostName(NamedTuple):
    family: str
    #: A version, `latest`, `local` or `local:ALIAS`; empty for the built-in model.
    version: str = ""

    @property
    def adapter(self) -> HostAdapter:
        return HOSTS[self.family]

    def __str__(self) -> str:
        return f"{self.family}@{self.version}" if self.version else self.family


def is_host_name(text: str) -> bool:
    return text.partition("@")[0] in HOSTS


def find_acp_host(text: str) -> tuple[AcpHostAdapter, str] | None:
    """Return the adapter and the version that `text` names, or None if it names no host in `ACP_HOSTS`."""
    family, _, version = text.partition("@")
    if not (adapter := ACP_HOSTS.get(family)):
        return None
    if version and not (version[0].isdigit() and _HOST_NAME_PATTERN.fullmatch(text)):
        raise TurncheckError(f"{text!r} has no exact version", f"write it like {family}@{adapter.default_version}")
    return adapter, version or adapter.default_version


def parse_host_name(text: str) -> HostName:
    if acp_host := find_acp_host(text):
        raise TurncheckError(f"{acp_host[0].title} runs only plugins", "pass --kind extension")
    if not (match := _HOST_NAME_PATTERN.fullmatch(text)) or match[1] not in HOSTS:
        raise TurncheckError(
            f"{text!r} is not a host", f"write {' or '.join(HOSTS)}, alone or with @VERSION, @latest or @local[:ALIAS]"
        )
    return HostName(match[1], match[2] or "")


def parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def get_release(family: str, version: str) -> Release:
    """Return the `Release` of `family` that covers `version`. A version above all known ones gets the newest."""
    for release in HOSTS[family].releases:
        if parse_version(version) >= release.min_version:
            return release
    raise TurncheckError(
        f"{family}@{version} is too old for turncheck", f"use {family}@{HOSTS[family].min_version} or newer"
    )


def get_entry_points(family: str, version: str) -> dict[str, str]:
    return get_release(family, version).entry_points


def get_package_names(family: str, version: str) -> list[str]:
    entry_points = get_entry_points(family, version).values()
    extra_packages = {
        "/".join(entry_point.split("/")[:2]) for entry_point in entry_points if entry_point.startswith("@")
    }
    return [HOSTS[family].ai_package, HOSTS[family].agent_package, *sorted(extra_packages)]

"""`HostAdapter`: the host-specific settings and functions. Each host's package exports one as `ADAPTER`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from turncheck.oracles.hosts.context_builder import ContextBuilder
from turncheck.oracles.hosts.model import HostModel
from turncheck.strategies.lanes.host import MessageDialect
from turncheck.strategies.model.rows import Entry, Json


class Release(NamedTuple):
    """The behavior of a host from `min_version` up to the next `Release`."""

    min_version: tuple[int, ...]
    #: Each is `MODULE#EXPORT`, where the modules `AI` and `CA` denote `ai_package` and `agent_package`.
    entry_points: dict[str, str]
    context_builder: type[ContextBuilder]


@dataclass(frozen=True, kw_only=True)
class HostAdapter:
    #: The name in `--oracle`, which is also the host's command and its key in an extension's package.json.
    family: str
    #: The display name, used in messages.
    title: str
    #: The adapter's package directory, which contains `catalogue.json`, `pipeline.ts` and `session.ts`.
    directory: Path
    #: The family that this host is a fork of. A fork loads the extensions and the session format of its upstream.
    upstream: str | None = None

    agent_package: str
    ai_package: str
    #: The names under which older versions of `agent_package` were published.
    former_agent_packages: tuple[str, ...] = ()
    #: The package.json keywords that mark a package as an extension.
    extension_keywords: tuple[str, ...] = ()
    #: Newest first. A version below the last one is rejected.
    releases: Sequence[Release]
    #: The oldest version that is known to run on every lane.
    min_version: str

    #: The files that build a request or declare its messages, and those that may send a notice. Each is `PACKAGE:GLOB`.
    request_sources: tuple[str, ...] = ()
    notice_sources: tuple[str, ...] = ()

    dialect: MessageDialect
    model: HostModel
    #: The model of the request that a running session sends, which is the input of a fence.
    live_model: HostModel

    #: Returns True for a session entry that `upstream` never writes.
    is_distinctive_entry: Callable[[Entry], bool] = lambda entry: False
    #: Returns a description of the edit that the host applies for a session entry and turncheck does not, or None.
    describe_unsupported_edit: Callable[[Entry], str | None] = lambda entry: None

    #: The `process.title` that the host's CLI sets, or None.
    process_title: str | None
    #: The environment variables that the host's CLI sets.
    process_environment: Mapping[str, str] = field(default_factory=dict)
    #: The environment variables that disable the host's own network requests.
    offline_environment: Mapping[str, str] = field(default_factory=dict)

    #: Host-specific members of `HostOptions` in `host.ts`.
    driver_options: Mapping[str, Json] = field(default_factory=dict)
    #: Additional members of `HostOptions` that make a request match that of a running session.
    live_driver_options: Mapping[str, Json] = field(default_factory=dict)
    #: Whether the host moves system messages to the top when a `context` handler changes any message.
    hoists_system_messages: bool = False
    #: Whether a session has `runEphemeralTurn`, which makes a request that extensions see and that is not stored.
    has_side_turns: bool = False
    #: The lanes on which a session sends only what is new since the last response.
    continuation_lanes: tuple[str, ...] = ("codex",)
    #: Returns a text without the part that a running session injects.
    strip_injected_text: Callable[[str], str] = lambda text: text

    @cached_property
    def catalogue(self) -> dict[str, Entry]:
        """The host's catalogue record of each lane's default model."""
        records: dict[str, Entry] = json.loads((self.directory / "catalogue.json").read_bytes())["models"]
        return records

    def build_process_identity(self, package_directory: Path) -> Entry:
        """Return the argument of `adoptIdentity` in `identity.ts` for the installation at `package_directory`."""
        commands = json.loads((package_directory / "package.json").read_bytes()).get("bin", {})
        entry_path = (package_directory / commands.get(self.family, "dist/cli.js")).resolve()
        return {"entryPath": str(entry_path), "title": self.process_title, "environment": {**self.process_environment}}

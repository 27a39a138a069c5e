"""`AcpHostAdapter`: a host that runs as its own program, which turncheck drives over the Agent Client Protocol."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class LaunchRequest(NamedTuple):
    version: tuple[int, ...]
    lane: str
    model: str
    #: The provider's URL, including the API version.
    base_url: str
    #: The name and URL of the MCP server that has turncheck's tool.
    mcp_server: tuple[str, str]
    plugin_paths: Sequence[Path]
    home_directory: Path


class Launch(NamedTuple):
    arguments: Sequence[str]
    environment: Mapping[str, str]
    #: The text of each file that must exist, by its path in the home directory.
    home_files: Mapping[str, str]
    #: The time after the opening of a session within which the host offers its MCP tools.
    tool_registration_seconds: float


@dataclass(frozen=True, kw_only=True)
class AcpHostAdapter:
    """Each such host's package exports one as `ACP_ADAPTER`."""

    #: The name in `--oracle`, which is also the name of the host's executable.
    family: str
    title: str
    #: The version for an `--oracle` that gives none.
    default_version: str
    #: Maps each package that a plugin depends on to a version of the host that loads such a plugin.
    plugin_packages: Mapping[str, str]
    #: Returns the npm package that has a version's executable for this machine.
    get_binary_package: Callable[[tuple[int, ...]], str]
    build_launch: Callable[[LaunchRequest], Launch]
    #: Returns why a plugin did not load, or "", from the files in the home directory of a host that has run a turn.
    find_load_error: Callable[[Path], str]

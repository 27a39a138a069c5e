"""Locate Bun and the real hosts, and install them into the user's cache on first use."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from turncheck.oracles.activity import track_activity
from turncheck.oracles.hosts.acp_adapter import AcpHostAdapter
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.oracles.hosts.releases import HostName, get_package_names, parse_version
from turncheck.strategies.errors import TurncheckError

BUN_VERSION = "1.5.0"
#: Without a network, npm's default retry timeouts delay the error by more than a minute.
_NPM_RETRY_OPTIONS = ("--fetch-retry-mintimeout=1000", "--fetch-retry-maxtimeout=4000")
COMPLETION_MARKER = ".turncheck-complete"


class InstalledHost(NamedTuple):
    version: str
    #: The directory of the host's coding-agent package. The host's other packages resolve from it.
    directory: Path
    #: The name under which the coding-agent package is installed.
    package: str


def get_cache_directory() -> Path:
    return Path(os.environ.get("TURNCHECK_CACHE") or platformdirs.user_cache_path("turncheck")).absolute()


def _run_installer(command: list[str], directory: Path, description: str) -> str:
    process = subprocess.run(
        command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if process.returncode:
        error_lines = [
            line for line in process.stderr.splitlines() if "error" in line.lower()
        ] or process.stderr.splitlines()[-3:]
        hint = "check the version and your connection to the npm registry; `turncheck install` preloads the cache"
        raise TurncheckError(f"cannot install {description}: " + "\n  ".join(error_lines[:4]), hint)
    return process.stdout


def _ensure_cached(
    name: str, description: str, install: Callable[[Path], object], is_intact: Callable[[Path], object]
) -> Path:
    """Return the path of the cache directory `name`.

    Call `install` first, unless the directory has a completion marker and passes `is_intact`. The marker is written
    last, so an interrupted installation is repeated.
    """
    directory = get_cache_directory() / name
    if (directory / COMPLETION_MARKER).exists() and is_intact(directory):
        return directory
    from filelock import FileLock

    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not ((directory / COMPLETION_MARKER).exists() and is_intact(directory)):
                print(f"installing {description} into {directory} …", file=sys.stderr, flush=True)
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir(exist_ok=True)
                (directory / "package.json").write_text("{}", encoding="utf-8")
                with track_activity(f"installing {description}"):
                    install(directory)
                (directory / COMPLETION_MARKER).touch()
                print(f"installed {description}", file=sys.stderr, flush=True)
    except OSError as error:
        raise TurncheckError(
            f"cannot write to the cache: {error}", "set TURNCHECK_CACHE to a writable directory"
        ) from None
    return directory


def _find_bun_binary(directory: Path) -> Path | None:
    """Return the first Bun binary under `directory` whose `--version` exits with status 0, or None.

    npm may install builds for more than one libc or CPU architecture.
    """
    for binary in sorted(directory.glob("node_modules/@oven/*/bin/bun*"), key=lambda path: len(str(path))):
        try:
            if not subprocess.run([binary, "--version"], capture_output=True).returncode:
                return binary
        except OSError:
            continue
    return None


@cache
def ensure_bun() -> str:
    if executable := shutil.which("bun"):
        return executable

    def install_bun(directory: Path) -> None:
        if not (npm := shutil.which("npm")):
            hint = "install Bun or Node.js; Python candidates with the built-in oracles need neither"
            raise TurncheckError(
                "JavaScript candidates and real hosts need Bun, and neither bun nor npm is on PATH", hint
            )
        _run_installer(
            [npm, "install", "--ignore-scripts", *_NPM_RETRY_OPTIONS, "--prefix", ".", f"bun@{BUN_VERSION}"],
            directory,
            "Bun",
        )

    if not (
        binary := _find_bun_binary(
            _ensure_cached(f"bun-{BUN_VERSION}", f"Bun {BUN_VERSION}", install_bun, _find_bun_binary)
        )
    ):
        raise TurncheckError(
            "npm's bun package has no build that runs on this machine", "install Bun and put it on PATH"
        )
    return str(binary)


def _read_package_version(directory: Path) -> str | None:
    try:
        return str(json.loads((directory / "package.json").read_bytes())["version"])
    except (OSError, ValueError, KeyError):
        return None


def find_installed_package(name: str, root: Path) -> Path | None:
    """Return the directory of the package `name`, resolved from `root` as Node.js does, or None."""
    directories = (parent / "node_modules" / name for parent in (root.absolute(), *root.absolute().parents))
    return next((directory for directory in directories if _read_package_version(directory)), None)


def _locate_local_host(host: HostName, root: Path) -> InstalledHost:
    package = host.version.partition(":")[2] or host.adapter.agent_package
    if not (directory := find_installed_package(package, root)):
        hint = f"install it, or use {host.family}@VERSION"
        raise TurncheckError(f"{package} is not in a node_modules directory at or above {root}", hint)
    return InstalledHost(_read_package_version(directory) or "", directory, package)


@cache
def _fetch_latest_version(family: str) -> str:
    directory = _ensure_cached("registry", "a directory for registry queries", lambda directory: None, Path.exists)
    return _run_installer(
        [ensure_bun(), "info", HOSTS[family].agent_package, "version"], directory, f"{family}@latest"
    ).strip()


def _install_packages(family: str, version: str, package_names: Sequence[str]) -> Path:
    """Return the cached `node_modules` directory that has `package_names` at `version`."""
    description = f"{family}@{version}"

    def install_packages(directory: Path) -> None:
        packages = (f"{name}@{version}" for name in package_names)
        _run_installer([ensure_bun(), "add", "--ignore-scripts", "--exact", *packages], directory, description)

    def is_intact(directory: Path) -> bool:
        return all(_read_package_version(directory / "node_modules" / name) == version for name in package_names)

    return _ensure_cached(f"{family}-{version}", description, install_packages, is_intact) / "node_modules"


def locate_host(host: HostName, root: Path) -> InstalledHost:
    """Return the installation of `host`, installing it if necessary. `root` is the user's project directory."""
    if host.version.startswith("local"):
        return _locate_local_host(host, root.absolute())
    version = _fetch_latest_version(host.family) if host.version == "latest" else host.version
    package_names = get_package_names(host.family, version)
    modules = _install_packages(host.family, version, package_names)
    return InstalledHost(version, modules / package_names[1], package_names[1])


def locate_executable(adapter: AcpHostAdapter, version: str) -> Path:
    """Return the executable of `adapter`'s host at `version`, installing it if necessary."""
    package = adapter.get_binary_package(parse_version(version))
    directory = _install_packages(adapter.family, version, [package]) / package / "bin"
    if not (executable := next(directory.glob(f"{adapter.family}*"), None)):
        raise TurncheckError(
            f"{package}@{version} has no executable", f"use {adapter.family}@{adapter.default_version}"
        )
    return executable

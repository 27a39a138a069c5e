"""Isolation of a worker's process tree from the user's files, processes and network. `launcher.py` implements it."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

#: Each feature of the launcher, and what a candidate can do without it.
_RISKS = {
    "files": "change your files",
    "processes": "see and signal your other processes",
    "network": "reach the network through a program that it starts",
}
#: Package managers retry a failed connection for minutes. git, curl and Bun fail at once without a setting.
OFFLINE_ENVIRONMENT = {
    "npm_config_offline": "true",
    "npm_config_fetch_retries": "0",
    "pnpm_config_offline": "true",
    "pnpm_config_fetch_retries": "0",
    "YARN_ENABLE_NETWORK": "0",
    "COREPACK_ENABLE_NETWORK": "0",
    "PIP_RETRIES": "0",
    "UV_OFFLINE": "1",
    "CARGO_NET_OFFLINE": "true",
}
#: With `DESCRIPTOR:PORT` in this variable, the launcher listens on PORT in its network namespace, and sends that socket
#: over the Unix socket DESCRIPTOR.
LISTENER_VARIABLE = "TURNCHECK_LISTENER"
_STOP_TIMEOUT_SECONDS = 5


def _build_launcher_command(features: Iterable[str], writable_directories: Iterable[Path] = ()) -> list[str]:
    script = Path(__file__).with_name("launcher.py")
    return [sys.executable, "-I", "-S", str(script), ",".join(features), *map(str, writable_directories), "--"]


def _is_supported(features: Iterable[str]) -> bool:
    return not subprocess.run(_build_launcher_command(features), input=b"", capture_output=True).returncode


@cache
def detect_features() -> tuple[str, ...]:
    """Return the isolation features that this system permits."""
    if sys.platform != "linux":
        return ()
    if _is_supported(_RISKS):
        return tuple(_RISKS)
    features: tuple[str, ...] = ()
    for feature in _RISKS:
        if _is_supported((*features, feature)):
            features += (feature,)
    return features


def format_warning() -> str | None:
    """Return a warning that lists the `_RISKS` of the unsupported isolation features, or None if there are none."""
    risks = [risk for feature, risk in _RISKS.items() if feature not in detect_features()]
    return f"Warning: this system limits isolation, so the candidate can {', and '.join(risks)}." if risks else None


@cache
def print_warning_once() -> None:
    if warning := format_warning():
        print(warning, file=sys.stderr, flush=True)


def isolate_command(command: Sequence[str], writable_directories: Iterable[Path]) -> list[str]:
    """Return `command` wrapped in every isolation feature that this system permits."""
    if not (features := detect_features()):
        return list(command)
    # The launcher must not make a directory writable that is on a read-only mount already.
    directories = [directory.resolve() for directory in writable_directories if os.access(directory, os.W_OK)]
    return [*_build_launcher_command(features, directories), *command]


def stop_isolated_process(process: "subprocess.Popen[bytes]") -> None:
    """Send SIGTERM to the launcher `process` and wait up to `_STOP_TIMEOUT_SECONDS`, if it has a PID namespace."""
    if "processes" in detect_features():
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_TIMEOUT_SECONDS)

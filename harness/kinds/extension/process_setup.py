"""Prepares the environment of the process that runs an extension."""

import json
import os
import shlex
from importlib.resources import files
from pathlib import Path

from turncheck.oracles.hosts.install import ensure_bun
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.strategies.model.rows import Entry


def install_subagent_command(
    scratch: Path, options: Entry, environment: dict[str, str], search_path: str | None = None
) -> dict[str, str]:
    """Return `environment` with the host's command on PATH, wrapped so that its requests reach the mock model.

    `search_path`, if given, replaces the inherited PATH.
    """
    family, directory, bin_directory = options["family"], Path(options["folder"]), scratch / "temp" / "bin"
    preload = str(files("turncheck.oracles.hosts.live") / "subagent.ts")
    options["identity"] = HOSTS[family].build_process_identity(directory)
    command = [ensure_bun(), "run", "--no-install", "--preload", preload, options["identity"]["entryPath"]]
    bin_directory.mkdir()
    (bin_directory / family).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
    (bin_directory / family).chmod(0o700)
    # cmd reads a script in the console's code page, so a non-ASCII path must come from a variable.
    (bin_directory / f"{family}.cmd").write_text("@%TURNCHECK_HOST_COMMAND% %*\n", encoding="utf-8")
    environment = {**environment, "TURNCHECK_HOST_COMMAND": " ".join(f'"{argument}"' for argument in command)}
    (settings := scratch / "temp" / "subagent.json").write_text(json.dumps(options), encoding="utf-8")
    path = os.pathsep.join([str(bin_directory), search_path or environment.get("PATH", os.defpath)])
    return {**environment, "PATH": path, "TURNCHECK_SUBAGENT": str(settings), **HOSTS[family].offline_environment}

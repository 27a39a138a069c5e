"""Execution of the user's `--build` command, and of the base's install."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile

from turncheck.harness.gate.git import build_clean_environment
from turncheck.harness.workers.watchdog import spawn_child_process
from turncheck.oracles.activity import track_activity
from turncheck.strategies.errors import TurncheckError

_MAX_LOG_BYTES = 4000
_MAX_LOG_LINES = 20
_BUILD_HINT = (
    "check the --build command; with --against it also runs in a checkout of the base, "
    "which has no untracked or ignored files"
)


def run_build(command: str, directory: Path, variables: Mapping[str, str] | None = None) -> None:
    """Run the shell `command` in `directory`, with `variables` added to the environment."""
    run_logged_command("build", command, directory, {**build_clean_environment(), **(variables or {})}, _BUILD_HINT)


def run_logged_command(
    purpose: str, command: str | list[str], directory: Path, environment: Mapping[str, str], hint: str
) -> None:
    """Run `command`, in a shell if it is a string.

    On a nonzero exit status, raise `TurncheckError` with up to `_MAX_LOG_LINES` final lines of its output.
    """
    text = command if isinstance(command, str) else " ".join(command)
    # Log to a file, because a background process started by the build would keep a pipe open.
    with track_activity(f"{purpose}ing: {text}"), TemporaryFile() as log:
        try:
            with spawn_child_process(
                command,
                shell=isinstance(command, str),
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ) as process:
                status = process.wait()
        except (OSError, ValueError) as error:
            raise TurncheckError(
                f"cannot start the {purpose} `{text}`: {error}", f"check the command, and that {directory} exists"
            ) from None
        if status:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_LOG_BYTES))
            log_tail = log.read().decode(errors="replace").strip().splitlines()[-_MAX_LOG_LINES:]
            raise TurncheckError("\n".join([f"the {purpose} `{text}` exited with status {status}", *log_tail]), hint)

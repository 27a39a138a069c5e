"""Selects the virtualenv for a Python candidate when turncheck is installed in a separate environment."""

import json
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from turncheck.strategies.errors import TurncheckError

_VIRTUALENV_NAMES = (".venv", "venv")
_MIN_PYTHON_VERSION = (3, 11)
#: The turncheck packages that a worker imports. In an editable install they are in different directories.
_SHARED_PACKAGES = ("turncheck", "turncheck.harness", "turncheck.reports", "turncheck.oracles", "turncheck.strategies")


def _is_tool_environment(prefix: Path) -> bool:
    """Return True if pipx or uv created `prefix` only for turncheck. uvx stores its environments in uv's cache."""
    is_cached = prefix.resolve().parent.name.startswith("archive-v")
    return is_cached or any((prefix / name).exists() for name in ("pipx_metadata.json", "uv-receipt.toml"))


def find_project_environment(root: Path) -> Path | None:
    """Return the virtualenv in `VIRTUAL_ENV`, else the nearest to `root`, or None to use turncheck's own."""
    if not _is_tool_environment(Path(sys.prefix)):
        return None
    directories = [Path(active)] if (active := os.environ.get("VIRTUAL_ENV")) else []
    for parent in (root.absolute(), *root.absolute().parents):
        # An ancestor directory, such as /tmp, may contain another user's files.
        existing_paths = [parent / name for name in _VIRTUALENV_NAMES if (parent / name).exists()]
        directories += [path for path in existing_paths if path.lstat().st_uid == root.stat().st_uid]
        if (parent / ".git").exists():
            break
    return next(
        (path for path in directories if (path / "pyvenv.cfg").is_file() and not path.samefile(sys.prefix)), None
    )


def build_bootstrap_command(environment: Path, worker_module: str, *, with_coverage: bool) -> list[str]:
    """Return the command that starts `worker_module` in `environment`, where turncheck need not be installed."""
    settings = (environment / "pyvenv.cfg").read_text(encoding="utf-8", errors="replace")
    version = re.search(r"^version(?:_info)? *= *(\d+)\.(\d+)", settings, re.MULTILINE)
    if version and tuple(map(int, version.groups())) < _MIN_PYTHON_VERSION:
        raise TurncheckError(
            f"{environment} has Python {version[1]}.{version[2]}, and a candidate needs 3.11 or later",
            "use a later Python there, or an exec: candidate",
        )
    module_paths = {
        name: spec.origin for name in (*_SHARED_PACKAGES, *["coverage"] * with_coverage) if (spec := find_spec(name))
    }
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    script = Path(__file__).with_name("bootstrap.py")
    return [str(python), "-X", "utf8", str(script), json.dumps(module_paths), worker_module]

"""The scratch home directory and the environment of an isolated process."""

import os
from contextlib import suppress
from pathlib import Path

from turncheck.harness.workers import isolation
from turncheck.oracles.hosts.install import get_cache_directory
from turncheck.strategies.errors import TurncheckError

_WINDOWS_VARIABLES = ("COMSPEC", "PATHEXT", "PROGRAMFILES", "PROGRAMFILES(X86)", "SYSTEMDRIVE", "SYSTEMROOT", "WINDIR")
_INHERITED_VARIABLES = ("PATH", "LANG", "TZ", *_WINDOWS_VARIABLES)
_MAX_HOME_BYTES, _MAX_HOME_FILES = 50_000_000, 2_000


def create_code_cache() -> Path:
    """Return the directory in which isolated processes share transpiled and compiled code."""
    directory = get_cache_directory() / "transpiled"
    # Bun runs without its cache if the cache directory is read-only.
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return directory


def build_isolated_environment(scratch: Path) -> dict[str, str]:
    """Return environment variables without API keys, with the home and temporary directories under `scratch`."""
    for name in ("home", "work", "temp"):
        (scratch / name).mkdir()
    # Yarn 1 has no environment variable for this. It reads the .yarnrc of each ancestor of its working directory.
    (scratch / ".yarnrc").write_text("--offline true\n", encoding="utf-8")
    return {
        **{name: value for name, value in os.environ.items() if name.upper() in _INHERITED_VARIABLES},
        **dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(scratch / "home")),
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch / "temp")),
        # Without a shared cache, Bun would transpile the host again for each scratch home directory.
        "BUN_RUNTIME_TRANSPILER_CACHE_PATH": str(create_code_cache()),
        "AWS_EC2_METADATA_DISABLED": "true",
        "DO_NOT_TRACK": "1",
        **isolation.OFFLINE_ENVIRONMENT,
    }


def resolve_home_directory(home: Path | None, root: Path) -> str | None:
    """Return the path of `home`, the `--home` option, relative to `root`. Raise `TurncheckError` if it is unusable."""
    if home is None:
        return None
    if not (directory := root.absolute() / home).is_dir():
        raise TurncheckError(
            f"there is no directory {home}", "--home takes a directory with the layout of a home directory"
        )
    size = 0
    for file_index, path in enumerate(directory.rglob("*")):
        # A link would let the candidate write outside its scratch home.
        if path.is_symlink():
            raise TurncheckError(f"--home contains the link {path}", "replace it with a copy")
        if (size := size + path.stat().st_size) > _MAX_HOME_BYTES or file_index >= _MAX_HOME_FILES:
            limit = f"{_MAX_HOME_FILES:,} files or {_MAX_HOME_BYTES // 10**6} MB"
            raise TurncheckError(f"--home {home} contains more than {limit}", "put only the config in it")
    return str(directory)

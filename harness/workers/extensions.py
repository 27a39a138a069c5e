"""Finds an extension's entry files from a file, a directory or the name of an installed package."""

from pathlib import Path

from turncheck.oracles.hosts.install import find_installed_package
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.reports.reading import read_json
from turncheck.strategies.errors import TurncheckError

_INDEX_FILES = ("index.ts", "index.js")


def _find_in_directory(directory: Path, family: str) -> list[Path]:
    """Return the entry files in `directory`, using the hosts' lookup order.

    The order is the manifest's list, else an index file, else each script and each subdirectory's index file.
    """
    manifest = read_json(directory / "package.json") if (directory / "package.json").is_file() else {}
    for key in (family, *HOSTS):
        if isinstance(manifest.get(key), dict) and (declared_paths := manifest[key].get("extensions")):
            paths = [directory / name for name in declared_paths]
            return [entry for path in paths for entry in (_find_by_convention(path) if path.is_dir() else [path])]
    return _find_by_convention(directory)


def _find_by_convention(directory: Path) -> list[Path]:
    if index_file := next((directory / name for name in _INDEX_FILES if (directory / name).is_file()), None):
        return [index_file]
    scripts = [path for path in directory.glob("*.[jt]s") if not path.name.endswith(".d.ts")]
    return sorted([*scripts, *(path for name in _INDEX_FILES for path in directory.glob(f"*/{name}"))])


def resolve_extension_path(name: str, root: Path) -> Path:
    """Return the file, the directory or the installed package that `name` refers to from `root`."""
    path = root / name if (root / name).exists() else find_installed_package(name, root)
    if path is None:
        raise TurncheckError(f"there is no extension {name}", "name a file, a directory or a package in node_modules")
    return path.resolve()


def find_entry_files(name: str, family: str, root: Path) -> list[str]:
    path = resolve_extension_path(name, root)
    if not (entries := _find_in_directory(path, family) if path.is_dir() else [path]):
        raise TurncheckError(
            f"{name} contains no extension", "a directory needs an index.ts, or an extensions list in package.json"
        )
    if missing_entry := next((entry for entry in entries if not entry.is_file()), None):
        raise TurncheckError(
            f"the package.json of {name} names {missing_entry}, which does not exist", "build the extension first"
        )
    return [str(entry.resolve()) for entry in entries]

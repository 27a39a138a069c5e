"""Mapping of working tree paths to checkout paths, and links between the two."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path


def is_python_environment(directory: Path) -> bool:
    """Return True if `directory` is a virtualenv or a conda environment."""
    try:
        return (directory / "pyvenv.cfg").exists() or (directory / "conda-meta").exists()
    except OSError:
        return False


def create_link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform != "win32":
        path.symlink_to(target)
    elif target.is_file():
        shutil.copy2(target, path)
    else:
        # On Windows a symbolic link requires a privilege. A junction does not, but its target must exist.
        import _winapi

        if target.is_dir():
            _winapi.CreateJunction(str(target), str(path))


@dataclass(frozen=True)
class Relocation:
    #: The resolved root directory of the user's repository.
    source: Path
    #: The root directory of the checkout.
    destination: Path

    def is_project_code(self, path: Path) -> bool:
        """Return True if the resolved `path` is in the repository and outside any Python environment."""
        if not path.is_relative_to(self.source):
            return False
        relative_path = path.relative_to(self.source)
        return not any(
            is_python_environment(self.source / directory)
            for directory in (relative_path, *relative_path.parents)
            if directory.name
        )

    def relocate_path(self, path: Path) -> Path:
        """Return the checkout's equivalent of the resolved `path`, or `path` itself if it is not project code."""
        return self.destination / path.relative_to(self.source) if self.is_project_code(path) else path

    def get_source_path(self, checkout_path: Path) -> Path:
        return self.source / checkout_path.relative_to(self.destination)

    def relocate_search_paths(self) -> dict[str, str]:
        """Return `PATH` and `NODE_PATH` with each working tree directory replaced by its checkout path."""
        return {
            name: os.pathsep.join(
                str(self.relocate_path(path)) if Path(entry).is_absolute() and self.is_project_code(path) else entry
                for entry in os.environ[name].split(os.pathsep)
                for path in [Path(os.path.realpath(entry))]
            )
            for name in ("PATH", "NODE_PATH")
            if name in os.environ
        }

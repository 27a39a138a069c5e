"""Detection of a JavaScript project's package manager, and its install and build commands."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

from turncheck.reports.commands import format_command
from turncheck.reports.reading import read_json
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry

MANAGER_BY_LOCK_FILE = {
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
}
_DIRECTORY_FLAGS = {"bun": "--cwd", "pnpm": "--dir", "yarn": "--cwd", "npm": "--prefix"}
_PACKAGE_MANAGER_FIELD = re.compile(r"(bun|pnpm|yarn|npm)@(\d[\w.-]*)")


def read_manifest(directory: Path) -> Entry:
    manifest = read_json(directory / "package.json") if (directory / "package.json").is_file() else {}
    if not isinstance(manifest, dict):
        raise TurncheckError(f"{directory / 'package.json'} is not a JSON object")
    return manifest


def merge_sections(manifest: Entry, *keys: str) -> Entry:
    """Return the merged sections of `manifest` under `keys`, such as `dependencies` and `devDependencies`."""
    return {name: value for key in keys if isinstance(manifest.get(key), dict) for name, value in manifest[key].items()}


class PackageManager(NamedTuple):
    name: str
    #: The workspace root, where packages are installed.
    directory: Path
    has_lock_file: bool
    version: str = ""

    @property
    def is_yarn_berry(self) -> bool:
        return self.name == "yarn" and self.version[:2] not in ("", "1.")

    @property
    def setup_command(self) -> str | None:
        """Return the command that installs this package manager on a CI runner, or None for npm and Yarn 1."""
        if self.name in ("bun", "pnpm"):
            return f"npm install --global {self.name}" + f"@{self.version}" * bool(self.version)
        return "corepack enable" if self.is_yarn_berry else None

    @property
    def install_command(self) -> str:
        if not self.has_lock_file:
            return f"{self.name} install"
        frozen = "--immutable" if self.is_yarn_berry else "--frozen-lockfile"
        return "npm ci" if self.name == "npm" else f"{self.name} install {frozen}"

    def to_local_command(self, command: str) -> str:
        """Return `command`, prefixed with `npx` if this package manager is not installed locally."""
        return command if self.name == "npm" or shutil.which(self.name) else f"npx --yes {command}"

    def get_build_command(self, package_path: str) -> str:
        """Return the command that runs the build script of the package at the relative `package_path`."""
        directory_arguments = [_DIRECTORY_FLAGS[self.name], package_path] if package_path != "." else []
        # Only Bun expects the directory flag after `run`.
        arguments = ["run", *directory_arguments] if self.name == "bun" else [*directory_arguments, "run"]
        return self.to_local_command(format_command([self.name, *arguments, "build"]))


def detect_package_manager(package: Path, repository_root: Path) -> PackageManager | None:
    """Return the package manager of `package`, from the nearest lock file or `packageManager` field.

    The search stops at `repository_root`.
    """
    directories = [directory for directory in (package, *package.parents) if directory.is_relative_to(repository_root)]
    for directory in directories:
        declared = _PACKAGE_MANAGER_FIELD.match(str(read_manifest(directory).get("packageManager")))
        lock_file_managers = [
            name for lock_file, name in MANAGER_BY_LOCK_FILE.items() if (directory / lock_file).exists()
        ]
        if declared:
            return PackageManager(declared[1], directory, declared[1] in lock_file_managers, declared[2])
        if lock_file_managers:
            return PackageManager(lock_file_managers[0], directory, True)
    workspaces = [directory for directory in directories if "workspaces" in read_manifest(directory)]
    install_directories = workspaces or [package] * (package / "package.json").is_file()
    return PackageManager("npm", install_directories[0], False) if install_directories else None

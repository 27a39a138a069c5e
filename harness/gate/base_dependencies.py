"""Installation of the base's own dependencies, where its manifests or lock files differ from the working tree's."""

import shutil
import sys
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from turncheck.harness.gate.building import run_logged_command
from turncheck.harness.gate.packages import MANAGER_BY_LOCK_FILE, PackageManager, detect_package_manager, read_manifest
from turncheck.harness.gate.relocation import Relocation
from turncheck.harness.workers.environments import find_project_environment
from turncheck.oracles.hosts.install import ensure_bun
from turncheck.strategies.errors import TurncheckError

#: The package.json fields that affect the installed packages.
_DEPENDENCY_FIELDS = (
    *("dependencies", "devDependencies", "peerDependencies", "optionalDependencies", "overrides", "resolutions"),
    *("patchedDependencies", "catalog", "catalogs", "pnpm"),
)
#: These files select the registry, and are often untracked because they contain its token.
_REGISTRY_CONFIG_FILES = (".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml")
#: `npm run` sets these variables to the working tree and to the workspace that it runs in.
_NPM_RUN_VARIABLES = ("npm_config_local_prefix", "npm_config_prefix", "npm_config_workspace", "npm_config_workspaces")
_UNSUPPORTED_PYTHON_LOCK_FILES = ("poetry.lock", "pdm.lock", "Pipfile.lock")
_INSTALL_HINT = "the base's dependencies differ from yours, so it needs its own install; check that it installs there"


def _is_file_changed(base_file: Path, working_directory: Path) -> bool:
    """Return True if `base_file` exists, and `working_directory` has no identical file of that name."""
    working_file = working_directory / base_file.name
    return base_file.is_file() and not (working_file.is_file() and working_file.read_bytes() == base_file.read_bytes())


def _read_dependency_fields(directory: Path) -> list[Any]:
    manifest = read_manifest(directory)
    return [manifest.get(field) or None for field in _DEPENDENCY_FIELDS]


def _find_executable(name: str) -> str:
    if not (path := shutil.which(name) or (ensure_bun() if name == "bun" else None)):
        raise TurncheckError(f"cannot install the base's dependencies: {name} is not on PATH", f"install {name}")
    return path


def _install_packages(manager: PackageManager, working_directory: Path, environment: Mapping[str, str]) -> None:
    for name in _REGISTRY_CONFIG_FILES:
        if (working_directory / name).is_file() and not (manager.directory / name).exists():
            shutil.copy2(working_directory / name, manager.directory / name)
    # The user's own install may run no lifecycle scripts, so this one runs none.
    flags = ["--mode=skip-build" if manager.is_yarn_berry else "--ignore-scripts"]
    flags += ["--no-audit", "--no-fund"] if manager.name == "npm" else []
    command = [_find_executable(manager.name), *manager.install_command.split()[1:], *flags]
    variables = {name: value for name, value in environment.items() if name.lower() not in _NPM_RUN_VARIABLES}
    run_logged_command("install", command, manager.directory, variables, _INSTALL_HINT)


def install_changed_packages(
    relocation: Relocation, packages: Iterable[Path], root: Path, environment: Mapping[str, str]
) -> list[Path]:
    """Install each changed workspace among `packages`, and return the package directories of those workspaces.

    A workspace is skipped unless the user has installed it or it contains `root`, the project root in the checkout.
    """
    packages_by_manager: dict[PackageManager, list[Path]] = {}
    for package in packages:
        try:
            manager = detect_package_manager(package, relocation.destination)
        except TurncheckError:
            continue  # An unreadable package.json, such as a template, declares no dependencies.
        if manager:
            packages_by_manager.setdefault(manager, []).append(package)
    installed_packages = []
    for manager, members in packages_by_manager.items():
        working_directory = relocation.get_source_path(manager.directory)
        if not (working_directory / "node_modules").is_dir() and not root.is_relative_to(manager.directory):
            continue
        if any(_is_file_changed(manager.directory / name, working_directory) for name in MANAGER_BY_LOCK_FILE) or any(
            _read_dependency_fields(member) != _read_dependency_fields(relocation.get_source_path(member))
            for member in members
        ):
            _install_packages(manager, working_directory, environment)
            installed_packages += members
    return installed_packages


def _read_project_requirements(directory: Path) -> list[str]:
    if not (path := directory / "pyproject.toml").is_file():
        return []
    try:
        return [*tomllib.loads(path.read_text(encoding="utf-8")).get("project", {}).get("dependencies", [])]
    except ValueError as error:
        raise TurncheckError(f"cannot read {path}: {error}") from None


def _find_changed_requirements(directory: Path, working_directory: Path, environment: Mapping[str, str]) -> list[str]:
    """Return the pip arguments for the dependencies of `directory`, or `[]` if `working_directory` has the same."""
    for name in _UNSUPPORTED_PYTHON_LOCK_FILES:
        if _is_file_changed(directory / name, working_directory):
            raise TurncheckError(
                f"{name} differs at the base, and turncheck cannot install from it",
                "install the base yourself, and pass it to --against as an exec: candidate",
            )
    if _is_file_changed(directory / "uv.lock", working_directory):
        exported_name = ".turncheck-requirements.txt"
        command = [_find_executable("uv"), "export", "--frozen", "--no-dev", "--no-emit-workspace", "--no-hashes"]
        run_logged_command("install", [*command, "-o", exported_name], directory, environment, _INSTALL_HINT)
        return ["-r", exported_name]
    if _is_file_changed(directory / "requirements.txt", working_directory):
        return ["-r", "requirements.txt"]
    requirements = _read_project_requirements(directory)
    return requirements if requirements != _read_project_requirements(working_directory) else []


def install_changed_requirements(
    relocation: Relocation, root: Path, target_directory: Path, environment: Mapping[str, str]
) -> bool:
    """Install the changed Python dependencies of `root` or of its nearest such ancestor into `target_directory`.

    Return False if no dependency changed.
    """
    for directory in (path for path in (root, *root.parents) if path.is_relative_to(relocation.destination)):
        if arguments := _find_changed_requirements(directory, relocation.get_source_path(directory), environment):
            python = str(find_project_environment(relocation.get_source_path(root)) or sys.executable)
            uv_path = shutil.which("uv")
            pip = [uv_path, "pip", "install"] if uv_path else [sys.executable, "-m", "pip"]
            command = [*pip, "--python", python, *([] if uv_path else ["install"]), "--target", str(target_directory)]
            run_logged_command("install", [*command, *arguments], directory, environment, _INSTALL_HINT)
            return True
    return False

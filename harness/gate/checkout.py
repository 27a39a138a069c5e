"""A checkout of one commit in a temporary directory, with the dependencies that it declares."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turncheck.harness.gate.base_dependencies import install_changed_packages, install_changed_requirements
from turncheck.harness.gate.git import (
    build_clean_environment,
    build_missing_revision_error,
    export_commit,
    find_repository_root,
    resolve_commit,
)
from turncheck.harness.gate.node_modules import NodeModulesLinker
from turncheck.harness.gate.python_imports import PythonImports
from turncheck.harness.gate.relocation import Relocation, create_link, is_python_environment
from turncheck.harness.workers.cleanup import is_link
from turncheck.harness.workers.environments import find_project_environment
from turncheck.harness.workers.watchdog import create_scratch_directory
from turncheck.strategies.errors import TurncheckError

__all__ = ["Checkout", "build_missing_revision_error", "open_checkout", "resolve_commit"]

#: The characters that delimit a path in a candidate specifier or a shell command.
_DELIMITERS = r"""\s"'`:;,=|&<>()"""


class Checkout:
    def __init__(self, root: Path, relocation: Relocation, imports: PythonImports, temp_directory: Path) -> None:
        #: The project root's path in the checkout.
        self.root = relocation.relocate_path(root.resolve())
        #: Directories to prepend to `sys.path`, so that imports do not resolve to the working tree.
        self.import_paths = imports.paths
        #: Environment variables that make commands resolve to the checkout.
        self.variables = relocation.relocate_search_paths()
        self._relocation = relocation
        self._imports, self._temp_directory = imports, temp_directory
        # The repository's path may contain a symbolic link, as /tmp does on macOS.
        working_directories = [root.absolute(), Path(os.environ.get("PWD", "")).absolute()]
        root_aliases = [
            directory
            for path in working_directories
            for directory in (path, *path.parents)
            if directory.resolve() == relocation.source
        ]
        root_strings = {
            root_string
            for root_alias in (relocation.source, *root_aliases)
            for root_string in (str(root_alias), root_alias.as_posix())
        }
        root_pattern = "|".join(map(re.escape, sorted(root_strings, key=len, reverse=True)))
        self._path_pattern = re.compile(
            rf"(?:(?<![^{_DELIMITERS}])|(?<=file://)|(?<=\s-\w))(?:{root_pattern})([/\\][^{_DELIMITERS}]*)?"
            rf"(?![^{_DELIMITERS}])",
            re.IGNORECASE if os.name == "nt" else 0,
        )

    def relocate_paths(self, text: str) -> str:
        """Return `text`, a specifier, path or command, with absolute repository paths replaced by checkout paths."""
        return self._path_pattern.sub(self._relocate_match, text)

    def _relocate_match(self, match: re.Match[str]) -> str:
        suffix = match[1] or ""
        if not self._relocation.is_project_code(Path(os.path.normpath(f"{self._relocation.source}{suffix}"))):
            return match[0]
        return f"{self._relocation.destination.as_posix()}{suffix}"

    def install_requirements(self) -> None:
        """Install the Python dependencies that differ from the working tree's, and add them to `import_paths`."""
        target_directory = self._temp_directory / "site-packages"
        if install_changed_requirements(self._relocation, self.root, target_directory, build_clean_environment()):
            self.import_paths = [*self.import_paths, str(target_directory)]

    def iter_deleted_files(self, suffix: str) -> Iterator[Path]:
        """Yield the checkout's files that end in `suffix` and are not in the working tree."""
        for directory, subdirectories, names in os.walk(self._relocation.destination):
            subdirectories[:] = sorted(set(subdirectories) - {"node_modules"})
            for path in (Path(directory, name) for name in sorted(names) if name.endswith(suffix)):
                if path.is_file() and not self._relocation.get_source_path(path).exists():
                    yield path

    def is_module_missing(self, module: str) -> bool:
        """Return True if `module` exists only in the working tree, to which an import would silently fall back."""
        return self._imports.is_module_missing(module)


def _walk_checkout(directory: Path, relocation: Relocation) -> Iterator[Path]:
    """Yield `directory` and its subdirectories, retargeting committed links from the working tree to the checkout."""
    yield directory
    for entry in list(directory.iterdir()):
        if is_link(entry):
            target = Path(os.path.realpath(entry))
            if not target.is_relative_to(relocation.destination) and relocation.is_project_code(target):
                entry.unlink()
                create_link(entry, relocation.relocate_path(target))
        elif entry.name != "node_modules" and entry.is_dir():
            yield from _walk_checkout(entry, relocation)


def _create_checkout(commit: str, root: Path, temp_directory: Path) -> Checkout:
    repository_root = find_repository_root(root)
    # Module resolution also searches the repository's ancestors, so the checkout replicates those directories.
    ancestors = [directory for directory in repository_root.parents if (directory / "node_modules").is_dir()]
    outermost, tree = ancestors[-1] if ancestors else repository_root.parent, temp_directory / "tree"
    relocation = Relocation(repository_root, tree / repository_root.relative_to(outermost))
    export_commit(commit, repository_root, relocation.destination)
    checkout_root = relocation.relocate_path(root.resolve())
    checkout_root.mkdir(parents=True, exist_ok=True)

    directories = {
        repository_root / directory.relative_to(relocation.destination): directory
        for directory in _walk_checkout(relocation.destination, relocation)
    }
    packages = [directory for directory in directories.values() if (directory / "package.json").is_file()]
    installed_packages = install_changed_packages(relocation, packages, checkout_root, build_clean_environment())
    modules = {
        directory / "node_modules": checkout_path / "node_modules"
        for directory, checkout_path in (
            {directory: tree / directory.relative_to(outermost) for directory in ancestors} | directories
        ).items()
        if (directory / "node_modules").is_dir()
        and not is_link(checkout_path / "node_modules")
        and checkout_path not in installed_packages
    }
    NodeModulesLinker(relocation, modules, packages).link_packages()

    environments = [
        entry
        for directory in directories
        if directory.is_dir()
        for entry in directory.iterdir()
        if is_python_environment(entry)
    ]
    for environment in environments:
        if not os.path.lexists(checkout_path := directories[environment.parent] / environment.name):
            create_link(checkout_path, environment)
    environments += filter(None, [find_project_environment(root)])
    return Checkout(
        root, relocation, PythonImports(relocation, environments, temp_directory / "aliases"), temp_directory
    )


@contextmanager
def open_checkout(commit: str, root: Path) -> Iterator[Checkout]:
    """Yield a temporary checkout of `commit`, without modifying the working tree, the index or .git."""
    with create_scratch_directory("turncheck-base-") as temp_directory:
        try:
            checkout = _create_checkout(commit, root, temp_directory)
        except OSError as error:
            raise TurncheckError(
                f"cannot check out {commit[:12]}: {error}",
                "check that the project's files can be read, and that the temporary directory has free space",
            ) from None
        yield checkout

"""A candidate's entry files, and the boundary of its project."""

import inspect
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import turncheck
from turncheck import harness, oracles, reports, strategies
from turncheck.harness.gate.checks import Check
from turncheck.harness.workers.candidates import parse_candidate
from turncheck.harness.workers.extensions import find_entry_files
from turncheck.oracles.hosts.releases import is_host_name, parse_host_name
from turncheck.strategies.errors import TurncheckError

#: Directories that contain third-party code.
DEPENDENCY_DIRECTORIES = ("node_modules", "site-packages", "dist-packages")
_PROJECT_MARKERS = ("package.json", "pyproject.toml", "setup.py", ".git")
_SHELL_TOKEN = re.compile(r"""\"([^"]*)"|'([^']*)'|([^\s;&|<>()"']+)""")
_SCRIPT_PATH = re.compile(r".+\.(?:py|[cm]?[jt]sx?|rb|go|php|lua|pl|sh|ps1)")


def _get_excluded_directories() -> list[Path]:
    """Return the directories of turncheck and the standard library, either of which may be inside a project."""
    turncheck_directories = (package.__path__[0] for package in (harness, oracles, reports, strategies))
    return [
        Path(directory).resolve()
        for directory in (*turncheck.__path__, *turncheck_directories, sysconfig.get_path("stdlib"))
    ]


def is_file(path: Path) -> bool:
    """Return True if `path` is a file, and False otherwise, including for an invalid path."""
    try:
        return path.is_file()
    except (OSError, ValueError):
        return False


def find_module_files(name: str, directories: Iterable[Path]) -> list[Path]:
    """Return a list with the file of module `name` in the first of `directories` that has it, without importing it."""
    paths = (directory.joinpath(*name.split(".")) for directory in directories)
    files = (file for path in paths for file in (path / "__init__.py", path.parent / f"{path.name}.py"))
    return next(([file] for file in files if is_file(file)), [])


def unwrap_callable(candidate: Any) -> Any:
    """Return the function or class that implements `candidate`: a partial, decorated function or callable object."""
    while hasattr(candidate, "func"):
        candidate = candidate.func
    candidate = inspect.unwrap(candidate)
    return candidate if inspect.isroutine(candidate) or inspect.isclass(candidate) else type(candidate)


def _find_project_directory(entry: Path) -> Path:
    """Return the root directory of the project or installed package that contains `entry`."""
    for directory in entry.parents:
        if directory.name in DEPENDENCY_DIRECTORIES:
            return entry
        if directory.parent.name in DEPENDENCY_DIRECTORIES or any(
            (directory / name).exists() for name in _PROJECT_MARKERS
        ):
            return directory
    return next((directory for directory in entry.parents if not (directory / "__init__.py").exists()), entry.parent)


class Project:
    def __init__(self, check: Check) -> None:
        self._check = check
        self.root = check.root.resolve()
        self._excluded_directories = _get_excluded_directories()

    def _resolve_module(self, name: str) -> list[Path]:
        directories = [*map(Path, self._check.import_paths), self.root, *map(Path, sys.path)]
        with suppress(ImportError, ValueError):
            # An editable install may be absent from `sys.path`. `find_spec` imports nothing for a top-level name.
            if (spec := find_spec(name.partition(".")[0])) and spec.origin:
                directories.append(Path(spec.origin).parents[bool(spec.submodule_search_locations)])
        return find_module_files(name, directories)

    def _iter_command_files(self, command: str) -> Iterator[Path]:
        tokens = ["".join(groups) for groups in _SHELL_TOKEN.findall(command)]
        for previous_token, token in zip(["", *tokens], tokens, strict=False):
            if previous_token == "-m":
                yield from find_module_files(f"{token}.__main__", [self.root]) + find_module_files(token, [self.root])
            elif _SCRIPT_PATH.fullmatch(token):
                yield self.root / token

    def _iter_entry_paths(self) -> Iterator[Path]:
        check, candidate = self._check, self._check.candidate
        if not isinstance(candidate, str):
            with suppress(TypeError, OSError):
                yield Path(inspect.getfile(unwrap_callable(candidate)))
        elif check.start:
            yield from self._iter_command_files(check.start)
        elif check.kind == "extension":
            yield from map(Path, find_entry_files(candidate, parse_host_name(check.oracle).family, self.root))
        elif not is_host_name(candidate):
            language, module, _ = parse_candidate(candidate)
            if language in ("exec", "acp"):
                yield from self._iter_command_files(module)
            else:
                yield from (
                    [self.root / module] if language == "js" or module.endswith(".py") else self._resolve_module(module)
                )

    @cached_property
    def entry_paths(self) -> list[Path]:
        """Return the candidate's entry files, or `[]` for a URL or a compiled program."""
        try:
            files = [path.resolve() for path in self._iter_entry_paths() if is_file(path)]
        except TurncheckError:
            return []  # The kind reports an invalid specifier when it loads the candidate.
        return [path for path in files if not _is_source_under(path, self._excluded_directories)]

    @cached_property
    def directories(self) -> list[Path]:
        return [*dict.fromkeys([*map(_find_project_directory, self.entry_paths), self.root])]

    def contains_file(self, path: Path) -> bool:
        return _is_source_under(path, self.directories) and not _is_source_under(path, self._excluded_directories)


def _is_source_under(path: Path, directories: Iterable[Path]) -> bool:
    """Return True if `path` is under one of `directories` and outside the packages installed there."""
    return any(
        path.is_relative_to(directory) and set(path.relative_to(directory).parts).isdisjoint(DEPENDENCY_DIRECTORIES)
        for directory in directories
    )

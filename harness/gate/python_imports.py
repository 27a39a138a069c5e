"""Python import paths that resolve to the user's code, and their equivalents in a checkout."""

import ast
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from turncheck.harness.gate.relocation import Relocation, create_link

_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)


def _iter_pth_directories(site: Path) -> Iterator[Path]:
    for file in sorted(site.glob("*.pth")):
        with suppress(OSError, ValueError):
            lines = file.read_text(encoding="utf-8-sig").splitlines()
            yield from (site / line.rstrip() for line in lines if line and not line.startswith(("#", "import ")))


def _iter_installed_projects(site: Path) -> Iterator[Path]:
    """Yield the source directory of each project in `site` that was installed from a local directory.

    After `pip install .`, the installed copy contains the working tree's code and not the base revision's.
    """
    for file in sorted(site.glob("*.dist-info/direct_url.json")):
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads(file.read_bytes())
            if "dir_info" in origin and not file.parent.name.startswith("turncheck-"):
                project = Path(url2pathname(urlsplit(origin["url"]).path), origin.get("subdirectory", ""))
                yield project / "src" if any((project / "src").rglob("*.py")) else project


def _iter_editable_mappings(site: Path) -> Iterator[tuple[str, Path]]:
    """Yield `(module name, path)` for each mapping in setuptools' editable-install finders in `site`."""
    for file in sorted(site.glob("__editable__*finder.py")):
        with suppress(OSError, ValueError, SyntaxError):
            if match := _MAPPING.search(file.read_text(encoding="utf-8")):
                for name, path in ast.literal_eval(match[1]).items():
                    # A worker must import the same turncheck as its parent process.
                    if name.partition(".")[0] != "turncheck":
                        yield name, Path(path).resolve()


def _is_module(path: Path) -> bool:
    return any(path.glob("*.py")) or any(Path(f"{path}{suffix}").exists() for suffix in all_suffixes())


class PythonImports:
    def __init__(self, relocation: Relocation, environments: Iterable[Path], alias_directory: Path) -> None:
        """Compute `paths`, the directories that make imports resolve to the checkout.

        `environments` are the repository's Python environments. `alias_directory` receives a link for each package
        whose directory name differs from its module name.
        """
        self._relocation = relocation
        search_paths = [
            Path(entry) for entry in (*sys.path, *os.environ.get("PYTHONPATH", "").split(os.pathsep)) if entry
        ]
        search_paths += [Path()] * ("" in sys.path)
        sites = search_paths + [
            site
            for environment in environments
            for pattern in ("lib/*/site-packages", "Lib/site-packages")
            for site in environment.glob(pattern)
        ]
        directories = search_paths + [directory for site in sites for directory in _iter_pth_directories(site)]
        self._modules = {
            name: path
            for site in sites
            for name, path in _iter_editable_mappings(site)
            if relocation.is_project_code(path)
        }
        for name, path in sorted(self._modules.items()):
            parts = tuple(name.split("."))
            if path.parts[-len(parts) :] == parts:
                directories.append(path.parents[len(parts) - 1])
            else:
                self._create_alias(alias_directory.joinpath(*parts), relocation.relocate_path(path), alias_directory)
        directories += [project for site in sites for project in _iter_installed_projects(site)]
        self._directories = [
            directory
            for directory in dict.fromkeys(directory.resolve() for directory in directories)
            if relocation.is_project_code(directory) and not {"site-packages", "dist-packages"} & set(directory.parts)
        ]
        self.paths = [str(alias_directory)] * alias_directory.exists() + [
            str(relocation.relocate_path(directory)) for directory in self._directories
        ]

    def _create_alias(self, alias: Path, target: Path, alias_directory: Path) -> None:
        if not target.is_dir():
            alias, target = alias.with_suffix(".py"), target.with_suffix(".py")
        is_temporary_path = any(
            map(alias.parent.resolve().is_relative_to, (alias_directory, self._relocation.destination))
        )
        if is_temporary_path and target.exists() and not os.path.lexists(alias):
            create_link(alias, target)

    def is_module_missing(self, module: str) -> bool:
        module_paths = [directory.joinpath(*module.split(".")) for directory in self._directories] + [
            path.joinpath(*module.removeprefix(name).split("."))
            for name, path in self._modules.items()
            if f"{module}.".startswith(f"{name}.")
        ]
        return any(map(_is_module, module_paths)) and not any(
            _is_module(self._relocation.relocate_path(path)) for path in module_paths
        )

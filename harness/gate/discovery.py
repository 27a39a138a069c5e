"""Discovery of a project's extensions: their paths, target hosts and build commands."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turncheck.harness.gate.git import is_ignored
from turncheck.harness.gate.packages import PackageManager, detect_package_manager, merge_sections, read_manifest
from turncheck.oracles.hosts.install import find_installed_package
from turncheck.oracles.hosts.registry import ACP_HOSTS, HOSTS
from turncheck.oracles.hosts.releases import parse_version
from turncheck.oracles.models import MODELS
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.json_traversal import iter_strings
from turncheck.strategies.model.rows import Entry

_MAX_SEARCH_DEPTH = 3
_EXCLUDED_DIRECTORIES = {"node_modules", "dist", "examples", "fixtures", "templates", "test", "tests", "vendor"}
_DEPENDENCY_KEYS = ("dependencies", "devDependencies")
#: The default entry points of a package whose manifest declares no extensions.
_DEFAULT_ENTRY_PATHS = ("extensions", "index.ts", "index.js")


class Extension(NamedTuple):
    directory: Path
    #: The extension's path, relative to the config file's directory.
    candidate: str
    oracles: list[str]
    manager: PackageManager | None
    build: str | None


def get_relative_path(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def _get_declared_extensions(manifest: Entry, family: str) -> list[str]:
    declared = merge_sections(manifest, family).get("extensions")
    return [name for name in declared if isinstance(name, str)] if isinstance(declared, list) else []


def detect_host_families(manifest: Entry) -> list[str]:
    """Return the host families that `manifest` declares extensions for, or else those that it depends on."""
    dependencies = merge_sections(manifest, *_DEPENDENCY_KEYS, "peerDependencies")
    dependency_families = [
        family
        for family, adapter in HOSTS.items()
        if any(name in dependencies for name in (adapter.agent_package, *adapter.former_agent_packages))
    ]
    declared_families = [family for family in HOSTS if _get_declared_extensions(manifest, family)]
    # A fork also loads the extensions that are declared for its upstream.
    if len(dependency_families) == 1 and declared_families == [HOSTS[dependency_families[0]].upstream]:
        return dependency_families
    return declared_families or dependency_families


def find_local_host(family: str, directory: Path, root: Path) -> str | None:
    """Return `FAMILY@local` if the project installs a supported version of the host, else None."""
    name = HOSTS[family].agent_package
    package_directory = find_installed_package(name, root)
    if name not in merge_sections(read_manifest(directory), *_DEPENDENCY_KEYS) or not package_directory:
        return None
    return (
        f"{family}@local"
        if parse_version(read_manifest(package_directory)["version"]) >= parse_version(HOSTS[family].min_version)
        else None
    )


def _get_build_command(directory: Path, entries: list[str], manager: PackageManager | None, root: Path) -> str | None:
    """Return the build command if an entry file is missing or git-ignored, else None.

    A package with workspace dependencies prefers the workspace's build script, which builds those too.
    """
    manifest, paths = read_manifest(directory), [directory / name for name in entries if not set(name) & set("*!")]
    if not manager or all(path.exists() and not is_ignored(path) for path in paths):
        return None
    uses_siblings = any(
        str(version).startswith("workspace:") for version in merge_sections(manifest, *_DEPENDENCY_KEYS).values()
    )
    search_directories = (manager.directory, directory) if uses_siblings else (directory, manager.directory)
    build_directory = next(
        (
            package_directory
            for package_directory in search_directories
            if "build" in merge_sections(read_manifest(package_directory), "scripts")
        ),
        None,
    )
    return manager.get_build_command(get_relative_path(build_directory, root)) if build_directory else None


def _detect_acp_plugin(directory: Path, root: Path, repository_root: Path) -> Extension | None:
    """Return the package in `directory` if it has an entry point and depends on the plugin API of an ACP host."""
    manifest = read_manifest(directory)
    dependencies = merge_sections(manifest, *_DEPENDENCY_KEYS, "peerDependencies")
    oracles = [
        f"{family}@{version}"
        for family, adapter in ACP_HOSTS.items()
        for package, version in adapter.plugin_packages.items()
        if package in dependencies
    ]
    if not oracles or manifest.keys().isdisjoint({"main", "module", "exports"}):
        return None
    manager, entries = (
        detect_package_manager(directory, repository_root),
        [*iter_strings(manifest.get("main") or manifest.get("exports"))],
    )
    build = _get_build_command(directory, entries, manager, root)
    return Extension(directory, get_relative_path(directory, root), oracles, manager, build)


def _detect_extension(directory: Path, root: Path, repository_root: Path) -> Extension | None:
    manifest = read_manifest(directory)
    entries = [name for family in HOSTS for name in _get_declared_extensions(manifest, family)]
    keywords = manifest.get("keywords") if isinstance(manifest.get("keywords"), list) else None
    # A program that embeds or configures a host is not an extension, so an undeclared entry point requires a keyword.
    keyword_families = [
        family
        for family, adapter in HOSTS.items()
        if any(name in (keywords or ()) for name in adapter.extension_keywords)
    ]
    has_extension_keyword = "bin" not in manifest and bool(keyword_families)
    default_entry = next(
        (name for name in _DEFAULT_ENTRY_PATHS if has_extension_keyword and (directory / name).exists()), None
    )
    if not entries and not default_entry:
        return _detect_acp_plugin(directory, root, repository_root)
    oracles = [
        find_local_host(family, directory, root) or f"{family}@{MODELS[family].version}"
        for family in detect_host_families(manifest) or keyword_families
    ]
    manager = detect_package_manager(directory, repository_root)
    candidate = get_relative_path(directory if entries or not default_entry else directory / default_entry, root)
    return Extension(directory, candidate, oracles, manager, _get_build_command(directory, entries, manager, root))


def find_extensions(root: Path, repository_root: Path) -> Iterator[Extension]:
    """Yield the package in `root` if it is an extension, or else the extensions in its subdirectories."""
    for name, children, files in os.walk(root):
        directory, extension = Path(name), None
        if "package.json" in files:
            # An invalid manifest in a subdirectory belongs to an unrelated package.
            with suppress(TurncheckError):
                extension = _detect_extension(directory, root, repository_root)
        if extension:
            yield extension
        stop_descent = extension or len(directory.relative_to(root).parts) == _MAX_SEARCH_DEPTH
        children[:] = (
            []
            if stop_descent
            else sorted(child for child in children if child[0] != "." and child not in _EXCLUDED_DIRECTORIES)
        )

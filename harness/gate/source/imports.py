"""The import graph of a candidate within its project, built without running any of it."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from turncheck.harness.gate.source.project import Project, find_module_files, unwrap_callable
from turncheck.harness.gate.source.specifiers import SpecifierResolver
from turncheck.harness.gate.source.syntax import ParsedSource, parse_source

#: These bound the time that a large project adds to start-up. The files nearest to the entry are parsed first.
_MAX_FILES, _MAX_BYTES = 300, 2_000_000


class ImportGraph(NamedTuple):
    #: The parsed sources, in breadth-first order from the entry files.
    sources: list[ParsedSource]
    #: Each file that was reached, even if a limit prevented parsing it, and each config that resolution read.
    paths: list[Path]


def _iter_python_module_files(importer: Path, names: list[str], project: Project) -> Iterator[Path]:
    import_root = next(
        (directory for directory in importer.parents if not (directory / "__init__.py").exists()), importer.parent
    )
    absolute_roots = [
        *dict.fromkeys([import_root, *project.directories, *(directory / "src" for directory in project.directories)])
    ]
    for name in names:
        level = len(name) - len(name.lstrip("."))
        yield from find_module_files(name[level:], importer.parents[level - 1 : level] if level else absolute_roots)


def build_import_graph(project: Project, candidate: object) -> ImportGraph:
    sources = []
    if not isinstance(candidate, str) and project.entry_paths:
        # A closure's file may contain many other tests, so its own lines go first.
        with suppress(OSError, TypeError):
            sources.append(parse_source(dedent(inspect.getsource(unwrap_callable(candidate))).encode(), ".py"))
    resolver = SpecifierResolver()
    paths, visited, remaining_bytes = [*project.entry_paths], set(project.entry_paths), _MAX_BYTES
    # `paths` is also the queue: it grows during the iteration.
    for index, path in enumerate(paths):
        if index >= _MAX_FILES or remaining_bytes <= 0:
            break
        try:
            with path.open("rb") as file:
                data = file.read(remaining_bytes)
        except OSError:
            continue
        remaining_bytes -= len(data)
        sources.append(source := parse_source(data, path.suffix))
        imported_paths = (
            _iter_python_module_files(path, source.imports, project)
            if path.suffix == ".py"
            else (file for specifier in source.imports for file in resolver.resolve_specifier(specifier, path))
        )
        for imported_path in map(Path.resolve, imported_paths):
            if imported_path not in visited and project.contains_file(imported_path):
                paths.append(imported_path)
            visited.add(imported_path)
    return ImportGraph(sources, [*paths, *resolver.configs])

"""Resolution of JavaScript module specifiers: relative paths, tsconfig aliases and package.json `imports`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from turncheck.harness.gate.source.project import is_file
from turncheck.harness.gate.source.syntax import JAVASCRIPT_SUFFIXES
from turncheck.strategies.model.rows import Entry, Json

_CONFIG_DIRECTORY_VARIABLE = "${configDir}"


def _get_object(value: Json, key: str) -> Entry:
    member = value.get(key) if isinstance(value, dict) else None
    return member if isinstance(member, dict) else {}


def _iter_strings(value: Json) -> Iterator[str]:
    """Yield each string in the JSON `value` recursively, excluding object keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(member)


def _expand_alias(specifier: str, aliases: Entry) -> list[str]:
    """Return the targets of the key that equals `specifier`, or else of the `*` pattern with the longest prefix."""
    if specifier in aliases:
        return [*_iter_strings(aliases[specifier])]
    for pattern in sorted(aliases, key=lambda key: (key.find("*"), len(key)), reverse=True):
        prefix, wildcard, suffix = pattern.partition("*")
        if wildcard and specifier.startswith(prefix) and specifier[len(prefix) :].endswith(suffix):
            matched_text = specifier[len(prefix) :].removesuffix(suffix)
            return [target.replace("*", matched_text) for target in _iter_strings(aliases[pattern])]
    return []


def _find_first_file(paths: Iterable[Path]) -> Path | None:
    return next(filter(is_file, paths), None)


def _find_module_file(target: Path) -> Path | None:
    # TypeScript imports `a.ts` as `a.js`.
    stem = target.with_suffix("") if target.suffix in JAVASCRIPT_SUFFIXES else target
    suffixes = (*JAVASCRIPT_SUFFIXES, ".json")
    paths = [target, *(Path(f"{base}{suffix}") for base in (stem, target / "index") for suffix in suffixes)]
    return _find_first_file(path for path in paths if path.suffix in suffixes)


class SpecifierResolver:
    def __init__(self) -> None:
        #: The content of each tsconfig.json, jsconfig.json and package.json that resolution has read.
        self.configs: dict[Path, Entry] = {}

    def _load_config(self, path: Path) -> Entry:
        if path not in self.configs:
            import json5

            try:
                config = json5.loads(path.read_text(encoding="utf-8-sig"))
            except (OSError, ValueError, RecursionError):
                config = None  # The runtime reports an invalid config when it loads the candidate.
            self.configs[path] = config if isinstance(config, dict) else {}
        return self.configs[path]

    def _find_base_config(self, name: str, path: Path) -> Path | None:
        """Return the file that `"extends": name` denotes in the config at `path`."""
        is_relative = name.startswith(".")
        targets = [path.parent / name] if is_relative else [parent / "node_modules" / name for parent in path.parents]
        return _find_first_file(
            file for target in targets for file in (target, Path(f"{target}.json"), target / "tsconfig.json")
        )

    def _load_compiler_options(self, path: Path, descendants: tuple[Path, ...] = ()) -> dict[str, tuple[Json, Path]]:
        """Return each compiler option of `path` and its bases, with the directory of the file that declares it."""
        config = self._load_config(path)
        options: dict[str, tuple[Json, Path]] = {}
        for name in _iter_strings(config.get("extends")):
            if (base := self._find_base_config(name, path)) and base.resolve() not in descendants:
                options |= self._load_compiler_options(base.resolve(), (*descendants, path))
        return options | {key: (value, path.parent) for key, value in _get_object(config, "compilerOptions").items()}

    def _iter_tsconfig_targets(self, specifier: str, importer: Path) -> Iterator[Path]:
        names = ("tsconfig.json", "jsconfig.json")
        if not (path := _find_first_file(parent / name for parent in importer.parents for name in names)):
            return
        options = self._load_compiler_options(path)
        aliases, directory = options.get("paths", ({}, path.parent))
        targets = _expand_alias(specifier, aliases) if isinstance(aliases, dict) else []
        base_url, base_directory = options.get("baseUrl", (None, path.parent))
        if isinstance(base_url, str):
            directory = base_directory / base_url.replace(_CONFIG_DIRECTORY_VARIABLE, str(path.parent))
            targets.append(specifier)
        yield from (directory / target.replace(_CONFIG_DIRECTORY_VARIABLE, str(path.parent)) for target in targets)

    def resolve_specifier(self, specifier: str, importer: Path) -> list[Path]:
        """Return the files that `specifier` resolves to from the file `importer`, or `[]` for an installed package."""
        if specifier.partition("/")[0] in (".", ".."):
            return [*filter(None, [_find_module_file(importer.parent / specifier)])]
        if file := next(filter(None, map(_find_module_file, self._iter_tsconfig_targets(specifier, importer))), None):
            return [file]
        manifests = (parent / "package.json" for parent in importer.parents)
        if specifier.startswith("#") and (manifest := _find_first_file(manifests)):
            targets = _expand_alias(specifier, _get_object(self._load_config(manifest), "imports"))
            return [*filter(None, (_find_module_file(manifest.parent / target) for target in targets))]
        return []

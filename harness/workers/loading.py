"""Loads a user's Python code by file path or module name."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from turncheck.strategies.errors import TurncheckError

_loaded_rules: set[str] = set()


def load_module(name: str, root: Path) -> ModuleType:
    """Import `name`, which is a file path relative to `root` or a dotted module name.

    A file can import its sibling modules, as it would when run as a script or imported as part of its package.
    """
    sys.path.insert(0, str(root))
    if not name.endswith(".py"):
        return importlib.import_module(name)
    path = (root / name).resolve()
    import_root, parts = path.parent, [path.stem]
    while (import_root / "__init__.py").exists():
        import_root, parts = import_root.parent, [import_root.name, *parts]
    sys.path[:0] = [str(import_root), *([str(path.parent)] if len(parts) == 1 else [])]
    if len(parts) > 1:
        return importlib.import_module(".".join(parts))
    # The module name may already be in use, for example if the file is `types.py`.
    spec = importlib.util.spec_from_file_location(
        f"{path.stem}_{len(sys.modules)}" if path.stem in sys.modules else path.stem, path
    )
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def list_public_functions(module: ModuleType) -> list[str]:
    defined_names = (
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", "") == module.__name__
    )
    return [name for name in defined_names if not name.startswith("_")]


def load_rules(names: list[str], root: Path) -> None:
    for name in names:
        if (key := str(root.absolute() / name)) not in _loaded_rules:
            try:
                load_module(name, root)
            except TurncheckError:
                raise
            except Exception as error:
                raise TurncheckError(f"cannot load the rules in {name}: {type(error).__name__}: {error}") from None
            _loaded_rules.add(key)


def build_environment(import_paths: Sequence[str]) -> dict[str, str]:
    """Return a copy of `os.environ` with `import_paths` prepended to `PYTHONPATH`."""
    paths = os.pathsep.join(filter(None, (*import_paths, os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": paths} if import_paths else dict(os.environ)

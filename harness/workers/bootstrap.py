"""Starts a worker in a project's interpreter, exposing turncheck's modules but not its other installed packages."""

import json
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location


class _ModuleFinder:
    def __init__(self, module_paths: dict[str, str]) -> None:
        self._module_paths = module_paths

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._module_paths[name]) if name in self._module_paths else None


if __name__ == "__main__":
    # Modules in this directory must not shadow the project's modules.
    if sys.path and __file__.startswith(sys.path[0]):
        del sys.path[0]
    sys.meta_path.insert(0, _ModuleFinder(json.loads(sys.argv.pop(1))))
    import_module(sys.argv.pop(1)).main()

"""The files that `turncheck init` generates from a project's contents. Existing files are never overwritten."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path

from turncheck.harness.gate.config import find_config, load_checks
from turncheck.harness.gate.discovery import (
    Extension,
    detect_host_families,
    find_extensions,
    find_local_host,
    get_relative_path,
)
from turncheck.harness.gate.frameworks import find_framework
from turncheck.harness.gate.git import find_repository_root
from turncheck.harness.gate.packages import detect_package_manager, merge_sections, read_manifest
from turncheck.reports import storage
from turncheck.reports.templating import create_environment
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes.host import DEFAULT_HOST
from turncheck.strategies.model.rows import Entry

_PYTHON_INSTALL_COMMANDS = {
    "requirements.txt": "pip install -r requirements.txt",
    "pyproject.toml": "pip install .",
    "setup.py": "pip install .",
}
#: Matches a Python candidate, or a command that runs Python code.
_PYTHON_USE = re.compile(r"\.py\b|\b(python[\d.]*|uvicorn|gunicorn|flask|litellm)\b|^[\w.]+(?<![jt]s):\w+$")


def _has_python_check(config: Path) -> bool:
    with suppress(TurncheckError):
        return any(_PYTHON_USE.search(check.start or check.label) for check in load_checks(config))
    return False


def get_install_url() -> str | None:
    """Return the HTTPS or git URL that turncheck was installed from, or None."""
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("turncheck").read_text("direct_url.json") or "{}")
        if origin.get("url", "").startswith("https://"):
            vcs = origin.get("vcs_info")
            return f"git+{origin['url']}@{vcs['commit_id']}" if vcs else str(origin["url"])
    return None


def _to_slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")


def _assign_check_names(extensions: list[Extension], root: Path) -> dict[str, Extension]:
    """Return `extensions` keyed by directory name, or by path and index if that name is a duplicate."""
    extensions_by_name: dict[str, Extension] = {}
    for extension in extensions:
        short_name = "extension" if extension.directory == root else _to_slug(extension.directory.name) or "extension"
        extensions_by_name[
            f"{_to_slug(extension.candidate)}-{len(extensions_by_name)}"
            if short_name in extensions_by_name
            else short_name
        ] = extension
    return extensions_by_name


def _add_package_script(path: Path, manifest: Entry) -> str:
    """Return `manifest` as JSON with a `turncheck` script added, preserving the file's indentation and line endings."""
    text = path.read_bytes().decode("utf-8-sig")
    indent = re.search(r"^[ \t]+", text, re.MULTILINE)
    scripts = {**merge_sections(manifest, "scripts"), "turncheck": "turncheck check"}
    serialized = (
        json.dumps(manifest | {"scripts": scripts}, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    )
    return serialized.replace("\n", "\r\n") if "\r\n" in text else serialized


class ProjectScaffolder:
    """Inspects the directory in which `init` runs, and generates its config and workflows."""

    def __init__(self, root: Path) -> None:
        self._root = self._repository_root = root = root.resolve()
        with suppress(TurncheckError):
            self._repository_root = find_repository_root(root)
        self._workflow_name = _to_slug(f"turncheck {get_relative_path(root, self._repository_root)}")
        self._manifest = read_manifest(root)
        self._is_configured = (config := find_config(root)) is not None and config.parent == root
        self.extensions = _assign_check_names([*find_extensions(root, self._repository_root)], root)
        managers = [extension.manager for extension in self.extensions.values()] or [
            detect_package_manager(root, self._repository_root)
        ]
        self._managers = [*dict.fromkeys(filter(None, managers))]
        self.framework = None if self.extensions or self._is_configured else find_framework(root)
        is_javascript = self.extensions or (root / "package.json").exists()
        if self.framework:
            is_javascript = not self.framework.is_python
        elif config and self._is_configured and not self.extensions:
            # The config may name a Python agent or proxy in a repository that also has a package.json.
            is_javascript = is_javascript and not _has_python_check(config)
        self._pip_command = next(
            (command for name, command in _PYTHON_INSTALL_COMMANDS.items() if (root / name).exists()), None
        )
        self._pip_command = None if is_javascript else self._pip_command
        adapter_name = "turncheck_adapter.py" if self._pip_command else "turncheck.adapter.ts"
        #: The file name of the starter adapter, for a project with no extension and no config.
        self.adapter = None if self.extensions or self._is_configured else adapter_name

    @property
    def pending_install_commands(self) -> list[str]:
        """Return the install command of each workspace that has no `node_modules`, if an extension has dependencies."""
        manifests = (read_manifest(package.directory) for package in self.extensions.values())
        has_packages = any(merge_sections(manifest, "dependencies", "devDependencies") for manifest in manifests)
        return [
            f"`{package.to_local_command(package.install_command)}`"
            + f" in {get_relative_path(package.directory, self._root)}" * (package.directory != self._root)
            for package in self._managers
            if has_packages and not (package.directory / "node_modules").exists()
        ]

    def _build_template_context(self) -> dict[str, object]:
        family = next(iter(detect_host_families(self._manifest)), DEFAULT_HOST)
        installs = [(self._pip_command, self._root)] if self._pip_command else []
        installs += [
            (command, manager.directory)
            for manager in self._managers
            for command in (manager.setup_command, manager.install_command)
            if command
        ]
        return {
            "extensions": self.extensions,
            "framework": self.framework,
            "adapter": self.adapter,
            "candidate": f"{self.adapter}:project" if self._pip_command else self.adapter,
            "oracle": find_local_host(family, self._root, self._root) or family,
            "installs": [
                (command, get_relative_path(install_directory, self._repository_root))
                for command, install_directory in installs
            ],
            "name": self._workflow_name,
            "folder": (directory := get_relative_path(self._root, self._repository_root)),
            "prefix": "" if directory == "." else f"{directory}/",
            "source": get_install_url(),
        }

    def _get_templates_by_path(self) -> dict[Path, str]:
        """Return the template name for each output path. GitHub reads workflows only from the repository root."""
        files = {} if self._is_configured else {self._root / "turncheck.toml": "turncheck.toml"}
        if self.adapter:
            files[self._root / self.adapter] = f"adapter{Path(self.adapter).suffix}.txt"
        name, workflows = self._workflow_name, self._repository_root / ".github" / "workflows"
        return files | {workflows / f"{name}.yml": "gate.yml", workflows / f"{name}-nightly.yml": "nightly.yml"}

    def write_files(self) -> Iterator[str]:
        """Write the missing files, and yield a status line for each detected extension and each file."""
        for extension in self.extensions.values():
            build_suffix = f", built by `{extension.build}`" if extension.build else ""
            location = "this directory" if extension.candidate == "." else extension.candidate
            yield f"found   an extension in {location}, for {' and '.join(extension.oracles)}{build_suffix}"
        if self.framework:
            yield f"found   a dependency on {self.framework.title}"
        if self._is_configured:
            yield "kept    the config"
        templates, context = create_environment("turncheck.harness.gate"), self._build_template_context()
        # A JSON string or array is also valid TOML and YAML.
        templates.filters["quoted"] = partial(json.dumps, ensure_ascii=False)
        for path, template in self._get_templates_by_path().items():
            if not (exists := os.path.lexists(path)):
                framework = self.framework if path.name == self.adapter else None
                text = framework.read_adapter() if framework else templates.get_template(template).render(context)
                storage.write_text(path, text)
            yield f"{'kept ' if exists else 'wrote'}   {get_relative_path(path, self._root)}"
        if (package := self._root / "package.json").exists() and "turncheck" not in merge_sections(
            self._manifest, "scripts"
        ):
            storage.write_text(package, _add_package_script(package, self._manifest))
            yield "added   the script turncheck to package.json"

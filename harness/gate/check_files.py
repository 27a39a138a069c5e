"""The files that a check reads and writes, for the overwrite guard."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from turncheck.harness.gate.baseline import DEFAULT_BASELINE
from turncheck.harness.gate.checks import Check, resolve_check
from turncheck.harness.gate.overwrite_guard import FileUse, validate_outputs
from turncheck.harness.gate.repros import ReproStore
from turncheck.harness.gate.source.imports import build_import_graph
from turncheck.harness.gate.source.project import Project, is_file
from turncheck.harness.workers.candidates import get_source_file
from turncheck.strategies.errors import TurncheckError

#: A quoted argument of a shell command, or an unquoted one. The value in `--option=value` is matched separately.
_ARGUMENT = re.compile(r"""(?<=")[^"]*(?=")|(?<=')[^']*(?=')|[^\s;&|<>()"'=]+""")


def _iter_source_files(check: Check) -> Iterator[Path]:
    """Yield the entry files of `check.candidate`, the project files that they import, and their manifests."""
    if isinstance(check.candidate, str):
        # A build may create this file later.
        if name := get_source_file(check.candidate):
            yield check.root / name
        command = check.start or (check.candidate[len("exec:") :] if check.candidate.startswith("exec:") else "")
        yield from filter(is_file, (check.root / argument for argument in _ARGUMENT.findall(command)))
    project = Project(check)
    yield from build_import_graph(project, check.candidate).paths
    manifests = ("package.json", "tsconfig.json", "pyproject.toml")
    yield from filter(is_file, (directory / name for directory in project.directories for name in manifests))


def iter_code_inputs(label: str, name: str, root: Path) -> Iterator[FileUse]:
    """Yield the source files of a rules module or a hook, whose `name` is a file or a dotted module name."""
    candidate = name if ":" in name or get_source_file(name) else f"{name}:_"
    return (FileUse(label, path) for path in _iter_source_files(Check(candidate=candidate, root=root)))


def _iter_inputs(check: Check) -> Iterator[FileUse]:
    root = check.root
    yield from (FileUse("--from", root / name) for name in check.from_)
    default_baseline = DEFAULT_BASELINE if is_file(root / DEFAULT_BASELINE) else None
    baseline = None if check.update_baseline else check.baseline or default_baseline
    for label, path in (("the config", check.config), ("--baseline", baseline), ("--home", check.home)):
        if path:
            yield FileUse(label, root / path)
    # An invalid check reports its own error when it is run.
    with suppress(TurncheckError):
        yield FileUse("the saved repros", ReproStore(resolve_check(check)).directory)
    programs = [("the candidate", check)]
    programs += [("--with", replace(check, candidate=name)) for name in check.extensions]
    if check.against:
        programs.append(("--against", replace(check, candidate=check.against, start=None)))
    if callable(check.respond):
        programs.append(("--respond", Check(candidate=check.respond, root=root)))
    for label, program in programs:
        yield from (FileUse(label, path) for path in _iter_source_files(program))
    if check.build:
        scripts = Project(Check(candidate=f"exec:{check.build}", root=root)).entry_paths
        yield from (FileUse("--build", path) for path in scripts)
    modules = [
        ("--respond", check.respond),
        ("--strategy", check.strategy),
        *(("--rules", name) for name in check.rules),
    ]
    for label, name in modules:
        if isinstance(name, str):
            yield from iter_code_inputs(label, name, root)


def _iter_outputs(check: Check) -> Iterator[FileUse]:
    baseline = check.baseline if check.update_baseline else None
    for label, path in (("--log", check.log), ("--coverage", check.coverage), ("--update-baseline", baseline)):
        if isinstance(path, Path):
            yield FileUse(label, check.root / path)


def validate_check_outputs(
    checks: Sequence[Check], outputs: Iterable[FileUse] = (), inputs: Iterable[FileUse] = ()
) -> None:
    """Raise `TurncheckError` if an output would overwrite an input or another output.

    The files of `checks` are validated together with `outputs` and `inputs`.
    """
    all_outputs = [*outputs, *chain.from_iterable(map(_iter_outputs, checks))]
    validate_outputs(all_outputs, chain(inputs, *map(_iter_inputs, checks)))

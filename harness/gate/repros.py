"""Storage of a check's repro files."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.config import find_config
from turncheck.harness.gate.options import OPTION_FIELDS, is_option_set, to_cli_flag
from turncheck.harness.gate.orphans import load_sibling_checks
from turncheck.harness.kinds import LINT
from turncheck.reports import storage
from turncheck.reports.commands import format_replay_command
from turncheck.reports.findings import Finding, Repro
from turncheck.reports.setting import EXECUTION_GROUP
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain

REPRO_DIRECTORY = ".turncheck"


def format_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is under it, else unchanged."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def format_path_argument(path: Path) -> str:
    """Return `format_path(path)` with forward slashes, which every system accepts."""
    return Path(format_path(path)).as_posix()


def _build_option_arguments(name: str, value: object) -> list[str]:
    if value is True:
        return [to_cli_flag(name)]
    text = value.as_posix() if isinstance(value, Path) else str(value)
    # argparse would take a separate value that starts with a hyphen for an option.
    return [f"{to_cli_flag(name)}={text}"] if text.startswith("-") else [to_cli_flag(name), text]


def _is_default_config(config: Path) -> bool:
    """Return True if a command in the working directory finds `config` without `--config`."""
    try:
        return find_config(Path.cwd()) == config
    except TurncheckError:
        return False


def load_repro(path: Path) -> Repro:
    return storage.load_model(Repro, path, "repro")


def is_case_in_domain(case: Case, domain: InputDomain, location: object) -> bool:
    """Return True if `domain` contains the stored `case`. Raise TurncheckError if `case` is malformed."""
    try:
        rows = domain.lane.parse_history(case.history)
        domain.extract_case_features(rows, case)
        domain.params.compute_cost(case.params, len(rows))
        return domain.contains_case(case, rows)
    except (ShapeError, LookupError, AttributeError, TypeError, ValueError, AssertionError) as error:
        raise TurncheckError(
            f"{location} contains an input that this check cannot read: {error}", "restore it, or delete it"
        ) from None


class ReproStore:
    def __init__(self, check: Check) -> None:
        self._check = check
        self.directory = check.root.absolute() / REPRO_DIRECTORY / check.key
        self._created_paths: dict[str, Path] = {}
        self.notes: list[str] = []

    def load_repros(self, domain: InputDomain) -> dict[str, Repro]:
        """Return the repros in `domain` by path, and add a note for each out-of-domain repro or orphaned directory."""
        repros = {}
        for path in sorted(self.directory.glob("*.json")):
            if is_case_in_domain((repro := load_repro(path)).case, domain, path):
                repros[format_path(path)] = repro
            else:
                self.notes.append(f"{format_path(path)} was not run: its input is outside this check's domain.")
        self.notes += [
            f"The repros in {format_path(directory)} were not run. If their check was renamed or its setting changed, "
            f"move them to {format_path(self.directory)}."
            for directory in self._iter_orphaned_directories()
        ]
        return repros

    def _iter_orphaned_directories(self) -> Iterator[Path]:
        check = self._check
        directories = [
            directory for directory in sorted(self.directory.parent.glob("*")) if directory != self.directory
        ]
        configured_keys = (
            {configured_check.key for configured_check in load_sibling_checks(check)} if directories else set()
        )
        for directory in (directory for directory in directories if directory.name not in configured_keys):
            with suppress(TurncheckError, StopIteration, OSError):
                repro = load_repro(next(directory.glob("*.json")))
                has_same_owner = directory.name == replace(check, **asdict(repro.setting)).key
                if has_same_owner or (repro.check and check.config):
                    yield directory

    def write_file(self, name: str | Path, text: str) -> Path:
        """Write `text` to the file `name` in `directory` and return its path. On failure, use a temporary directory."""
        try:
            storage.write_text(self.directory / name, text)
        except TurncheckError as error:
            self.directory = Path(tempfile.mkdtemp(prefix="turncheck-repros-"))
            self.notes.append(f"Repros are written to {self.directory}: {error.cause}.")
            storage.write_text(self.directory / name, text)
        return self.directory / name

    def save_finding(self, finding: Finding, *, overwrite: bool = True) -> Finding:
        """Write the repro of `finding`, and return a copy of `finding` with its path and replay command."""
        path = self.directory / f"{finding.id}.json"
        is_new = not path.exists()
        if is_new or overwrite:
            repro = Repro(**{name: getattr(finding, name) for name in Repro.model_fields})
            path = self.write_file(path.name, storage.to_json(repro))
        if is_new:
            self._created_paths[finding.id] = path
        return finding.model_copy(update={"repro": format_path(path), "replay": self.build_replay_command(path)})

    def build_replay_command(self, path: Path) -> str:
        check = self._check
        arguments = [format_path_argument(path)]
        if check.config and not _is_default_config(check.config):
            arguments += ["--config", format_path_argument(check.config)]
        if not check.name and check.kind != LINT:
            arguments.append(check.label if isinstance(check.candidate, str) else "CANDIDATE")
            for name, option_field in OPTION_FIELDS.items():
                is_required = name == "rules" or (option_field.metadata["group"] == EXECUTION_GROUP and name != "log")
                if is_required and is_option_set(check, name):
                    values = value if isinstance(value := getattr(check, name), list) else [value]
                    if name == "header":
                        values = [f"{header.partition(':')[0]}:VALUE" for header in values]
                    for value in (value for value in values if not callable(value)):
                        arguments += _build_option_arguments(name, value)
        return format_replay_command(arguments)

    def delete_repro(self, finding_id: str) -> None:
        """Delete the repro of `finding_id` if this run created it. Used when a simpler repro supersedes it."""
        if finding_id in self._created_paths:
            storage.retry_while_locked(partial(self._created_paths.pop(finding_id).unlink, missing_ok=True))

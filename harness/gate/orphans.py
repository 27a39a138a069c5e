"""Detection of baseline entries and repros that were orphaned by a renamed check or a changed setting."""

from contextlib import suppress
from pathlib import Path

from turncheck.harness.gate.checks import Check, resolve_check
from turncheck.harness.gate.config import load_checks
from turncheck.harness.kinds import KINDS
from turncheck.harness.workers.candidates import get_source_file
from turncheck.strategies.errors import TurncheckError


def load_sibling_checks(check: Check) -> list[Check]:
    """Return `check` and every valid check in its config file."""
    checks = [check]
    for sibling in load_checks(check.config) if check.config and check.config.is_file() else ():
        with suppress(TurncheckError):
            checks.append(resolve_check(sibling))
    return checks


def is_candidate_deleted(name: str, root: Path) -> bool:
    file = get_source_file(name)
    return file is not None and not (root / file).exists()


def is_orphaned_entry(check: Check, scope: str, candidate: str | None, configured_scopes: set[str]) -> bool:
    """Return True if `scope` is not in `configured_scopes`, and `scope` or `candidate` partially matches `check`."""
    if scope in configured_scopes:
        return False
    if candidate:
        return candidate in (check.owner, check.label)
    if not check.name:
        return scope.partition(" ")[0] in KINDS
    return check.config is not None or scope.startswith(f"{check.name} ") or scope.endswith(check.matrix_cell)

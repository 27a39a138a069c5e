"""What `--against` names: a git revision of the same candidate, or another candidate."""

import os
from contextlib import ExitStack
from dataclasses import replace

from turncheck.harness.gate.base_candidate import find_base_label
from turncheck.harness.gate.building import run_build
from turncheck.harness.gate.checkout import build_missing_revision_error, open_checkout, resolve_commit
from turncheck.harness.gate.checks import Check
from turncheck.harness.kinds import get_kind_class
from turncheck.harness.workers.candidates import get_source_file
from turncheck.oracles.hosts.releases import is_host_name
from turncheck.strategies.errors import TurncheckError


def _is_candidate(name: str, check: Check) -> bool:
    """Return True if `name` specifies a candidate instead of a git revision: it has a colon, or is a host or a path."""
    return ":" in name or is_host_name(name) or get_source_file(name) is not None or (check.root / name).exists()


def _may_run_python(check: Check) -> bool:
    file = get_source_file(check.label)
    return check.kind != "extension" and (file is None or file.endswith(".py"))


def build_base_check(check: Check, stack: ExitStack, notes: list[str]) -> Check | None:
    """Return `check` with the base as its candidate, or None if there is no base, so that every fault is new."""
    if not check.against:
        return None
    ungated_check = replace(check, against=None, baseline=None, log=None)
    commit = resolve_commit(check.against, check.root) if isinstance(check.against, str) else None
    if commit is None:
        if isinstance(check.against, str) and not _is_candidate(check.against, check):
            raise build_missing_revision_error(check.against, check.root)
        return replace(ungated_check, candidate=check.against)
    if unsupported_reason := get_kind_class(check.kind).get_checkout_error(check):
        raise TurncheckError(f"the candidate cannot be run as it was at {check.against}", unsupported_reason)
    checkout = stack.enter_context(open_checkout(commit, check.root))
    if _may_run_python(check):
        checkout.install_requirements()
    base = replace(
        ungated_check,
        root=checkout.root,
        candidate=checkout.relocate_paths(check.label),
        extensions=[*map(checkout.relocate_paths, check.extensions)],
        start=check.start and checkout.relocate_paths(check.start),
        import_paths=tuple(checkout.import_paths),
        variables=checkout.variables,
        # These configure the evaluation, which must be the same for both revisions.
        home=check.home and check.root / check.home,
        rules=[str(check.root / name) if name.endswith(".py") else name for name in check.rules],
    )
    if check.build:
        try:
            run_build(checkout.relocate_paths(check.build), checkout.root, checkout.variables)
        except TurncheckError as error:
            raise TurncheckError(f"at {check.against}, {error.cause}", error.hint) from None
    if (label := find_base_label(checkout, check, base)) is None:
        build_hint = "" if check.build else " If a build makes it, pass --build COMMAND."
        notes.append(f"{check.label} is not there at {check.against}, so every fault is new.{build_hint}")
        return None
    if label != base.label:
        notes.append(f"At {check.against} the candidate is {label.removeprefix(f'{checkout.root}{os.sep}')}.")
    return replace(base, candidate=label)

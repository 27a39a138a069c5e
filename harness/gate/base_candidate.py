"""Locating a candidate in the base revision, where its file or function may have another name."""

import re
from contextlib import closing, suppress
from difflib import SequenceMatcher
from pathlib import Path

from turncheck.harness.gate.checkout import Checkout
from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.config import load_checks
from turncheck.harness.kinds import get_kind_class
from turncheck.harness.workers.candidates import MissingFunctionError, get_source_file, open_candidate, parse_candidate
from turncheck.strategies.errors import TurncheckError

_MODULE_SPECIFIER = re.compile(r"(?!exec:|acp:)([\w.]+):[\w.]+")
#: The similarity from which a deleted file counts as the source of a renamed one. It is git's default.
_MIN_RENAME_SIMILARITY = 0.5
_UNUSED_FUNCTION_NAME = "turncheck_unused_name"


def _is_source_missing(checkout: Checkout, check: Check, label: str) -> bool:
    if file := get_source_file(label):
        return not (checkout.root / file).exists()
    if module := _MODULE_SPECIFIER.fullmatch(label):
        return checkout.is_module_missing(module[1])
    return (check.root / label).exists() and not (checkout.root / label).exists()


def _list_other_functions(label: str, check: Check) -> list[str] | None:
    """Return the functions of the module in `label` if it lacks the function that `label` names, else None."""
    if not get_kind_class(check.kind).is_function or not (get_source_file(label) or _MODULE_SPECIFIER.fullmatch(label)):
        return None
    try:
        with closing(open_candidate(label, check.root, {}, check.timeout, check.import_paths)) as worker:
            worker.wait_until_ready()
    except MissingFunctionError as error:
        return error.function_names
    except TurncheckError:
        pass  # The run reports a module that does not load.
    return None


def _find_configured_label(checkout: Checkout, check: Check) -> str | None:
    """Return the candidate label that the config in `checkout` specifies for `check.name`, or None."""
    with suppress(TurncheckError, OSError):
        if check.config and (config := checkout.root / check.config.name).is_file():
            return next((other.label for other in load_checks(config) if other.name == check.name), None)
    return None


def _find_renamed_file(checkout: Checkout, path: Path) -> Path | None:
    """Return the file that exists only in `checkout` and is most similar to `path`.

    Return None if no similarity reaches `_MIN_RENAME_SIMILARITY`.
    """
    words = path.read_bytes().split() if path.is_file() else []
    similarities = {
        deleted: SequenceMatcher(None, deleted.read_bytes().split(), words).ratio()
        for deleted in checkout.iter_deleted_files(path.suffix)
    }
    best = max(similarities, key=similarities.__getitem__, default=None)
    return best if best and similarities[best] >= _MIN_RENAME_SIMILARITY else None


def find_base_label(checkout: Checkout, check: Check, base: Check) -> str | None:
    """Return the label of the candidate of `check` in `base`, or None if the base has no such candidate."""
    label = base.label
    is_source_missing = _is_source_missing(checkout, check, label)
    base_functions = None if is_source_missing else _list_other_functions(label, base)
    if not is_source_missing and base_functions is None:
        return label
    configured_label = _find_configured_label(checkout, check)
    if configured_label not in (None, check.label) and not _is_source_missing(checkout, check, str(configured_label)):
        return checkout.relocate_paths(str(configured_label))
    if is_source_missing:
        if not (file := get_source_file(check.label)) or not (path := _find_renamed_file(checkout, check.root / file)):
            return None
        label = f"{path}{check.label.removeprefix(file)}"
        if (base_functions := _list_other_functions(label, base)) is None:
            return label
    functions = _list_other_functions(f"{parse_candidate(check.label)[1]}:{_UNUSED_FUNCTION_NAME}", check)
    removed_functions = set(base_functions or ()).difference(functions or ())
    return f"{parse_candidate(label)[1]}:{removed_functions.pop()}" if len(removed_functions) == 1 else None

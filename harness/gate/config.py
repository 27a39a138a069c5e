"""Named checks, from `turncheck.toml` or the `[tool.turncheck]` table of `pyproject.toml`."""

import tomllib
from itertools import product
from pathlib import Path
from typing import Any

from turncheck.harness.gate.baseline import DEFAULT_BASELINE
from turncheck.harness.gate.checks import Check, build_check
from turncheck.harness.gate.options import OPTION_FIELDS, to_config_key
from turncheck.reports.reading import read_text, translate_read_errors
from turncheck.strategies.errors import TurncheckError, build_unknown_name_error

#: The keys that accept a list. A check runs once for each combination of their values.
_MATRIX_KEYS = ("oracle", "lane", "profile", "model", "session")
_CONFIG_KEYS = ["candidate", *(to_config_key(name) for name in OPTION_FIELDS if name != "update_baseline")]


def _read_config_table(path: Path) -> dict[str, Any] | None:
    with translate_read_errors(path):
        try:
            data = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise TurncheckError(f"{path} is not valid TOML: {error}") from None
    table = data.get("tool", {}).get("turncheck") if path.name == "pyproject.toml" or "tool" in data else data
    return table if isinstance(table, dict) else None


def find_config(start: Path) -> Path | None:
    for directory in (start, *start.parents):
        for path in (directory / "turncheck.toml", directory / "pyproject.toml"):
            if path.is_file() and _read_config_table(path) is not None:
                return path
    return None


def _parse_options(table: object, error_prefix: str, extra_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise TurncheckError(f"{error_prefix}must be a table", "write each check as [checks.NAME]")
    for key in table:
        if key.replace("_", "-") not in (*_CONFIG_KEYS, *extra_keys):
            key_error = build_unknown_name_error("key", key, (*_CONFIG_KEYS, *extra_keys))
            raise TurncheckError(error_prefix + key_error.cause, key_error.hint)
    return {key.replace("-", "_"): value for key, value in table.items()}


def load_checks(path: Path, overrides: dict[str, Any] | None = None) -> list[Check]:
    """Return a Check for each matrix cell of each check in the config file at `path`.

    Keys outside `[checks.NAME]` are defaults for all checks, and `overrides` take precedence over both.
    """
    defaults = _parse_options(_read_config_table(path) or {}, f"{path}: ", ("checks",))
    check_tables = defaults.pop("checks", {})
    if not isinstance(check_tables, dict) or not check_tables:
        raise TurncheckError(f"{path} defines no checks", 'add one: [checks.NAME] and candidate = "src/project.ts"')
    if (path.parent / DEFAULT_BASELINE).exists():
        defaults.setdefault("baseline", DEFAULT_BASELINE)
    checks = []
    for name, table in check_tables.items():
        error_prefix = f"{path}: checks.{name}: "
        options = defaults | _parse_options(table, error_prefix) | (overrides or {})
        axes = {key: value for key in _MATRIX_KEYS if isinstance(value := options.get(key), list)}
        if empty_keys := [key for key, values in axes.items() if not values]:
            raise TurncheckError(f"{error_prefix}{empty_keys[0]} is an empty list, so the check would never run")
        for values in product(*axes.values()):
            cell_options = options | dict(zip(axes, values, strict=True))
            checks.append(
                build_check(
                    cell_options | {"name": name, "root": path.absolute().parent, "config": path.absolute()},
                    error_prefix,
                )
            )
    return checks

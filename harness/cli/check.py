"""`turncheck check`"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from turncheck.harness.cli.reporting import Reporter
from turncheck.harness.gate.baseline import DEFAULT_BASELINE
from turncheck.harness.gate.checks import Check, build_check
from turncheck.harness.gate.config import find_config, load_checks
from turncheck.harness.gate.run import run_check
from turncheck.harness.kinds import KINDS, get_kind_class
from turncheck.oracles.hosts.releases import is_host_name
from turncheck.strategies.errors import TurncheckError, build_unknown_name_error


def _is_valid_check_name(candidate: str) -> bool:
    return not any(character in candidate for character in ":./\\@")


def select_checks(options: dict[str, Any]) -> list[Check]:
    """Return the checks that `options` select: one for a candidate, or the configured ones with `options` applied."""
    requested, config_option = options.pop("candidate", None), options.pop("config", None)
    if "baseline" in options:
        options["baseline"] = Path(options["baseline"]).absolute()
    if "from_" in options:
        options["from_"] = [Path(name).absolute() for name in options["from_"]]
    config = (
        (config_option or find_config(Path.cwd())) if requested is None or _is_valid_check_name(requested) else None
    )
    configured = load_checks(config, options) if config else []
    checks = [check for check in configured if requested in (None, check.name)]
    if requested is None and not checks:
        raise TurncheckError(
            "no candidate is given, and there is no turncheck.toml", "name a candidate, or run turncheck init"
        )
    if (
        not checks
        and configured
        and not is_host_name(requested)
        and get_kind_class(options.get("kind", KINDS[0])).is_function
    ):
        raise build_unknown_name_error("check", requested, {check.name or "" for check in configured})
    checks = checks or [build_check({**options, "candidate": requested}, "--")]
    return [
        replace(
            check,
            baseline=check.baseline or (DEFAULT_BASELINE if check.update_baseline else None),
        )
        for check in checks
    ]


def run_command(options: dict[str, Any]) -> int:
    reporter = Reporter(options)
    return reporter.run_checks(select_checks(options), run_check)

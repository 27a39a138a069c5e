"""Replaying a saved finding."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.outcome import assign_exit_status
from turncheck.harness.engine.signature import deserialize_signature
from turncheck.harness.gate.check_files import validate_check_outputs
from turncheck.harness.gate.checks import Check, build_check
from turncheck.harness.gate.config import find_config, load_checks
from turncheck.harness.gate.finding_builder import build_exact_finding
from turncheck.harness.gate.repros import format_path, is_case_in_domain, load_repro
from turncheck.harness.gate.run import prepare_check
from turncheck.harness.kinds import LINT
from turncheck.harness.kinds.base.kind import Kind
from turncheck.harness.kinds.evaluator import KindEvaluator, open_kind
from turncheck.oracles.verdicts import Failure, Skip
from turncheck.reports.cases import FailingCase
from turncheck.reports.commands import format_replay_command
from turncheck.reports.findings import Finding, Repro, Result
from turncheck.strategies.errors import TurncheckError


def _find_configured_check(repro: Repro, path: Path | None, config: Path | None) -> Check:
    config = config or find_config(Path.cwd()) or (path and find_config(path.absolute().parent))
    for check in load_checks(config) if config and repro.check else ():
        if check.name == repro.check:
            return check
    hint = "name the candidate: " + format_replay_command([path.as_posix() if path else "REPRO", "CANDIDATE"])
    hint += f"; or pass the --config FILE that defines the check {repro.check}" if repro.check else ""
    raise TurncheckError("a repro does not name its candidate", hint)


def _build_finding(repro: Repro, failing: FailingCase, kind: Kind) -> Finding:
    """Return the finding for the violation of `repro` if `failing` still has it, else for the most severe one."""
    repro_key = repro.signature and deserialize_signature(repro.rule, repro.signature).key
    key = min(failing.failure.violations_by_key, key=lambda key: (key != repro_key, key.rule != repro.rule))
    finding = build_exact_finding(kind, failing, key)
    return finding.model_copy(update={"id": f"{key.rule}-{repro.id.rpartition('-')[2]}"})


def replay_repro(
    source: Path | Repro,
    options: dict[str, Any],
    validate_outputs: Callable[[Sequence[Check]], None] = validate_check_outputs,
) -> Result:
    """Return the result of evaluating the repro `source` on the candidate from `options` or the config."""
    repro, path = (load_repro(source), source) if isinstance(source, Path) else (source, None)
    if repro.setting.kind == LINT:
        options = {"candidate": LINT, **options}
    options = dict(options)
    config = options.pop("config", None)
    configured_options = {} if "candidate" in options else asdict(_find_configured_check(repro, path, config))
    check = build_check(configured_options | asdict(repro.setting) | options)
    validate_outputs([check])
    check = prepare_check(check)
    with ExitStack() as stack:
        kind = open_kind(check, stack)
        executor = CaseExecutor(KindEvaluator(kind))
        is_case_in_domain(repro.case, kind.domain, path or "the repro")
        repeats = executor.limits.retries.flaky_replay_repeats if repro.rule == "flaky" else max(1, repro.repeats)
        verdict = executor.evaluate_case(repro.case, repeats)
        result = check.build_result(judged_by=kind.oracle_description, cases=1, compared=1, messages=len(repro.input))
        if isinstance(verdict, Skip):
            result.compared, result.skipped[verdict.reason] = 0, 1
        elif isinstance(verdict, Failure):
            failing = FailingCase(repro.case, verdict, executor.extract_features(repro.case), repro.repeats)
            finding = _build_finding(repro, failing, kind).model_copy(
                update={"repro": path and format_path(path.absolute())}
            )
            (result.warnings if finding.warning else result.findings).append(finding)
            result.compared, result.failed = int(verdict.compared), int(verdict.has_errors)
    return assign_exit_status(result)

"""The Python API. Its options match the CLI's, with `_` in place of `-`."""

import atexit
import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.gate.against import open_evaluator
from turncheck.harness.gate.base import build_base_check
from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.finding_builder import build_exact_finding
from turncheck.harness.gate.repros import ReproStore
from turncheck.harness.gate.run import prepare_check, run_check
from turncheck.harness.kinds import get_kind_class
from turncheck.harness.kinds.base.kind import Kind
from turncheck.harness.kinds.evaluator import open_kind
from turncheck.harness.workers.candidates import LoadError
from turncheck.harness.workers.jobs import ExecutionOptions, Job
from turncheck.oracles.hosts.releases import is_host_name
from turncheck.oracles.verdicts import Failure, Skip, Verdict
from turncheck.reports import terminal
from turncheck.reports.cases import FailingCase
from turncheck.reports.findings import Finding, Result
from turncheck.reports.listing import format_rows
from turncheck.reports.scenario_text import ScenarioText, join_sections
from turncheck.reports.text import escape_unprintable
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import ShapeError
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.rows import Entry, History
from turncheck.strategies.model.scenarios import build_scenario_cases
from turncheck.strategies.scripts.script import Script

Candidate: TypeAlias = str | Path | Callable[..., Any]


class CheckFailed(AssertionError):
    """A check has findings, or a baseline entry is stale."""

    def __init__(self, result: Result) -> None:
        super().__init__(terminal.format_result(result))
        self.result = result


def _get_import_specifier(candidate: Candidate, root: Path) -> str | None:
    """Return the specifier with which a worker process can import `candidate`, or None if it is not importable."""
    if isinstance(candidate, str | Path):
        return str(candidate)
    module = sys.modules.get(getattr(candidate, "__module__", ""))
    name, file = getattr(candidate, "__name__", ""), getattr(module, "__file__", None)
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not candidate or not file:
        return None
    path = Path(file).resolve()
    module_specifier = (
        path.relative_to(root.resolve()).as_posix() if path.is_relative_to(root.resolve()) else module.__name__
    )
    return f"{module_specifier}:{name}"


def run(candidate: Candidate, **options: Any) -> Result:
    """Run a check on `candidate` and return its result, without raising on findings."""
    name = _get_import_specifier(candidate, Path(options.get("root", "")))
    try:
        return run_check(build_check({**options, "candidate": name or candidate}))
    except LoadError:
        if isinstance(candidate, str | Path) or name is None:
            raise
    return run_check(build_check({**options, "candidate": candidate}))


def assert_passed(result: Result) -> Result:
    __tracebackhide__ = True
    if result.status == 1:
        raise CheckFailed(result)
    if result.error:
        raise TurncheckError(result.error)
    return result


def check(candidate: Candidate, **options: Any) -> Result:
    """Return the result of checking `candidate`.

    Raise `CheckFailed` on findings, and `TurncheckError` if the check is inconclusive.
    """
    __tracebackhide__ = True
    return assert_passed(run(candidate, **options))


class _CheckCache:
    """The check that `assert_case` last opened, cached because a property test reuses it for every example."""

    key: object = None
    kind: Kind
    executor: CaseExecutor
    repros: ReproStore
    #: The id of the latest saved repro, by test id.
    last_repro_ids: dict[str | None, str]
    stack = ExitStack()


atexit.register(_CheckCache.stack.close)


def _confirm_failure(executor: CaseExecutor, case: Case, failure: Failure) -> Verdict:
    """Return the verdict of `case` after re-evaluating it with new ids and timestamps.

    This excludes a `failure` that is caused by state from earlier inputs.
    """
    retry_verdict = executor.evaluate_case(executor.relabel_case(case))
    if isinstance(retry_verdict, Failure) and retry_verdict.has_errors:
        return failure
    return executor.evaluate_case(case) if executor.evaluator.restart_workers() else retry_verdict


def _save_latest_repro(finding: Finding) -> Finding:
    """Save the repro of `finding` and delete the current test's previous one.

    Hypothesis fails repeatedly while it shrinks, and the last failure has the smallest input.
    """
    import hypothesis

    if hypothesis.currently_in_test_context():
        test_id = os.environ.get("PYTEST_CURRENT_TEST")
        if (previous_id := _CheckCache.last_repro_ids.get(test_id, finding.id)) != finding.id:
            _CheckCache.repros.delete_repro(previous_id)
        _CheckCache.last_repro_ids[test_id] = finding.id
    return _CheckCache.repros.save_finding(finding)


def assert_case(candidate: Candidate, history: History | Script, params: Entry | None = None, **options: Any) -> None:
    """Assert that `candidate` passes on `history`, or on a script. In a `@given` test, a skipped input is rejected."""
    __tracebackhide__ = True
    key = candidate, repr(options), Path.cwd()
    if key != _CheckCache.key:
        _CheckCache.stack.close()
        _CheckCache.key = None
        check = prepare_check(build_check({**options, "candidate": candidate}))
        evaluator = open_evaluator(check, build_base_check(check, _CheckCache.stack, []), _CheckCache.stack)
        _CheckCache.kind, _CheckCache.executor = evaluator.kind, CaseExecutor(evaluator)
        _CheckCache.repros, _CheckCache.last_repro_ids, _CheckCache.key = ReproStore(check), {}, key
    executor = _CheckCache.executor
    if isinstance(history, Script):
        case = Case(history.history, params or executor.domain.params.encode_script(history))
    else:
        case = Case(history, params or next(executor.domain.params.enumerate_params(len(history))))
    verdict = executor.evaluate_case(case)
    if isinstance(verdict, Failure) and verdict.has_errors:
        verdict = _confirm_failure(executor, case, verdict)
    if isinstance(verdict, Skip):
        import hypothesis

        if not hypothesis.currently_in_test_context():
            raise TurncheckError(f"nothing was tested: the case was skipped ({verdict.reason})")
        hypothesis.reject()
    if isinstance(verdict, Failure) and verdict.has_errors:
        failing = FailingCase(case, verdict, executor.extract_features(case))
        finding = build_exact_finding(_CheckCache.kind, failing, next(iter(verdict.violations_by_key)))
        raise AssertionError(terminal.format_finding(_save_latest_repro(finding)))


def _format_output(kind: Kind, case: Case) -> str:
    columns = [{"value": argument} for argument in kind.build_arguments(case)]
    reply = kind.candidate.submit_job(Job([], columns, 1, ExecutionOptions(), kind.lane.history_key))()
    (output,) = reply.outputs
    if not isinstance(output, list):
        return escape_unprintable(
            f"throws {output['error']}" if "error" in output else f"returns {json.dumps(output.get('value'))}"
        )
    try:
        return format_rows([*map(kind.parse_entry, reply.get_entries(output))])
    except ShapeError as error:
        return f"returns the wrong shape: {error}"


def emitted(candidate: Candidate, **options: Any) -> str:
    """Return the output of `candidate`, or of a host such as `omp@19.9.4`, for each named scenario as snapshot text."""
    if "kind" in options and not get_kind_class(options["kind"]).is_function:
        raise TurncheckError("snapshots require a function or a host, and this kind is neither")
    if isinstance(candidate, str) and is_host_name(candidate):
        options = {"oracle": candidate, **options}
    if "kind" in options and not get_kind_class(options["kind"]).has_host:
        # The set of scenarios in a stored snapshot must not depend on a profile's default model.
        options["model"] = options.get("model") or "any"
    with ExitStack() as stack:
        kind = open_kind(prepare_check(build_check({**options, "candidate": candidate})), stack)
        sections = [
            f"## {name}{f' {json.dumps(case.params)}' if case.params else ''}\n{_format_output(kind, case)}".rstrip()
            for name, case in build_scenario_cases(kind.domain).items()
        ]
    return ScenarioText(join_sections(sections))

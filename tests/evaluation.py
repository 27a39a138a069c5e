"""Evaluating given cases with a kind, without a search."""

from contextlib import ExitStack, contextmanager

from turncheck import parse
from turncheck.harness.gate.checks import build_check, resolve_check
from turncheck.harness.kinds.evaluator import KindEvaluator, open_kind
from turncheck.oracles.verdicts import Failure
from turncheck.strategies.model.cases import Case


@contextmanager
def open_evaluator(candidate, **options):
    with ExitStack() as stack:
        yield KindEvaluator(open_kind(resolve_check(build_check({"candidate": candidate, **options})), stack))


def build_case(notation, *step_names, lane="messages"):
    """Return the script of `notation`, followed by the steps `step_names`."""
    history = parse(notation, lane)
    return Case(history, {"acts": [{"at": len(history), "do": name} for name in step_names]})


def list_violations(verdict):
    return [*verdict.violations] if isinstance(verdict, Failure) else []


def list_rules(verdict):
    return [violation.rule for violation in list_violations(verdict)]

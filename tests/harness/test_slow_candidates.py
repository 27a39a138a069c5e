"""A slow candidate reaches a finding in few evaluations, and a run reports what it found however it ends."""

import json
import os
import signal
from pathlib import Path

import pytest

import turncheck
from turncheck import notate
from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.run import Interrupted, run_check
from turncheck.harness.kinds.projection import Projection
from turncheck.oracles import models
from turncheck.reports.events import FailureConfirmed, FindingSaved


class CountingCandidate:
    """Leaves a late result in place, but only in a history of at least `min_length` messages."""

    def __init__(self, min_length=0):
        self.min_length = min_length
        self.call_count = 0

    def __call__(self, messages, model):
        self.call_count += 1
        disabled_rules = frozenset({"pull-late-result"} if len(messages) >= self.min_length else ())
        return models.run_host_model(models.MODELS["omp"], "messages", messages, model, disabled_rules)


@pytest.fixture
def _declared_slow(monkeypatch):
    monkeypatch.setattr(Projection, "is_slow", True)
    monkeypatch.setattr("turncheck.harness.engine.cost._REQUEST_SECONDS", 0)


@pytest.mark.usefixtures("_declared_slow")
@pytest.mark.parametrize(("min_length", "max_call_count"), [(0, 25), (7, 65)])
def test_slow_candidate_is_shrunk_in_few_evaluations(min_length, max_call_count):
    candidate, call_counts = CountingCandidate(min_length), {}
    check = build_check({"candidate": candidate, "cases": 100, "seed": 1})
    result = run_check(check, lambda event: call_counts.setdefault(type(event), candidate.call_count))
    assert len(result.findings[0].input) == max(4, min_length)
    assert call_counts[FindingSaved] <= max_call_count
    assert candidate.call_count - call_counts[FindingSaved] <= result.cases * 1.1


def test_interrupt_during_shrinking_reports_the_saved_failure(monkeypatch):
    def interrupt(event):
        if isinstance(event, FailureConfirmed):
            assert Path(event.finding.repro).is_file()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(Interrupted) as raised:
        patch.setattr(Projection, "is_slow", True)
        run_check(build_check({"candidate": CountingCandidate(), "cases": 100}), interrupt)
    result = raised.value.result
    (finding,) = result.findings
    assert (result.status, finding.fully_shrunk, result.compared > 0) == (1, False, True)
    (shrunk,) = turncheck.run(CountingCandidate(), cases=1).findings
    assert (notate(shrunk.input), shrunk.fully_shrunk) == ("U [Ca] U Oa", True)


def test_every_report_marks_a_finding_that_the_shrink_budget_cut_short(run_cli, examples_directory):
    formats = ("json", "junit", "markdown", "html")
    options = [word for name in formats for word in (f"--{name}", f"report.{name}")]
    done = run_cli(
        "check",
        f"{examples_directory}/projection/project.py:faulty",
        "--cases",
        16,
        "--shrink-budget",
        "0.000001",
        *options,
    )
    report, *texts = (Path(f"report.{name}").read_text(encoding="utf-8") for name in formats)
    assert (done.status, {finding["fully_shrunk"] for finding in json.loads(report)["findings"]}) == (1, {False})
    assert all("Not fully shrunk" in text for text in (done.out, *texts))


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_piped_progress_names_the_activity(spawn_cli, write_file):
    process = spawn_cli("check", f"{write_file('slow.py', 'import time; time.sleep(60)')}:f")
    assert " s, loading slow.py:f" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=20) == 2

"""An exported test fails on the faulty candidate, passes on the fixed one, and does not depend on turncheck."""

import subprocess
import sys
from pathlib import Path

import pytest

import turncheck
from turncheck.oracles.hosts.install import ensure_bun

TRIM = "export default (history, { keep }) => history.slice(-keep);"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]


def iter_exit_statuses(run_cli, write_file, name, sources, export, runners, **options):
    """Yield the exported test's exit status under each of `runners`, per item of `sources` (faulty, then fixed)."""
    candidate = f"{write_file(name, sources[0])}:{export}"
    (finding,) = turncheck.run(candidate, cases=300, **options).findings
    test = Path("tests") / ("test_repro.py" if name.endswith(".py") else "repro.test.mjs")
    assert run_cli("export", finding.repro, candidate, "-o", test).status == 0
    assert "turncheck" not in test.read_text(encoding="utf-8")
    for source in sources:
        write_file(name, source)
        yield [subprocess.run([*runner, f"./{test}"], capture_output=True).returncode for runner in runners]


@pytest.fixture(autouse=True)
def _disabled_plugin_autoload(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.mark.parametrize("language", ["py", "ts"])
@pytest.mark.nightly_for("py")
def test_an_exported_drift_test_fails_until_the_candidate_is_fixed(run_cli, write_file, examples_directory, language):
    source = (examples_directory / "projection" / f"project.{language}").read_text(encoding="utf-8")
    declare = "\nplanned = %s\n" if language == "py" else "\nexport const planned = %s;\n"
    sources = [source + declare % name for name in ("faulty", "mended")]
    runner = PYTEST if language == "py" else [ensure_bun(), "test"]
    assert [*iter_exit_statuses(run_cli, write_file, f"src/plan.{language}", sources, "planned", [runner])] == [
        [1],
        [0],
    ]


def test_an_exported_pairing_test_runs_under_node_and_bun(run_cli, write_file, find_tool):
    runners = [[find_tool("node"), "--test"], [ensure_bun(), "test"]]
    sources = [TRIM, "export default (history) => history;"]
    actual = iter_exit_statuses(
        run_cli,
        write_file,
        "trim.mjs",
        sources,
        "default",
        runners,
        kind="rewrite",
        lane="chat",
        ignore=["lost-prompt"],
    )
    assert [*actual] == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("faulty", "fixed", "options"),
    [
        ("return 1 / 0", "return history", {"kind": "rewrite"}),
        ("history.append(history[0]); return history[:-1]", "return history", {"kind": "rewrite"}),
        ("return 'no'", "return None", {"kind": "fence"}),
    ],
)
@pytest.mark.nightly_except("return 1 / 0*")
def test_exported_crash_mutation_and_refusal_tests_fail_until_fixed(run_cli, write_file, faulty, fixed, options):
    sources = [f"def f(history, *rest):\n    {body}\n" for body in (faulty, fixed)]
    assert [*iter_exit_statuses(run_cli, write_file, "plugin.py", sources, "f", [PYTEST], **options)] == [[1], [0]]

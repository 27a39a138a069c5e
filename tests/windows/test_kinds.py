"""One check of each kind through the CLI: a faulty candidate fails, its printed command replays, a sound one passes."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from turncheck.oracles.verdicts import Pass

from ..evaluation import build_case, open_evaluator


class Scenario(NamedTuple):
    faulty: list[str]
    sound: list[str]
    #: The rule that `faulty` breaks.
    rule: str
    options: str


def build_proxy_arguments(variant):
    return ["http://127.0.0.1:{port}", "--start", f'python "examples\\proxy\\proxy.py" {variant} {{port}} {{upstream}}']


COMMON_OPTIONS = ("--shrink-budget", 2, "--timeout", 20, "--json", "-")
FOLDING_EXTENSIONS = [r"examples\extension\fold.ts"], [r"examples\extension\fold-mended.ts"]
SCENARIOS = {
    "projection-python": Scenario(
        [r"examples\projection\project.py:faulty"],
        [r"examples\projection\project.py:mended"],
        "row-order",
        "--cases 300",
    ),
    "projection-typescript": Scenario(
        [r"examples\projection\project.ts:faulty"],
        [r"examples\projection\project.ts:mended"],
        "row-order",
        "--cases 300 --oracle omp@19.9.4 --without host-specific --model openai/gpt-5.4",
    ),
    "fence": Scenario(
        [r"candidates\counterparts.py:accept_every_body"],
        [r"candidates\sound.py:fence"],
        "false-accept",
        "--kind fence --cases 100",
    ),
    "rewrite": Scenario(
        [r"examples\fold\fold.py:faulty"],
        [r"examples\fold\fold.py:mended"],
        "run-order",
        "--kind rewrite --lane responses --cases 500",
    ),
    "rewrite-exec": Scenario(
        [r'exec:python "examples\exec\candidate.py"'],
        [r'exec:python "candidates\counterparts.py"'],
        "orphan-result",
        "--kind rewrite --lane chat --cases 200",
    ),
    "repair": Scenario(
        [r"candidates\counterparts.py:skip_repair"],
        ["turncheck.oracles:repair"],
        "run-order",
        "--kind repair --cases 300",
    ),
    "proxy": Scenario(
        build_proxy_arguments("faulty"),
        build_proxy_arguments("mended"),
        "dangling-reasoning",
        "--kind proxy --cases 32",
    ),
    "extension-pi": Scenario(
        *FOLDING_EXTENSIONS, "stubbed-result", "--kind extension --oracle pi --cases 24 --workers 1"
    ),
    "extension-omp": Scenario(
        *FOLDING_EXTENSIONS, "stubbed-result", "--kind extension --oracle omp --cases 24 --workers 1"
    ),
    "agent-python": Scenario(
        [r"candidates\agent.py:skips_result_on_cancel"],
        [r"candidates\agent.py"],
        "missing-result",
        "--kind agent --cases 16 --workers 1",
    ),
    "agent-typescript": Scenario(
        [r"candidates\agent.ts:skipsResults"],
        [r"candidates\agent.ts"],
        "missing-result",
        "--kind agent --cases 16 --workers 1",
    ),
}


@pytest.fixture
def run_check(run_cli, tmp_path, monkeypatch, examples_directory, candidates_directory, temporary_directory):
    """Return a function that runs a check in a project whose path has a space and a non-ASCII letter."""
    project = tmp_path / "my projéct"
    for directory in (examples_directory, candidates_directory):
        shutil.copytree(directory, project / directory.name)
    monkeypatch.chdir(project)

    def run_scenario(candidate_arguments, options):
        result = run_cli("check", *candidate_arguments, *options.split(), *COMMON_OPTIONS)
        assert [path.name for path in temporary_directory.glob("turncheck-*")] == []
        return result

    return run_scenario


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_a_faulty_candidate_fails_and_its_command_replays_in_cmd(run_check, scenario):
    result = run_check(scenario.faulty, scenario.options)
    assert result.status == 1, result.err
    commands = {finding["rule"]: finding["replay"] for finding in result.json["findings"]}
    assert scenario.rule in commands and "crash" not in commands, result.err
    replayed = subprocess.run(commands[scenario.rule], shell=True, capture_output=True, encoding="utf-8")
    assert (replayed.returncode, scenario.rule in replayed.stdout) == (1, True), replayed.stderr


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_a_sound_candidate_passes(run_check, scenario):
    result = run_check(scenario.sound, scenario.options)
    assert result.status == 0, result.err
    assert result.json["checks"][0]["compared"] > 0


@pytest.mark.parametrize("launcher", ['"cmd", ["/c", "pi"', "process.execPath, [process.argv[1]"], ids=["cmd", "bun"])
def test_the_request_of_a_subagent_reaches_the_mock_model(
    write_extension, evaluate_script, temporary_directory, launcher
):
    start = f'pi.exec({launcher}, "--print", "--no-session", "--model", "anthropic/claude-sonnet-4-6", "summarize"])'
    save = 'require("node:fs").writeFileSync(`${import.meta.dir}/output.json`, JSON.stringify(result))'
    handler = f"() => {start}.then((result) => {save})"
    assert isinstance(evaluate_script(write_extension(f'pi.on("agent_end", {handler})'), "U [M]"), Pass)
    assert b"Earlier work" in Path("output.json").read_bytes()


@pytest.mark.parametrize("name", ["project.py", "project.ts"])
def test_coverage_names_the_file_of_the_candidate(run_check, name):
    result = run_check([rf"examples\projection\{name}:mended"], "--cases 50 --coverage lcov.info")
    assert (result.status, name in Path("lcov.info").read_text(encoding="utf-8")) == (0, True), result.err


@pytest.mark.parametrize(("fault", "expected_rules"), [("", set()), ("skips_result_on_cancel", {"missing-result"})])
def test_an_acp_command_with_quotes_runs(candidates_directory, fault, expected_rules):
    # A search would take minutes under Wine, since this agent starts a process for each tool call.
    candidate = f'acp:"{sys.executable}" "{candidates_directory / "acp_agent.py"}" {{base_url}} {fault}'
    with open_evaluator(candidate, kind="agent", timeout=20) as evaluator:
        (verdict,) = evaluator.evaluate_cases([build_case("U [Ca] Oa", "abort")])
    assert (
        set() if isinstance(verdict, Pass) else {violation.rule for violation in verdict.violations}
    ) == expected_rules

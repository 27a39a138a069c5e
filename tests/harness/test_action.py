"""The GitHub action and the workflow that `init` writes select the correct base commit for a pull request."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs bash")

ACTION = Path(__file__).parents[2] / "action.yml"
SCRIPT = yaml.safe_load(ACTION.read_bytes())["runs"]["steps"][2]["run"]


def run_git(*arguments, cwd="origin"):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, encoding="utf-8").stdout.strip()


@pytest.fixture
def commits():
    """Create a pull request repository, and return the hashes of the commits `fork`, `event`, `tip` and `head`.

    The base branch has `event` and `tip` after `fork`. The pull request branch has `head` after `fork`.
    """
    run_git("init", "-b", "main", "origin", cwd=".")
    hashes = {}
    for name in ("fork", "event", "tip", "head"):
        if name == "head":
            run_git("checkout", "-b", "pull", hashes["fork"])
        run_git("commit", "--allow-empty", "-m", name)
        hashes[name] = run_git("rev-parse", "HEAD")
    run_git("checkout", "-b", "merge", "main")
    run_git("merge", "--no-ff", "-m", "merge", "pull")
    return hashes


@pytest.fixture
def run_action(commits):
    """Return a function that runs the action's script in a shallow clone and returns its status and CLI arguments."""
    script = 'python() { [[ $4 != --markdown ]] || set -- "${@:1:3}" "${@:8}"; echo "${@:3}"; }\n' + SCRIPT

    def run_script(branch="merge", offline=False, **variables):
        run_git("clone", "--depth=1", "-b", branch, Path("origin").absolute().as_uri(), "clone", cwd=".")
        if offline:
            run_git("remote", "remove", "origin", cwd="clone")
        defaults = {
            "ARGUMENTS": "check",
            "AGAINST_BASE": "true",
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_STEP_SUMMARY": "summary",
            "RUNNER_TEMP": ".",
            "PULL_BASE": commits["event"],
            "PULL_HEAD": commits["head"],
        }
        command, environment = ["bash", "-eo", "pipefail", "-c", script], os.environ | defaults | variables
        completed = subprocess.run(command, cwd="clone", env=environment, capture_output=True, encoding="utf-8")
        return completed.returncode, completed.stdout.strip()

    return run_script


@pytest.mark.parametrize(("branch", "base"), [("merge", "tip"), ("pull", "fork")])
def test_the_action_fetches_the_commit_that_lacks_only_the_change(run_action, commits, branch, base):
    assert run_action(branch) == (0, f"check --against {commits[base]}")
    assert run_git("log", "-1", "--format=%s", commits[base], cwd="clone") == base


@pytest.mark.parametrize(
    "variables",
    [
        {"GITHUB_EVENT_NAME": "push"},
        {"AGAINST_BASE": "false"},
        {"ARGUMENTS": "fuzz"},
        {"ARGUMENTS": "check --against v1"},
        {"ARGUMENTS": "check --against=v1"},
    ],
)
def test_the_action_adds_no_against_option_outside_a_pull_request_check(run_action, variables):
    assert run_action(**variables) == (0, variables.get("ARGUMENTS", "check"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (r"fuzz src\new\plugin.ts", r"fuzz src\new\plugin.ts"),
        (r"""fuzz "\\server\a b" 'C:\' """, "fuzz \\\\server\\a b C:\\"),
        ("fuzz \\\r\n  --home homes\\\r\n\\\n  --pad 1", r"fuzz --home homes\ --pad 1"),
    ],
)
def test_the_action_keeps_each_backslash_except_a_line_continuation(run_action, arguments, expected):
    assert run_action(ARGUMENTS=arguments) == (0, expected)


def test_a_base_that_cannot_be_fetched_stops_the_action(run_action):
    assert run_action(offline=True) == (2, "")


def run_unmocked_action(arguments):
    variables = {
        "GITHUB_STEP_SUMMARY": "summary",
        "GITHUB_OUTPUT": "output",
        "RUNNER_TEMP": ".",
        "ARGUMENTS": arguments,
    }
    environment = os.environ | variables | {"GITHUB_EVENT_NAME": "push"}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", SCRIPT], env=environment, capture_output=True).returncode


def test_the_action_accepts_multiline_arguments_and_outputs_the_report_and_repros(write_file, examples_directory):
    write_file("my plugin.py", (examples_directory / "projection" / "project.py").read_bytes())
    assert run_unmocked_action("check \\\n  'my plugin.py:faulty'\n--cases 200\n") == 1
    assert "200" in Path("summary").read_text(encoding="utf-8")
    files = Path(Path("output").read_text(encoding="utf-8").partition("files=")[2].strip())
    assert sorted(path.suffix for path in files.rglob("*.*") if path.is_file()) == [".html", ".json"]
    assert run_unmocked_action("check 'my plugin.py") == 2


def test_the_action_runs_lint(write_file):
    write_file(
        "body.json",
        {"messages": [{"role": "user", "content": "a"}, {"role": "tool", "tool_call_id": "b", "content": "c"}]},
    )
    assert run_unmocked_action("lint body.json") == 1
    assert Path("summary").read_text(encoding="utf-8").startswith("    ✗ body.json")


def test_the_workflow_fetches_the_parent_that_it_compares_with(run_cli, find_tool):
    assert run_cli("init").status == 0
    nightly, gate = sorted(Path(".github/workflows").iterdir())
    for expected_text in ("fetch-depth: 2", "--against HEAD^1"):
        assert [expected_text in path.read_text(encoding="utf-8") for path in (gate, nightly)] == [True, False]
    subprocess.run([find_tool("actionlint"), gate, nightly], check=True)

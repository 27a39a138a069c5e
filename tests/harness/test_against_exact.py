"""`--against` compares by row, and runs the base's own commands and dependencies."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import turncheck
from turncheck import TurncheckError
from turncheck.harness.gate.checkout import open_checkout
from turncheck.harness.gate.inheritance import subtract_base_failure
from turncheck.oracles import project
from turncheck.oracles.verdicts import Evidence, Side, build_verdict
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Part, Row

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links or a POSIX shell")

DROPPING_EXTENSION = """
export default (pi: any) => pi.on("context", ({ messages }: any) => {
  const dropped = messages.filter((message: any) => message.role === "toolResult").slice(%s);
  return { messages: messages.filter((message: any) => !dropped.includes(message)) };
});
"""
TOOL_EXTENSION = """
export default (pi: any) => {
  for (const name of ["ping", "pong"])
    pi.registerTool({ name, label: name, description: "Answers.", parameters: { type: "object", properties: {} },
      async execute() {
        if (name === "%s") throw new Error("not implemented");
        return { content: [{ type: "text", text: "done" }], details: {} };
      } });
  pi.on("context", ({ messages }: any) => ({ messages }));
};
"""
EXTENSION_OPTIONS = {"kind": "extension", "oracle": "pi@1.12.0", "seed": 1, "allow_unchanged": True}
PROXY = """#!{python}
import runpy, sys
sys.argv.insert(1, {variant!r})
runpy.run_path({path!r}, run_name="__main__")
"""
DROPPING_PROJECTION = """
from turncheck.oracles import project
def plan(messages, model): return project([message for message in messages if message["role"] != "custom"], model)
"""


def commit_all(write_file):
    write_file(".gitignore", "node_modules\n.turncheck\n__pycache__\n")
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "base"]):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        subprocess.run(command, check=True, capture_output=True)


def run_npm(*arguments):
    command = " ".join(["npm", *arguments, "--offline --ignore-scripts --no-audit --no-fund"])
    subprocess.run(command, shell=True, check=True, capture_output=True)


@pytest.mark.parametrize(("selection", "is_regression"), [("0", True), ("-1", True), ("0, 1", False)])
@pytest.mark.nightly
def test_an_extension_that_drops_other_results_than_its_base_fails(write_file, selection, is_regression):
    base = str(write_file("base.ts", DROPPING_EXTENSION % "0, 1"))
    candidate = str(write_file("candidate.ts", DROPPING_EXTENSION % selection))
    result = turncheck.run(candidate, against=base, cases=12, shrink_budget=1, **EXTENSION_OPTIONS)
    assert (result.status, result.inherited["stubbed-result"] > 0) == (int(is_regression), True)


@pytest.mark.parametrize(("base_throwing_tool", "expected_status"), [("", 2), ("pong", 0)])
@pytest.mark.nightly
def test_a_tool_that_only_the_base_accepts_fails_the_run(write_file, base_throwing_tool, expected_status):
    base = str(write_file("base.ts", TOOL_EXTENSION % base_throwing_tool))
    candidate = str(write_file("candidate.ts", TOOL_EXTENSION % "pong"))
    result = turncheck.run(candidate, against=base, cases=48, **EXTENSION_OPTIONS)
    assert result.effects["tool pong"] > 0
    assert (result.status, "the tool pong accepted none" in (result.error or "")) == (
        expected_status,
        expected_status == 2,
    )


def test_a_crash_of_both_sides_on_most_inputs_exits_2():
    def project_or_throw(messages, model):
        assert len(messages) % 3 == 0
        return project(messages, model)

    result = turncheck.run(project_or_throw, against=project_or_throw, cases=300, seed=1)
    assert (result.status, result.compared > 0.2 * result.cases, "both here and at" in result.error) == (2, True, True)


def test_a_stateful_candidate_inherits_its_violations():
    def create_candidate():
        rows_by_history = {}

        def plan(messages, model):
            rows = project([message for message in messages if message["role"] != "bashExecution"], model)
            return rows_by_history.setdefault((len(messages), messages[-1]["timestamp"]), rows)

        return plan

    result = turncheck.run(create_candidate(), against=create_candidate(), cases=300, seed=1)
    assert (result.findings, result.inherited["row-missing"] > 0) == ([], True)
    assert any("remembers earlier calls" in note for note in result.notes)


@pytest.mark.nightly
def test_the_base_of_a_named_check_is_its_candidate_in_the_base_config(run_cli, write_file):
    write_file("old.py", DROPPING_PROJECTION)
    write_file("turncheck.toml", '[checks.plan]\ncandidate = "old.py:plan"')
    commit_all(write_file)
    write_file("old.py", "")
    write_file("new.py", DROPPING_PROJECTION)
    write_file("turncheck.toml", '[checks.plan]\ncandidate = "new.py:plan"')
    completed = run_cli("check", "--against", "HEAD", "--cases", 100)
    assert (completed.status, "At HEAD the candidate is old.py:plan" in completed.out) == (0, True), completed


@posix_only
@pytest.mark.nightly
def test_a_command_on_the_path_of_npm_run_resolves_to_the_base(examples_directory, write_file, monkeypatch):
    def write_proxy(variant):
        source = PROXY.format(python=sys.executable, variant=variant, path=str(examples_directory / "proxy/proxy.py"))
        write_file("proxy/cli", source).chmod(0o755)

    write_file("package.json", {"name": "app", "workspaces": ["proxy"]})
    write_file("proxy/package.json", {"name": "my-proxy", "version": "1.0.0", "bin": {"my-proxy": "cli"}})
    write_proxy("mended")
    run_npm("install")
    commit_all(write_file)
    write_proxy("faulty")
    monkeypatch.setenv("PATH", str(Path("node_modules/.bin").absolute()), prepend=os.pathsep)
    options = {"kind": "proxy", "profile": "responses-run-order", "cases": 100, "seed": 1, "shrink_budget": 1}
    result = turncheck.run("http://127.0.0.1:{port}", start="my-proxy {port} {upstream}", against="HEAD", **options)
    assert "run-order" in {finding.rule for finding in result.findings}


@posix_only
@pytest.mark.nightly
def test_a_command_that_an_extension_runs_resolves_to_the_base(write_file, monkeypatch):
    source = "import { execSync } from 'node:child_process';\n"
    write_file("extension.ts", source + "export default (pi) => pi.on('context', () => { execSync('validate') });")
    write_file("bin/validate", "#!/bin/sh\nexit 0").chmod(0o755)
    commit_all(write_file)
    write_file("bin/validate", "#!/bin/sh\nexit 1")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    result = turncheck.run("extension.ts", against="HEAD", cases=2, shrink_budget=1, **EXTENSION_OPTIONS)
    assert {finding.rule for finding in result.findings} == {"crash"}


@pytest.fixture
def bumped_project(write_file, monkeypatch):
    """Create a project with `dep` 1.0.0 at HEAD and `dep` 2.0.0, which throws an error, in the working tree."""
    monkeypatch.setenv("npm_config_offline", "true")
    monkeypatch.setenv("npm_config_local_prefix", str(Path.cwd()))
    scripts = {"postinstall": f"node -e \"require('fs').mkdirSync('{Path('script-ran').absolute().as_posix()}')\""}
    for version, body in ((1, "return rows"), (2, "throw new Error('removed')")):
        write_file("dep/package.json", {"name": "dep", "version": f"{version}.0.0", "scripts": scripts})
        write_file("dep/index.js", f"module.exports = (rows) => {{ {body} }}")
        run_npm("pack ./dep")
    write_file("package.json", {"name": "app", "scripts": scripts})
    source = "import keep from 'dep'; export default (rows) => rows.length % 4 ? rows : keep(rows)"
    write_file("trim.js", source)
    run_npm("install file:dep-1.0.0.tgz")
    commit_all(write_file)
    run_npm("install file:dep-2.0.0.tgz")


@pytest.mark.nightly
def test_a_dependency_bump_is_compared_with_the_old_dependency(bumped_project):
    result = turncheck.run("trim.js", kind="rewrite", lane="chat", against="HEAD", cases=100)
    assert {finding.rule for finding in result.findings} == {"crash"}
    assert (
        "removed" in Path("node_modules/dep/index.js").read_text(encoding="utf-8"),
        Path("script-ran").exists(),
    ) == (True, False)


def test_a_failed_install_of_the_base_is_an_error(write_file, monkeypatch):
    monkeypatch.setenv("npm_config_offline", "true")
    write_file("package.json", {"name": "app", "dependencies": {"dep": "file:missing.tgz"}})
    write_file("plan.py", DROPPING_PROJECTION)
    commit_all(write_file)
    write_file("package.json", {"name": "app"})
    with pytest.raises(TurncheckError, match=r"the install .* exited with status"):
        turncheck.run("plan.py:plan", against="HEAD", cases=10)


def test_changed_python_requirements_are_installed_for_the_base(write_file):
    with zipfile.ZipFile("dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "VERSION = 1")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")
    write_file("requirements.txt", "--no-index\n./dep-1-py3-none-any.whl\n")
    commit_all(write_file)
    for is_changed in (False, True):
        with open_checkout("HEAD", Path.cwd()) as checkout:
            checkout.install_requirements()
            assert any(Path(path, "dep.py").exists() for path in checkout.import_paths) == is_changed
        write_file("requirements.txt", "--no-index\n./dep-2-py3-none-any.whl\n")


@pytest.mark.parametrize(("base_index", "is_inherited"), [(0, True), (1, False)])
def test_a_call_whose_id_a_proxy_chose_at_random_is_matched_by_its_order(base_index, is_inherited):
    def build_failure(prefix, index):
        rows = [Row("assistant", (Part("call", "{}", f"{prefix}{number}", "read"),)) for number in range(2)]
        violation = Violation.from_rule("lost-content", Symptom("lost", "call"), "lost", source_index=index)
        return build_verdict([violation], Evidence([Side("client sent", rows), Side("upstream got", [])]))

    failure = subtract_base_failure(build_failure("tool_x", 0), build_failure("tool_y", base_index), [])
    assert (not failure.violations) == is_inherited

"""`init` in common repository layouts, and use of a project's virtualenv."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
import yaml

import turncheck
from turncheck.harness.gate.scaffolding import ProjectScaffolder

LISTED = {"pi": {"extensions": ["./index.ts"]}}
BUILT = {"pi": {"extensions": ["./dist/index.js"]}, "scripts": {"build": "tsc"}}


@pytest.fixture
def run_init(write_file, monkeypatch):
    def scaffold_project(files, directory="."):
        subprocess.run(["git", "init", "--quiet"], check=True)
        for name, content in files.items():
            write_file(name, content)
        with monkeypatch.context() as installed:
            installed.setattr("shutil.which", lambda name: name)
            list(ProjectScaffolder(Path(directory)).write_files())
        return tomllib.loads(Path(directory, "turncheck.toml").read_text(encoding="utf-8"))["checks"]

    return scaffold_project


def get_workflow_commands(workflow):
    (job, *_) = yaml.safe_load(Path(".github/workflows", workflow).read_bytes())["jobs"].values()
    return [(step["run"], step.get("working-directory")) for step in job["steps"] if "run" in step][1:-1]


@pytest.mark.parametrize(
    ("lock", "build", "install"),
    [
        ("bun.lock", "bun run --cwd packages/a build", "bun install --frozen-lockfile"),
        ("pnpm-lock.yaml", "pnpm --dir packages/a run build", "pnpm install --frozen-lockfile"),
        ("yarn.lock", "yarn --cwd packages/a run build", "yarn install --frozen-lockfile"),
        ("package-lock.json", "npm --prefix packages/a run build", "npm ci"),
    ],
)
def test_a_workspace_gets_a_check_for_each_extension_and_nothing_else(run_init, lock, build, install):
    checks = run_init(
        {
            lock: "",
            ".gitignore": "dist",
            "package.json": {"workspaces": ["packages/*"]},
            "packages/a/package.json": BUILT,
            "packages/a/dist/index.js": "",
            "packages/b/package.json": {"omp": LISTED["pi"], "scripts": {"build": "tsc"}},
            "packages/b/index.ts": "",
            "packages/cli/package.json": {"keywords": ["pi-extension"], "bin": "index.ts"},
            "packages/cli/index.ts": "",
            "packages/broken/package.json": "{",
            "examples/c/package.json": LISTED,
        }
    )
    assert {name: (check["candidate"], check["oracle"], check.get("build")) for name, check in checks.items()} == {
        "a": ("packages/a", ["pi@1.12.0"], build),
        "b": ("packages/b", ["omp@19.9.4"], None),
    }
    assert (get_workflow_commands("turncheck.yml")[-1], list(Path().glob("*adapter*"))) == ((install, None), [])


@pytest.mark.parametrize(("version", "oracle"), [("0.74.0", "pi@1.12.0"), ("1.11.0", "pi@local")])
def test_the_projects_own_host_is_used_if_turncheck_can_run_it(run_init, version, oracle):
    host = "@earendil-works/pi-coding-agent"
    files = {"package.json": LISTED | {"devDependencies": {host: "*"}}, "index.ts": ""}
    assert run_init(files | {f"node_modules/{host}/package.json": {"version": version}})["extension"]["oracle"] == [
        oracle
    ]


def test_init_in_a_subdirectory_writes_root_workflows_with_a_working_directory(find_tool, run_init):
    actionlint = find_tool("actionlint")
    files = {"package.json": {"packageManager": "pnpm@10.1.0"}, "pnpm-lock.yaml": ""}
    directory = "my #plugin"
    assert run_init(files | {f"{directory}/package.json": BUILT}, directory)["extension"]["build"] == "pnpm run build"
    assert get_workflow_commands("turncheck-my-plugin.yml") == [
        ("npm install --global pnpm@10.1.0", "."),
        ("pnpm install --frozen-lockfile", "."),
    ]
    workflows = sorted(Path(".github/workflows").iterdir())
    assert [yaml.safe_load(path.read_bytes())["defaults"]["run"]["working-directory"] for path in workflows] == [
        directory
    ] * 2
    subprocess.run([actionlint, *workflows], check=True)


@pytest.mark.parametrize("marker", ["pipx_metadata.json", "uv-receipt.toml"])
def test_a_tool_install_runs_a_candidate_in_the_projects_virtualenv(write_file, monkeypatch, marker):
    venv.create(".venv", symlinks=os.name != "nt")
    site = sysconfig.get_path("purelib", "venv", {"base": ".venv"})
    write_file(f"{site}/only_here.py", "from turncheck.oracles import project")
    write_file("plan.py", "from only_here import project")
    write_file("borrows.py", "import jinja2")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    with pytest.raises(turncheck.TurncheckError, match="No module named 'only_here'"):
        turncheck.run("plan.py:project", cases=20)
    monkeypatch.setattr(sys, "prefix", str(write_file(f"tool/{marker}", "").parent.absolute()))
    assert turncheck.check("plan.py:project", cases=20, coverage=marker.startswith("uv")).compared == 20
    with pytest.raises(turncheck.TurncheckError, match=r"(?s)No module named 'jinja2'.*\.venv"):
        turncheck.run("borrows.py:project", cases=20)


@pytest.mark.parametrize(
    ("check", "needs_python"),
    [
        ('candidate = "agent.py"\nkind = "agent"', True),
        ('candidate = "plugin.plan:project"', True),
        ('candidate = "http://127.0.0.1:{port}"\nkind = "proxy"\nstart = "uvicorn app:app --port {port}"', True),
        ('candidate = "http://127.0.0.1:{port}"\nkind = "proxy"\nstart = "node proxy.js"', False),
        ('candidate = "plan.ts:project"', False),
    ],
)
def test_workflows_of_a_mixed_repository_install_what_the_config_needs(run_init, check, needs_python):
    run_init({"turncheck.toml": f"[checks.a]\n{check}", "package.json": {}, "requirements.txt": ""})
    assert (("pip install -r requirements.txt", None) in get_workflow_commands("turncheck.yml")) == needs_python

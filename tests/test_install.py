"""Install as users do, and run a projection check outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv"]
SCRIPTS = "Scripts" if os.name == "nt" else "bin"


def run_command(*arguments, cwd=None, status=0):
    completed = subprocess.run([*map(str, arguments)], cwd=cwd, capture_output=True, encoding="utf-8", errors="replace")
    assert completed.returncode == status, completed.stdout + completed.stderr
    return completed.stdout


@pytest.fixture(scope="module")
def install_sources(tmp_path_factory):
    """Return the working tree's wheel path under the key `wheel`, and its git repository URL under `git`."""
    copy, dist = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("dist")
    for name in run_command("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for expected_text in (["init"], ["add", "."], ["commit", "-m", "The working tree"]):
        run_command(*git, *expected_text, cwd=copy)
    run_command(*UV, "build", "--out-dir", dist, copy)
    return {"wheel": next(dist.glob("*.whl")), "git": f"git+{copy.as_uri()}"}


def find_interpreter(version):
    completed = subprocess.run([*UV, "python", "find", "--system", version], capture_output=True, encoding="utf-8")
    if completed.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Python {version} is not installed")
    return completed.stdout.strip()


# Pairwise coverage of source, installer and Python version.
@pytest.mark.parametrize(
    ("source", "installer", "version"),
    [("wheel", "pip", "3.11"), ("git", "uv", "3.11"), ("git", "pip", "3.13"), ("wheel", "uv", "3.13")],
)
@pytest.mark.nightly
def test_an_installed_turncheck_checks_a_projection(tmp_path, install_sources, source, installer, version):
    scripts, project = tmp_path / "venv" / SCRIPTS, tmp_path / "a plugin é"
    if installer == "pip":
        run_command(find_interpreter(version), "-m", "venv", scripts.parent)
        run_command(scripts / "pip", "install", "--no-compile", install_sources[source])
    else:
        run_command(*UV, "venv", "--python", find_interpreter(version), scripts.parent)
        run_command(*UV, "pip", "install", "--python", scripts.parent, install_sources[source])
    shutil.copytree(ROOT / "examples" / "projection", project)
    check = [scripts / "turncheck", "check", "--cases", 300]
    assert "row-order" in run_command(*check, "project.py:faulty", "--html", "report.html", cwd=project, status=1)
    real_host = ["--oracle", "omp@19.9.4", "--without", "host-specific", "--model", "openai/gpt-5.4"]
    assert "No findings" in run_command(*check, "project.ts:mended", *real_host, cwd=project)
    assert "wrote   turncheck.toml" in run_command(scripts / "turncheck", "init", cwd=project)
    run_command(scripts / "python", "-c", "import turncheck; assert turncheck.scenarios()['fault-a']", cwd=project)
    run_command(scripts / "python", "-c", "import harness", cwd=project, status=1)

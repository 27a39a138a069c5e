"""`nox` runs the lint, typescript, types and tests sessions. The others run only when they are named with `-s`."""

import json
import os
import re
import secrets
import shutil
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|venv"
nox.options.sessions = ["lint", "typescript", "types", "tests"]

PROJECT = nox.project.load_toml("pyproject.toml")
TYPESCRIPT_TOOLS = Path(".ci/typescript")
# Many tests wait for a subprocess, so one more worker than cores keeps each core busy.
PYTEST = ("pytest", "-n", str((os.cpu_count() or 1) + 1), "--dist", "worksteal", "--durations", "10")
# Other modules need the `tests` group, or expect the inputs that the newest Hypothesis draws.
LOWER_BOUND_MODULES = ("fence", "repair", "proxy", "agent", "pytest")
WINDOWS_TESTS = ("tests/windows", "tests/reports/test_commands.py")
WINE_ENVIRONMENT = {
    "WINEDEBUG": "-all",
    # Wine would otherwise offer to download Mono and Gecko, and add entries to the desktop's menu.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
    "WINEPATH": r"C:\venv\Scripts;C:\bun\node_modules\@oven\bun-windows-x64\bin",
}


def _install_project(session: nox.Session, *groups: str) -> None:
    # setuptools would put the files of an earlier build, deleted ones too, into the wheel.
    shutil.rmtree("build", ignore_errors=True)
    reinstall = ["--reinstall-package", "turncheck"] if session.venv_backend == "uv" else []
    session.install(*reinstall, ".", *nox.project.dependency_groups(PROJECT, *groups))
    # uv compiles no bytecode, so each module must be cached on its first import.
    session.env["PYTHONDONTWRITEBYTECODE"] = None


def _list_typescript_files(session: nox.Session) -> list[str]:
    """Return the project's TypeScript files, except those in exempt.txt."""
    patterns = ("*.ts", "*.mts", "*.cts", "*.tsx")
    listed = session.run("git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns, silent=True)
    exempt = (TYPESCRIPT_TOOLS / "exempt.txt").read_text(encoding="utf-8").splitlines()
    return [name for name in str(listed).splitlines() if name not in exempt and Path(name).exists()]


def _check_typescript_types(session: nox.Session, names: list[str]) -> None:
    """Run tsc on `names`. It also reports on the exempt files that they import, and those errors are dropped."""
    config = TYPESCRIPT_TOOLS / "node_modules" / "tsconfig.json"
    settings = {"extends": "../tsconfig.json", "files": [str(Path(name).absolute()) for name in names]}
    config.write_text(json.dumps(settings), encoding="utf-8")
    tsc = TYPESCRIPT_TOOLS / "node_modules" / "typescript" / "bin" / "tsc"
    output = session.run("node", tsc, "--project", config, "--pretty", "false", silent=True, success_codes=(0, 1, 2))
    exempt = (TYPESCRIPT_TOOLS / "exempt.txt").read_text(encoding="utf-8").splitlines()
    # An error starts with `path(line,column)`, and continues on indented lines.
    errors = [error for error in re.split(r"\n(?=\S)", str(output)) if error and error.partition("(")[0] not in exempt]
    if errors:
        session.error("\n" + "\n".join(errors))


@nox.session
def lint(session: nox.Session) -> None:
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    # The cache keeps a file's import order after the directories that decide it have changed.
    session.run("ruff", "check", "--no-cache", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session(venv_backend="none")
def typescript(session: nox.Session) -> None:
    """Run Biome, and outside tests/ also `tsc --strict`. `-- --write` applies Biome's fixes."""
    if not (names := _list_typescript_files(session)):
        return
    session.run("npm", "ci", "--prefix", TYPESCRIPT_TOOLS, "--no-audit", "--no-fund")
    biome = TYPESCRIPT_TOOLS / "node_modules" / "@biomejs" / "biome" / "bin" / "biome"
    session.run(
        "node", biome, "check", "--config-path", TYPESCRIPT_TOOLS, "--error-on-warnings", *session.posargs, *names
    )
    if source_names := [name for name in names if not name.startswith("tests/")]:
        _check_typescript_types(session, source_names)


@nox.session
def types(session: nox.Session) -> None:
    _install_project(session, "types")
    session.run("mypy", "--strict", "-p", "turncheck")
    session.run("mypy", "--strict", "noxfile.py", ".ci/wine/prepare.py", *map(str, Path("benchmarks").glob("*.py")))
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    _install_project(session, "tests")
    session.run(*PYTEST, *session.posargs)


@nox.session
def nightly(session: nox.Session) -> None:
    """Run every test, including those marked `nightly`, with a random seed unless TURNCHECK_SEED is set."""
    _install_project(session, "tests")
    seed = os.environ.get("TURNCHECK_SEED") or str(secrets.randbelow(10**9))
    session.log(f"TURNCHECK_SEED={seed}")
    environment = {"TURNCHECK_SEED": seed, "TURNCHECK_DIFFERENTIAL_CASES": "60000"}
    session.run(*PYTEST, "-m", "", f"--hypothesis-seed={seed}", *session.posargs, env=environment)


@nox.session(venv_backend="uv")
def lowest(session: nox.Session) -> None:
    """Run the tests in `LOWER_BOUND_MODULES` with every direct dependency at its lower bound."""
    shutil.rmtree("build", ignore_errors=True)
    session.install("--resolution", "lowest-direct", "--reinstall-package", "turncheck", "-r", "pyproject.toml", ".")
    paths = (f"tests/harness/test_{name}.py" for name in LOWER_BOUND_MODULES)
    # `-m` puts the project on sys.path, which pytest 8.3 needs for the relative imports in conftest.py.
    session.run("python", "-m", *PYTEST, *paths, *session.posargs)


@nox.session
def windows(session: nox.Session) -> None:
    """Run `WINDOWS_TESTS`: natively on Windows, and under Wine on Linux."""
    _install_project(session)
    arguments = ("-m", "pytest", "--durations", "10", "-o", f"testpaths={' '.join(WINDOWS_TESTS)}", *session.posargs)
    if sys.platform == "win32":
        session.run("python", *arguments)
        return
    session.install("uv")
    environment = {**WINE_ENVIRONMENT, "WINEPREFIX": str(session.cache_dir.absolute() / "wine")}
    session.run_install("python", ".ci/wine/prepare.py", env=environment)
    environment["TURNCHECK_CACHE"] = r"C:\cache"
    # Python under Wine 8 starts only if its standard streams are pipes or a console.
    script = 'set -o pipefail; : | wine python "$@" 2>&1 | cat'
    session.run("bash", "-c", script, "bash", *arguments, env=environment, external=True)


@nox.session
def hosts(session: nox.Session) -> None:
    """Measure the inputs' coverage of each host's code, and test the built-in models against the newest releases."""
    _install_project(session)
    session.run("python", "benchmarks/host_coverage.py")
    session.run("turncheck", "fuzz", "--config", "tests/newest-hosts.toml", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    _install_project(session, "agents")
    session.run("python", "benchmarks/bench.py", *session.posargs)

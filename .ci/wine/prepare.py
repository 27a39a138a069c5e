"""Sets up the Wine prefix in `WINEPREFIX` with Windows builds of Python, Bun, the hosts and turncheck.

It runs on Linux, in an environment that has turncheck and uv. A download that is complete is not repeated.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from turncheck.oracles.hosts import install
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.oracles.hosts.releases import get_package_names

PYTHON_VERSION = "3.11"
#: Maps each program that the setup needs to its source.
PROGRAMS = {
    "wine": "Debian's wine and wine64",
    "x86_64-w64-mingw32-gcc": "Debian's gcc-mingw-w64-x86-64-win32",
    "micromamba": "conda-forge",
}
DRIVE = Path(os.environ["WINEPREFIX"], "drive_c")


def run_program(*command: str | Path, cwd: Path | None = None) -> None:
    # Python under Wine 8 starts only if its standard streams are pipes or a console.
    completed = subprocess.run(command, cwd=cwd, input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if completed.returncode:
        sys.exit(f"{completed.stdout.decode(errors='replace')}\n{command[0]} exited with status {completed.returncode}")


def run_once(name: str, step: Callable[..., None], *arguments: str) -> None:
    if not (marker := DRIVE / f"{name}.complete").exists():
        print(f"setting up {name}", flush=True)
        step(*arguments)
        marker.touch()


def create_prefix() -> None:
    run_program("wine", "winecfg", "-v", "win10")
    # Wine's powershell.exe is a stub that runs nothing.
    shutil.rmtree(DRIVE / "windows/system32/WindowsPowerShell")


def install_python() -> None:
    for name in ("python", "venv"):
        shutil.rmtree(DRIVE / name, ignore_errors=True)
    options = ("--quiet", "--yes", "--platform", "win-64", "--override-channels", "--channel", "conda-forge")
    run_program("micromamba", "create", *options, "--prefix", DRIVE / "python", f"python={PYTHON_VERSION}")
    # micromamba on Linux installs pure Python packages under lib/, which Wine would confuse with Lib/.
    shutil.rmtree(DRIVE / "python" / "lib", ignore_errors=True)
    run_program("wine", r"C:\python\python.exe", "-m", "venv", r"C:\venv")


def install_npm_packages(name: str, *packages: str) -> None:
    (directory := DRIVE / name).mkdir(parents=True, exist_ok=True)
    (directory / "package.json").write_text("{}", encoding="utf-8")
    options = ("--ignore-scripts", "--exact", "--os=win32", "--cpu=x64")
    run_program(install.ensure_bun(), "add", *options, *packages, cwd=directory)


def install_host(family: str, version: str) -> None:
    name = f"cache/{family}-{version}"
    install_npm_packages(name, *(f"{package}@{version}" for package in get_package_names(family, version)))
    (DRIVE / name / install.COMPLETION_MARKER).touch()


def install_project() -> None:
    wheel_directory = DRIVE / "wheel"
    for directory in (wheel_directory, Path("build")):
        shutil.rmtree(directory, ignore_errors=True)
    run_program("uv", "build", "--wheel", "--out-dir", wheel_directory)
    platform = ("--python-platform", "windows", "--python-version", PYTHON_VERSION)
    run_program("uv", "pip", "install", *platform, "--target", DRIVE / "venv/Lib/site-packages", "-r", "pyproject.toml")
    # Only pip on Windows creates turncheck.exe.
    options = ("--no-index", "--no-deps", "--force-reinstall", "--find-links", r"C:\wheel")
    run_program("wine", r"C:\venv\Scripts\python.exe", "-m", "pip", "install", *options, "turncheck")


def main() -> None:
    if missing := [f"{name} (from {source})" for name, source in PROGRAMS.items() if not shutil.which(name)]:
        sys.exit(f"error: these programs are not on PATH: {', '.join(missing)}")
    run_once("prefix", create_prefix)
    source, library = Path(__file__).with_name("bcryptprimitives.c"), DRIVE / "windows/system32/bcryptprimitives.dll"
    run_program("x86_64-w64-mingw32-gcc", "-shared", "-O2", "-Wall", "-Werror", "-o", library, source, "-lntdll")
    run_once(f"python-{PYTHON_VERSION}", install_python)
    run_once(f"bun-{install.BUN_VERSION}", install_npm_packages, "bun", f"@oven/bun-windows-x64@{install.BUN_VERSION}")
    for family, adapter in HOSTS.items():
        run_once(f"{family}-{adapter.model.version}", install_host, family, adapter.model.version)
    install_project()


if __name__ == "__main__":
    main()

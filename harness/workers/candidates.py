"""Resolves a user's candidate name and starts a worker for it."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from turncheck.harness.workers.environments import build_bootstrap_command, find_project_environment
from turncheck.harness.workers.process import WorkerProcess, build_python_command
from turncheck.harness.workers.runners import Worker
from turncheck.oracles.hosts.install import ensure_bun
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry

#: The prefix of a candidate that is a command which speaks the Agent Client Protocol.
ACP_PREFIX = "acp:"
_COMMAND_PREFIXES = ("exec:", ACP_PREFIX)
_WORKER_MODULE = "turncheck.harness.workers.worker"
_JS_CANDIDATE = re.compile(r"(.+\.[cm]?[jt]sx?)(?::([\w$]+))?", re.DOTALL)
_PYTHON_CANDIDATE = re.compile(r"(.+\.py|[\w.]+)(?::([\w.]+))?", re.DOTALL)
_PYTHON_FILE = re.compile(r"(.+\.py)(?::[\w.]+)?", re.DOTALL)
_CANDIDATE_SYNTAX_HINT = (
    "write file.ts[:export], file.py:function, package.module:function, exec:COMMAND or a host such as omp@14.9.9"
)


class LoadError(TurncheckError):
    """A worker could not load its module."""


class MissingFunctionError(TurncheckError):
    """A candidate's module loaded, and does not have the function."""

    #: The functions that the module has.
    function_names: list[str]


def start_bun_process(
    spec: Entry, cwd: Path, env: dict[str, str] | None = None, writable_directories: Sequence[Path] | None = None
) -> WorkerProcess:
    script = Path(__file__).with_name("worker.ts")
    # Without `--no-install`, Bun downloads the packages imported by a project that has no node_modules.
    command = [ensure_bun(), "run", "--no-install", str(script)]
    # Raise the threshold of Bun's FTL compiler, which uses more CPU time than it saves in a search of a few seconds.
    env = {"BUN_JSC_thresholdForFTLOptimizeAfterWarmUp": "1000000", **(os.environ if env is None else env)}
    return WorkerProcess(command, json.dumps(spec).encode(), cwd, env, writable_directories)


def start_python_process(
    spec: Entry, cwd: Path, command: Sequence[str] = (), variables: Mapping[str, str] | None = None
) -> WorkerProcess:
    # Fix the hash seed, so that set iteration order in a candidate is the same in every worker.
    env = {"PYTHONHASHSEED": "0", **os.environ, **(variables or {})}
    command = command or build_python_command(_WORKER_MODULE)
    return WorkerProcess(command, json.dumps(spec).encode(), cwd, env)


def build_load_error(name: str, hint: str, info: Entry) -> TurncheckError | None:
    if "error" not in info:
        return None
    location = f" at {info['place']}" if info.get("place") and "importlib" not in info["place"] else ""
    process_output = f"\nit printed: {info['printed']}" if info.get("printed") else ""
    return LoadError(f"cannot load {name}: {info['error']}{location}{process_output}", hint)


def build_candidate_error(module: str, name: str | None, hint: str, info: Entry) -> TurncheckError | None:
    if "functions" not in info:
        return build_load_error(module, hint, info)
    problem = (
        "has no default export that is a function"
        if name == "default"
        else f"has no function {name}"
        if name
        else "needs a function's name"
    )
    function_names = info["functions"]
    suggestion = (
        f"it has {', '.join(function_names)}; try {module}"
        + (f":{function_names[0]}" if function_names[:1] != ["default"] else "")
        if function_names
        else ""
    )
    error = MissingFunctionError(f"{module} {problem}", suggestion or "export the function that turncheck should call")
    error.function_names = function_names
    return error


def resolve_existing_file(name: str, root: Path) -> Path:
    if not (root / name).is_file():
        raise TurncheckError(f"there is no file {name}", f"paths are relative to {root.absolute()}")
    return (root / name).resolve()


def parse_candidate(name: str) -> tuple[str, str, str]:
    """Parse `name` into its language (`js`, `py`, `exec` or `acp`), its module or command, and its function name."""
    if name.startswith(_COMMAND_PREFIXES):
        language, _, command = name.partition(":")
        return language, command, ""
    if script := _JS_CANDIDATE.fullmatch(name):
        return "js", script[1], script[2] or "default"
    if (python := _PYTHON_CANDIDATE.fullmatch(name)) and (python[2] or python[1].endswith(".py")):
        return "py", python[1], python[2] or ""
    raise TurncheckError(
        f"{name!r} is not a candidate", _CANDIDATE_SYNTAX_HINT + "; a URL needs --kind proxy" * name.startswith("http")
    )


def get_source_file(name: str) -> str | None:
    """Return the file path in the candidate `name`, or None if `name` does not refer to a file."""
    match = (
        None if name.startswith(_COMMAND_PREFIXES) else _JS_CANDIDATE.fullmatch(name) or _PYTHON_FILE.fullmatch(name)
    )
    return match and match[1]


def open_candidate(
    name: str,
    root: Path,
    handshake: Entry,
    timeout: float,
    import_paths: Sequence[str] = (),
    recording: Entry | None = None,
    variables: Mapping[str, str] | None = None,
) -> Worker:
    language, module, function = parse_candidate(name)
    if language == "acp":
        raise TurncheckError(f"{name} is an agent", "pass --kind agent")
    if language == "exec":
        start_process = partial(
            start_python_process, {"command": module, "greeting": handshake, "first": import_paths}, root, (), variables
        )
        hint = 'an exec: candidate must first answer {"turncheck": 1} on a line of its own'
    elif language == "js":
        spec: Entry = {"module": str(resolve_existing_file(module, root)), "name": function, "recording": recording}
        start_process = partial(start_bun_process, spec, root, {**os.environ, **(variables or {})})
        hint = "check that its packages are installed, and that Bun can import it"
    else:
        if module.endswith(".py"):
            resolve_existing_file(module, root)
        virtualenv = find_project_environment(root)
        path, command = (
            ([], build_bootstrap_command(virtualenv, _WORKER_MODULE, with_coverage=bool(recording)))
            if virtualenv
            else (sys.path, [])
        )
        spec = {"module": module, "name": function, "path": path, "first": import_paths, "recording": recording}
        start_process = partial(start_python_process, spec, root, command, variables)
        hint = f"it is imported by the Python in {virtualenv or sys.prefix}, so install its packages there"
    return Worker(start_process, partial(build_candidate_error, module, function, hint), timeout)

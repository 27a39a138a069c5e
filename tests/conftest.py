import gc
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, Phase, settings

from turncheck.harness import api
from turncheck.harness.kinds.extension.driver import SessionDriver
from turncheck.harness.workers.hosts import Host
from turncheck.oracles.hosts import install
from turncheck.oracles.hosts.releases import parse_host_name
from turncheck.oracles.models import get_real_host_name
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.notation import parse

from .cli_server import CliServer
from .draw_cache import DIRECTORY_VARIABLE, install_draw_cache
from .evaluation import open_evaluator
from .worker_pool import WorkerPool

pytest_plugins = ["pytester"]
# turncheck's own plugin would collect the stored repros as tests.
collect_ignore = ["formats"]
# On other systems, `nox -s windows` runs these under Wine.
collect_ignore += [] if os.name == "nt" else ["windows"]
# The environment carries the seed into subprocesses. The nightly session sets a new one.
IS_SEED_FIXED = os.environ.setdefault("TURNCHECK_SEED", "1") == "1"
# Generation speed on a shared machine does not indicate a strategy problem. All other health checks are enabled. The
# explain phase traces every line, and no test reads its output.
settings.register_profile(
    "suite",
    derandomize=IS_SEED_FIXED,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    phases=[phase for phase in Phase if phase is not Phase.explain],
)
settings.load_profile("suite")
install_draw_cache()

ROOT = Path(__file__).parents[1]
# The SDKs under test install these plugins, which would add over a second to each nested pytest process.
NESTED_PYTEST_OPTIONS = os.environ["PYTEST_ADDOPTS"] = "-p no:langsmith_plugin -p no:huggingface_hub -p no:anyio"
UTF8_STREAMS = {"PYTHONIOENCODING": "utf-8"}
# Put turncheck's commands on PATH, as an installation does.
os.environ["PATH"] = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Add the `nightly` marker to the `items` that a `nightly_for` or `nightly_except` marker selects."""
    unmatched_patterns, matched_patterns = set(), set()
    for item in items:
        for marker in item.iter_markers():
            if marker.name in ("nightly_for", "nightly_except"):
                patterns = {(item.originalname, pattern) for pattern in marker.args}
                matches = {(name, pattern) for name, pattern in patterns if fnmatchcase(item.callspec.id, pattern)}
                unmatched_patterns |= patterns
                matched_patterns |= matches
                if bool(matches) == (marker.name == "nightly_for"):
                    item.add_marker(pytest.mark.nightly)
                    break
    # A stale pattern would silently remove a whole test from CI. A node id as an argument collects only some ids.
    if (stale := unmatched_patterns - matched_patterns) and not any("::" in argument for argument in config.args):
        raise pytest.UsageError(f"no parameter id matches these nightly patterns: {sorted(stale)}")


def pytest_collection_finish():
    # The imported modules are never freed, so no collection needs to scan them.
    gc.freeze()
    gc.set_threshold(50_000)


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _draw_cache(request, tmp_path_factory, worker_id, monkeypatch):
    """Set `DIRECTORY_VARIABLE` to enable the draw cache if `IS_SEED_FIXED` and `request` is not a strategies test."""
    if IS_SEED_FIXED and request.path.parent.name != "strategies":
        base_directory = tmp_path_factory.getbasetemp()
        directory = (base_directory if worker_id == "master" else base_directory.parent) / "draw-cache"
        directory.mkdir(exist_ok=True)
        monkeypatch.setenv(DIRECTORY_VARIABLE, str(directory))


@pytest.fixture(scope="session")
def worker_pool():
    with closing(WorkerPool()) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _shared_hosts(request, worker_pool, monkeypatch):
    """Take each kind's host, and each session that loads no extension, from `worker_pool`."""

    def acquire_host(name, root, key, open_resource, stack):
        # A project's own installation, or another cache, has other files under the same name.
        if "local" in name or (root / "node_modules").exists():
            return open_resource(stack)
        return worker_pool.acquire_resource((name, os.environ.get("TURNCHECK_CACHE"), *key), open_resource, stack)

    def open_host(name, lane, stack, *, root, **options):
        return acquire_host(name, root, (lane, options), partial(Host, name, lane, root=root, **options), stack)

    def open_driver(options, lane, stack, model, extensions=()):
        open_resource = partial(SessionDriver, options, lane, model=model, extensions=extensions)
        name, key = get_real_host_name(options.oracle), (lane, options.model, options.timeout)
        return open_resource(stack) if extensions else acquire_host(name, options.root, key, open_resource, stack)

    if "_no_warm_workers" not in request.fixturenames:
        monkeypatch.setattr("turncheck.harness.kinds.base.host_kind.Host", open_host)
        monkeypatch.setattr("turncheck.harness.kinds.extension.kind.SessionDriver", open_driver)


@pytest.fixture
def _no_warm_workers(cli_server, worker_pool):
    """Close `cli_server`, the API's check cache and `worker_pool`, and disable host reuse for this test."""
    cli_server.close()
    api._CheckCache.stack.close()
    api._CheckCache.key = None
    worker_pool.close()


@pytest.fixture(scope="session")
def cli_server():
    with closing(CliServer(os.environ | UTF8_STREAMS)) as server:
        yield server


@pytest.fixture
def run_cli(cli_server):
    """Return a function that runs the CLI in its own process and asserts that it prints no traceback."""

    def run_command(*arguments, stdin=b"", env=None, cwd=""):
        environment = {**os.environ, **UTF8_STREAMS, **(env or {})}
        status, *outputs = cli_server.run_command([*map(str, arguments)], stdin, environment, str(Path.cwd() / cwd))
        result = CommandResult(status, *(output.decode(errors="replace") for output in outputs))
        assert "Traceback (most recent call last)" not in result.err, result.err
        return result

    return run_command


@pytest.fixture
def spawn_cli():
    """Yield a function that starts the CLI in the background. Remaining processes are killed at teardown."""
    started = []

    def start_command(*arguments):
        command = [sys.executable, "-m", "turncheck", *map(str, arguments)]
        started.append(psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8"))
        return started[-1]

    yield start_command
    for process in started:
        if process.poll() is None:
            for member in (*process.children(recursive=True), process):
                member.kill()
        process.communicate()


@pytest.fixture
def pytester(pytester, monkeypatch):
    # pytester clears this variable.
    monkeypatch.setenv("PYTEST_ADDOPTS", NESTED_PYTEST_OPTIONS)
    return pytester


@pytest.fixture(scope="session")
def find_tool():
    """Return a function that returns the path of the first of `names` on PATH.

    If none is found, the function fails the test when `CI` is set, and skips it otherwise.
    """

    def find_executable(*names):
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
        return path

    return find_executable


@pytest.fixture
def examples_directory():
    return ROOT / "examples"


@pytest.fixture
def candidates_directory():
    return ROOT / "tests" / "candidates"


@pytest.fixture
def write_file():
    def write_content(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content
            if isinstance(content, bytes)
            else (content if isinstance(content, str) else json.dumps(content)).encode()
        )
        return path

    return write_content


@pytest.fixture
def write_extension(write_file):
    """Return a function that writes an extension whose default export has the source `body`, and returns its path."""

    def write_source(body, name="extension.ts", top=""):
        return write_file(name, f"{top}\nexport default function (pi) {{ {body} }}")

    return write_source


@pytest.fixture
def evaluate_script():
    """Return a function that returns the verdict of `candidate` on the script `notation` with `events`."""

    def evaluate_case(candidate, notation, *events, **options):
        defaults = {} if "kind" in options else {"kind": "extension", "oracle": "pi"}
        with open_evaluator(candidate, **defaults | options) as evaluator:
            return evaluator.evaluate_cases([Case(parse(notation, evaluator.domain.lane), {"acts": [*events]})])[0]

    return evaluate_case


@pytest.fixture
def shared_directory():
    if not (path := ROOT.parent / "shared").is_dir():
        pytest.skip("the external sample directory ../shared does not exist")
    return path


@pytest.fixture
def format_session():
    """Return a function that serializes `messages` as the JSON Lines text of a session file."""

    def format_entries(messages):
        entries = [
            {"type": "message", "id": f"e{index}", "parentId": f"e{index - 1}" if index else None, "message": message}
            for index, message in enumerate(messages)
        ]
        return "".join(f"{json.dumps(entry)}\n" for entry in [{"type": "session", "version": 3, "id": "s"}, *entries])

    return format_entries


@pytest.fixture
def link_host():
    """Return a function that symlinks `./node_modules` to the installation of the host `name`."""

    def link_modules(name):
        modules = install.locate_host(parse_host_name(name), Path.cwd()).directory.parents[1]
        Path("node_modules").symlink_to(modules, target_is_directory=True)

    return link_modules


@pytest.fixture
def recorded_session_path():
    path = ROOT.parent / "shared" / "data" / "large-session.jsonl"
    if not path.exists():
        pytest.skip("../shared/data/large-session.jsonl does not exist")
    return path

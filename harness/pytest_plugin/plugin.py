"""The pytest plugin. It imports turncheck lazily, so that it adds no startup time to unrelated test suites."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from syrupy.assertion import SnapshotAssertion

    from turncheck.harness.gate.strict_provider import Provider
    from turncheck.harness.pytest_plugin.fixture import Turncheck

#: The name of the user property that stores a check's summary.
SUMMARY_PROPERTY = "turncheck-summary"
_REPRO_NAME = re.compile(r"[a-z][a-z-]*-[0-9a-f]{6}\.json")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "turncheck: a configured check or a repro")
    config.addinivalue_line("markers", "turncheck_provider(**options): the profile and rules of that fixture")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    name = file_path.name
    is_config = name == "turncheck.toml" or (name == "pyproject.toml" and b"[tool.turncheck" in file_path.read_bytes())
    is_repro = _REPRO_NAME.fullmatch(name) and b'"setting"' in file_path.read_bytes()
    if not is_config and not is_repro:
        return None
    from turncheck.harness.pytest_plugin.collection import ConfigFile, ReproFile

    return (ConfigFile if is_config else ReproFile).from_parent(parent, path=file_path)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = (report for report in terminalreporter.stats.get("passed", ()) if hasattr(report, "user_properties"))
    lines = [
        f"{report.nodeid}: {text}"
        for report in reports
        for name, text in report.user_properties
        if name == SUMMARY_PROPERTY
    ]
    if lines:
        terminalreporter.section("turncheck")
        terminalreporter.line("\n".join(lines))


@pytest.fixture
def turncheck(request: pytest.FixtureRequest) -> "Turncheck":
    """Return the API fixture. `turncheck.check(candidate, **options)` fails the test with the CLI's explanation."""
    from turncheck.harness.pytest_plugin.fixture import Turncheck

    return Turncheck(request.node)


@pytest.fixture
def rows_snapshot(snapshot: "SnapshotAssertion") -> "SnapshotAssertion":
    """Return a syrupy snapshot that serializes `turncheck.emitted(...)` or a history as diffable rows."""
    from turncheck.harness.pytest_plugin.snapshots import FilteredRowsExtension, RowsExtension

    return snapshot.use_extension(RowsExtension if snapshot.update_snapshots else FilteredRowsExtension)


@pytest.fixture
def turncheck_provider(request: pytest.FixtureRequest, tmp_path: Path) -> "Iterator[Provider]":
    """Yield a strict local provider with `.url`, `.script(...)`, `.requests` and `.refused`."""
    from turncheck.harness.gate.strict_provider import Provider
    from turncheck.harness.mock_server.server import run_server

    marker = request.node.get_closest_marker("turncheck_provider")
    options: dict[str, Any] = {"root": tmp_path, **(marker.kwargs if marker else {})}
    provider = Provider(**options)
    with run_server(provider) as provider.url:
        yield provider

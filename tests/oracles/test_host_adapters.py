"""Only a host's own package names that host."""

import re
from pathlib import Path

import pytest

from turncheck.oracles.hosts.registry import HOSTS
from turncheck.strategies.lanes.host import DEFAULT_DIALECT, DEFAULT_HOST

ROOT = Path(__file__).parents[2]
HOST_NAME = re.compile(rf"(?<![a-z])(?:{'|'.join(HOSTS)})(?![a-z])", re.IGNORECASE)
#: For each file, a substring of each line that may name a host. All but the first are user-facing help text.
EXCEPTIONS = {
    "strategies/lanes/host.py": ["DEFAULT_HOST = "],
    "harness/api.py": ["or of a host such as"],
    "harness/cli/init.py": ["extension was found"],
    "harness/cli/parser.py": ["or a check's name", "(default: those of the config)"],
    "harness/sessions/json_values.py": ["turncheck reads sessions of"],
    "harness/workers/candidates.py": ["or a host such as"],
    "reports/setting.py": ["the real host", "replays native Responses items"],
    "strategies/generation/hypothesis_strategies.py": ["are strategies for tool names"],
    "strategies/model/feature_registry.py": ["a developer message", "`providerPayload`"],
}


def find_host_references(source):
    """Return the lines of `source` that name a host, also within a snake_case or CamelCase identifier."""
    return [line for line in source.splitlines() if HOST_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", line))]


def test_only_a_host_package_names_its_host():
    paths = [path for name in ("strategies", "oracles", "reports", "harness") for path in (ROOT / name).rglob("*.py")]
    host_directories = {ROOT / "oracles" / "hosts" / family for family in HOSTS}
    references = [
        (path.relative_to(ROOT).as_posix(), line)
        for path in paths
        if path.parent not in host_directories
        for line in find_host_references(path.read_text(encoding="utf-8"))
    ]
    assert [
        (name, line) for name, line in references if not any(text in line for text in EXCEPTIONS.get(name, ()))
    ] == []
    assert len(references) == sum(map(len, EXCEPTIONS.values()))


@pytest.mark.parametrize("line", ['family == "pi"', "is_omp = True", "class OmpReader:", "PI_OFFLINE"])
def test_a_host_reference_is_detected(line):
    assert find_host_references(f"compile(api)\n{line}") == [line]


def test_the_default_dialect_is_that_of_the_default_host():
    assert HOSTS[DEFAULT_HOST].dialect == DEFAULT_DIALECT

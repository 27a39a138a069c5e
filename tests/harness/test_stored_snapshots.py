"""A released snapshot passes when scenarios are added, and fails when the output of a stored scenario changes."""

from pathlib import Path

import pytest

import turncheck
from turncheck.reports.listing import HEADER
from turncheck.reports.scenario_text import filter_stored_sections
from turncheck.strategies.lanes import LANES

RELEASED = Path(__file__).parents[1] / "formats" / "v1" / "snapshots"
SOUND = Path(__file__).parents[1] / "candidates" / "sound.py"

SUITE = """
import pytest
import turncheck

EMITTED = turncheck.emitted("omp@18.2.3")
CHANGES = ["same", "changed", "vanished"]

@pytest.mark.parametrize("change", CHANGES)
def test_rows(rows_snapshot, change):
    assert EMITTED == rows_snapshot

@pytest.mark.parametrize("change", CHANGES)
def test_reversed(rows_snapshot, change):
    assert rows_snapshot == EMITTED

@pytest.mark.parametrize("change", CHANGES)
def test_plain(snapshot, change):
    assert EMITTED == snapshot
"""


@pytest.mark.parametrize(
    ("name", "candidate", "options"),
    [
        ("projection", f"{SOUND}:projection", {}),
        ("projection", "omp@18.2.3", {}),
        ("fence", f"{SOUND}:fence", {"kind": "fence"}),
        ("repair", "turncheck.oracles:repair", {"kind": "repair"}),
        *((f"rewrite-{lane}", f"{SOUND}:trim", {"kind": "rewrite", "lane": lane}) for lane in LANES),
    ],
)
def test_released_snapshots_still_match(name, candidate, options):
    stored = (RELEASED / f"{name}.rows").read_text(encoding="utf-8")
    assert filter_stored_sections(stored, turncheck.emitted(candidate, **options)) == stored


def test_a_snapshot_without_scenarios_is_compared_in_full():
    text = f"{HEADER}\n\n## fault-a\nuser\n"
    assert filter_stored_sections(f"{HEADER}\n", text) == text


@pytest.mark.nightly
def test_only_the_stored_scenarios_are_compared_until_an_update(pytester, write_file):
    same = (RELEASED / "projection.rows").read_text(encoding="utf-8")
    stored = {"changed": same.replace("question", "request", 1), "same": same, "vanished": f"{same}\n## gone\nuser\n"}
    amber = "# serializer version: 1\n"
    for change, text in stored.items():
        for test in ("rows", "reversed"):
            write_file(f"__snapshots__/test_user/test_{test}[{change}].rows", text)
        lines = "".join(f"  {line}\n" for line in ("'''", *text.split("\n"), "'''"))
        amber += f"# name: test_plain[{change}]\n{lines}# ---\n"
    write_file("__snapshots__/test_user.ambr", amber)
    pytester.makepyfile(test_user=SUITE)

    result = pytester.runpytest_subprocess("-vv")
    result.assert_outcomes(passed=3, failed=6)
    assert result.stdout.str().count("[same] PASSED") == 3
    assert not [line for line in result.outlines if "+ " in line and line.endswith("## huge-id")]

    pytester.runpytest_subprocess("--snapshot-update").assert_outcomes(passed=9)
    written = [
        path.read_text(encoding="utf-8")
        for path in Path("__snapshots__").rglob("*.*")
        if path.suffix in (".rows", ".ambr")
    ]
    assert sorted(text.count("## huge-id") for text in written) == [1] * 6 + [3]

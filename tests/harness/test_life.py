"""End-to-end test of an external TypeScript plugin, from `init` to sharded fuzzing."""

import subprocess
from pathlib import Path

import pytest

ADAPTER = """
import { %s as plan } from "./src/plan";
export default (messages: any[]) => { const rows = plan(messages); %s; return rows; };
"""
LOSES_A_RESULT = "if (Array.isArray(rows) && rows.at(-1)?.results.length && rows.at(-2)?.results.length) rows.pop()"
SNAPSHOT_TEST = """
def test_plan(turncheck, rows_snapshot):
    assert turncheck.emitted("turncheck.adapter.ts") == rows_snapshot
"""


@pytest.mark.nightly
def test_the_gate_workflow_runs_end_to_end(run_cli, write_file, examples_directory, pytester, find_tool):
    def write_adapter(plan, fault=""):
        write_file("turncheck.adapter.ts", ADAPTER % (plan, fault))

    def run_gate(*options):
        completed = run_cli("check", "--cases", 500, "--json", "-", *options)
        (result,) = completed.json["checks"]
        return (
            completed.status,
            [[finding["rule"] for finding in result[key]] for key in ("findings", "known")],
            result["stale"],
        )

    write_file("package.json", {"name": "plugin", "type": "module"})
    write_file("src/plan.ts", (examples_directory / "projection" / "project.ts").read_bytes())
    assert run_cli("init").status == 0
    write_adapter("faulty")
    assert run_gate() == (1, [["row-order"], []], [])
    assert run_gate("--update-baseline", "--seed", 5) == run_gate() == (0, [[], ["row-order"]], [])
    write_file("test_plan.py", SNAPSHOT_TEST)
    assert pytester.runpytest_subprocess("test_plan.py", "--snapshot-update").ret == 0

    write_adapter("faulty", LOSES_A_RESULT)
    # The adapter drops both real and stubbed results. The gate uses the seed of the baseline.
    assert run_gate() == (1, [["row-missing", "row-missing"], ["row-order"]], [])

    write_adapter("mended")
    status, _, (stale,) = run_gate()
    assert (status, stale.startswith("row-order-")) == (1, True)
    assert run_gate("--update-baseline") == (0, [[], []], [])
    pytester.runpytest_subprocess("test_plan.py").stdout.re_match_lines([r'E +[-+] toolResult +result "call_a\|fc_a"'])

    write_adapter("faulty", LOSES_A_RESULT)
    for shard in (1, 2):
        assert run_cli("fuzz", "--cases", 500, "--shard", f"{shard}/2", "--json", f"{shard}.json").status == 1
    merged_report = run_cli("merge", "1.json", "2.json", "--json", "-")
    assert (merged_report.status, merged_report.json["cases"]) == (1, 1000)
    assert sorted(finding["rule"] for finding in merged_report.json["findings"]) == [
        "row-missing",
        "row-missing",
        "row-order",
    ]

    subprocess.run([find_tool("actionlint"), *Path(".github/workflows").iterdir()], check=True)

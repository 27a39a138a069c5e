"""`--coverage` reports exactly the lines that were not executed."""

from pathlib import Path

import pytest

import turncheck
from turncheck.reports.coverage import merge_coverage
from turncheck.reports.findings import FileCoverage

SOURCES = {
    "plugin.ts": """// A comment with é and 😀.
import { trim } from "./lib/trim.ts";
import type { Unused } from "./nowhere.ts";

interface Entry {
  role: string;

  content?: unknown;
}
type Params = { keep?: number };

/**
 * More that the transpiler drops.
 */
export default function rewrite(history: Entry[], params: Params): Entry[] {
  const label: string = "é😀";

  if (history.length < 0) {
    // Nothing has a negative length.
    throw new Error(label); // never
  } else if (history.length === 24) {
    throw new Error("a finding, which restarts the worker");
  }
  return trim(history);
}
""",
    "lib/trim.ts": """export type List<T> = T[];

export const trim = <T,>(items: List<T>): List<T> => {
  switch (Math.sign(items.length)) {
    case -1:
      return []; // never
  }
  if (items.length > 1e9) return []; // never

  return items;
};
""",
    "plugin.py": '''"""A docstring."""
import json
from trim import trim


def rewrite(history, params):
    # A comment.
    if len(history) < 0:
        return json.loads("[]")  # never
    if len(history) == 24:
        raise ValueError("a finding, which restarts the worker")
    return trim(
        history,
    )
''',
    "trim.py": """def trim(items):
    if items is None:
        return []  # never
    return items
""",
}
REWRITE = ("--kind", "rewrite", "--lane", "messages", "--cases", 100)


def get_unexecuted_lines(name):
    return [index for index, line in enumerate(SOURCES[name].splitlines(), start=1) if line.endswith(" never")]


@pytest.mark.parametrize(
    ("candidate", "files"),
    [("plugin.ts", ["lib/trim.ts", "plugin.ts"]), ("plugin.py:rewrite", ["plugin.py", "trim.py"])],
)
def test_a_branch_that_never_ran_is_named_at_its_source_line(write_file, run_cli, candidate, files):
    for name, text in SOURCES.items():
        write_file(name, text.replace("\n", "\r\n") if name.startswith("lib") else text)
    completed = run_cli("check", candidate, *REWRITE, "--workers", 2, "--coverage", "out/lcov.info", "--json", "-")
    assert completed.status == 1
    assert {file["path"]: file["missed"] for file in completed.json["checks"][0]["coverage"]} == {
        name: get_unexecuted_lines(name) for name in files
    }
    assert f"  {files[1]}: {get_unexecuted_lines(files[1])[0]}" in completed.err
    record = Path("out/lcov.info").read_text(encoding="utf-8").split("end_of_record")[1]
    assert f"SF:{files[1]}\n" in record and f"DA:{get_unexecuted_lines(files[1])[0]},0\n" in record


def test_a_closure_is_measured_without_the_rest_of_its_file():
    def rewrite(history, params):
        if not history:
            return []
        return history

    result = turncheck.run(rewrite, kind="rewrite", cases=20, allow_unchanged=True, coverage=True)
    first = rewrite.__code__.co_firstlineno
    assert [(file.ran, file.missed) for file in result.coverage] == [([first + 1, first + 3], [first + 2])]


def test_an_extension_is_measured_in_the_real_host(write_file):
    write_file(
        "ext.ts",
        """type Api = any;

export default function (pi: Api): void {
  pi.on("context", (event: Api) => {
    if (event.messages.length < 0) {
      return { messages: [] };
    }
    return undefined;
  });
}
""",
    )
    result = turncheck.run("ext.ts", kind="extension", oracle="pi", cases=4, allow_unchanged=True, coverage=True)
    assert [(file.path, file.missed) for file in result.coverage] == [("ext.ts", [6])]


def test_coverage_of_an_external_process_is_rejected(run_cli):
    completed = run_cli("check", "exec:python app.py", "--coverage")
    assert (completed.status, "a separate process" in completed.err) == (2, True)


def test_a_source_file_is_not_overwritten(write_file, run_cli):
    source = write_file("trim.py", SOURCES["trim.py"])
    completed = run_cli("check", "trim.py:trim", "--coverage", "trim.py")
    assert (completed.status, "is an input (the candidate)" in completed.err) == (2, True)
    completed = run_cli("check", "other.py:trim", "--coverage", "trim.py")
    assert (completed.status, "not an LCOV file" in completed.err) == (2, True)
    assert source.read_text(encoding="utf-8") == SOURCES["trim.py"]


def test_a_line_has_run_if_it_did_in_any_shard():
    parts = [[FileCoverage(path="a", ran=[1], missed=[2, 3])], None, [FileCoverage(path="a", ran=[2], missed=[1, 3])]]
    assert merge_coverage(parts) == [FileCoverage(path="a", ran=[1, 2], missed=[3])]
    assert merge_coverage([None]) is None

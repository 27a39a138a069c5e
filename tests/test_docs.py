"""Documentation tests: commands run, links resolve, and generated pages are up to date."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import astuple
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
#: A finding's failure rate differs between runs.
FAILURE_RATE = re.compile(r"(?<=Failure rate: )[\d.]+%")
#: A conversation in a real session takes about 100 times as long as a function call.
FEWER_CASES = {"agents.md": "9", "extensions.md": "48", "tutorial.md": "16"}


def read_page(page):
    return page.read_text(encoding="utf-8")


def run_command(line, page, run_cli):
    command, _, status = line.partition("  # exits ")
    arguments = shlex.split(command)
    # A small case count is sufficient to verify the documented behaviour.
    arguments += ["--cases", FEWER_CASES.get(page.name, "80"), "--seed", "1"] * (arguments[1] in ("check", "fuzz"))
    if arguments[0] == "turncheck":
        actual_status, output, errors = astuple(run_cli(*arguments[1:]))
    else:
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8", "PYTHONPATH": "."}
        completed = subprocess.run(arguments, capture_output=True, encoding="utf-8", env=environment)
        actual_status, output, errors = completed.returncode, completed.stdout, completed.stderr
    assert actual_status == int(status or 0), f"{line}\n{output}{errors}"
    return output


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(sh|console)", read_page(page))], ids=lambda page: page.name
)
@pytest.mark.nightly_except("README.md", "formats.md", "sessions.md")
def test_documented_commands_have_the_documented_status_and_output(page, run_cli, write_file, examples_directory):
    shutil.copytree(examples_directory, "examples")
    for language, title, body in BLOCK.findall(read_page(page)):
        if title:
            write_file(title, body)
        elif language == "sh":
            for line in body.replace("\\\n", "").splitlines():
                run_command(line, page, run_cli)
        elif language == "console":
            line, _, displayed = body.partition("\n")
            printed = run_command(line.removeprefix("$ "), page, run_cli).replace("\\", "/")
            assert FAILURE_RATE.sub("", displayed) in FAILURE_RATE.sub("", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_resolves(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", read_page(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_ci_runs_the_readmes_test_command():
    assert f"\n{read_page(ROOT / '.ci' / 'run').splitlines()[-1]}\n" in read_page(ROOT / "README.md")


def test_the_rules_page_matches_the_generated_text(run_cli, write_file, request):
    generated = run_cli("rules", "--markdown").out.replace("\r\n", "\n")
    if request.config.option.update_snapshots:
        write_file(ROOT / "docs" / "rules.md", generated)
    assert read_page(ROOT / "docs" / "rules.md") == generated


def test_rules_lists_and_explains(run_cli):
    assert all(name in run_cli("rules").out for name in ("row-order", "responses-strict", "late-result"))
    assert "invalid_assistant_history" in run_cli("rules", "run-order").out
    assert "omp@19.9.4 pulls a late result" in run_cli("rules", "pull-late-result").out
    mistyped = run_cli("rules", "run-ordr")
    assert (mistyped.status, "did you mean run-order?" in mistyped.err) == (2, True)


def test_our_own_workflows_and_action_pass_actionlint(find_tool):
    subprocess.run([find_tool("actionlint"), *(ROOT / ".github" / "workflows").iterdir()], cwd=ROOT, check=True)

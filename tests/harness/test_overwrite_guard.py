"""No output may be an input or another output, and no output of `shrink` holds the session's text."""

import json
import os
import shlex
from pathlib import Path

import pytest

import turncheck
from turncheck.harness.gate.overwrite_guard import FileUse, validate_outputs

EXTENSION = "plugin.ts --kind extension --oracle pi"
FUNCTION = "drop.py:drop --kind rewrite --lane chat --cases 50"
SECRET = "zanzibar"


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture
def project(write_file, format_session):
    write_file("mine.jsonl", format_session(turncheck.parse("U [Ca] Oa [M]")))
    write_file("drop.py", "from counts import COUNT\ndef drop(items, params): return items[COUNT:]")
    write_file("counts.py", "COUNT = 1")
    write_file("plugin.ts", 'import "./data.json"; export default () => {};')
    for name in ("data.json", "other.ts", "home/settings.json", "package.json", "logs/request.json"):
        write_file(name, "{}")
    for name in ("hook.py", "house.py", "inputs.py", "base.py", "build.py", "logs/notes.txt"):
        write_file(name, "# text")
    write_file("known.json", {"version": 2, "entries": []})
    write_file("turncheck.toml", '[checks.a]\ncandidate = "drop.py:drop"\n[checks.b]\ncandidate = "plugin.ts"')


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"shrink mine.jsonl {EXTENSION} --log mine.jsonl", "(the file to shrink)"),
        ("shrink mine.jsonl --html ./mine.jsonl", "(the file to shrink)"),
        (f"check {EXTENSION} --from mine.jsonl --log mine.jsonl", "(--from)"),
        (f"fuzz {FUNCTION} --from mine.jsonl --tx popen --json mine.jsonl", "(--from)"),
        (f"check {EXTENSION} --log plugin.ts", "(the candidate)"),
        (f"check {EXTENSION} --json data.json", "(the candidate)"),
        (f"check {EXTENSION} --json package.json", "(the candidate)"),
        (f"check {EXTENSION} --with other.ts --log other.ts", "(--with)"),
        (f"check {EXTENSION} --respond hook.py:respond --log hook.py", "(--respond)"),
        (f"check {EXTENSION} --home home --log home/settings.json", "(--home)"),
        (f"check {EXTENSION} --home home --log home/new.jsonl", "inside an input directory (--home)"),
        (f"check {FUNCTION} --markdown counts.py", "(the candidate)"),
        (f"check {FUNCTION} --rules house --junit house.py", "(--rules)"),
        (f"check {FUNCTION} --strategy inputs.py:histories --html inputs.py", "(--strategy)"),
        (f"check {FUNCTION} --against base.py:drop --html base.py", "(--against)"),
        (f"check {FUNCTION} --build 'python build.py' --html build.py", "(--build)"),
        (f"check {FUNCTION} --baseline known.json --json known.json", "(--baseline)"),
        ("check 'exec:python drop.py --config=data.json' --json data.json", "(the candidate)"),
        ("check --json turncheck.toml", "(the config)"),
        ("check --json plugin.ts", "(the candidate)"),
        ("merge known.json data.json --json data.json", "(a report to merge)"),
        ("lint logs --json logs/request.json", "(a file to lint)"),
        ("lint logs --json logs/notes.txt", "(a file to lint)"),
        ("lint mine.jsonl --rules house.py --json house.py", "(--rules)"),
        (f"check {FUNCTION} --json out --html ./out", "--json and --html would both write"),
        (f"check {EXTENSION} --log out --coverage out", "--log and --coverage would both write"),
        (f"check {FUNCTION} --update-baseline --json turncheck-baseline.json", "would both write"),
        (f"check {FUNCTION} --json logs", "would overwrite the directory"),
    ],
)
def test_conflicting_output_is_refused_before_any_write(run_cli, project, command, message):
    files_before = read_tree()
    done = run_cli(*shlex.split(command))
    assert (done.status, message in done.err) == (2, True), done.err
    assert read_tree() == files_before


def test_saved_repro_is_protected(run_cli, project):
    repro = run_cli("check", *FUNCTION.split(), "--json", "-").json["findings"][0]["repro"]
    files_before = read_tree()
    for command in (
        ["check", *FUNCTION.split(), "--json", repro],
        ["replay", repro, "drop.py:drop", "--json", repro],
        ["replay", repro, "drop.py:drop", "--json", "drop.py"],
        ["export", repro, "drop.py:drop", "--output", f"missing/../{repro}"],
    ):
        done = run_cli(*command)
        assert (done.status, "input" in done.err) == (2, True), done.err
    assert read_tree() == files_before


@pytest.mark.parametrize("alias", ["symbolic", "hard", "linked-directory/mine.jsonl", "missing/../mine.jsonl"])
def test_alias_of_input_is_refused(project, alias):
    Path("symbolic").symlink_to("mine.jsonl")
    Path("hard").hardlink_to("mine.jsonl")
    Path("linked-directory").symlink_to(".", target_is_directory=True)
    with pytest.raises(turncheck.TurncheckError, match=r"--log would overwrite .* \(--from\)"):
        turncheck.run("plugin.ts", kind="extension", oracle="pi", from_="mine.jsonl", log=alias)


def test_hard_link_into_input_directory_is_refused(project):
    Path("hard").hardlink_to("home/settings.json")
    with pytest.raises(turncheck.TurncheckError, match="--log would overwrite hard"):
        validate_outputs([FileUse("--log", Path("hard"))], [FileUse("--home", Path("home"))])


def test_pytest_refuses_log_that_is_another_checks_input(pytester):
    checks = '[checks.a]\ncandidate = "a.ts"\nkind = "extension"\nlog = "b.ts"\n[checks.b]\ncandidate = "b.ts"'
    pytester.makefile(".toml", turncheck=checks)
    pytester.runpytest_inprocess("turncheck.toml").stdout.fnmatch_lines(["*--log would overwrite*b.ts*"])


@pytest.mark.nightly
def test_outputs_of_an_earlier_run_are_replaced(run_cli, project):
    outputs = ["--json", "report.json", "--coverage", "lcov.info", "--html", os.devnull, "--junit", os.devnull]
    for _ in range(2):
        assert (
            run_cli("check", *FUNCTION.split(), "--baseline", "known.json", "--update-baseline", *outputs).status == 0
        )
    assert json.loads(Path("known.json").read_bytes())["entries"]


@pytest.mark.parametrize("kind", ["extension", "proxy"])
@pytest.mark.nightly_for("extension")
def test_shrink_writes_real_text_only_with_keep_text(run_cli, write_file, format_session, examples_directory, kind):
    messages = turncheck.parse("U")
    messages[0]["content"] = f"go to {SECRET}"
    write_file("mine.jsonl", format_session(messages))
    start = f"python {examples_directory}/proxy/proxy.py mended {{port}} {{upstream}}"
    candidate = {
        "extension": [examples_directory / "extension" / "fold-mended.ts", "--oracle", "pi"],
        "proxy": ["http://127.0.0.1:{port}", "--start", start],
    }[kind]
    command = ["shrink", "mine.jsonl", *candidate, "--kind", kind, "--log", "log.jsonl"]
    done = run_cli(*command, "--json", "report.json", "--html", "report.html")
    assert Path("log.jsonl").stat().st_size, done.err
    assert [path.name for path, data in read_tree().items() if SECRET.encode() in data] == ["mine.jsonl"]
    assert SECRET not in done.out + done.err
    run_cli(*command, "--keep-text")
    assert SECRET.encode() in Path("log.jsonl").read_bytes()

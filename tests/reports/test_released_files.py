"""The files that each release wrote for `formats/project` still have their effect."""

import json
import shutil
from pathlib import Path

import pytest

from turncheck.harness.kinds import LINT

FORMATS = Path(__file__).parents[1] / "formats"
RELEASES = ["d46b670", "0c7a766"]
REPROS = sorted(path.relative_to(FORMATS) for path in FORMATS.glob("*/repros/*/*.json"))
FUNCTION_KINDS = ["projection", "fence", "rewrite", "repair"]


def read_json(path):
    return json.loads(path.read_bytes())


def restore_project(release):
    shutil.copytree(FORMATS / "project", ".", dirs_exist_ok=True)
    Path("checks.toml").rename("turncheck.toml")
    shutil.copytree(FORMATS / release / "repros", ".turncheck")
    shutil.copytree(FORMATS / release / "snapshots", "__snapshots__")


@pytest.mark.parametrize("release", RELEASES)
def test_each_release_has_a_repro_of_every_kind(release):
    kinds = {read_json(FORMATS / path)["setting"]["kind"] for path in REPROS if path.parts[0] == release}
    assert kinds == {*FUNCTION_KINDS, "extension", "proxy", LINT}


@pytest.mark.parametrize("path", REPROS, ids=Path.as_posix)
def test_repro_replays_with_its_rule(run_cli, path):
    restore_project(path.parts[0])
    completed = run_cli("replay", FORMATS / path, "--json", "-")
    assert completed.status == 1, completed.err
    assert [finding["id"] for finding in completed.json["findings"]] == [path.stem]
    assert completed.json["findings"][0]["input"] == read_json(FORMATS / path)["input"]
    assert run_cli("show", FORMATS / path).status == 0


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", [*FUNCTION_KINDS, "extension", "proxy"])
@pytest.mark.nightly_for("extension-d46b670")
def test_baseline_accepts_the_saved_repros(run_cli, release, name):
    restore_project(release)
    baseline = shutil.copy(FORMATS / release / "baseline.json", "turncheck-baseline.json")
    stored_rules = {entry["rule"] for entry in read_json(Path(baseline))["entries"] if entry["check"].startswith(name)}
    (result,) = run_cli("check", name, "--cases", 1, "--json", "-").json["checks"]
    assert ({finding["rule"] for finding in result["known"]}, result["stale"]) == (stored_rules, [])
    saved_ids = {path.stem for path in (FORMATS / release / "repros" / result["key"]).glob("*.json")}
    assert saved_ids and saved_ids.isdisjoint(finding["id"] for finding in result["findings"])
    assert not [note for note in result["notes"] if "not run" in note]


@pytest.mark.parametrize("release", RELEASES)
def test_fuzz_resumes_from_the_corpus(run_cli, release):
    restore_project(release)
    (path,) = Path(".turncheck").glob("*/corpus/*.json")
    stored = read_json(path)
    assert run_cli("fuzz", "rewrite", "--cases", 10, "--workers", 1).status == 1
    updated = read_json(path)
    assert updated["cases"] == stored["cases"] + 10
    assert stored["inputs"][0] in updated["inputs"]


@pytest.mark.parametrize("release", RELEASES)
def test_report_merges_and_renders(run_cli, release):
    path = FORMATS / release / "report.json"
    completed = run_cli("merge", path, "--json", "-", "--html", "report.html", "--junit", "report.xml")
    stored_ids = sorted(finding["id"] for finding in read_json(path)["findings"])
    assert (completed.status, sorted(finding["id"] for finding in completed.json["findings"])) == (1, stored_ids)
    assert all(finding_id in Path("report.html").read_text(encoding="utf-8") for finding_id in stored_ids)


@pytest.mark.parametrize("release", RELEASES)
def test_snapshot_matches(pytester, release):
    restore_project(release)
    pytester.runpytest_subprocess("snapshot_suite.py").assert_outcomes(passed=1)

"""Stored formats: each matches its published schema, and the files of each released version still load."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncheck.harness.gate.baseline import Baseline
from turncheck.harness.gate.fuzzing import Corpus
from turncheck.reports import storage
from turncheck.reports.findings import Report, Repro
from turncheck.reports.lint import LintReport
from turncheck.reports.setting import Setting

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "formats"
MODELS = {"report": Report, "lint": LintReport, "repro": Repro, "baseline": Baseline, "corpus": Corpus}
TEXTS = st.text(st.characters(exclude_categories=["Cs"])) | st.just("lone \ud800")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)
)


def load_schema(name):
    return json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_bytes())


def get_schema_fields(json_schema):
    parts = {"": json_schema, **json_schema.get("$defs", {})}
    return {name: (sorted(part["properties"]), part.get("required")) for name, part in parts.items()}


@pytest.mark.parametrize("name", MODELS)
def test_the_published_schema_has_the_fields_of_the_code(name, write_file, request):
    generated = {"$schema": "https://json-schema.org/draft/2020-12/schema", **MODELS[name].model_json_schema()}
    if request.config.option.update_snapshots:
        write_file(ROOT / "docs" / "schemas" / f"{name}.json", json.dumps(generated, indent=2) + "\n")
    assert get_schema_fields(load_schema(name)) == get_schema_fields(generated)


def restrict_to_stored_fields(stored, loaded):
    """Return `loaded` without the fields that are absent from `stored`."""
    if isinstance(stored, dict):
        return {key: restrict_to_stored_fields(value, loaded[key]) for key, value in stored.items()}
    return (
        [restrict_to_stored_fields(*pair) for pair in zip(stored, loaded, strict=True)]
        if isinstance(stored, list)
        else loaded
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_version_1_file_loads_without_loss(name):
    stored = json.loads((path := RELEASED / "v1" / f"{name}.json").read_bytes())
    jsonschema.validate(stored, load_schema(name))
    assert (
        restrict_to_stored_fields(stored, storage.load_model(MODELS[name], path, name).model_dump(mode="json"))
        == stored
    )


@pytest.mark.parametrize(
    "path",
    sorted(path.relative_to(RELEASED) for name in ("d46b670", "0c7a766") for path in (RELEASED / name).rglob("*.json")),
    ids=Path.as_posix,
)
def test_a_file_written_by_a_release_loads_without_loss(path):
    name = path.stem if path.stem in MODELS else "corpus" if path.parent.name == "corpus" else "repro"
    stored = json.loads((RELEASED / path).read_bytes())
    jsonschema.validate(stored, load_schema(name))
    loaded = storage.load_model(MODELS[name], RELEASED / path, name)
    assert restrict_to_stored_fields(stored, loaded.model_dump(mode="json")) == stored


def test_a_version_1_repro_replays_and_a_version_1_baseline_applies(run_cli, examples_directory):
    shutil.copytree(RELEASED / "v1", "stored")
    faulty, fixed = (f"{examples_directory}/projection/project.py:{name}" for name in ("faulty", "mended"))
    assert [run_cli("replay", "stored/repro.json", candidate).status for candidate in (faulty, fixed)] == [1, 0]
    gate = run_cli("check", faulty, "--baseline", "stored/baseline.json", "--cases", 300)
    assert (gate.status, "1 known" in gate.out) == (0, True)


@given(st.lists(JSON, max_size=3), TEXTS)
def test_a_repro_round_trips_through_storage(history, detail):
    repro = Repro(id="crash-000000", rule="crash", setting=Setting(), input=history, detail=detail)
    storage.write_text(Path("repro.json"), storage.to_json(repro))
    assert storage.load_model(Repro, Path("repro.json"), "repro") == repro


def test_exec_messages_match_the_protocol_schema(run_cli, write_file, examples_directory):
    source = (examples_directory / "exec" / "candidate.py").read_text(encoding="utf-8")
    write_file(
        "logged.py", source + '    print(line, json.dumps(reply), file=open("lines", "a"), sep="", flush=True)\n'
    )
    run_cli("check", "exec:python logged.py", "--kind", "rewrite", "--lane", "chat", "--cases", 20)
    lines = [*map(json.loads, Path("lines").read_text(encoding="utf-8").splitlines()[:40])]
    validator = jsonschema.Draft202012Validator(load_schema("exec"))
    assert (len(lines), all(map(validator.is_valid, lines)), validator.is_valid({"id": 1})) == (40, True, False)

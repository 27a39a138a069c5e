from copy import deepcopy

import pytest

import turncheck
from turncheck import notate, parse
from turncheck.oracles import fold, repair

MARKER = {"role": "user", "content": "…"}


@pytest.mark.parametrize(
    ("original", "folds", "folded", "repaired"),
    [
        ("U R M Ca Oa R M U", [[3, 4]], "U R M R M U", "U R M U R M U"),
        ("U R Ca Oa R M", [[2, 4]], "U R R M", "U R M"),
        ("U R U R M", [[2, 3]], "U R R M", "U R U R M"),
        ("U R M U M", [[3, 4]], "U R M M", "U R M M"),
        ("U R R M U Ca M Oa", [], "U R R M U Ca M Oa", "U R R M U Ca M Oa"),
    ],
)
def test_the_reference_fold_and_repair_return_the_expected_histories(original, folds, folded, repaired):
    history = parse(original, "responses")
    before = deepcopy(history)
    result = fold(history, folds, carrier=False)
    assert (notate(result, "responses"), notate(repair(result, history), "responses"), history) == (
        folded,
        repaired,
        before,
    )


def test_the_summary_carrier_replaces_the_folded_range():
    assert notate(fold(parse("U R M Ca Oa R M", "responses"), [[4, 5]]), "responses") == "U R M U R M"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"profile": "openai-responses"},
        {"profile": "responses-strict"},
        *({"lane": lane} for lane in ("codex", "chat", "anthropic", "google", "bedrock")),
    ],
)
@pytest.mark.nightly_except("options0")
def test_the_reference_repair_passes(options):
    assert turncheck.check(repair, kind="repair", cases=1500, **options).cases == 1500


@pytest.mark.nightly
def test_no_original_history_contains_duplicate_entries():
    originals = []
    turncheck.check(lambda *args: originals.append(args[1]) or repair(*args), kind="repair", cases=6000, seed=1)
    assert max(map(len, originals)) > 30
    assert all(len({*map(repr, original)}) == len(original) for original in originals)


def is_assistant_item(item):
    return item.get("role") in ("assistant", "model") or item.get("type") in ("reasoning", "function_call")


def mark_every_fold_boundary(folded, original):
    repaired = repair(folded, original)
    boundaries = [
        index
        and is_assistant_item(item)
        and is_assistant_item(repaired[index - 1])
        and original.index(item) - original.index(repaired[index - 1]) > 1
        for index, item in enumerate(repaired)
    ]
    return [
        entry
        for is_boundary, item in zip(boundaries, repaired, strict=True)
        for entry in ([MARKER, item] if is_boundary else [item])
    ]


def mark_by_item_order(folded, original):
    repaired = []
    for item in repair(folded, original):
        if repaired and item.get("type") == "reasoning" and is_assistant_item(repaired[-1]):
            repaired.append(MARKER)
        repaired.append(item)
    return repaired


def keep_all_reasoning(folded, original):
    return mark_by_item_order(folded, folded)


def build_modified_repair(change):
    return lambda folded, original: [entry for item in repair(folded, original) if (entry := change(item))]


@pytest.mark.parametrize(
    ("candidate", "options", "rule"),
    [
        (lambda folded, original: folded, {}, "run-order"),
        (mark_every_fold_boundary, {}, "needless-marker"),
        (mark_every_fold_boundary, {"lane": "chat"}, "needless-marker"),
        (mark_every_fold_boundary, {"lane": "anthropic"}, "needless-marker"),
        (mark_by_item_order, {"profile": "openai-responses", "without": ["item-ids"]}, "needless-marker"),
        (build_modified_repair(lambda item: item.get("type") != "reasoning" and item), {}, "row-missing"),
        (
            build_modified_repair(
                lambda item: {key: value for key, value in item.items() if key != "encrypted_content"}
            ),
            {},
            "modified-reasoning",
        ),
        (build_modified_repair(lambda item: {**item, "output": "x"} if "output" in item else item), {}, "content"),
        (lambda folded, original: original, {}, "row-extra"),
        (lambda folded, original: original.clear() or folded, {}, "mutated-input"),
    ],
)
@pytest.mark.nightly_except("*-options0-run-order")
def test_a_faulty_repair_fails(candidate, options, rule):
    result = turncheck.run(candidate, kind="repair", cases=1200, seed=1, **options)
    assert rule in {finding.rule for finding in result.findings}
    assert max(len(finding.input) for finding in result.findings) <= 6


@pytest.mark.nightly
def test_a_repair_may_keep_reasoning_that_it_could_drop():
    turncheck.check(
        lambda folded, original: keep_all_reasoning(folded, original),
        kind="repair",
        without=["late-result", "mcp-call", "server-tool", "tool-search", "item-reference"],
        cases=2000,
    )


@pytest.mark.nightly
def test_a_repro_holds_both_arguments_and_replays(run_cli, write_file):
    write_file("none.py", "def f(folded, original): return folded")
    (finding,) = turncheck.run("none.py:f", kind="repair", cases=1500).findings
    assert (finding.arguments, len(finding.original) > len(finding.input)) == ([finding.input, finding.original], True)
    assert [
        run_cli("replay", finding.repro, candidate).status for candidate in ("none.py:f", "turncheck.oracles:repair")
    ] == [1, 0]

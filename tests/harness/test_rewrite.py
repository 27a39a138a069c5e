import subprocess
from pathlib import Path

import pytest

import turncheck
from turncheck import notate, parse
from turncheck.oracles import violations
from turncheck.oracles.hosts.install import ensure_bun
from turncheck.oracles.providers import BUILT_IN
from turncheck.strategies.lanes import LANES

TO_CLAUDE = {"lane": "messages", "to": "anthropic"}
#: The candidate, its check options, the rule that it violates, and the length of its shortest repro.
FIELD_REPORTS = [
    ("keep_newest_entries", {"lane": "chat"}, "orphan-result", 3),
    ("skip_aborted_turns", TO_CLAUDE, "orphan-result", 3),
    ("insert_image_after_result", {"lane": "messages", "to": "chat"}, "misplaced-result", 4),
    (
        "keep_notice_in_tool_window",
        {"profile": "deepseek-responses", "from_profile": "openai-responses"},
        "misplaced-result",
        4,
    ),
    ("split_text_after_call", {"lane": "responses", "to": "chat"}, "misplaced-result", 4),
    ("merge_adjacent_tool_messages", {"profile": "deepseek-chat"}, "missing-result", 4),
    ("omit_trailing_stub", {"kind": "projection"}, "row-missing", 2),
    ("drop_call_but_keep_reasoning", {"lane": "responses", "damaged": True}, "dangling-reasoning", 3),
    ("drop_reasoning_at_fold_start", {"profile": "deepseek-chat"}, "missing-reasoning", 3),
    ("truncate_call_ids", {**TO_CLAUDE}, "pairing", 4),
    ("keep_composite_id_prefix", {"lane": "messages", "to": "chat"}, "pairing", 4),
    ("sanitize_ids_of_calls_only", TO_CLAUDE, "orphan-result", 3),
    ("split_calls_and_results", {"lane": "messages", "to": "bedrock"}, "misplaced-result", 4),
    ("split_parallel_calls", {"lane": "google", "model": "google/gemini-3-flash-preview"}, "missing-reasoning", 3),
    ("drop_leading_orphan_result", {"lane": "google"}, "bad-first-message", 3),
    ("tag_empty_messages", {"lane": "anthropic", "model": "anthropic/claude-opus-4-6"}, "bad-last-message", 2),
    ("strip_fold_summary", {"profile": "responses-strict"}, "run-order", 4),
    ("sort_reasoning_first", {"lane": "responses"}, "dangling-reasoning", 7),
    ("merge_turns_after_pruning", {"lane": "anthropic"}, "modified-reasoning", 5),
    ("reassign_orphan_results", {"lane": "chat", "damaged": True}, "pairing", 4),
    ("deduplicate_calls_globally", {"profile": "deepseek-chat"}, "empty-tool-calls", 5),
    ("replace_reasoning_with_empty_text", TO_CLAUDE, "empty-content", 2),
    ("skip_late_result_reordering", {"kind": "projection", "lane": "responses"}, "row-order", 4),
    ("drop_trailing_notice", {"kind": "projection"}, "row-missing", 2),
]


@pytest.mark.parametrize(("name", "options", "rule", "length"), FIELD_REPORTS, ids=[row[0] for row in FIELD_REPORTS])
@pytest.mark.nightly_except("merge_turns_after_pruning")
def test_each_field_report_is_found(candidates_directory, name, options, rule, length):
    result = turncheck.run(
        f"{candidates_directory}/field_reports.py:{name}", **{"kind": "rewrite", "cases": 1000, "seed": 1, **options}
    )
    findings = [
        len(finding.input) for finding in result.findings if finding.rule == rule or f"{rule}:" in finding.detail
    ]
    assert findings
    assert min(findings) <= length


@pytest.mark.parametrize("profile", BUILT_IN, ids=lambda profile: profile.name)
@pytest.mark.nightly_except("anthropic")
def test_a_sound_trimmer_passes_on_inputs_that_obey_the_profile(candidates_directory, profile):
    assert (
        turncheck.check(
            f"{candidates_directory}/sound.py:trim", kind="rewrite", profile=profile.name, cases=2000
        ).warnings
        == []
    )
    seen = []
    turncheck.run(
        lambda history, params: seen.append((history, params)) or history,
        kind="rewrite",
        profile=profile.name,
        cases=300,
    )
    lane = LANES[profile.lanes[0]]
    assert (
        sum(any(row.has_part("result") for row in lane.parse_history(history)) for history, _ in seen) > len(seen) / 8
    )
    for history, params in seen:
        assert [
            fault
            for fault in violations(history, profile.name)
            if fault.rule not in ("duplicate-call-id", "empty-content") or not fault.warning
        ] == []
        edges = [0, *(edge for fold in params["folds"] for edge in fold), len(history)]
        assert 1 <= params["keep"] <= len(history) and edges == sorted(edges)


@pytest.mark.nightly
def test_merged_turns_are_one_finding_with_the_upstream_error(run_cli, examples_directory):
    options = ["--kind", "rewrite", "--profile", "responses-run-order", "--cases", 4000, "--json", "-"]
    completed = run_cli("check", f"{examples_directory}/fold/fold.py:faulty", *options)
    (finding,) = completed.json["findings"]
    assert (finding["rule"], len(finding["input"]), "provider error: invalid_assistant_history" in completed.err) == (
        "run-order",
        4,
        True,
    )
    assert run_cli("check", f"{examples_directory}/fold/fold.py:mended", *options).status == 0


def test_a_rewrite_that_never_changes_a_history_is_an_error():
    with pytest.raises(turncheck.TurncheckError, match="never changed a history"):
        turncheck.check(lambda history, params: list(history), kind="rewrite", lane="chat", cases=100)
    turncheck.check(lambda history, params: list(history), kind="rewrite", lane="chat", cases=100, allow_unchanged=True)


def build_output_rewriter(change):
    return lambda history, params: change(
        history, [item for item in history if item.get("type") == "function_call_output"]
    )


def swap_call_ids(history, outputs):
    swaps = {id(first): second["call_id"] for first, second in zip(outputs[:2], outputs[1::-1], strict=True)}
    return [{**item, "call_id": swaps[id(item)]} if id(item) in swaps else item for item in history]


@pytest.mark.parametrize(
    ("candidate", "rule"),
    [
        (build_output_rewriter(lambda history, outputs: history + outputs[:1]), "pairing"),
        (build_output_rewriter(swap_call_ids), "pairing"),
        (
            lambda history, params: [{**item, "call_id": "same"} if "call_id" in item else item for item in history],
            "pairing",
        ),
        (lambda history, params: history[params["keep"] :][:0], "empty-history"),
        (
            lambda history, params: [
                {**item, "encrypted_content": "x"} if "encrypted_content" in item else item for item in history
            ],
            "modified-reasoning",
        ),
    ],
)
def test_profile_independent_rules_fail_on_a_permissive_profile(candidate, rule):
    result = turncheck.run(candidate, kind="rewrite", profile="responses-run-order", cases=1000, seed=1)
    assert {finding.rule for finding in result.findings} == {rule}


def test_a_rule_with_weak_evidence_warns_and_fails_only_in_strict_mode():
    def lengthen_call_id(history, params):
        return parse(f"U [C<{'x' * 41}>] O<{'x' * 41}>", "chat")

    ignored_rules = ["lost-prompt", "lost-result", "lost-system-prompt"]
    options = {"kind": "rewrite", "profile": "openai-chat", "cases": 50, "ignore": ignored_rules}
    assert [finding.rule for finding in turncheck.check(lengthen_call_id, **options).warnings] == ["bad-call-id"]
    assert [finding.rule for finding in turncheck.run(lengthen_call_id, strict=True, **options).findings] == [
        "bad-call-id"
    ]


@pytest.mark.parametrize(
    ("rule", "faulty"),
    [
        ("idempotent", lambda history, params: [{"role": "user", "content": "summary"}, *history]),
        ("prefix-stable", lambda history, params: [{"role": "user", "content": f"{len(history)} messages"}, *history]),
    ],
)
@pytest.mark.nightly
def test_idempotent_is_opt_in_and_prefix_stable_is_a_default(candidates_directory, rule, faulty):
    options = {"kind": "rewrite", "lane": "chat", "cases": 1500}
    default_rules = [] if rule == "idempotent" else [rule]
    assert [finding.rule for finding in turncheck.run(faulty, **options).findings] == default_rules
    assert [finding.rule for finding in turncheck.run(faulty, enable=[rule], **options).findings] == [rule]
    turncheck.check(f"{candidates_directory}/sound.py:trim", enable=[rule], **options)


@pytest.mark.nightly
def test_a_user_adds_a_rule_and_a_profile(run_cli, examples_directory, candidates_directory):
    options = [
        "--rules",
        examples_directory / "rules" / "house_rules.py",
        "--kind",
        "rewrite",
        "--profile",
        "house",
        "--cases",
        1500,
    ]
    completed = run_cli(
        "check", f"{candidates_directory}/field_reports.py:keep_newest_entries", *options, "--workers", 2, "--json", "-"
    )
    assert "opens-with-user" in {finding["rule"] for finding in completed.json["findings"]}
    assert run_cli("check", f"{candidates_directory}/sound.py:trim", *options).status == 0
    assert "must open with" in run_cli("rules", "opens-with-user", *options[:2]).out


@pytest.mark.parametrize(
    ("adapter", "rules"),
    [
        ("langchain_trim.py:trim", {"orphan-result"}),
        ("langchain_trim.py:trim_from_a_user_message", {"empty-history"}),
        ("langchain_trim.py:without_results", {"missing-result"}),
        ("langchain_trim.py:without_turns", {"orphan-result"}),
        ("langchain_trim.py:without_calls", set()),
        ("litellm_trim.py:trim", {"orphan-result"}),
        ("litellm_trim.py:trim_with_room", set()),
    ],
)
@pytest.mark.nightly
def test_python_libraries_give_their_known_results(examples_directory, adapter, rules):
    excluded_situations = [
        "odd-text",
        "blank-text",
        "empty-turn",
        "reasoning-only",
        "image-message",
        "long-transcript",
        "wide-batch",
        "reused-id",
        # LangChain raises an exception on these.
        "custom-call",
        "legacy-call",
    ]
    result = turncheck.run(
        f"{examples_directory}/libraries/{adapter}",
        kind="rewrite",
        lane="chat",
        cases=400,
        profile="openai-chat",
        # Both libraries trim to a token budget, whatever that removes.
        ignore=["lost-prompt", "lost-result", "lost-system-prompt"],
        seed=1,
        without=excluded_situations,
        timeout=20,
        allow_unchanged=True,
    )
    violated_rules = {finding.rule for finding in result.findings}
    assert result.error is None
    assert (
        violated_rules - {"empty-history", "misplaced-result", "missing-result"} == rules
        if "litellm" in adapter
        else violated_rules == rules
    )


@pytest.mark.parametrize(
    "packages", [("ai@6.0.347", "@ai-sdk/openai@3.0.141"), ("ai@7.1.21", "@ai-sdk/openai@4.0.145")]
)
@pytest.mark.nightly_for("packages0")
def test_the_ai_sdk_gives_its_known_results(examples_directory, write_file, packages):
    write_file("package.json", {})
    subprocess.run([ensure_bun(), "add", "--ignore-scripts", *packages, "zod"], check=True, capture_output=True)
    adapter = Path(write_file("ai-prune.ts", (examples_directory / "libraries" / "ai-prune.ts").read_bytes()))
    options = {
        "kind": "rewrite",
        "to": "responses",
        "profile": "responses-run-order",
        "lossless": False,
        "cases": 500,
        "seed": 1,
        "without": ["blank-text", "reused-id"],
        # The SDK is asked to prune tool calls, including the newest.
        "ignore": ["lost-result"],
    }
    (finding,) = turncheck.run(f"{adapter}:prune", **options).findings
    assert (finding.rule, notate(finding.output, LANES["responses"])[-1]) in {("run-order", "R"), ("run-order", "U")}
    turncheck.check(f"{adapter}:pruneAll", **options)

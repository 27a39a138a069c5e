"""A finding's headline and marked rows name the edit that was planted, and no other."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turncheck
from turncheck.oracles.properties.comparison import find_differences
from turncheck.reports import terminal
from turncheck.reports.difference import Difference
from turncheck.reports.grid import build_grid
from turncheck.reports.headlines import format_comparison_headline
from turncheck.strategies.model.notation import parse_rows
from turncheck.strategies.model.rows import Part

#: Call ids repeat, so that only the markers identify a row.
STEPS = ["U", "S", "[M]", "[R M]", "[Ca] Oa", "[Cb] Ob", "[M Ca Cb] Oa Ob"]
HISTORIES = st.lists(st.sampled_from(STEPS), min_size=1, max_size=8).map(lambda steps: parse_rows(" ".join(steps)))
NOUNS = {"user": "a user message", "developer": "a developer message", "toolResult": "a tool result"}


def get_noun(row):
    return NOUNS.get(row.role, "a tool call" if row.has_part("call") else "an assistant message")


def edit_last_part(row, **fields):
    return row._replace(parts=(*row.parts[:-1], row.parts[-1]._replace(**fields)))


def plant_edit(edit, row):
    """Return the rows that replace `row` after `edit`, and the set of expected headlines."""
    noun, part = get_noun(row), row.parts[-1]
    dropped, added = f"drops {noun}", f"adds {noun} that the host does not send"
    changed = f"changes the {'arguments' if part.kind == 'call' else 'text'} of {noun}"
    if edit == "drop":
        return [], {dropped}
    if edit == "replace":
        parts = tuple(part._replace(text=part.text.replace("#", "#9000")) for part in row.parts)
        return [row._replace(parts=parts)], {dropped, added}
    if edit == "duplicate":
        return [row, row], {f"sends {noun} twice"}
    if edit == "rename" and part.call_id:
        return [edit_last_part(row, call_id="other")], {f"changes the id of {noun}"}
    return [edit_last_part(row, text="[elided]" if edit == "elide" else f"label {part.text}")], {changed}


def describe_difference(expected, actual, inputs=None):
    """Return the headlines, the marked rows of `actual`, and the rows of `expected` that are marked as missing."""
    inputs = inputs or expected
    difference = Difference([("input", inputs), ("host", expected), ("candidate", actual)], compared=True)
    difference.mark_all_differences()
    violations = find_differences(expected, actual, lambda part: "input", inputs=inputs)
    host, candidate = difference.columns[1:]
    return (
        {format_comparison_headline(violation, difference) for violation in violations},
        [actual[index] for index, line in enumerate(candidate.lines) if line.marked],
        [expected[index] for index, line in enumerate(host.lines) if line.slot in candidate.missing],
    )


@settings(max_examples=300)
@given(HISTORIES, st.sampled_from(["drop", "replace", "duplicate", "rename", "label", "elide"]), st.data())
def test_the_headline_and_the_marked_row_name_a_planted_edit(rows, edit, data):
    index = data.draw(st.integers(0, len(rows) - 1))
    replacement, headlines = plant_edit(edit, rows[index])
    missing = [rows[index]] if edit in ("drop", "replace") else []
    actual = [*rows[:index], *replacement, *rows[index + 1 :]]
    assert describe_difference(rows, actual) == (headlines, replacement[:1], missing)


def test_a_dropped_row_is_not_paired_with_an_added_row_elsewhere():
    rows = parse_rows("U [M] U [M]")
    note = rows[0]._replace(parts=(Part("text", "a reminder"),))
    headlines = {"drops a user message", "adds a user message that the host does not send"}
    assert describe_difference(rows, [*rows[1:], note]) == (headlines, [note], rows[:1])


@pytest.mark.parametrize("arguments", ['{"path":"file #1"}', "{}"])
def test_different_calls_and_their_stubs_are_not_counterparts(arguments):
    user, first_call, first_result, second_call, second_result = parse_rows("U [Ca] Oa [Cb] Ob")
    first_call = edit_last_part(first_call, text=arguments)
    first_stub, second_stub = (edit_last_part(row, text="No result provided") for row in (first_result, second_result))
    headlines, *_ = describe_difference([user, first_call, first_stub], [user, second_call, second_stub])
    assert {headline.split()[0] for headline in headlines} == {"drops", "adds"}


@pytest.mark.parametrize("orphan", ["Oa", "Ob"])
def test_a_stub_is_not_the_counterpart_of_an_orphan_result(orphan):
    user, call, result, orphan_result = parse_rows(f"U [Ca] Oa {orphan}")
    headlines, *_ = describe_difference([user, call, edit_last_part(result, text="aborted")], [user, orphan_result])
    assert {headline.split()[0] for headline in headlines} == {"drops", "adds"}


def test_calls_that_differ_only_in_their_ids_are_told_apart_by_the_input():
    user, *calls = parse_rows("U [Ca] [Cb]")
    first, second = (edit_last_part(call, text="{}") for call in calls)
    headlines, *rows = describe_difference([user, first], [user, second], [user, first, second])
    assert ({headline.split()[0] for headline in headlines}, rows) == ({"drops", "keeps"}, [[second], [first]])
    assert describe_difference([user, first], [user, second])[0] == {"changes the id of a tool call"}


def test_a_changed_call_is_paired_by_its_marker_within_a_turn():
    user, turn = parse_rows("U [Ca Cb]")
    renamed = turn._replace(parts=(turn.parts[1]._replace(call_id="call_a"),))
    headlines, *_ = describe_difference([user, turn], [user, renamed])
    assert headlines == {"drops a tool call from an assistant message", "changes the id of a tool call"}


@pytest.mark.parametrize(
    ("rule", "dropped_role", "note"),
    [("orphan-result", "assistant", "no call"), ("missing-result", "tool", "no result")],
)
def test_a_broken_pair_marks_the_dropped_row_and_not_a_label(rule, dropped_role, note):
    def label_and_drop(history, params):
        labelled = [{**entry, "content": f"[1] {entry['content']}"} for entry in history]
        index = next(index for index, entry in enumerate(history) if entry["role"] == dropped_role)
        return labelled[:index] + labelled[index + 1 :]

    scenario = turncheck.parse("U [Ca] Oa" + " U [M]" * 8 + " U", "chat")
    with pytest.raises(AssertionError) as failure:
        turncheck.assert_case(label_and_drop, scenario, kind="rewrite", lane="chat", profile="openai-chat")
    printed = str(failure.value)
    assert (rule in printed, f"✗ {note}" in printed, "✗ missing" in printed) == (True, True, True)
    assert ("✗ changed" in printed, "{+" in printed) == (False, False)


def test_a_dropped_call_far_from_its_result_is_not_collapsed():
    rows = parse_rows("U " * 8 + "[Ca]" + " U" * 12 + " Oa")
    difference = Difference([("input", rows), ("output", rows[:8] + rows[9:])])
    difference.mark_broken_pairs([(20, "call_a")], is_result=True)
    visible = [cells for block in build_grid(difference.columns) if not block.collapsed_label for cells in block.lines]
    assert [(old.row_index, new.note) for old, new in visible if new.state] == [(8, "missing"), (21, "no call")]


def test_only_the_same_symptom_on_another_input_is_called_the_same_violation(drift_result):
    (first,) = drift_result.findings
    other_input = first.model_copy(update={"input": first.input[1:]})
    other_signature = first.signature.model_copy(update={"symptom": ["moved", "other", ""]})
    other_symptom = other_input.model_copy(update={"signature": other_signature})
    reports = [
        terminal.format_result(drift_result.model_copy(update={"findings": [first, second]}))
        for second in (other_input, other_symptom, first)
    ]
    assert ["same violation, different input" in report for report in reports] == [True, False, False]

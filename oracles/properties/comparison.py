"""Comparison of a candidate's rows with the host's by order, pairing, role and content."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeAlias

from turncheck.oracles.properties.row_matching import align_rows, match_changed_parts
from turncheck.oracles.violations import COMPARISON_RULES, Symptom, Violation, ViolationKey
from turncheck.strategies.model.rows import Part, Row, link_results

#: Returns the origin of a part: the role of the input row that contains it, or `invented`.
PartOrigin: TypeAlias = Callable[[Part], str]


def _get_row_origin(row: Row, get_origin: PartOrigin) -> str:
    return get_origin(row.parts[0]) if row.parts else row.role


def _classify_text_change(expected: str, actual: str) -> str:
    if expected.split() == actual.split():
        return "whitespace"
    return "longer text" if expected in actual else "text"


def _iter_field_changes(expected: Part, actual: Part, get_origin: PartOrigin) -> Iterator[ViolationKey]:
    if expected.call_id != actual.call_id:
        yield ViolationKey("pairing", Symptom("changed", expected.kind, "id"))
    where = f"{expected.kind} of {get_origin(expected)}"
    if expected.text != actual.text:
        yield ViolationKey("content", Symptom("changed", where, _classify_text_change(expected.text, actual.text)))
    for field in ("name", "signature", "error", "images", "subtype", "files"):
        if getattr(expected, field) != getattr(actual, field):
            yield ViolationKey("content", Symptom("changed", where, "sort" if field == "subtype" else field))


def _iter_part_changes(expected: Row, actual: Row, get_origin: PartOrigin) -> Iterator[ViolationKey]:
    def build_key(action: str, part: Part) -> ViolationKey:
        rule = "pairing" if part.kind in ("call", "result") else "content"
        return ViolationKey(rule, Symptom(action, f"{part.kind} of {get_origin(part)}"))

    if not (changes := match_changed_parts(expected, actual)):
        yield ViolationKey("content", Symptom("moved", "part"))
    for old, new in changes:
        if old and new:
            yield from _iter_field_changes(old, new, get_origin)
        elif part := old or new:
            yield build_key("lost" if old else "added", part)


def _format_excerpt(text: str, other_text: str) -> str:
    """Return a quoted excerpt of `text` around its first difference from `other_text`.

    The excerpt starts up to 24 characters before the difference, and contains at most 64 characters of `text`.
    """
    mismatch_index = next(
        (index for index, pair in enumerate(zip(text, other_text, strict=False)) if pair[0] != pair[1]), len(other_text)
    )
    start = max(0, min(mismatch_index, len(text)) - 24)
    return repr(("…" if start else "") + text[start : start + 64] + ("…" if len(text) > start + 64 else ""))


def _describe_row_difference(expected: Row, actual: Row) -> str:
    if [part.kind for part in expected.parts] != [part.kind for part in actual.parts]:
        kinds = [", ".join(part.kind for part in row.parts) or "nothing" for row in (expected, actual)]
        return f"the host's row contains {kinds[0]}; the candidate's row contains {kinds[1]}"
    for expected_part, actual_part in match_changed_parts(expected, actual):
        if not expected_part or not actual_part:
            return "it contains a part other than the host's"
        for field in Part._fields:
            expected_value, actual_value = str(getattr(expected_part, field)), str(getattr(actual_part, field))
            if expected_value != actual_value:
                label = "arguments" if (expected_part.kind, field) == ("call", "text") else field.replace("call_", "")
                owner = "" if expected_part.kind == label else f"{expected_part.kind}'s "
                return (
                    f"its {owner}{label} is {_format_excerpt(actual_value, expected_value)}, and the "
                    f"host's is {_format_excerpt(expected_value, actual_value)}"
                )
    return "its parts are in another order"


def _find_reassigned_results(
    expected: Sequence[Row], actual: Sequence[Row], pairs: dict[int, int]
) -> Iterator[Violation]:
    actual_links = link_results(actual)
    for (row_index, part_index), call in link_results(expected).items():
        if (
            call
            and row_index in pairs
            and call[0] in pairs
            and expected[row_index].parts == actual[pairs[row_index]].parts
        ):
            actual_call = actual_links.get((pairs[row_index], part_index))
            if actual_call is None or actual_call[0] != pairs[call[0]]:
                yield Violation.from_rule(
                    "pairing",
                    Symptom("reassigned", "result"),
                    f"row {pairs[row_index]} is not paired with its call",
                    pairs[row_index],
                )


def _find_misordered_rows(
    expected: Sequence[Row], actual: Sequence[Row], pairs: dict[int, int], suffix: str
) -> Iterator[Violation]:
    """Yield a violation for each `actual` row that precedes the counterpart of its predecessor in `expected`."""
    for (previous_index, counterpart), (_, actual_index) in pairwise(pairs.items()):
        if actual_index < counterpart:
            kind = "result" if expected[previous_index].has_part("result") else "message"
            expected_index = next(
                index
                for index, sorted_index in zip(pairs, sorted(pairs.values()), strict=True)
                if sorted_index == actual_index
            )
            detail = (
                f"row={actual_index} expectedRole={expected[expected_index].role} "
                f"actualRole={actual[actual_index].role}{suffix}"
            )
            yield Violation.from_rule("row-order", Symptom("moved", kind), detail, actual_index)


def find_differences(
    expected: Sequence[Row],
    actual: Sequence[Row],
    get_origin: PartOrigin,
    *,
    any_order: bool = False,
    inputs: Sequence[Row] = (),
) -> list[Violation]:
    """Return a violation for each difference between `expected` and `actual`, in `COMPARISON_RULES` order.

    `row-order` sorts last if rows also differ otherwise. If `any_order` is True, a moved row is reported only if the
    move pairs a result with a different call. `inputs` is the history from which `expected` and `actual` derive.
    """
    pairs = align_rows(expected, actual, inputs=inputs)
    violations = []
    for index, row in enumerate(expected):
        if index not in pairs:
            detail = f"the host's row {index} ({row.role}) is missing from the candidate's output"
            symptom = Symptom("lost", f"row of {_get_row_origin(row, get_origin)}")
            violations.append(Violation.from_rule("row-missing", symptom, detail, source_index=index))
            continue
        actual_index, counterpart = pairs[index], actual[pairs[index]]
        if row.role != counterpart.role:
            detail = f"row={actual_index} expectedRole={row.role} actualRole={counterpart.role}"
            violations.append(
                Violation.from_rule(
                    "role", Symptom("changed", row.role, f"to {counterpart.role}"), detail, actual_index
                )
            )
        if row.parts != counterpart.parts:
            detail = f"row {actual_index}: {_describe_row_difference(row, counterpart)}"
            violations += [
                Violation.from_rule(*key, detail, actual_index)
                for key in _iter_part_changes(row, counterpart, get_origin)
            ]
    for index in sorted(set(range(len(actual))) - set(pairs.values())):
        detail = f"the candidate's row {index} ({actual[index].role}) is not in the host's output"
        violations.append(
            Violation.from_rule(
                "row-extra", Symptom("added", f"row of {_get_row_origin(actual[index], get_origin)}"), detail, index
            )
        )
    only_order = not violations
    if moved := list(_find_misordered_rows(expected, actual, pairs, "; same rows, in another order" * only_order)):
        violations += _find_reassigned_results(expected, actual, pairs) if any_order else moved
    rank = {rule: index for index, rule in enumerate(COMPARISON_RULES)} | ({} if only_order else {"row-order": 99})
    return sorted(violations, key=lambda violation: rank[violation.rule])

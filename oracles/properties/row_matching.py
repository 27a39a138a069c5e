"""Matching of rows and parts to their counterparts. The markers in generated texts identify them."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence, Set
from functools import lru_cache

from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Part, Row, iter_parts, link_results
from turncheck.strategies.model.vocabulary import RESULT_STUBS, find_generated_markers


def get_comparison_key(row: Row) -> Hashable:
    """Return the compared fields of `row`. Serialization details, item ids, timestamps and usage are excluded."""
    return row.role, row.parts


@lru_cache(maxsize=1024)
def _extract_markers(text: str) -> frozenset[str]:
    return frozenset(find_generated_markers(text))


def _collect_markers(parts: Iterable[Part]) -> frozenset[str]:
    return frozenset[str]().union(*(_extract_markers(part.text) for part in parts))


def have_different_markers(first: Iterable[Part], second: Iterable[Part]) -> bool:
    """Return True if `first` and `second` both contain markers and have no marker in common."""
    first_markers, second_markers = _collect_markers(first), _collect_markers(second)
    return bool(first_markers and second_markers) and first_markers.isdisjoint(second_markers)


def _are_different_calls(first: Sequence[Part], second: Sequence[Part], input_ids: Set[str] = frozenset()) -> bool:
    """Return True if `first` and `second` are non-empty and have no call in common.

    Calls are compared by marker if both sequences have markers, and otherwise by id or by name and arguments. Two
    distinct ids in `input_ids` identify different calls, even if the names and arguments are equal.
    """
    if _collect_markers(first) and _collect_markers(second):
        return have_different_markers(first, second)
    return bool(first and second) and not any(
        old.call_id == new.call_id
        or ((old.name, old.text) == (new.name, new.text) and not {old.call_id, new.call_id} <= input_ids)
        for old in first
        for new in second
    )


def match_changed_parts(before: Row, after: Row) -> list[tuple[Part | None, Part | None]]:
    """Return `(old, new)` pairs of the parts that differ between `before` and `after`.

    `old` is None for an added part, and `new` is None for a removed part.
    """
    old_parts, new_parts = Counter(before.parts), Counter(after.parts)
    lost, unmatched = [*(old_parts - new_parts).elements()], [*(new_parts - old_parts).elements()]
    counterparts: dict[int, Part] = {}
    predicates: tuple[Callable[[Part, Part], object], ...] = (
        lambda old, new: _extract_markers(old.text) & _extract_markers(new.text),
        lambda old, new: old.call_id == new.call_id and not have_different_markers([old], [new]),
        lambda old, new: not (_are_different_calls if old.kind == "call" else have_different_markers)([old], [new]),
    )
    for is_match in predicates:
        for index, old in enumerate(lost):
            matches = (new for new in unmatched if new.kind == old.kind and is_match(old, new))
            if index not in counterparts and (counterpart := next(matches, None)):
                counterparts[index] = counterpart
                unmatched.remove(counterpart)
    return [*((old, counterparts.get(index)) for index, old in enumerate(lost)), *((None, new) for new in unmatched)]


def _iter_exact_keys(row: Row) -> Iterator[Hashable]:
    yield get_comparison_key(row)


def _iter_payload_keys(row: Row) -> Iterator[Hashable]:
    yield tuple(part._replace(call_id="") for part in row.parts)


def _iter_text_keys(row: Row) -> Iterator[Hashable]:
    return (part.text for part in row.parts if "#" in part.text and part.kind != "image")


def _iter_marker_keys(row: Row) -> Iterator[Hashable]:
    """Yield the matching keys for the markers in `row`.

    One key uses only the last 4 letters of the marker's word and its number, so it matches a truncated text too.
    """
    for part in row.parts:
        if part.kind != "result" or row.role == RESULT_ROLE:
            word, separator, rest = part.text.partition(" #")
            if separator:
                yield part.kind == "result", word[-4:], rest[: len(rest) - len(rest.lstrip("0123456789"))]
            yield from ((part.kind == "result", marker) for marker in sorted(_extract_markers(part.text)))


def _iter_id_keys(row: Row) -> Iterator[Hashable]:
    return ((part.kind, part.call_id) for part in row.parts if part.kind in ("call", "result"))


def _get_answered_calls(rows: Sequence[Row]) -> dict[int, list[Part]]:
    calls: dict[int, list[Part]] = {}
    for (row_index, _), call in link_results(rows).items():
        if call:
            calls.setdefault(row_index, []).append(rows[call[0]].parts[call[1]])
    return calls


def _is_stub(row: Row) -> bool:
    return any(part.text in RESULT_STUBS for part in row.parts)


def _get_gaps(row_count: int, anchors: dict[int, int]) -> dict[int, tuple[int, int]]:
    """Return a mapping from each index below `row_count` that is not in `anchors` to `(previous, next)`.

    These are the values of the nearest preceding and following anchors, or -1 if there is none.
    """
    gaps: dict[int, tuple[int, int]] = {}
    start = 0
    for end in (*sorted(anchors), row_count):
        gaps |= dict.fromkeys(range(start, end), (anchors.get(start - 1, -1), anchors.get(end, -1)))
        start = end + 1
    return gaps


class _RowMatcher:
    def __init__(self, expected: Sequence[Row], actual: Sequence[Row], inputs: Sequence[Row]) -> None:
        self._expected, self._actual = expected, actual
        self._input_ids = {call.call_id for _, call in iter_parts(inputs, "call")}
        self._answered_calls: list[dict[int, list[Part]]] = []
        self.pairs: dict[int, int] = {}

    def match_common_ends(self) -> None:
        """Add the common prefix and suffix of the expected and actual rows to `self.pairs`.

        Matching by index identifies which of two equal rows was removed.
        """
        expected, actual = self._expected, self._actual
        length = min(len(expected), len(actual))
        for index in range(length):
            if get_comparison_key(expected[index]) != get_comparison_key(actual[index]):
                break
            self.pairs[index] = index
        for offset in range(length - len(self.pairs)):
            if get_comparison_key(expected[~offset]) != get_comparison_key(actual[~offset]):
                break
            self.pairs[len(expected) + ~offset] = len(actual) + ~offset

    @property
    def is_complete(self) -> bool:
        return len(self.pairs) == min(len(self._expected), len(self._actual))

    def _are_unrelated(self, index: int, counterpart: int) -> bool:
        first, second = self._expected[index], self._actual[counterpart]
        if first.parts == second.parts:
            return False
        if _collect_markers(first.parts) and _collect_markers(second.parts):
            return have_different_markers(first.parts, second.parts)
        if not (first.has_part("result") and second.has_part("result")):
            return _are_different_calls(first.get_parts("call"), second.get_parts("call"), self._input_ids)
        # A result without a marker, such as a stub, is identified by the call that it answers.
        self._answered_calls = self._answered_calls or [*map(_get_answered_calls, (self._expected, self._actual))]
        expected_calls, actual_calls = self._answered_calls
        if _is_stub(first) != _is_stub(second) and (index in expected_calls) != (counterpart in actual_calls):
            return True
        return _are_different_calls(expected_calls.get(index, ()), actual_calls.get(counterpart, ()), self._input_ids)

    def _match_by_keys(
        self,
        get_expected_keys: Callable[[int], Iterable[Hashable]],
        get_actual_keys: Callable[[int], Iterable[Hashable]],
    ) -> None:
        matched = set(self.pairs.values())
        indexes_by_key: dict[Hashable, list[int]] = {}
        for index in (index for index in range(len(self._actual)) if index not in matched):
            for key in get_actual_keys(index):
                indexes_by_key.setdefault(key, []).append(index)
        for index in (index for index in range(len(self._expected)) if index not in self.pairs):
            counterparts = (
                counterpart
                for key in get_expected_keys(index)
                for counterpart in indexes_by_key.get(key, ())
                if counterpart not in matched and not self._are_unrelated(index, counterpart)
            )
            if (counterpart := next(counterparts, None)) is not None:
                self.pairs[index] = counterpart
                matched.add(counterpart)

    def match_by_content(self, get_keys: Callable[[Row], Iterable[Hashable]]) -> None:
        self._match_by_keys(lambda index: get_keys(self._expected[index]), lambda index: get_keys(self._actual[index]))

    def match_by_position(self) -> None:
        """Add to `self.pairs` the unmatched rows that have the same role and the same preceding or following match."""
        expected_gaps = _get_gaps(len(self._expected), self.pairs)
        actual_gaps = _get_gaps(len(self._actual), {index: index for index in self.pairs.values()})

        def get_keys(row: Row, gap: Collection[int]) -> list[Hashable]:
            return [(row.role, side, anchor) for side, anchor in enumerate(gap)]

        self._match_by_keys(
            lambda index: get_keys(self._expected[index], expected_gaps[index]),
            lambda index: get_keys(self._actual[index], actual_gaps[index]),
        )


def align_rows(
    expected: Sequence[Row], actual: Sequence[Row], *, by_role: bool = True, inputs: Sequence[Row] = ()
) -> dict[int, int]:
    """Return a mapping from the index of each matched `expected` row to the index of its counterpart in `actual`.

    Rows with different markers are never counterparts. If `by_role` is False, counterparts must have text in common.
    `inputs` is the history from which `expected` and `actual` derive.
    """
    matcher = _RowMatcher(expected, actual, inputs)
    matcher.match_common_ends()
    # The most reliable key comes first.
    key_functions = [_iter_exact_keys, _iter_payload_keys, _iter_text_keys, _iter_marker_keys]
    for get_keys in key_functions + [_iter_id_keys] * by_role:
        if not matcher.is_complete:
            matcher.match_by_content(get_keys)
    if by_role and not matcher.is_complete:
        matcher.match_by_position()
    return dict(sorted(matcher.pairs.items()))

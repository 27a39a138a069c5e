"""Subtraction of the base's violations from the candidate's: by rule, symptom and affected row."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from turncheck.oracles.properties.model_context import get_marker
from turncheck.oracles.properties.row_matching import align_rows
from turncheck.oracles.verdicts import Evidence, Failure, Occurrence
from turncheck.oracles.violations import COMPARISON_RULES, Symptom, Violation, ViolationKey
from turncheck.strategies.model.rows import Part, Row

#: The symptoms of these rules contain the candidate's message and throw site.
_ERROR_RULES = ("crash", "false-refusal", "bad-shape")
#: The local provider generates these ids, so they differ between two runs of one conversation.
_RANDOM_ID = re.compile(r"[0-9a-f]{24}")


def _remove_wording(violation: Violation) -> ViolationKey:
    rule, symptom = violation.key
    if rule in _ERROR_RULES:
        return ViolationKey(rule, Symptom(symptom.what))
    # For an unreadable reply, `how` quotes the proxy's error.
    is_quoting = rule == "reply-mismatch" and symptom.what in ("failed", "broke")
    return ViolationKey(rule, symptom._replace(how="")) if is_quoting else violation.key


def _list_call_ids(rows: Sequence[Row]) -> list[str]:
    return [*dict.fromkeys(part.call_id for row in rows for part in row.parts if part.call_id)]


class _RowLocator:
    """Identifies the rows of one output by the reference rows that they come from."""

    def __init__(self, evidence: Evidence, input_rows: Sequence[Row]) -> None:
        self._output = evidence.sides[-1].rows if evidence.sides else input_rows
        self._has_reference = len(evidence.sides) > 1
        self._reference = evidence.sides[0].rows if self._has_reference else input_rows
        self._input_rows = input_rows

    @cached_property
    def _call_id_aliases(self) -> dict[str, str]:
        """Return a number for each call id of the reference that the input lacks. A proxy may choose it at random."""
        input_ids = {*_list_call_ids(self._input_rows)}
        new_ids = (call_id for call_id in _list_call_ids(self._reference) if call_id not in input_ids)
        return {call_id: f"new id {number}" for number, call_id in enumerate(new_ids)}

    def _iter_part_ids(self, part: Part) -> Iterator[tuple[str, str]]:
        """Yield (kind, value) for the marker, call id, signature and text of `part`, omitting empty values."""
        call_id = self._call_id_aliases.get(part.call_id, part.call_id)
        for value in filter(None, (get_marker(part), call_id, part.signature, part.text)):
            yield part.kind, _RANDOM_ID.sub("", value)

    @cached_property
    def _reference_indexes(self) -> dict[tuple[str, str], int]:
        """Return a mapping from each part id to the index of the first reference row that contains it."""
        rows = reversed([*enumerate(self._reference)])
        return {part_id: index for index, row in rows for part in row.parts for part_id in self._iter_part_ids(part)}

    @cached_property
    def _aligned_indexes(self) -> dict[int, int]:
        return {actual: expected for expected, actual in align_rows(self._reference, self._output).items()}

    def _identify_reference_row(self, index: int) -> Hashable:
        # An index is no identity in a conversation, where a row's index varies with the request.
        row = self._reference[index]
        return row.role, next((part_id for part in row.parts for part_id in self._iter_part_ids(part)), None)

    def identify_row(self, violation: Violation) -> Hashable:
        """Return a value for the row that `violation` affects, which is equal in the outputs of both revisions."""
        if 0 <= violation.source_index < len(self._reference):
            return self._identify_reference_row(violation.source_index)
        if not 0 <= violation.row_index < len(self._output):
            return None
        row = self._output[violation.row_index]
        # One row can contain several calls or results, of which `subject` names one.
        subject_parts = [part for part in row.parts if violation.subject and part.call_id == violation.subject]
        for part in subject_parts or row.parts:
            for part_id in self._iter_part_ids(part):
                if (index := self._reference_indexes.get(part_id)) is not None:
                    return part_id if subject_parts else self._identify_reference_row(index)
        is_comparison = self._has_reference and violation.rule in COMPARISON_RULES
        if is_comparison and (index := self._aligned_indexes.get(violation.row_index)) is not None:
            return self._identify_reference_row(index)
        # The candidate added this row, and may reword it.
        return row.role


def _iter_identities(failure: Failure, input_rows: Sequence[Row]) -> Iterator[tuple[Hashable, Occurrence]]:
    """Yield (identity, occurrence) for each violation in `failure`. An identity is (key, row) and an ordinal.

    Ordinals restart with each request, except for `_ERROR_RULES`, whose violations have no row.
    """
    locators: dict[int, _RowLocator] = {}
    counts = Counter[Hashable]()
    for violation, evidence in failure.list_occurrences():
        locator = locators.setdefault(id(evidence), _RowLocator(evidence, input_rows))
        identity = _remove_wording(violation), locator.identify_row(violation)
        counter_key = identity, None if violation.rule in _ERROR_RULES else id(evidence)
        counts[counter_key] += 1
        yield (identity, counts[counter_key]), (violation, evidence)


def subtract_base_failure(failure: Failure, base_failure: Failure, input_rows: Sequence[Row]) -> Failure:
    """Return `failure` with the violations that `base_failure` has on the same rows moved to `inherited`."""
    base_identities = {identity for identity, _ in _iter_identities(base_failure, input_rows)}
    # A flaky base affects other rows in each run.
    flaky_keys = {*map(_remove_wording, base_failure.flaky)}
    new: dict[Violation, Evidence] = {}
    inherited: dict[Violation, None] = {}
    for identity, (violation, evidence) in _iter_identities(failure, input_rows):
        if identity in base_identities or _remove_wording(violation) in flaky_keys:
            inherited[violation] = None
        else:
            new.setdefault(violation, evidence)
    return replace(failure, violations=new, occurrences=(), inherited=tuple(inherited))

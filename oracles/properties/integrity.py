"""Invariants that every rewrite must preserve, independent of the profile."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from turncheck.oracles.providers.base import get_assistant_runs
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Part, PartPosition, Row, iter_parts, link_results
from turncheck.strategies.model.vocabulary import MARKER, RESULT_STUBS


def _find_duplicate_results(call_sites: dict[PartPosition, PartPosition | None]) -> list[PartPosition]:
    first_results = {call: result for result, call in reversed(call_sites.items())}
    return [result for result, call in call_sites.items() if call and first_results[call] != result]


def _find_duplicate_id_rows(rows: Sequence[Row], flat: bool) -> list[int]:
    indexes = []
    for turn in (
        get_assistant_runs(rows)
        if flat
        else [range(index, index + 1) for index, row in enumerate(rows) if len(row.parts) > 1]
    ):
        ids = [part.call_id for index in turn for part in rows[index].parts if part.kind == "call" and part.call_id]
        indexes += [turn[-1]] * (len(ids) - len(set(ids)))
    return indexes


def _index_unique_texts(rows: Sequence[Row], sites: Sequence[PartPosition]) -> dict[str, PartPosition]:
    """Return a mapping from text to position for the `sites` whose text is unique, non-blank and not a result stub."""
    texts = [rows[row_index].parts[part_index].text for row_index, part_index in sites]
    counts = Counter(texts)
    return {
        text: site
        for text, site in zip(texts, sites, strict=True)
        if counts[text] == 1 and text.strip() and text not in RESULT_STUBS
    }


def find_broken_pairs(before: Sequence[Row], after: Sequence[Row], source: Lane, target: Lane) -> Iterator[Violation]:
    """Yield a violation if `after` is empty, or introduces duplicate call ids or a duplicate or reassigned result."""
    if not after:
        yield Violation.from_rule("empty-history", Symptom("emptied"), "the output history is empty")
        return
    if (duplicate_id_rows := _find_duplicate_id_rows(after, target.is_flat)) and len(duplicate_id_rows) > len(
        _find_duplicate_id_rows(before, source.is_flat)
    ):
        yield Violation.from_rule(
            "pairing",
            Symptom("equalled", "call", "id"),
            "two calls of one turn now have the same id",
            duplicate_id_rows[0],
        )
    output_links = link_results(after, match_id_prefix=target.pairs_by_id_prefix)
    if not output_links:
        return
    input_links = link_results(before, match_id_prefix=source.pairs_by_id_prefix)
    if (duplicate_results := _find_duplicate_results(output_links)) and len(duplicate_results) > len(
        _find_duplicate_results(input_links)
    ):
        yield Violation.from_rule(
            "pairing", Symptom("repeated", "result"), "a call now has a second result", duplicate_results[0][0]
        )
        return
    results = _index_unique_texts(before, list(input_links))
    calls = _index_unique_texts(
        before,
        [
            (row_index, part_index)
            for row_index, row in enumerate(before)
            for part_index, part in enumerate(row.parts)
            if part.kind == "call"
        ],
    )
    # A host gives every empty result the same placeholder, which identifies none of them.
    output_counts = Counter(after[row_index].parts[part_index].text for row_index, part_index in output_links)
    results = {text: site for text, site in results.items() if output_counts[text] == 1 or MARKER.search(text)}
    for (row_index, part_index), call in output_links.items():
        origin = results.get(after[row_index].parts[part_index].text)
        original_call = call and calls.get(after[call[0]].parts[call[1]].text)
        if origin and original_call and input_links[origin] not in (original_call, None):
            yield Violation.from_rule(
                "pairing", Symptom("reassigned", "result"), "a result is now paired with a different call", row_index
            )


def find_stubbed_results(before: Sequence[Row], after: Sequence[Row], lane: Lane) -> Iterator[Violation]:
    """Yield a violation for each result in `before` that is replaced by a text from `RESULT_STUBS` in `after`.

    The provider accepts such a request, but the model receives an incorrect tool result.
    """
    if not any(part.text in RESULT_STUBS for _, part in iter_parts(after, "result")):
        return
    input_links, output_links = (
        link_results(rows, match_id_prefix=lane.pairs_by_id_prefix) for rows in (before, after)
    )
    calls = _index_unique_texts(before, [*{call: None for call in input_links.values() if call}])
    stubbed_calls = {
        call
        for (row_index, part_index), call in input_links.items()
        if before[row_index].parts[part_index].text in RESULT_STUBS
    }
    for (row_index, part_index), call in output_links.items():
        origin = call and calls.get(after[call[0]].parts[call[1]].text)
        if (
            origin
            and origin not in stubbed_calls
            and (stub_text := after[row_index].parts[part_index].text) in RESULT_STUBS
        ):
            detail = f"a call's result is dropped, so the host tells the model {stub_text!r}"
            hint = "drop the call too, or keep the result with a shorter text"
            yield Violation.from_rule("stubbed-result", Symptom("lost", "result"), f"{detail}\n{hint}", row_index)


def find_altered_reasoning(
    before: Sequence[Row], after: Sequence[Row], issued_reasoning: Collection[tuple[str, str]] = ()
) -> Iterator[Violation]:
    """Yield a violation for each signed reasoning part of `before` whose text or signature differs in `after`.

    Providers reject both changes. Removing the whole part is allowed. `issued_reasoning` contains additional valid
    `(text, signature)` pairs.
    """
    # Moving reasoning to another field does not alter it.
    originals = {part._replace(subtype="") for _, part in iter_parts(before, "reasoning")}
    originals |= {
        Part("reasoning", text, signature=signature) for text, signature in issued_reasoning if text or signature
    }
    signed = [part for part in originals if part.signature]
    signed_values = {part.signature for part in signed} | {part.text for part in signed if part.text.strip()}
    for index, part in iter_parts(after, "reasoning") if signed else ():
        if part._replace(subtype="") not in originals and (part.signature or part.text in signed_values):
            yield Violation.from_rule(
                "modified-reasoning", Symptom("changed", "reasoning"), "signed reasoning is modified", index
            )

"""Enumeration of all very short histories by length. A search runs them first, independently of the seed."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, product, repeat, zip_longest

from turncheck.strategies.lanes import Lane
from turncheck.strategies.lanes.host import get_notice_flags
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.notation import parse_rows
from turncheck.strategies.model.roles import NOTICE_ROLE
from turncheck.strategies.model.rows import Entry, Row
from turncheck.strategies.model.scenarios import SCENARIOS

_PRIORITY_NOTATION_COUNT = 8
_MAX_EARLY_NAMED_CASES = 64
_LEADING_EXACT_CASE_COUNT = 3
# Single messages, for domains that allow any order. Longer histories use smaller alphabets.
_CORE_TOKENS = ("U", "N", "[Ca]", "Oa", "Ob", "[Ca Cb]")
_COMMON_TOKENS = (*_CORE_TOKENS, "[M]", "[Ca]:aborted", "[Ca Ca]", "[R]:length")
_ALL_TOKENS = (
    *_COMMON_TOKENS,
    *("S", "B", "B:excluded", "K", "J", "(N I)", "[R]", "[R M]", "[R:unsigned]", "[]", "[M]:error", "[M]:aborted"),
    *("[R]:aborted", "[R Ca]:error", "[R Ca]:length", "[R]:from-anthropic", "[C<>]", "O<>", "[Ca:nameless]"),
    *('Oa""', "Oa:error", "Oa:image", "[C<call_a|fc_a>]", "O<call_a|fc_b>"),
)
# Complete steps, for domains in which every call needs a result. The placeholders x and y become unique ids.
_ADJACENT_STEPS = ("[M]", "N", "U", "[Cx] Ox")
_CORE_STEPS = ("U", "[M]", "[R M]", "[Cx] Ox", "[R Cx] Ox")
_ALL_STEPS = (
    *_CORE_STEPS,
    *("S", "[R]", "[R M]#", "[R Cx*]# Ox", "[M Cx] Ox", "[Cx M] Ox", "[Cx Cy] Ox Oy", "[Cx] S Ox", "[R M Cx] Ox"),
)
# Notation suffixes, for the call and for its result, that distinguish one call of a turn from another.
_CALL_VARIATION_SUFFIXES = (("", '""'), ("", ":error"), ("", ":image"), (":nameless", ""))
# The ids of two calls in one turn: distinct, equal, or differing only in the item id or the last characters.
_ID_PAIRS = (
    ("call_a", "call_b"),
    ("call_a", "call_a"),
    ("call_a|fc_a", "call_a|fc_b"),
    *((shape(1), shape(2)) for shape in vocabulary.LONG_IDS),
)
# Notation suffixes for a turn, and ids for its call. A host handles many of their combinations differently.
_TURN_SUFFIXES = (":native", ":aborted", ":error", ":length", ":from-anthropic")
_UNUSUAL_IDS = ("", "call_a|fc_a", *(shape(1) for shape in (*vocabulary.ID_VARIATIONS, vocabulary.LONG_IDS[0])))
# Ids that a host may treat as one call: equal, equal up to the item id, or equal to a renamed duplicate.
_RELATED_IDS = ("call_a", "call_a_dup1", "call_a|fc_a", "call_a|fc_b")
# Turns whose call has the id `@`. Each leaves the host in a different state for the next turn.
_ID_STEPS = ("[C<@>] O<@>", "[C<@>]", "[C<@>:nameless]", "[C<@>]:from-anthropic O<@>")


def _iter_one_call_notations() -> Iterator[str]:
    """Yield each of `_TURN_SUFFIXES` on a turn with a default, nameless or unusual call, with and without a result."""
    calls = [("Ca", "Oa"), ("Ca:nameless", "Oa"), *((f"C<{call_id}>", f"O<{call_id}>") for call_id in _UNUSUAL_IDS)]
    for suffix, (call, result) in product(_TURN_SUFFIXES, calls):
        yield from (f"U [R {call}]{suffix} {result}", f"U [R {call}]{suffix}")


def _iter_two_call_notations() -> Iterator[str]:
    """Yield the notation of a two-call turn for each of `_ID_PAIRS` and `_CALL_VARIATION_SUFFIXES`."""
    yield from (f"U [C<{first_id}> C<{second_id}>] O<{first_id}> O<{second_id}>" for first_id, second_id in _ID_PAIRS)
    for (first_id, second_id), (call_suffix, result_suffix) in product(_ID_PAIRS[:2], _CALL_VARIATION_SUFFIXES):
        yield f"U [C<{first_id}>{call_suffix} C<{second_id}>] O<{first_id}>{result_suffix} O<{second_id}>"
        yield f"U [C<{first_id}> C<{second_id}>{call_suffix}] O<{first_id}> O<{second_id}>{result_suffix}"


def _iter_related_id_notations() -> Iterator[str]:
    """Yield histories of two or three turns whose calls have `_RELATED_IDS`."""
    answered_step = _ID_STEPS[0]
    for step, first_id, second_id in product(_ID_STEPS, _RELATED_IDS, _RELATED_IDS):
        yield f"U {step.replace('@', first_id)} {answered_step.replace('@', second_id)}"
    for call_ids in product(_RELATED_IDS[:2], repeat=3):
        yield " ".join(("U", *(answered_step.replace("@", call_id) for call_id in call_ids)))


def _iter_item_id_notations(lane: Lane) -> Iterator[str]:
    """Yield each scenario that contains reasoning, with item ids added, if `lane.is_flat` is True.

    The reasoning rules of the Responses API apply only to items that have an id.
    """
    scenarios = SCENARIOS.values() if lane.is_flat else ()
    return (re.sub(r"\](?!#)", "]#", notation) for notation in scenarios if "[R" in notation)


def _iter_user_name_histories(domain: InputDomain) -> Iterator[list[Row]]:
    """Yield two histories for each name in `domain.tools` and, on the `messages` lane, in `domain.notices`."""
    for notation in ("U [Ca] Oa [M] U", "U [Ca] Oa [Cb] Ob") if domain.tools else ():
        rows = parse_rows(notation)
        for name in domain.tools:
            yield [
                row._replace(parts=tuple(part._replace(name=part.name and name) for part in row.parts)) for row in rows
            ]
    for notation in ("U N [M] U", "U [Ca] N Oa") if domain.lane.name == "messages" else ():
        rows = parse_rows(notation)
        for name in domain.notices:
            yield [
                row._replace(flags=frozenset(get_notice_flags(name))) if row.role == NOTICE_ROLE else row
                for row in rows
            ]


def _iter_curated_notations(domain: InputDomain) -> Iterator[str]:
    yield "U"
    yield from domain.params.notations
    # These are the minimal inputs for a fault that depends only on length. Reduction cannot reach them from a mixed
    # history.
    yield from ("U " * 24, "U " * 250)[: 1 if domain.infrequent_situations else 2]
    if domain.lane.name == "anthropic":
        # Claude accepts a system message only before an assistant turn, and reliably accepts an empty turn only at the
        # end. Few random histories have them at those positions.
        yield from ("U S [R M] U", "U []")
    first_scenario, second_scenario, *remaining_scenarios = SCENARIOS.values()
    yield from (
        first_scenario,
        second_scenario,
        "U [Ca Cb Cc] Oa Ob Oc",
        "U [R] U [R M] U",
        "U [Ca Cb Cc Cd Ce] Oa Ob Oc Od Oe",
        *remaining_scenarios,
    )
    # Very long texts are too expensive to be frequent in random batches, so each position is covered once here.
    yield from ("U [Ca] Oa:huge [M] U", "U:huge [M:huge] U")


def _iter_exhaustive_notations(domain: InputDomain) -> Iterator[str]:
    uses_complete_steps = domain.find_invalid_rows or domain.infrequent_situations
    alphabets = (
        (_ALL_STEPS, _ALL_STEPS, _CORE_STEPS)
        if uses_complete_steps
        else (_ALL_TOKENS, _ALL_TOKENS, _COMMON_TOKENS, _CORE_TOKENS)
    )
    for length, alphabet in enumerate(alphabets, start=1):
        if length == 2 and not uses_complete_steps:
            yield from _iter_one_call_notations()
        if length == 3 and not uses_complete_steps:
            yield from _iter_related_id_notations()
        for tokens in product(alphabet, repeat=length):
            if uses_complete_steps:
                tokens = tuple(
                    step.replace("x", "ace"[index]).replace("y", "bdf"[index]) for index, step in enumerate(tokens)
                )
            yield " ".join(("U", *tokens))


@lru_cache(maxsize=4096)
def _round_trip_row(lane: Lane, row: Row, index: int) -> tuple[Entry, Row]:
    entry = lane.set_timestamp(lane.serialize_row(row), index)
    return entry, lane.parse_entry(entry)


def _iter_histories(domain: InputDomain) -> Iterator[tuple[list[Row], bool]]:
    """Yield `(rows, is_swept)` for `domain`. `is_swept` selects all enumerated params instead of only the first."""
    curated = map(parse_rows, _iter_curated_notations(domain))
    yield from zip(islice(curated, _PRIORITY_NOTATION_COUNT), repeat(True))
    swept_histories = zip(chain(_iter_user_name_histories(domain), curated), repeat(True))
    unswept_histories = zip(
        map(parse_rows, chain(_iter_two_call_notations(), _iter_item_id_notations(domain.lane))), repeat(False)
    )
    # Enumerating all cuts takes dozens of cases per history, so a short run would never reach the remaining histories.
    yield from (
        chain(unswept_histories, swept_histories)
        if domain.params.draw_count > 1
        else chain(swept_histories, unswept_histories)
    )
    yield from zip(map(parse_rows, _iter_exhaustive_notations(domain)), repeat(True))


def _iter_exact_notations() -> Iterator[str]:
    """Yield the notations of the first two `SCENARIOS`, each pair of `_ADJACENT_STEPS`, then the other scenarios."""
    scenarios = iter(SCENARIOS.values())
    yield from islice(scenarios, 2)
    yield from (
        f"U {first} {second}".replace("x", "a", 2).replace("x", "b")
        for first, second in product(_ADJACENT_STEPS, repeat=2)
    )
    yield from scenarios


def iter_cases(domain: InputDomain, histories: Iterable[tuple[list[Row], bool]]) -> Iterator[Case]:
    lane = domain.lane
    for rows, is_swept in histories:
        entry_row_pairs = [_round_trip_row(lane, row, index) for index, row in enumerate(lane.arrange_rows(rows))]
        history = [entry for entry, _ in entry_row_pairs]
        if domain.contains_rows([row for _, row in entry_row_pairs]):
            sweep = islice(domain.params.enumerate_params(len(history)), None if is_swept and len(history) <= 20 else 1)
            cases = (Case(history, params) for params in sweep)
            yield from filter(domain.case_filter, cases)


def interleave_cases(sources: Iterable[Iterator[Case]]) -> Iterator[Case]:
    return (case for cases in zip_longest(*sources) for case in cases if case is not None)


def iter_short_cases(domain: InputDomain) -> Iterator[Case]:
    # Every fourth of the first cases has one of the user's tools, in rotation, so that even a short run tries each.
    named_histories = islice(_iter_user_name_histories(domain), len(domain.tools))
    named_cases = interleave_cases(iter_cases(domain, [(rows, True)]) for rows in named_histories)
    general_cases = _iter_general_cases(domain)
    early_count = len(domain.tools) if domain.params.is_optional else _MAX_EARLY_NAMED_CASES
    return interleave_cases([*[general_cases] * 3, islice(named_cases, early_count)])


def _iter_general_cases(domain: InputDomain) -> Iterator[Case]:
    histories = _iter_histories(domain)
    if domain.params.is_optional:
        # A slow run would end within the params of the first history, so the first histories alternate with each other
        # and with histories that are reproduced exactly.
        first, *others = (iter_cases(domain, [item]) for item in islice(histories, 1 + len(domain.params.notations)))
        exact_cases = iter_cases(domain, zip(map(parse_rows, _iter_exact_notations()), repeat(False)))
        # These histories are there for their params, so the default params come last.
        swept_cases = interleave_cases(
            iter([*cases, default_case]) for default_case, *cases in filter(None, map(list, others))
        )
        unscheduled_cases = (Case(case.history) for case in exact_cases)
        # These make one request each, while a fold can take a slow extension many seconds.
        yield from chain(islice(first, 1), islice(unscheduled_cases, _LEADING_EXACT_CASE_COUNT))
        yield from interleave_cases([swept_cases, first, unscheduled_cases])
    yield from iter_cases(domain, histories)

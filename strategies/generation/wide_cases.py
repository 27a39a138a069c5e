"""Enumeration of the cases that try each form of a real host's vocabulary, and each model, once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest

from turncheck.strategies.generation.host_vocabulary import MODEL_PROBES, join_forms
from turncheck.strategies.generation.short_cases import interleave_cases, iter_cases
from turncheck.strategies.lanes import Messages
from turncheck.strategies.model.case_params import ProbeType
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.model_params import set_case_model
from turncheck.strategies.model.notation import parse_rows
from turncheck.strategies.model.rows import Row
from turncheck.strategies.model.scenarios import SCENARIOS

#: A slow run's first `_FORMS_PER_CASE` cases then have the first form of every situation.
_FORMS_PER_CASE = 6
#: Histories whose messages have a native payload (`providerPayload` or `richText`), which a fold must change too.
_FOLDED_NOTATIONS = ("U [R M Ca] Oa [M] U", "U [M] U:rich-text [M] U")
#: Common messages that a host treats in another way at the start of a session, or while it continues a response.
_SESSION_NOTATIONS = (
    "U [M:blank] U [M] U",
    "U [R M:blank] U [M:blank Ca] Oa [M] U",
    "N U [M] U",
    "U [Ca] Oa [Ca] Oa [M] U",
    "U [R] U [R]:length U [M] U",
    "U [Ca] Oa U:multiline [M] U",
    "U [M] B U [Ca] Oa:image [M] (U I)",
    "U [R M]:aborted U [R Ca]:error U [M] U",
    "U [C<ns.read:0>]:from-chat O<ns.read:0> [C<ns.read:0>]:from-chat O<ns.read:0> [M] U",
    "S U [M] S U",
)


def _iter_probes(domain: InputDomain, histories: Iterable[list[Row]], probe_type: ProbeType) -> Iterator[Case]:
    cases = (
        Case(case.history, domain.params.get_probe_params(len(case.history), probe_type))
        for case in iter_cases(domain, zip(histories, repeat(False)))
    )
    return filter(domain.case_filter, cases)


def _list_forms(domain: InputDomain) -> list[str]:
    """Return the notation of each form of the host's vocabulary that `domain` does not exclude."""
    lane = domain.lane
    return [
        notation
        for notation in (lane.vocabulary.notations if isinstance(lane, Messages) else ())
        if domain.contains_rows(lane.parse_history(lane.serialize_history(join_forms([notation]))))
    ]


def _iter_columns(rows: Sequence[Sequence[str]]) -> Iterator[Sequence[str]]:
    for start in range(0, len(rows), _FORMS_PER_CASE):
        yield from ([*filter(None, column)] for column in zip_longest(*rows[start : start + _FORMS_PER_CASE]))


def _iter_host_cases(domain: InputDomain) -> Iterator[Case]:
    """Yield each form alone. For a slow kind, first yield the rows and then the columns of a grid of the forms.

    A slow run may end before it has tried each form alone. A form whose row also has a known fault is tried again in
    its column, with other forms. With `prioritizes_probes` there is time for each form alone.
    """
    forms = _list_forms(domain)
    starts = range(0, len(forms) if domain.params.is_optional else 0, _FORMS_PER_CASE)
    rows = [forms[start : start + _FORMS_PER_CASE] for start in starts]
    columns = _iter_probes(domain, map(join_forms, _iter_columns(rows)), "stored")
    # A host treats a message that starts a turn and one that follows a tool's result differently.
    single_steps = ([form] if "[" in form else [form, "[Ca] Oa", form] for form in forms)
    singles = _iter_probes(domain, map(join_forms, single_steps), "single")
    yield from _iter_probes(domain, map(join_forms, rows), "live")
    if domain.params.prioritizes_probes:
        yield from interleave_cases([singles, singles, singles, columns])
    else:
        yield from chain(columns, singles)


def _iter_model_cases(domain: InputDomain) -> Iterator[Case]:
    """Yield the histories that distinguish models, on each model of `domain` except the default."""
    for case in _iter_probes(domain, map(parse_rows, MODEL_PROBES), "model"):
        model_cases = (Case(case.history, set_case_model(case.params, model)) for model in domain.params.models)
        yield from filter(domain.case_filter, model_cases)


def _iter_whole_histories(domain: InputDomain) -> Iterator[list[Row]]:
    """Yield the histories to repeat without continuations, in which a host does not replay its assistant turns."""
    if domain.params.has_continuations:
        yield from map(parse_rows, _SESSION_NOTATIONS)
        turns = [form for form in _list_forms(domain) if "[" in form]
        yield from (join_forms(turns[start:][:_FORMS_PER_CASE]) for start in range(0, len(turns), _FORMS_PER_CASE))


def _iter_session_cases(domain: InputDomain) -> Iterator[Case]:
    """Yield the cases that depend on the state of a real host's session."""
    if not (domain.params.is_optional and domain.lane.host_situations):
        return
    yield from _iter_probes(domain, map(parse_rows, _FOLDED_NOTATIONS), "folded")
    yield from _iter_probes(domain, map(parse_rows, _SESSION_NOTATIONS), "live")
    if domain.params.prioritizes_probes:
        yield from _iter_probes(domain, _iter_whole_histories(domain), "whole")
        scenarios = iter_cases(domain, zip(map(parse_rows, SCENARIOS.values()), repeat(False)))
        yield from (Case(case.history) for case in scenarios)


def iter_wide_cases(domain: InputDomain) -> Iterator[Case]:
    host_cases = _iter_host_cases(domain)
    host_share = [host_cases] * (1 + 2 * domain.params.prioritizes_probes)
    later_cases = interleave_cases([_iter_model_cases(domain), *host_share, _iter_session_cases(domain)])
    return chain(islice(host_cases, _FORMS_PER_CASE), later_cases)

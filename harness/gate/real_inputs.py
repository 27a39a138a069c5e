"""Checking of a candidate against a real conversation, with findings that are safe to share.

A candidate may retain its inputs, so all findings are produced and written while it has received only redacted text.
The original text is then sent to a new process, from which only the ids of violated rules are used.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from random import Random
from typing import NamedTuple

from turncheck.harness.gate.run import Run
from turncheck.harness.gate.source.names import collect_project_names
from turncheck.harness.kinds import LINT
from turncheck.harness.kinds.evaluator import KindEvaluator
from turncheck.harness.mock_server.request_log import close_logs
from turncheck.harness.sessions.conversations import ensure_pending_turn, to_body
from turncheck.harness.sessions.files import Body, Session
from turncheck.harness.sessions.host_contexts import iter_contexts
from turncheck.harness.sessions.redaction import Redactor, redact_settings
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.verdicts import Failure
from turncheck.reports.findings import Finding
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES, Messages
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.rows import Entry, History, Row, link_results
from turncheck.strategies.model.turns import find_request_ends

#: The total number of entries evaluated in one conversation's prefixes. Above it, only every nth prefix is used.
_MAX_PREFIX_ENTRIES = 30_000
_MAX_CUTS = 150
#: About one million tokens of messages. Each turn of a longer conversation is evaluated within a chunk, which bounds
#: memory use, and only the last turn also with the whole history.
_MAX_CHUNK_ENTRIES = 5_000


class _Span(NamedTuple):
    start: int
    end: int
    params: Entry | None


class _Chunk(NamedTuple):
    """A conversation, or a contiguous section of one that exceeds _MAX_CHUNK_ENTRIES."""

    body: Body
    #: The index in `body.rows` of the chunk's first row.
    offset: int
    history: History
    rows: Sequence[Row]
    spans: list[_Span]

    def format_location(self, span: _Span) -> str:
        last = min(self.offset + span.end, len(self.body.rows)) - 1
        return f"line {self.body.lines[last]}" if self.body.lines else f"entry {last}"


def _build_cases(history: History, spans: Iterable[_Span]) -> list[Case]:
    return [Case(history[start:end], params) for start, end, params in spans]


def _find_exchange_starts(rows: Sequence[Row]) -> list[int]:
    """Return the indexes of the user messages in `rows`, excluding those between a call and its result."""
    pending_indexes = {
        index for result, call in link_results(rows).items() if call for index in range(call[0] + 1, result[0] + 1)
    }
    return [index for index, row in enumerate(rows) if row.role == "user" and index not in pending_indexes]


def _compute_chunk_bounds(rows: Sequence[Row]) -> list[int]:
    """Return the boundary indexes that split `rows` into chunks of about `_MAX_CHUNK_ENTRIES` rows.

    Boundaries are exchange starts, computed from the end to maximize the last chunk's length.
    """
    bounds, starts = [len(rows)], _find_exchange_starts(rows) if len(rows) > _MAX_CHUNK_ENTRIES else []
    while bounds[-1] > _MAX_CHUNK_ENTRIES and (earlier := starts[: bisect_left(starts, bounds[-1])]):
        bounds.append(earlier[min(bisect_left(earlier, bounds[-1] - _MAX_CHUNK_ENTRIES), len(earlier) - 1)])
    return sorted({0, *bounds}) if rows else [0, 0]


def _iter_span_bounds(rows: Sequence[Row], max_prefix_entries: int) -> Iterator[tuple[int, int]]:
    """Yield `(start, end)` for the last exchange of each request in `rows`, then for the request prefixes.

    Exchanges over 200 rows are omitted. Prefixes are sampled to total about `max_prefix_entries` rows.
    """
    ends = sorted({*find_request_ends(rows), len(rows)})
    starts, start = set(_find_exchange_starts(rows)), 0
    for previous, end in zip([0, *ends], ends, strict=False):
        start = next((index for index in range(previous, end) if index in starts), start)
        if start and end - start <= 200:
            yield start, end
    step = 1 + sum(ends) // max_prefix_entries
    yield from ((0, end) for end in ends[(len(ends) - 1) % step :: step])


def _iter_violated_rules(evaluator: KindEvaluator, cases: list[Case]) -> Iterator[set[str]]:
    verdicts = evaluator.evaluate_cases(cases, ExecutionOptions(copy_inputs=False)) if cases else []
    return (
        {key.rule for key in verdict.violations_by_key} if isinstance(verdict, Failure) else set()
        for verdict in verdicts
    )


class RealInputs:
    def __init__(self, run: Run, sources: Iterable[Session | Body]) -> None:
        self._run, self._lane = run, run.domain.lane
        self._redactor = Redactor(collect_project_names(run.check).known)
        self._chunks = [
            chunk for source in sources for body in self._iter_bodies(source) for chunk in self._split_into_chunks(body)
        ]

    def _iter_bodies(self, source: Session | Body) -> Iterator[Body]:
        if isinstance(source, Body):
            yield source
        else:
            contexts = iter_contexts(source, self._run.check.oracle, source.context_ends)
            lane = self._lane if isinstance(self._lane, Messages) else LANES["messages"]
            yield from (to_body(source, context, lane) for context in contexts if context)

    def _convert_to_check_lane(self, body: Body) -> History:
        if isinstance(body.lane, Messages) and not isinstance(self._lane, Messages):
            return self._lane.serialize_history(body.rows)
        if body.lane.history_key != self._lane.history_key or (
            body.lane.name != self._lane.name and not body.lane.is_flat
        ):
            hint = f"pass --lane {body.lane.name}" + ", with a kind that has no host" * isinstance(self._lane, Messages)
            raise TurncheckError(
                f"{body.location} is on the {body.lane.name} lane, but the check uses {self._lane.name}", hint
            )
        is_next_request = self._run.check.kind == LINT and isinstance(self._lane, Messages)
        return ensure_pending_turn(body.history, body.rows) if is_next_request else body.history

    def _plan_spans(self, rows: Sequence[Row], settings: Entry | None, max_prefix_entries: int) -> Iterator[_Span]:
        if self._run.check.kind == LINT:
            yield _Span(0, len(rows), None if settings is None else redact_settings(settings))
            return
        params, next_random = self._run.domain.params.without_models, Random(0).random
        for start, end in _iter_span_bounds(rows, max_prefix_entries):
            sweep = islice(
                params.enumerate_params(end - start), _MAX_CUTS if end - start <= 12 or end == len(rows) else 1
            )
            drawn = [params.draw_params(end - start, next_random) for _ in range(params.draw_count)]
            yield from (_Span(start, end, setting) for setting in [*sweep, *filter(None, drawn)])

    def _redact_chunk(self, chunk: _Chunk) -> History:
        return self._redactor.redact_history(chunk.history, chunk.rows, self._lane)

    def _split_into_chunks(self, body: Body) -> Iterator[_Chunk]:
        history = self._convert_to_check_lane(body)
        rows = body.rows if history is body.history and body.lane is self._lane else self._lane.parse_history(history)
        # Lint evaluates one complete request.
        bounds = [0, len(rows)] if self._run.check.kind == LINT else _compute_chunk_bounds(rows)
        if len(bounds) > 2:
            self._run.add_note(
                f"A conversation of {len(rows):,} messages was evaluated in {len(bounds) - 1} chunks, "
                f"each of about {_MAX_CHUNK_ENTRIES:,} at most, and then whole."
            )
        for start, end in pairwise(bounds):
            spans = [*self._plan_spans(rows[start:end], body.settings, _MAX_PREFIX_ENTRIES // (len(bounds) - 1) + 1)]
            yield self._filter_spans(_Chunk(body, start, history[start:end], rows[start:end], spans))
        if len(bounds) > 2:
            params = next(iter(self._run.domain.params.enumerate_params(len(rows))), None)
            yield self._filter_spans(_Chunk(body, 0, history, rows, [_Span(0, len(rows), params)]))

    def _filter_spans(self, chunk: _Chunk) -> _Chunk:
        if not (admits := self._run.domain.case_filter):
            return chunk
        cases = _build_cases(self._redact_chunk(chunk), chunk.spans)
        return chunk._replace(spans=[span for span, case in zip(chunk.spans, cases, strict=True) if admits(case)])

    def check_redacted(self) -> None:
        for chunk in self._chunks:
            self._run.evaluate_cases(_build_cases(self._redact_chunk(chunk), chunk.spans), counted=True)

    def check_originals(self) -> None:
        """Check the unredacted conversations. The resulting findings may contain the file's text."""
        for chunk in self._chunks:
            self._run.evaluate_cases(_build_cases(chunk.history, chunk.spans))

    def _iter_unreported_violations(self) -> Iterator[tuple[_Chunk, dict[int, set[str]]]]:
        """Yield each chunk with the rules that its original text violates and no finding reports, by span index."""
        evaluator, reported_rules = self._run.evaluator, self._run.broken_rules
        for chunk in self._chunks:
            violated = enumerate(_iter_violated_rules(evaluator, _build_cases(chunk.history, chunk.spans)))
            if unreported := {index: rules - reported_rules for index, rules in violated if rules - reported_rules}:
                yield chunk, unreported

    def report_text_dependent_faults(self) -> None:
        """Add a finding, without a repro, for each rule that is violated only with the unredacted text."""
        # From here on the candidate has the real text, and may repeat it in any request.
        close_logs()
        locations: dict[str, str] = {}
        evaluator = self._run.evaluator
        evaluator.restart_workers()
        if unreported := [*self._iter_unreported_violations()]:
            evaluator.restart_workers()
        for chunk, rules_by_span in unreported:
            spans = [chunk.spans[index] for index in rules_by_span]
            redacted_results = _iter_violated_rules(evaluator, _build_cases(self._redact_chunk(chunk), spans))
            for span, rules, redacted_rules in zip(spans, rules_by_span.values(), redacted_results, strict=False):
                locations = dict.fromkeys(sorted(rules - redacted_rules), chunk.format_location(span)) | locations
        evaluator.restart_workers()
        for rule, location in locations.items():
            self._run.add_finding(
                Finding(
                    id=f"{rule}-private",
                    rule=rule,
                    setting=self._run.check.setting,
                    input=[],
                    summary=f"it fails by {location}, and passes once that is redacted: the fault depends on the text",
                    detail="no repro is written; pass --keep-text to get one with the text that the fault needs",
                )
            )

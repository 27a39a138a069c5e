"""The projection kind: the candidate predicts the rows that the host will send."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, lru_cache

from turncheck.harness.kinds.base.host_kind import HostKind
from turncheck.harness.kinds.base.host_rules import MissingRuleExplainer
from turncheck.harness.kinds.base.kind import RowCache, Trial, get_entry_indexes
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.candidates import parse_candidate
from turncheck.harness.workers.jobs import ExecutionOptions, Reply
from turncheck.oracles.hosts.releases import is_host_name
from turncheck.oracles.properties import skeletons
from turncheck.oracles.properties.comparison import PartOrigin, find_differences
from turncheck.oracles.properties.preamble import to_comparable_rows
from turncheck.oracles.properties.row_matching import get_comparison_key
from turncheck.oracles.verdicts import HOST_FAILURE_SKIP, Evidence, Pass, Side, Verdict, build_verdict
from turncheck.oracles.violations import COMPARISON_RULES
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes.host import HOST_ONLY_ROLES
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.cases import Batch
from turncheck.strategies.model.model_params import get_case_model
from turncheck.strategies.model.roles import BRANCH_SUMMARY_ROLE, COMPACTION_SUMMARY_ROLE
from turncheck.strategies.model.rows import Entry, History, Json, Part, Row, get_call_key

_SOURCE_BY_ROLE = {COMPACTION_SUMMARY_ROLE: "summary", BRANCH_SUMMARY_ROLE: "summary"}


@lru_cache(maxsize=16384)
def _get_part_key(part: Part) -> Hashable:
    match = vocabulary.MARKER.search(part.text)
    return match[0] if match else part.text.strip() or (part.kind, get_call_key(part))


def _build_source_lookup(rows: Sequence[Row]) -> PartOrigin:
    @cache
    def index_sources() -> dict[Hashable, str]:
        by_text = {_get_part_key(part): _SOURCE_BY_ROLE.get(row.role, row.role) for row in rows for part in row.parts}
        return by_text | {
            (part.kind, get_call_key(part)): row.role for row in rows for part in row.parts if part.call_id
        }

    return lambda part: index_sources().get(_get_part_key(part), "invented")


class _EquivalenceIds(dict[int, int]):
    """Maps a reply's entry indexes to ids. Entries of either reply with equal comparison keys have the same id."""

    def __init__(self, get_key: Callable[[int], Hashable], ids_by_key: dict[Hashable, int]) -> None:
        self._get_comparison_key = get_key
        self._ids_by_key = ids_by_key

    def __missing__(self, entry_index: int) -> int:
        equivalence_id = self[entry_index] = self._ids_by_key.setdefault(
            self._get_comparison_key(entry_index), len(self._ids_by_key)
        )
        return equivalence_id


class _SharedRowCache(RowCache):
    """A row cache that reuses the parsed rows of another reply.

    `counterpart_indexes` maps each entry index to the index of the same entry in the other reply, or to -1.
    """

    def __init__(self, reply: Reply, counterpart_rows: RowCache, counterpart_indexes: Sequence[int]) -> None:
        super().__init__(reply, counterpart_rows.parse_entry)
        self._counterpart_rows, self._counterpart_indexes = counterpart_rows, counterpart_indexes

    def __missing__(self, entry_index: int) -> Row:
        counterpart_index = self._counterpart_indexes[entry_index]
        return (
            self.setdefault(entry_index, self._counterpart_rows[counterpart_index])
            if counterpart_index >= 0
            else super().__missing__(entry_index)
        )


class Projection(HostKind):
    expected_signature = (
        '(messages, model) -> a list of what the host sends, or of {"role", "calls": [ids], "results": [ids]}'
    )
    default_lane = "messages"
    predicts_host_output = True

    def __init__(self, options: KindOptions, stack: ExitStack) -> None:
        super().__init__(options, stack)
        if set(COMPARISON_RULES) <= set(options.ignore):
            raise TurncheckError("every rule of the comparison is ignored, so nothing would be tested")
        self._is_host = isinstance(options.candidate, str) and is_host_name(options.candidate)
        candidate_host = self._open_host(options.label) if self._is_host else None
        self.candidate = candidate_host.runner if candidate_host else self._open_candidate()
        self.host = self._open_host(options.oracle)
        self.domain = self._build_host_domain(Params(), self._select_batch_size())
        if candidate_host:
            # Two hosts have only the inputs of the built-in models in common.
            self.domain = replace(self.domain, lane=self.domain.lane.without_vocabulary, params=Params())
        self.oracle_description = self.host.description
        self.explainer = MissingRuleExplainer(self.host, self._is_passing_input, self.profile)
        self._converted_rows: dict[str | None, dict[Row, list[Row]]] = {}

    def _select_batch_size(self) -> int:
        """Return a size at which evaluating a batch takes longer than drawing its steps."""
        if self.lane.name != "messages":
            return 512
        name = self.options.candidate
        is_javascript = self._is_host or (isinstance(name, str) and parse_candidate(name)[0] == "js")
        return 8192 if is_javascript and self.host.name.version else 2048

    def parse_entry(self, entry: Json) -> Row:
        return (
            skeletons.parse_structural_row(entry)
            if skeletons.is_structural(entry)
            else self.host.output_lane.parse_entry(entry)
        )

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        batch, model_column = self.host.apply_models(batch)
        job = self.host.build_job(batch.pool, batch.histories, execution, model_column=model_column)
        candidate, host = self.candidate.submit_job(job), self.host.runner.submit_job(job)

        def collect_trial() -> Trial:
            expected, actual = host(), candidate()
            del actual.outputs[len(expected.outputs) :]
            for index, output in enumerate(actual.outputs):
                # A projection may throw where the host does. `evaluate_case` then skips the case.
                is_thrown = type(output) is dict and "error" in output and "fatal" not in output
                if is_thrown and type(expected.outputs[index]) is not list:
                    actual.outputs[index] = []
            if self._is_host:
                actual.mutated.clear()
            return actual, _BatchComparison(self, batch, expected, actual).evaluate_case

        return collect_trial

    def get_output_key(self, reply: Reply, index: int) -> Hashable:
        """Return the comparison key of output `index` in `reply`, or None for a host, whose ids vary per request."""
        return None if self._is_host else super().get_output_key(reply, index)

    def restart_candidate(self) -> bool:
        """Restart the candidate and return True on success.

        For a host, which is stateless, return True without a restart.
        """
        return self._is_host or super().restart_candidate()

    def normalize_notices(self, rows: list[Row], get_entries: Callable[[], History], params: Entry | None) -> list[Row]:
        """Return `rows` with each notice converted by the host, so that both forms of a notice compare equal."""
        converted_rows = self._converted_rows.setdefault(get_case_model(params), {})
        if any(row.role in HOST_ONLY_ROLES and row not in converted_rows for row in rows):
            unconverted_entries = {
                row: entry
                for entry in get_entries()
                if entry.get("role") in HOST_ONLY_ROLES and (row := self.parse_entry(entry))
            }
            if len(converted_rows) >= 20_000:
                converted_rows.clear()
            outputs = self.host.convert_entries([*unconverted_entries.values()], self.host.get_case_record(params))
            for row, converted in zip(unconverted_entries, outputs, strict=True):
                converted_rows[row] = [*map(self.host.output_lane.parse_entry, converted)] or [row]
        return [
            output_row for row in rows for output_row in (converted_rows[row] if row.role in HOST_ONLY_ROLES else [row])
        ]


class _BatchComparison:
    """Compares the host's reply with the candidate's reply for one batch."""

    def __init__(self, kind: Projection, batch: Batch, expected: Reply, actual: Reply) -> None:
        self._kind, self._batch, self._host_reply, self._candidate_reply = kind, batch, expected, actual
        self._host_rows = RowCache(expected, kind.parse_entry)
        self._input_rows = (
            self._host_rows if kind.lane.name == "messages" else RowCache(expected, kind.host.messages.parse_entry)
        )
        # Entries with identical JSON text are equal and need no parsing.
        index_by_json = {text: entry_index for entry_index, text in enumerate(expected.table, start=len(batch.pool))}
        self._counterpart_indexes = [*range(len(batch.pool)), *(index_by_json.get(text, -1) for text in actual.table)]
        self._candidate_rows = _SharedRowCache(actual, self._host_rows, self._counterpart_indexes)
        self._ids_by_key: dict[Hashable, int] = {}
        self._equivalence_ids: dict[frozenset[str], tuple[_EquivalenceIds, _EquivalenceIds]] = {}
        self._fields: frozenset[str] = frozenset()

    def _is_equivalent(self, expected: list[int], actual: list[int]) -> bool:
        """Return True if `expected` and `actual` are equivalent in the fields that the candidate has provided."""
        fields = self._fields
        if fields not in self._equivalence_ids:
            # A closure over `self` would form a reference cycle and retain large replies until a full GC pass.
            host_rows, candidate_rows = self._host_rows, self._candidate_rows

            def get_host_key(entry_index: int) -> Hashable:
                row = host_rows[entry_index]
                return get_comparison_key(skeletons.to_skeleton(row, fields) if fields else row)

            def get_candidate_key(entry_index: int) -> Hashable:
                row = candidate_rows[entry_index]
                provided_fields = skeletons.get_provided_fields([row])
                if not provided_fields and not fields:
                    return get_comparison_key(row)
                # A row with fields outside `fields` matches nothing here and falls back to the full comparison.
                return (
                    get_comparison_key(skeletons.to_skeleton(row, fields))
                    if provided_fields and provided_fields <= fields
                    else None
                )

            self._equivalence_ids[fields] = (
                _EquivalenceIds(get_host_key, self._ids_by_key),
                _EquivalenceIds(get_candidate_key, self._ids_by_key),
            )
        host_ids, candidate_ids = self._equivalence_ids[fields]
        if not fields:
            # Parse only the entries whose JSON text differs.
            counterpart_indexes = self._counterpart_indexes
            return all(
                counterpart_indexes[actual_index] == expected_index
                or host_ids[expected_index] == candidate_ids[actual_index]
                for expected_index, actual_index in zip(expected, actual, strict=True)
            )
        return [*map(host_ids.__getitem__, expected)] == [*map(candidate_ids.__getitem__, actual)]

    def evaluate_case(self, index: int) -> Verdict:
        expected, counterpart_indexes = self._host_reply.outputs[index], self._counterpart_indexes
        if type(expected) is not list:
            return HOST_FAILURE_SKIP
        actual = get_entry_indexes(self._candidate_reply.outputs[index])
        if len(expected) == len(actual) and (
            [*map(counterpart_indexes.__getitem__, actual)] == expected or self._is_equivalent(expected, actual)
        ):
            return Pass.OK
        kind = self._kind
        candidate_rows = self._candidate_rows.get_rows(actual)
        fields = skeletons.get_provided_fields(candidate_rows)
        self._fields |= fields
        if not fields and kind.lane.name == "messages":
            candidate_rows = kind.normalize_notices(
                candidate_rows,
                lambda: [*self._batch.pool, *self._candidate_reply.get_entries(actual)],
                self._batch.params[index],
            )
        inputs = self._input_rows.get_rows(self._batch.histories[index])
        expected_rows, actual_rows = (
            to_comparable_rows(rows, inputs, kind.lane, fields)
            for rows in (self._host_rows.get_rows(expected), candidate_rows)
        )
        if [*map(get_comparison_key, expected_rows)] == [*map(get_comparison_key, actual_rows)]:
            return Pass.OK
        sides = [Side(f"host {kind.host.title}", expected_rows), Side("candidate", actual_rows)]
        evidence = Evidence(sides, self._candidate_reply.get_entries(actual), self._host_reply.get_entries(expected))
        return build_verdict(
            find_differences(
                expected_rows,
                actual_rows,
                _build_source_lookup(inputs),
                any_order="row-order" in kind.options.ignore,
                inputs=inputs,
            ),
            evidence,
        )

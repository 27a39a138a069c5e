"""Input domains: the set of valid inputs of one check. Both the generator and the reducer are restricted to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from turncheck.strategies.lanes import Lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.rows import Row, Step
from turncheck.strategies.model.situations import SITUATIONS


def extract_example_features(situation: str, lane: Lane) -> frozenset[str]:
    return extract_features(lane.parse_history(parse(SITUATIONS[situation].example, lane)), lane)


def _shorten_ids(rows: Sequence[Row]) -> list[Row]:
    ids = {part.call_id: None for row in rows for part in row.parts if part.call_id}
    short_ids = {"": "", **{call_id: vocabulary.format_short_id(number) for number, call_id in enumerate(ids)}}
    return [
        row._replace(parts=tuple(part._replace(call_id=short_ids[part.call_id]) for part in row.parts)) for row in rows
    ]


def _sign_calls(rows: Sequence[Row]) -> list[Row]:
    return [
        row._replace(
            parts=tuple(part._replace(signature="sig_0") if part.kind == "call" else part for part in row.parts)
        )
        for row in rows
    ]


@dataclass(frozen=True)
class InputDomain:
    lane: Lane
    #: Situations that no input may contain.
    excluded_situations: frozenset[str] = frozenset()
    params: Params = field(default_factory=Params)
    #: Returns the indexes of the rows that make a history invalid. If None, every history that can reach a host is
    #: valid.
    find_invalid_rows: Callable[[Sequence[Row]], list[int]] | None = None
    #: A final predicate on the complete case.
    case_filter: Callable[[Case], bool] | None = None
    batch_size: int = 512
    #: Whether a history may start with an assistant turn or a result, as a malformed request can.
    allows_any_opening: bool = False
    #: User-defined tool names and notice types, which are sampled in addition to the built-in ones.
    tools: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    #: Redacted steps of real conversations, which are sampled in addition to the generated steps.
    samples: tuple[Step, ...] = ()
    #: The situations that a live agent cannot produce. Most batches exclude them.
    infrequent_situations: frozenset[str] = frozenset()

    @cached_property
    def situations(self) -> frozenset[str]:
        """Return the reachable situations: those whose example is representable on the lane and passes its rules."""
        reachable = set()
        for name, situation in SITUATIONS.items():
            if name in self.excluded_situations or (
                situation.is_host_specific and name not in self.lane.host_situations
            ):
                continue
            rows = self.lane.parse_history(parse(situation.example, self.lane))
            has_example = situation.is_host_specific or name in extract_features(rows, self.lane)
            if has_example and self._has_valid_variant(rows):
                reachable.add(name)
        return frozenset(reachable)

    def _has_valid_variant(self, rows: Sequence[Row]) -> bool:
        features = extract_features(rows, self.lane)
        if self.excluded_situations & features:
            return False
        if self.find_invalid_rows is None or not self.find_invalid_rows(rows):
            return True
        situations = features & SITUATIONS.keys()
        variants = (self._add_reasoning(rows), _shorten_ids(rows), _sign_calls(rows))
        return any(
            not self.find_invalid_rows(variant) and situations <= extract_features(variant, self.lane)
            for variant in variants
        )

    @cached_property
    def required_variations(self) -> tuple[str, ...]:
        """Return the names of the variations without which `find_invalid_rows` rejects a turn with a tool call."""
        rows = self.lane.parse_history(parse(SITUATIONS["tool-call"].example, self.lane))
        if not self.find_invalid_rows or not self.find_invalid_rows(rows):
            return ()
        if not self.find_invalid_rows(_shorten_ids(rows)):
            return ("short-ids",)
        if not self.find_invalid_rows(_sign_calls(rows)):
            return ("signed-call",)
        return tuple(name for name in ("signed-reasoning", "unsigned-reasoning") if name in self.situations)

    def _add_reasoning(self, rows: Sequence[Row]) -> list[Row]:
        (reasoning,) = self.lane.parse_history(parse("[R]", self.lane))
        updated_rows = []
        for index, row in enumerate(rows):
            if row.has_part("call") and not row.has_part("reasoning") and rows[index - 1].role != "assistant":
                row = row._replace(parts=tuple(part._replace(signature="sig_0") for part in row.parts))
                updated_rows += (
                    [reasoning, row] if self.lane.is_flat else [row._replace(parts=reasoning.parts + row.parts)]
                )
            else:
                updated_rows.append(row)
        return updated_rows

    def find_removed_situations(self, names: frozenset[str]) -> frozenset[str]:
        """Return the situations that would be reachable if `names` were not excluded."""
        if not (restored := names - self.lane.unsupported_situations):
            return frozenset()
        return replace(self, excluded_situations=self.excluded_situations - restored).situations - self.situations

    def remove_restrictions(self) -> "InputDomain":
        """Return a copy with `excluded_situations` and `find_invalid_rows` cleared, for user-supplied inputs."""
        return replace(self, excluded_situations=frozenset(), find_invalid_rows=None)

    def has_valid_opening(self, rows: Sequence[Row]) -> bool:
        return bool(rows) and (
            self.allows_any_opening or (rows[0].role != "assistant" and not rows[0].has_part("result"))
        )

    def contains_rows(self, rows: Sequence[Row]) -> bool:
        if not self.has_valid_opening(rows):
            return False
        if self.excluded_situations and self.excluded_situations & extract_features(rows, self.lane):
            return False
        return self.find_invalid_rows is None or not self.find_invalid_rows(rows)

    def contains_case(self, case: Case, rows: Sequence[Row]) -> bool:
        return self.contains_rows(rows) and (self.case_filter is None or self.case_filter(case))

    def extract_case_features(self, rows: Sequence[Row], case: Case) -> frozenset[str]:
        features = extract_features(rows, self.lane) | self.params.get_features(case.params, len(rows))
        if "+cut" not in features or not case.params:
            return features
        # Faults that cut at a result differ from faults that cut at a user message.
        first_kept = rows[-case.params["keep"]]
        return features | {f"+cut-at:{'result' if first_kept.has_part('result') else first_kept.role}"}

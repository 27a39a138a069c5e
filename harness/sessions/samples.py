"""Samples: distinct, redacted steps of real conversations, which are mixed with generated steps."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from turncheck.harness.sessions.conversations import get_context_builder, to_body
from turncheck.harness.sessions.files import Body, read_file
from turncheck.harness.sessions.redaction import Redactor
from turncheck.reports.text import format_count
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import Messages
from turncheck.strategies.model.numbering import FIRST_NUMBER
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Part, Row, Step, link_results

MAX_SAMPLES = 256
#: Each step has a range of 1000 numbers, and each part uses several.
_MAX_PARTS = 100
#: Bucket boundaries for text length. Texts in the same bucket have the same shape.
_SIZE_BUCKETS = (1, 80, 4_000)
_NUMBER = re.compile(r"(?:(?<=#)|(?<=sig_))\d+")
_ID_PREFIX = re.compile(r"(?:call|toolu|tooluse|fc|ctc)_")
_MAX_ID_LENGTH = 500


def _to_host_rows(body: Body) -> list[Row]:
    """Return the rows of `body` normalized to one row per turn and one per result, regardless of the lane."""
    if isinstance(body.lane, Messages):
        return body.rows
    rows: list[Row] = []
    for row in body.rows:
        if row.role == "assistant":
            parts = tuple(part for part in row.parts if part.kind != "result")
            if row.item_id and row.has_part("call"):
                parts = tuple(part._replace(call_id=part.call_id and f"{part.call_id}|{row.item_id}") for part in parts)
            turn = rows.pop() if body.lane.is_flat and rows and rows[-1].role == "assistant" else Row("assistant")
            rows.append(Row("assistant", turn.parts + parts, turn.item_id or row.item_id * row.has_part("text")))
        rows += (Row(RESULT_ROLE, (part,)) for part in row.get_parts("result"))
        if row.role == "assistant":
            continue
        role = "developer" if row.role in ("system", "developer") else "user"
        # Leading instructions are the system prompt, which is not a step.
        if (content_parts := tuple(part for part in row.parts if part.kind != "result")) and (rows or role == "user"):
            rows.append(Row(role, content_parts))
    for (index, _), call_position in link_results(rows).items():
        if call_position:
            call = rows[call_position[0]].parts[call_position[1]]
            rows[index] = rows[index]._replace(
                parts=(rows[index].parts[0]._replace(call_id=call.call_id, name=call.name),)
            )
    return rows


def _split_into_steps(rows: Sequence[Row]) -> Iterator[Step]:
    """Yield the steps of `rows`. A turn's step includes its results and the rows between them.

    A result that follows the next turn goes in `Step.later`.
    """
    results: dict[int, list[int]] = {}
    for (index, _), call in link_results(rows).items():
        if call:
            results.setdefault(call[0], []).append(index)
    consumed: set[int] = set()
    for start in range(len(rows)):
        if start in consumed:
            continue
        result_indexes = results.get(start, [])
        next_turn = next(
            (index for index in range(start + 1, max(result_indexes, default=0)) if rows[index].role == "assistant"),
            len(rows),
        )
        end = max((index for index in result_indexes if index < next_turn), default=start)
        immediate_rows = [rows[index] for index in range(start, end + 1) if index not in consumed]
        yield Step(
            immediate_rows, [((index - next_turn) / len(rows), rows[index]) for index in result_indexes if index > end]
        )
        consumed.update(result_indexes, range(start, end + 1))


def _get_step_rows(step: Step) -> list[Row]:
    return [*step.rows, *(row for _, row in step.delayed_rows)]


def _get_structure_key(step: Step, known_names: frozenset[str]) -> Hashable:
    """Return a hashable key for the structure of `step`, excluding text lengths."""
    ids: dict[str, int] = {}

    def get_part_key(part: Part) -> Hashable:
        call = ids.setdefault(part.call_id, len(ids)), "|" in part.call_id, part.name in known_names and part.name
        return part.kind, call, bool(part.signature), part.error, len(part.images)

    def get_row_key(row: Row) -> Hashable:
        flags = frozenset(flag for flag in row.flags if not flag.startswith("type:") or flag[5:] in known_names)
        return row.role, flags, bool(row.item_id), *map(get_part_key, row.parts)

    return len(step.rows), *map(get_row_key, _get_step_rows(step))


class _StepRedactor:
    """Redacts one step and renumbers it like a generated step, so that it can be used in several slots."""

    def __init__(self, known_names: frozenset[str]) -> None:
        self._redactor = Redactor(known_names)
        self._ids: dict[str, int] = {}

    def _get_id_number(self, text: str) -> int:
        return self._ids.setdefault(text, FIRST_NUMBER + 1 + len(self._ids))

    def _redact_id(self, component: str) -> str:
        prefix = match[0] if (match := _ID_PREFIX.match(component)) else "call_"
        padding = "x" * (min(len(component), _MAX_ID_LENGTH) - len(f"{prefix}_{FIRST_NUMBER}"))
        return component and f"{prefix}{padding and f'{padding}_'}{self._get_id_number(component)}"

    def _renumber_part(self, redacted: Part, original: Part) -> Part:
        text, signature = (
            _NUMBER.sub(lambda match: str(FIRST_NUMBER + int(match[0])), value)
            for value in (redacted.text, redacted.signature)
        )
        call_id = redacted.call_id and "|".join(map(self._redact_id, original.call_id.split("|", 1)))
        return redacted._replace(text=text, signature=signature, call_id=call_id)

    def _redact_row(self, row: Row) -> Row:
        redacted = self._redactor.redact_row(row)
        parts = tuple(map(self._renumber_part, redacted.parts, row.parts))
        role = "developer" if redacted.role == "system" else redacted.role
        return Row(role, parts, row.item_id and f"msg_{self._get_id_number(row.item_id)}", redacted.flags)

    def redact_step(self, step: Step) -> Step:
        return Step(
            [*map(self._redact_row, step.rows)], [(delay, self._redact_row(row)) for delay, row in step.delayed_rows]
        )


def _read_steps(path: Path, oracle: str, read_errors: list[TurncheckError]) -> Iterator[Step]:
    for source in read_file(str(path), [], include_all=True, on_error=read_errors.append):
        if isinstance(source, Body):
            bodies = iter([source])
        else:
            contexts = (source.build_context(get_context_builder(oracle), end) for end in source.context_ends)
            bodies = (to_body(source, context) for context in contexts if context)
        for body in bodies:
            steps = _split_into_steps(_to_host_rows(body))
            yield from (step for step in steps if sum(len(row.parts) for row in _get_step_rows(step)) <= _MAX_PARTS)


def read_samples(
    paths: Sequence[Path], oracle: str, known_names: frozenset[str], notes: list[str] | None = None
) -> tuple[Step, ...]:
    """Return up to MAX_SAMPLES distinct, redacted steps from `paths`.

    Only the tool names and notice types in `known_names` are preserved. Errors omit file names, because they appear in
    reports.
    """
    shapes: dict[Hashable, tuple[int, Step]] = {}
    structure_counts: Counter[Hashable] = Counter()
    for number, path in enumerate(paths, start=1):
        name, step = f"file {number} of --from", None
        read_errors: list[TurncheckError] = []
        try:
            for step in _read_steps(path, oracle, read_errors):
                structure_key = _get_structure_key(step, known_names)
                sizes = (
                    bisect(_SIZE_BUCKETS, len(part.text.strip())) for row in _get_step_rows(step) for part in row.parts
                )
                if (shape := (structure_key, *sizes)) not in shapes:
                    shapes[shape] = structure_counts[structure_key], step
                    structure_counts[structure_key] += 1
            if read_errors and step is None:
                raise read_errors[0]
        except TurncheckError as error:
            raise TurncheckError(*(text.replace(str(path), name) for text in (error.cause, error.hint))) from None
        if read_errors and notes is not None:
            notes.append(
                f"In {name}, {format_count(len(read_errors), 'request')} could not be read; `turncheck "
                f"lint` names them."
            )
        if step is None:
            raise TurncheckError(f"{name} contains no conversation step", "pass a session or a log with messages")
    # Select one step of every structure before a second step of any.
    selected = sorted(shapes.values(), key=lambda pair: pair[0])[:MAX_SAMPLES]
    return tuple(_StepRedactor(known_names).redact_step(step) for _, step in selected)

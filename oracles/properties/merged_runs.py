"""Detect two assistant turns that a candidate merged into one run, which strict Responses upstreams reject."""

from collections.abc import Iterator, Sequence

from turncheck.oracles.properties.model_context import get_marker
from turncheck.oracles.providers.base import Request, get_assistant_runs
from turncheck.oracles.providers.reasoning import find_run_order_violations
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Part, Row

MERGED_SYMPTOM = Symptom("merged")
_UPSTREAM_NOTE = (
    "strict Responses upstreams refuse that with invalid_assistant_history; "
    "OpenAI's own is not known to, and --profile openai-responses allows it"
)


def _get_part_key(part: Part) -> tuple[str, str]:
    return part.kind, get_marker(part) or part.signature or part.call_id


def find_merged_runs(before: Sequence[Row], after: Sequence[Row]) -> Iterator[Violation]:
    """Yield a `run-order` violation where `after` merges two turns, excluding violations present in `before`."""
    details_by_index = {
        violation.row_index: violation.detail for violation in find_run_order_violations(Request(after))
    }
    turns_by_part: dict[tuple[str, str], set[int]] = {}
    for turn_index, run in enumerate(get_assistant_runs(before) if details_by_index else ()):
        for part in (part for index in run for part in before[index].parts if _get_part_key(part)[1]):
            turns_by_part.setdefault(_get_part_key(part), set()).add(turn_index)
    inherited_keys = (
        {
            _get_part_key(part)
            for inherited in find_run_order_violations(Request(before))
            for part in before[inherited.row_index].parts
        }
        if details_by_index
        else set()
    )
    for run in get_assistant_runs(after) if details_by_index else ():
        previous_turns: set[int] = set()
        for index in run:
            current_turns = {
                turn_index for part in after[index].parts for turn_index in turns_by_part.get(_get_part_key(part), ())
            }
            is_new = index in details_by_index and inherited_keys.isdisjoint(map(_get_part_key, after[index].parts))
            if is_new and current_turns and previous_turns and current_turns.isdisjoint(previous_turns):
                detail = f"two turns are merged, and {details_by_index[index]}\n{_UPSTREAM_NOTE}"
                yield Violation.from_rule("run-order", MERGED_SYMPTOM, detail, index)
            previous_turns = current_turns or previous_turns

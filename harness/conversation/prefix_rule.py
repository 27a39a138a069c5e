"""The `prefix-stable` rule: a request must repeat the previous one, or the provider's prompt cache misses."""

from collections import Counter
from collections.abc import Iterable, Sequence

from turncheck.oracles.properties.content import find_latest_prompt
from turncheck.oracles.properties.model_context import SYSTEM_PROMPT_INDEX, ModelContext, get_marker
from turncheck.oracles.properties.prefix import PrefixReuse, measure_prefix_reuse
from turncheck.oracles.properties.required_content import count_system_rows
from turncheck.oracles.properties.shortening import is_shortened
from turncheck.oracles.verdicts import Evidence, Failure, Side
from turncheck.oracles.violations import Symptom, Violation
from turncheck.reports import effects
from turncheck.reports.setting import Setting
from turncheck.strategies.model.rows import Row

#: The minimum number of prefix changes that is a violation. A single change can be intentional.
_MIN_CHANGE_COUNT = 2


def _is_in_newest_turn(context: ModelContext, row_index: int, markers: set[str]) -> bool:
    """Return True if no conversation content lies between `row_index` and the newest prompt of `context`."""
    prompt_index = find_latest_prompt(context.rows)
    if prompt_index is None or row_index < count_system_rows(context.rows):
        return False
    return markers.isdisjoint(get_marker(part) for row in context.rows[row_index:prompt_index] for part in row.parts)


def _count_call_markers(context: ModelContext) -> Counter[str]:
    """Count the markers in the arguments of calls. A file is read repeatedly, so pruning one call leaves its marker."""
    return Counter(filter(None, (get_marker(part) for _, _, part in context.iter_parts() if part.kind == "call")))


class PrefixRule:
    def __init__(self, setting: Setting, counts: Counter[str]) -> None:
        """Read the rule's strictness from `setting`, and store `counts`, which accumulates prefix reuse statistics."""
        self._counts = counts
        #: With `--enable prefix-stable`, a single change fails, also within the newest turn.
        self.is_strict = "prefix-stable" in setting.enable

    def _is_exempt(
        self, earlier: ModelContext, later: ModelContext, reuse: PrefixReuse, markers: set[str], *, may_fold: bool
    ) -> bool:
        assert reuse.first_changed_row is not None
        if may_fold and (later.size < earlier.size or _count_call_markers(earlier) - _count_call_markers(later)):
            return True
        if self.is_strict and not may_fold:
            return False
        if reuse.is_truncation or is_shortened(earlier, later, converts=False):
            return True
        return not self.is_strict and _is_in_newest_turn(earlier, reuse.first_changed_row, markers)

    def check_pairs(
        self, pairs: Iterable[tuple[ModelContext, ModelContext]], inputs: Sequence[Row], *, may_fold: bool
    ) -> list[Failure]:
        """Return the `prefix-stable` failures in `pairs`, consecutive requests that the candidate built from `inputs`.

        `may_fold` is False if both requests of a pair have the same truncation and summarization parameters.
        """
        input_markers = {get_marker(part) for row in inputs for part in row.parts} - {""}
        failures = []
        for earlier, later in pairs:
            markers = input_markers | {get_marker(part) for part in later.system or ()} - {""}
            reuse = measure_prefix_reuse(earlier, later, markers)
            self._counts.update({effects.REPEATED: reuse.reused_size, effects.REPEATABLE: reuse.total_size})
            if reuse.first_changed_row is None or self._is_exempt(earlier, later, reuse, markers, may_fold=may_fold):
                continue
            section = "system prompt" if reuse.first_changed_row == SYSTEM_PROMPT_INDEX else "history"
            detail = f"the previous request is not a prefix: its {section} changes after {reuse.reused_size} characters"
            violation = Violation.from_rule(
                "prefix-stable", Symptom("changed", section), detail, reuse.first_changed_row
            )
            sides = [Side("a turn earlier", earlier.rows), Side("candidate", later.rows)]
            failures.append(Failure({violation: Evidence(sides)}))
        return failures if self.is_strict or len(failures) >= _MIN_CHANGE_COUNT else []

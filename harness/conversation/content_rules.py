"""Applies the content rules for every kind that makes requests, and counts the candidate's changes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from turncheck.oracles.properties.changes import Change, find_changes
from turncheck.oracles.properties.content import find_content_violations, find_lost_prompt
from turncheck.oracles.properties.merged_runs import find_merged_runs
from turncheck.oracles.properties.model_context import SYSTEM_PROMPT_INDEX, ModelContext
from turncheck.oracles.properties.required_content import find_lost_results, find_lost_system_prompt
from turncheck.oracles.properties.shortening import is_shortened
from turncheck.oracles.providers import Profile
from turncheck.oracles.violations import Symptom, Violation
from turncheck.reports import effects
from turncheck.reports.setting import Setting
from turncheck.strategies.lanes import Lane, get_base_dialect
from turncheck.strategies.model.requests import extract_system_prompt
from turncheck.strategies.model.rows import Json, Row

#: When losses are not checked, one request in this many is diffed for the run summary.
_SAMPLE_INTERVAL = 8
_CONTENT_LABELS = {"system": "a system prompt or message", "image": "an image", "error-flag": "a result's error flag"}
_CONTENT_LABELS |= {"item": "an item", "reasoning": "reasoning"}


class Omissions(NamedTuple):
    """The rows of a reference that the candidate was asked to omit."""

    folds: Collection[Sequence[int]] = ()
    #: The number of leading rows that are cut.
    cut_index: int = 0


NO_OMISSIONS = Omissions()


def build_model_context(lane: Lane, rows: Sequence[Row], body: Mapping[str, Json] | None) -> ModelContext:
    """Return the `ModelContext` of `rows`. `body` contains the other request fields, or is None if they are unknown."""
    return ModelContext(rows, None if body is None else extract_system_prompt(lane, {**body, lane.history_key: []}))


def _build_violation(change: Change) -> Violation:
    subject = _CONTENT_LABELS.get(change.kind, f"a {change.kind.replace('-', ' ')}")
    headline = f"{subject} is {change.action}" + (f" ({change.detail})" if change.detail else "")
    location = (
        "" if change.source_index == SYSTEM_PROMPT_INDEX else f"it is in row {change.source_index} of the input; "
    )
    detail = f"{headline}\n{location}if that is intended, pass --allow-loss {change.kind}"
    return Violation.from_rule(
        f"{change.action}-content",
        Symptom(change.action, change.kind, change.detail),
        detail,
        change.row_index,
        change.source_index,
    )


class ContentRules:
    def __init__(self, options: Setting, source: Lane, target: Lane, profile: Profile, counts: Counter[str]) -> None:
        """Configure the rules for `options`. Statistics on the candidate's changes accumulate in `counts`."""
        self._check, self._counts = options, counts
        self._formats = get_base_dialect(source), get_base_dialect(target)
        has_profile_rule = any(rule.id == "run-order" for rule in profile.rules)
        self._checks_merged_runs = target.is_flat and "run-order" in options.enable and not has_profile_rule
        self._converts = source is not target

    def record_unchanged_request(self) -> None:
        """Increment the `REQUESTS` counter for an unchanged request, and `LOSSLESS` if `lossless` is set."""
        self._counts[effects.REQUESTS] += 1
        self._counts[effects.LOSSLESS] += bool(self._check.lossless)

    def find_violations(
        self, before: ModelContext, after: ModelContext, omissions: Omissions = NO_OMISSIONS
    ) -> list[Violation]:
        """Return the content violations in `after` relative to `before`, and count the request."""
        counts, (folds, cut_index) = self._counts, omissions
        counts[effects.REQUESTS] += 1
        counts[effects.SHORTENED] += self.is_shortened(before, after)
        violations = self.find_merged_runs(before.rows, after.rows)
        violations += find_lost_prompt(before, after, folds)
        if not self._is_subsequence(before, after):
            violations += find_content_violations(before, after)
        checks_losses = bool(self._check.lossless and after.rows) and not cut_index and not folds
        # A converter ignores cuts, so `lost-content` already reports its losses in the other cases.
        if not self._check.lossless or not (checks_losses or self._converts):
            violations += self._find_lost_required_content(before, after, [*folds, (0, cut_index)])
        if checks_losses or counts[effects.REQUESTS] % _SAMPLE_INTERVAL == 1:
            content_changes = [*find_changes(before, after, *self._formats)]
            counts.update({f"{change.action} {change.kind}" for change in content_changes})
            counts[effects.LOSSLESS] += checks_losses
            faults = (
                change for change in content_changes if checks_losses and change.avoidable and change.action != "added"
            )
            violations += [_build_violation(change) for change in faults if change.kind not in self._check.allow_loss]
        return violations

    def find_merged_runs(self, before: Sequence[Row], after: Sequence[Row]) -> list[Violation]:
        return [*find_merged_runs(before, after)] if self._checks_merged_runs else []

    def is_shortened(self, before: ModelContext, after: ModelContext) -> bool:
        if len(after.rows) < len(before.rows) and self._is_subsequence(before, after):
            return True
        return is_shortened(before, after, converts=self._converts)

    def _find_lost_required_content(
        self, before: ModelContext, after: ModelContext, omitted: Collection[Sequence[int]]
    ) -> Iterator[Violation]:
        if "result" not in self._check.allow_loss:
            yield from find_lost_results(before, after, omitted)
        # A converter that returns only a history has no field for the system prompt.
        if not (self._converts and after.system is None) and "system" not in self._check.allow_loss:
            yield from find_lost_system_prompt(before, after, omitted)

    @staticmethod
    def _is_subsequence(before: ModelContext, after: ModelContext) -> bool:
        """Return True if `after.rows` is a subsequence of `before.rows` and the system prompt is unchanged.

        Most outputs are subsequences, and a subsequence cannot contain corrupted content.
        """
        remaining_rows = iter(before.rows)
        return after.system in (None, before.system) and all(
            any(row is input_row for input_row in remaining_rows) for row in after.rows
        )

"""The domain of inputs that a provider accepts, from which a rewrite, a repair or a proxy gets its cases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from turncheck.oracles.providers import Profile, Request, resolve_profile
from turncheck.oracles.providers.plausibility import find_implausible_rows
from turncheck.strategies.lanes import Lane, get_lane
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.rows import History, Json, Row
from turncheck.strategies.model.situations import MALFORMED, resolve_situation_names

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_PAIRING_RULES = ("orphan-result", "missing-result", "misplaced-result", "duplicate-result")


@dataclass(frozen=True)
class _InvalidRowFinder:
    profile: Profile
    model: str
    #: True if the history must not end with an assistant message.
    forbids_prefill: bool = False

    def __call__(self, rows: Sequence[Row]) -> list[int]:
        request = Request(rows, None, self.model)
        violations = self.profile.find_violations(request)
        invalid_indexes = [
            *(violation.row_index for violation in violations),
            *find_implausible_rows(request, self.profile),
        ]
        # Report all trailing assistant rows: removing only the last would expose the previous one, and the number of
        # repair attempts per history is limited.
        if self.forbids_prefill or any(violation.rule == "bad-last-message" for violation in violations):
            invalid_indexes += _iter_trailing_assistant_rows(rows)
        return invalid_indexes


def _iter_trailing_assistant_rows(rows: Sequence[Row]) -> Iterator[int]:
    """Yield, in reverse order, the indexes of the non-empty assistant rows at the end of `rows`.

    System, developer, excluded and empty rows are skipped, because a converter may move or remove them.
    """
    for index in reversed(range(len(rows))):
        row = rows[index]
        if row.role == "assistant":
            yield from [index] * bool(row.parts)
        elif row.role not in ("system", "developer") and "excluded" not in row.flags and _has_content(row):
            return


def _has_content(row: Row) -> bool:
    return any(part.text.strip() if part.kind == "text" else part.kind != "other" for part in row.parts)


def _rejects_prefill(profile: Profile, model: str | None) -> bool:
    request = Request((), None, model or profile.model)
    return any(rule.id == "bad-last-message" and (not rule.when or rule.when(request)) for rule in profile.rules)


class SettingRules:
    """The rules that the settings of one request activate. Generated inputs already satisfy the other rules."""

    def __init__(self, profile: Profile, request: Mapping[str, Json], model: str) -> None:
        model = model or profile.model
        self._request, self._model = request, model
        default_request, configured_request = Request((), None, model), Request((), request, model)
        rules = tuple(
            rule
            for rule in profile.rules
            if rule.when and rule.when(configured_request) and not rule.when(default_request)
        )
        self._profile = replace(profile, rules=rules)

    def __bool__(self) -> bool:
        return bool(self._profile.rules)

    def accepts_rows(self, rows: Sequence[Row]) -> bool:
        return not self._profile.find_violations(Request(rows, self._request, self._model))


def build_input_domain(
    lane: Lane,
    profile: str | None,
    *,
    without: frozenset[str] = frozenset(),
    model: str | None = None,
    enable: Sequence[str] = (),
    damaged: bool = False,
    target: Profile | None = None,
) -> InputDomain:
    """Return the domain of inputs that satisfy every rule of `profile`, including rules that only warn.

    If `damaged` is True, inputs may have missing, orphan or duplicate results. `target` is the profile for a
    converter's output. If `target` rejects prefill, no input ends with an assistant message, because a converter cannot
    repair that.
    """
    active_profile = resolve_profile(lane, profile).apply_overrides(
        ignore=_PAIRING_RULES if damaged else (), enable=enable
    )
    # Real clients reuse a call id in a later turn and replay empty turns, and neither is known to be rejected.
    tolerated_rules = ("duplicate-call-id", "empty-content")
    rules = tuple(rule for rule in active_profile.rules if not (rule.warns and rule.id in tolerated_rules))
    excluded_damage = MALFORMED - {"missing-result", "orphan-result", "repeated-result"} if damaged else MALFORMED
    # Only a host starts a turn without a user message.
    host_only_situations = set() if lane.name == "messages" else {"no-user-turn"}
    find_invalid_rows = _InvalidRowFinder(
        replace(active_profile, rules=rules),
        model or active_profile.model,
        target is not None and _rejects_prefill(target, model),
    )
    return InputDomain(
        lane,
        without | lane.unsupported_situations | excluded_damage | host_only_situations,
        find_invalid_rows=find_invalid_rows,
    )


def histories(
    lane: str,
    profile: str | None = None,
    *,
    max_steps: int = 120,
    features: Iterable[str] | None = None,
    without: Iterable[str] = (),
    model: str | None = None,
    tools: "SearchStrategy[str] | None" = None,
    texts: "SearchStrategy[str] | None" = None,
) -> "SearchStrategy[History]":
    """Return a Hypothesis strategy for the histories that `profile` accepts on `lane`.

    The keyword parameters are those of `transcripts`.
    """
    # Imported lazily: importing Hypothesis takes longer than a `lint` run.
    from turncheck.strategies.generation.hypothesis_strategies import build_history_strategy
    from turncheck.strategies.generation.text_generator import TextSources

    domain = build_input_domain(get_lane(lane), profile, without=resolve_situation_names(list(without)), model=model)
    return build_history_strategy(domain, max_steps, features, TextSources(tools, None, texts))

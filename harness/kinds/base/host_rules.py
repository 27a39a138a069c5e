"""Attributes a failure to named rules of the host's built-in model."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from turncheck.harness.kinds.base.explainer import Explainer
from turncheck.harness.workers.hosts import Host
from turncheck.oracles import models
from turncheck.oracles.models import DisabledRules
from turncheck.oracles.properties import skeletons
from turncheck.oracles.properties.explanation import find_missing_rules
from turncheck.oracles.properties.preamble import to_comparable_rows
from turncheck.oracles.properties.row_matching import get_comparison_key
from turncheck.oracles.providers import Profile, Request
from turncheck.oracles.verdicts import Evidence
from turncheck.oracles.violations import COMPARISON_RULES, Violation
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.model.model_params import get_case_model
from turncheck.strategies.model.rows import History, Row
from turncheck.strategies.model.situations import HOST_SPECIFIC

#: Host rules are searched only for histories with at most this many entries.
_MAX_HISTORY_LENGTH = 14


def _get_turn_order(rows: Sequence[Row]) -> list[Hashable]:
    """Return the sequence of turn roles, calls and results in `rows`, in a form that is independent of the lane."""
    parts = ((row.role, part.kind) for row in rows for part in row.parts if part.kind != "reasoning")
    turn_kinds = [(kind if kind in ("call", "result") else role == "assistant") for role, kind in parts]
    return [
        kind
        for index, kind in enumerate(turn_kinds)
        if kind in ("call", "result") or turn_kinds[index - 1 : index] != [kind]
    ]


class _HostExplainer(Explainer):
    def __init__(self, host: Host, is_passing_input: Callable[[History], bool]) -> None:
        """Store `host` and `is_passing_input`, which runs the candidate on another history."""
        self._host, self._is_passing_input = host, is_passing_input
        self._lane = host.lane.name if host.lane.name in models.MODELLED_LANES else "messages"

    def _is_explainable(self, case: Case) -> bool:
        """Return True if `case` is short, and has only a model and inputs that the built-in model knows."""
        if len(case.history) > _MAX_HISTORY_LENGTH or get_case_model(case.params):
            return False
        lane = self._host.messages
        return HOST_SPECIFIC.isdisjoint(extract_features(lane.parse_history(case.history), lane))

    def _run_model(self, case: Case, disabled: DisabledRules = frozenset()) -> History:
        host = self._host
        return models.run_host_model(host.built_in, self._lane, case.history, host.model, disabled, host.cold)

    def _find_rules_by_ablation(self, case: Case, host_rows: Sequence[Row]) -> DisabledRules:
        """Return the host rules that explain the failure of `case` on a lane that the built-in model does not support.

        A rule is returned if the candidate passes on the model's default output and fails on the output with that rule
        disabled. The set is empty if the default output differs from `host_rows` in turn order.
        """
        host, default_output = self._host, self._run_model(case)
        comparable_rows = to_comparable_rows(
            list(host_rows), host.messages.parse_history(case.history), host.lane, frozenset()
        )
        if not default_output or _get_turn_order(comparable_rows) != _get_turn_order(
            host.messages.parse_history(default_output)
        ):
            return frozenset()
        outputs_by_disabled_rule = {name: self._run_model(case, frozenset({name})) for name in host.built_in.rules}
        changed_outputs = {
            name: output for name, output in outputs_by_disabled_rule.items() if output and output != default_output
        }
        if not changed_outputs or not self._is_passing_input(default_output):
            return frozenset()
        return frozenset(name for name, output in changed_outputs.items() if not self._is_passing_input(output))

    def _describe_rules(self, rules: DisabledRules) -> str:
        return ", and ".join(description for name, description in self._host.built_in.rules.items() if name in rules)


class RefusalExplainer(_HostExplainer):
    """Explains a refusal by the smallest rule set that, when disabled, makes the fence accept the host's request."""

    def __init__(
        self, host: Host, is_passing_input: Callable[[History], bool], is_accepted: Callable[[Case, History], bool]
    ) -> None:
        """Store `is_accepted`, which runs the fence on a case's request with a substituted history."""
        super().__init__(host, is_passing_input)
        self._is_accepted = is_accepted

    def find_host_rules(self, case: Case, violation: Violation, evidence: Evidence) -> DisabledRules:
        if violation.rule != "false-refusal" or not self._is_explainable(case) or evidence.expected is None:
            return frozenset()
        host, default_output = self._host, self._run_model(case)
        if self._lane != host.lane.name:
            return self._find_rules_by_ablation(case, evidence.sides[0].rows)
        prompt = evidence.expected[: max(0, len(evidence.expected) - len(default_output))]
        return find_missing_rules(
            host.built_in, partial(self._run_model, case), lambda output: self._is_accepted(case, [*prompt, *output])
        )

    def format_summary(self, host_rules: DisabledRules) -> str:
        return f"the fence refuses the real request, in which the host {self._describe_rules(host_rules)}"


class MissingRuleExplainer(_HostExplainer):
    """Explains a mismatch by the smallest rule set that, when disabled, makes the host match the candidate."""

    def __init__(self, host: Host, is_passing_input: Callable[[History], bool], profile: Profile) -> None:
        super().__init__(host, is_passing_input)
        self._profile = profile

    def _build_output_matcher(self, case: Case, evidence: Evidence) -> Callable[[History], bool] | None:
        """Return a predicate that tests whether a model output equals the candidate's output in `evidence`.

        Return None if the built-in model differs from the host on `case`, or the candidate matches the host.
        """
        host = self._host
        expected, actual = (side.rows for side in evidence.sides)
        fields, inputs = skeletons.get_provided_fields(actual), host.messages.parse_history(case.history)

        def compute_keys(output: History) -> list[Hashable]:
            return [
                *map(
                    get_comparison_key,
                    to_comparable_rows(host.output_lane.parse_history(output), inputs, host.lane, fields),
                )
            ]

        actual_keys, expected_keys = [*map(get_comparison_key, actual)], [*map(get_comparison_key, expected)]
        if compute_keys(self._run_model(case)) != expected_keys or actual_keys == expected_keys:
            return None
        return lambda output: compute_keys(output) == actual_keys

    def find_host_rules(self, case: Case, violation: Violation, evidence: Evidence) -> DisabledRules:
        if violation.rule not in COMPARISON_RULES or not self._is_explainable(case):
            return frozenset()
        if self._lane != self._host.lane.name:
            return self._find_rules_by_ablation(case, self._host.output_lane.parse_history(evidence.expected or []))
        if not (matches := self._build_output_matcher(case, evidence)):
            return frozenset()
        return find_missing_rules(self._host.built_in, partial(self._run_model, case), matches)

    def format_summary(self, host_rules: DisabledRules) -> str:
        return f"the host {self._describe_rules(host_rules)}; the candidate does not"

    def format_note(self, evidence: Evidence) -> str:
        if not evidence.expected:
            return ""
        request = Request(
            self._host.output_lane.parse_history(evidence.expected), {"store": False, "tools": True, "toolConfig": True}
        )
        violated_rules = [
            violation.rule for violation in self._profile.find_violations(request) if not violation.warning
        ]
        return f"the host's own request breaks {violated_rules[0]}" if violated_rules else "the host's request is valid"

"""The `fold-reverted` rule: what was folded stays folded after a restart, or after leaving a branch and returning."""

from collections.abc import Sequence, Set

from turncheck.oracles.properties.model_context import get_marker
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Row
from turncheck.strategies.scripts.scheduled_steps import Detour, Restart

#: The steps that must not undo a fold, each with its name in a finding.
FOLD_PRESERVING_STEPS = {Restart.name: "restart", Detour.name: "detour to another branch"}


def find_reverted_fold(rows: Sequence[Row], folded_markers: Set[str], step_name: str, label: str) -> Violation | None:
    """Return a violation if one of `rows`, a request after the step `step_name`, has one of `folded_markers`.

    `label` names that step in the message.
    """
    for index, row in enumerate(rows):
        if not folded_markers.isdisjoint(map(get_marker, row.parts)):
            detail = f"history that was folded is sent again after a {label}"
            return Violation.from_rule("fold-reverted", Symptom("restored", "", step_name), detail, index)
    return None

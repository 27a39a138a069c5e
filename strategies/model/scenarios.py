"""The named scenarios that snapshots store: the two reference faults, and each situation of every host."""

from turncheck.strategies.lanes import Lane, get_lane
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.rows import History
from turncheck.strategies.model.situations import SITUATIONS

#: Stored snapshots depend on these notations and on the situations' examples, so released ones must not change.
SCENARIOS = {
    "fault-a": "U [C<call_a|fc_a>] N O<call_a|fc_a>",
    "fault-b": "U [R M Ca] Oa [R M] U",
    **{name: situation.example for name, situation in SITUATIONS.items() if not situation.is_host_specific},
}


def scenarios(lane: str | Lane = "messages") -> dict[str, History]:
    """Return each scenario as a history of `lane`, keyed by name."""
    return {
        name: parse(notation, get_lane(lane) if isinstance(lane, str) else lane) for name, notation in SCENARIOS.items()
    }


def build_scenario_cases(domain: InputDomain) -> dict[str, Case]:
    """Return a case for each scenario that `domain` contains, keyed by scenario name.

    If the params have `folds`, it spans all call and result rows. Unless they also have `carrier`, `keep` excludes the
    first entry of a history with at least 2 entries.
    """
    cases = {}
    for name, history in scenarios(domain.lane.without_vocabulary).items():
        rows = domain.lane.parse_history(history)
        params = next(domain.params.enumerate_params(len(history)))
        if params and "folds" in params:
            tool_row_indexes = [
                index for index, row in enumerate(rows) if row.has_part("call") or row.has_part("result")
            ]
            keep = len(history) if "carrier" in params else max(1, len(history) - 1)
            params = {
                **params,
                "keep": keep,
                "folds": [[tool_row_indexes[0], tool_row_indexes[-1] + 1]] if tool_row_indexes else [],
            }
        if domain.contains_case(case := Case(history, params), rows):
            cases[name] = case
    return cases

"""Provider rules, each implemented once over rows, and the registry of the profiles that use them.

The docstring of a rule function or of a condition is user-facing text: `turncheck rules` prints it as the requirement.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from turncheck.oracles.providers.base import Profile, Request, Rule, RuleCheck
from turncheck.oracles.providers.profiles import BUILT_IN
from turncheck.oracles.violations import GENERAL_RULES, Violation
from turncheck.strategies.errors import TurncheckError, build_unknown_name_error
from turncheck.strategies.lanes import Lane, get_lane
from turncheck.strategies.model.rows import Entry, History

__all__ = ["BUILT_IN", "PROFILES", "Profile", "Request", "Rule", "Violation", "add_profile", "resolve_profile", "rule"]

PROFILES = {profile.name: profile for profile in BUILT_IN}


def get_profile(name: str) -> Profile:
    if name not in PROFILES:
        raise build_unknown_name_error("profile", name, PROFILES)
    return PROFILES[name]


def resolve_profile(lane: Lane, name: str | None = None) -> Profile:
    profile = get_profile(name or lane.profile)
    if lane.name not in profile.lanes:
        hint = f"pass --lane {profile.lanes[0]}, or pick one of {', '.join(list_lane_profiles(lane))}"
        raise TurncheckError(f"the profile {name} does not support the {lane.name} lane", hint)
    return profile


def list_lane_profiles(lane: Lane) -> list[str]:
    return [name for name, profile in PROFILES.items() if lane.name in profile.lanes]


def list_rule_ids() -> list[str]:
    return list(dict.fromkeys([*GENERAL_RULES, *(rule.id for profile in PROFILES.values() for rule in profile.rules)]))


def validate_rule_ids(names: Iterable[str]) -> None:
    for name in names:
        if name not in list_rule_ids():
            raise build_unknown_name_error("rule", name, list_rule_ids())


def add_profile(name: str, *, extends: str, without: Iterable[str] = ()) -> None:
    """Register the profile `name` with the lanes and rules of `extends`, except the rule ids in `without`."""
    base, dropped = get_profile(extends), list(without)
    validate_rule_ids(dropped)
    PROFILES[name] = replace(base, name=name, rules=tuple(rule for rule in base.rules if rule.id not in dropped))


def rule(
    rule_id: str, *, profiles: Iterable[str], error: str = "", source: str = "", grade: str = "A"
) -> Callable[[RuleCheck], RuleCheck]:
    """Return a decorator that registers a check function as the rule `rule_id` in each of `profiles`.

    The check function takes rows and yields violations.
    """

    def register_rule(check: RuleCheck) -> RuleCheck:
        for profile in map(get_profile, profiles):
            other_rules = (existing for existing in profile.rules if existing.id != rule_id)
            PROFILES[profile.name] = replace(profile, rules=(*other_rules, Rule(rule_id, check, error, source, grade)))
        return check

    return register_rule


def violations(
    request: History | Entry,
    profile: str,
    *,
    model: str = "",
    before: History | None = None,
    enable: Iterable[str] = (),
) -> list[Violation]:
    """Return the violations of `profile` in `request`, a history or a request body.

    `before` is the history before a rewrite.
    """
    active_profile = get_profile(profile).apply_overrides(enable=list(enable))
    lane = get_lane(active_profile.lanes[0])
    body, history = (request, request[lane.history_key]) if isinstance(request, dict) else (None, request)
    return active_profile.find_violations(
        Request(lane.parse_history(history), body, model, None if before is None else lane.parse_history(before))
    )

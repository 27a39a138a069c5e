"""The inactive rules of a profile, each with the reason. A passing run did not check them."""

from collections.abc import Sequence

from turncheck.oracles.providers import PROFILES, conditions, reasoning
from turncheck.oracles.providers.base import Profile, Request, Rule

#: The checks that compare a request with the history before a rewrite.
_CHECKS_REQUIRING_BEFORE = (
    reasoning.find_missing_reasoning_items,
    reasoning.find_modified_latest_thinking,
    reasoning.find_stale_thinking,
)
#: Together with the default body, these settings activate every rule that a generated setting can activate.
_GENERATED_SETTINGS = {"tools": True, "store": False, "thinking": {"type": "enabled"}}


def _get_inactive_reason(rule: Rule, requests: Sequence[Request]) -> str:
    if rule.check in _CHECKS_REQUIRING_BEFORE and all(request.before is None for request in requests):
        return "needs the history before a rewrite"
    if rule.when is None or any(map(rule.when, requests)):
        return ""
    if rule.when in conditions.MODEL_DEPENDENT and not any(request.model for request in requests):
        return "the model is not known; pass --model"
    description = " ".join((rule.when.__doc__ or "It does not apply.").split())
    return description[0].lower() + description[1:].removesuffix(".")


def find_inactive_rules(profile: Profile, requests: Sequence[Request]) -> dict[str, str]:
    """Return a mapping from each rule id that applied to none of `requests` to the reason.

    `profile` must be the result of `Profile.apply_overrides`.
    """
    reasons = [(rule.id, _get_inactive_reason(rule, requests)) for rule in profile.rules]
    applied = {name for name, reason in reasons if not reason}
    inactive = {name: reason for name, reason in reasons if name not in applied}
    for rule in PROFILES[profile.name].rules:
        if rule.id not in applied:
            inactive.setdefault(rule.id, "opt-in" if rule.opt_in else "ignored")
    return inactive


def find_inactive_search_rules(profile: Profile, model: str, *, generates_settings: bool) -> dict[str, str]:
    bodies = (None, _GENERATED_SETTINGS) if generates_settings else (None,)
    return find_inactive_rules(profile, [Request((), body, model, before=()) for body in bodies])

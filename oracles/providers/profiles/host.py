"""The profile of host-format messages. No provider receives them, but a host must repair any violation."""

from turncheck.oracles.providers.base import Profile, Rule
from turncheck.oracles.providers.pairing import ResultWindow, find_duplicate_ids_in_message
from turncheck.strategies.lanes import list_dialects

_MESSAGE_WINDOW = ResultWindow("message")
_CHECKS = {
    "orphan-result": _MESSAGE_WINDOW.find_orphan_results,
    "missing-result": _MESSAGE_WINDOW.find_missing_results,
    "misplaced-result": _MESSAGE_WINDOW.find_misplaced_results,
    "duplicate-result": _MESSAGE_WINDOW.find_duplicate_results,
    "duplicate-call-id": find_duplicate_ids_in_message,
}
_RULES = tuple(Rule(name, check, "", "the hosts' own transforms") for name, check in _CHECKS.items())

PROFILES = (Profile("host-messages", list_dialects("messages"), _RULES),)

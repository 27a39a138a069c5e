"""The API error with which a provider rejects a request that violates one of its rules."""

from turncheck.harness.mock_server.replies import ApiError
from turncheck.oracles.providers import Profile
from turncheck.oracles.violations import Violation


def format_rejection_message(key: str, violation: Violation) -> str:
    return (
        f"{key}[{violation.row_index}]: {violation.error or violation.rule} (turncheck: "
        f"{violation.rule}: {violation.detail})"
    )


def build_api_error(profile: Profile, key: str, violation: Violation) -> ApiError:
    """Return the `ApiError` for `violation`, with the status and code of its rule in `profile`."""
    rule = next(rule for rule in profile.rules if (rule.id, rule.error) == (violation.rule, violation.error))
    return ApiError(format_rejection_message(key, violation), rule.status, rule.code, key)

"""The data model and text format of lint results."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from turncheck.reports.findings import DataModel
from turncheck.reports.text import escape_unprintable, format_count, format_inactive_rules


class FileViolation(DataModel):
    """A violation and its location in the user's file."""

    place: str
    line: int | None
    index: int
    rule: str
    detail: str
    #: The provider's error message.
    error: str
    warning: bool
    #: The logged HTTP status of the request.
    status: int | None = None


class LintedRequest(DataModel):
    """The lint result of one request."""

    file: str
    lane: str
    profile: str
    #: The host that built the request, for a session.
    host: str | None
    entries: int
    violations: list[FileViolation]
    #: The logged HTTP status of the request.
    status: int | None = None
    #: The agent whose stored history was evaluated because its request cannot be rebuilt.
    stored_by: str | None = None
    #: The inactive rules of the profile, each with the reason.
    rules_off: dict[str, str] = {}


class SkippedPath(DataModel):
    """A file or directory that was skipped while linting a directory."""

    file: str
    reason: str


class LintReport(DataModel):
    version: Literal[1] = 1
    requests: list[LintedRequest]
    findings: list[FileViolation]
    warnings: list[FileViolation]
    #: The files and requests that could not be evaluated, each with the cause.
    errors: list[str]
    passed_over: list[SkippedPath] = []

    @classmethod
    def from_requests(
        cls, requests: list[LintedRequest], errors: list[str], passed_over: Sequence[SkippedPath] = ()
    ) -> "LintReport":
        violations = [violation for request in requests for violation in request.violations]
        warnings = [violation for violation in violations if violation.warning]
        return cls(
            requests=requests,
            findings=[violation for violation in violations if not violation.warning],
            warnings=warnings,
            errors=errors,
            passed_over=list(passed_over),
        )

    @property
    def status(self) -> int:
        return 2 if self.errors or not self.requests else 1 if self.findings else 0

    @property
    def summary(self) -> str:
        profile_labels = sorted(
            {request.profile + (f" as {request.host} sends it" if request.host else "") for request in self.requests}
        )
        violation_summary = format_count(len(self.findings), "violation") if self.findings else "No violations"
        violation_summary += f", {format_count(len(self.warnings), 'warning')}" if self.warnings else ""
        row_count = sum(request.entries for request in self.requests)
        size = f"{format_count(len(self.requests), 'request')} of {format_count(row_count, 'row')}"
        lines = [format_inactive_rules(inactive_rules)] if (inactive_rules := self._find_inactive_rules()) else []
        lines += [f"{violation_summary} in {size}. Evaluated against {', '.join(profile_labels)}."]
        if statuses := Counter(request.status for request in self.requests if request.status):
            status_summary = ", ".join(
                f"{status} for {format_count(request_count, 'request')}"
                for status, request_count in sorted(statuses.items())
            )
            lines.append(f"Logged HTTP statuses: {status_summary}.")
        agents = sorted({request.stored_by for request in self.requests if request.stored_by})
        lines += map(format_stored_history_note, agents)
        lines += [f"Not evaluated: {format_count(len(self.errors), 'error')} above."] if self.errors else []
        return "\n".join(lines)

    def _find_inactive_rules(self) -> dict[str, str]:
        """Return the rules that were inactive in every request of a profile, each with the reason."""
        by_profile: dict[str, dict[str, str]] = {}
        for request in self.requests:
            common_rules = by_profile.get(request.profile, request.rules_off)
            by_profile[request.profile] = {
                rule: reason for rule, reason in common_rules.items() if rule in request.rules_off
            }
        return {
            f"{rule} of {profile}" if len(by_profile) > 1 else rule: reason
            for profile, inactive_rules in by_profile.items()
            for rule, reason in inactive_rules.items()
        }


def format_stored_history_note(agent: str) -> str:
    return f"The stored history was evaluated: turncheck cannot rebuild the request that {agent} sends."


def format_request_lines(request: LintedRequest) -> list[str]:
    """Return the formatted violations of `request`, plus a line if it passes but its logged status is 400 or above."""
    lines = [*map(format_violation, request.violations)]
    if request.status and request.status >= 400 and all(violation.warning for violation in request.violations):
        lines.append(escape_unprintable(f"? {request.file}  passes, but the log has status {request.status}"))
    return lines


def format_violation(violation: FileViolation) -> str:
    lines = [f"{'⚠' if violation.warning else '✗'} {violation.place}  {violation.rule}  {violation.detail}"]
    lines += [f"    provider error: {violation.error}"] if violation.error else []
    if violation.status:
        accepted = ", so this upstream accepted it" if violation.status < 300 else ""
        lines.append(f"    the log has status {violation.status}{accepted}")
    return "\n".join(map(escape_unprintable, lines))

"""A finding's headline, which states what happened to which type of row."""

from turncheck.oracles.providers import PROFILES
from turncheck.oracles.violations import GENERAL_RULES, NO_ROW, Violation
from turncheck.reports.columns import truncate_middle
from turncheck.reports.difference import Difference
from turncheck.strategies.model.roles import (
    BRANCH_SUMMARY_ROLE,
    COMPACTION_SUMMARY_ROLE,
    HOOK_ROLE,
    MENTION_ROLE,
    NOTICE_ROLE,
    PYTHON_ROLE,
    RESULT_ROLE,
    SHELL_ROLE,
)
from turncheck.strategies.model.rows import Row

_ROLES = {
    NOTICE_ROLE: "a notice",
    SHELL_ROLE: "a shell run",
    PYTHON_ROLE: "a Python run",
    MENTION_ROLE: "a file mention",
    HOOK_ROLE: "a hook message",
    COMPACTION_SUMMARY_ROLE: "a compaction summary",
    BRANCH_SUMMARY_ROLE: "a branch summary",
    "assistant": "an assistant message",
    "row": "a row",
}
_PARTS = {"call": "a tool call", "result": "a tool result", "image": "an image", "reasoning": "reasoning"}
_FIELDS = {"error": "error flag", "sort": "type", "longer text": "text"}
_MAX_DETAIL_LENGTH = 120


def _describe_row(row: Row) -> str:
    kinds = {part.kind for part in row.parts}
    if row.role == RESULT_ROLE or kinds == {"result"}:
        return _PARTS["result"]
    if row.role == "assistant" and ("call" in kinds or kinds == {"reasoning"}):
        return _PARTS["call" if "call" in kinds else "reasoning"]
    return _ROLES.get(row.role, f"a {row.role} message")


class _DifferenceFormatter:
    """Describes a difference between the last two sides. Each row is named after its source row in the input."""

    def __init__(self, difference: Difference, violation: Violation) -> None:
        self._difference, self._violation = difference, violation

    def _describe_source_row(self, side: int, index: int) -> str:
        return _describe_row(self._difference.find_source_row(side, index) or self._difference.rows[side][index])

    def _format_missing_row(self) -> str:
        index = self._violation.source_index
        return f"drops {self._describe_source_row(-2, index)}" + " that the host adds" * (
            not self._difference.find_source_row(-2, index)
        )

    def _format_extra_row(self) -> str:
        index, rows = self._violation.row_index, self._difference.rows[-1]
        if rows[index].parts and rows.count(rows[index]) > 1:
            return f"sends {self._describe_source_row(-1, rows.index(rows[index]))} twice"
        return (
            f"{'keeps' if self._difference.find_source_row(-1, index) else 'adds'} "
            f"{self._describe_source_row(-1, index)} that the host does not send"
        )

    def _format_moved_row(self) -> str:
        difference = self._difference
        lines = difference.columns[-1].lines
        index, original_index = next(
            (index, line.moved_from) for index, line in enumerate(lines) if line.moved_from is not None
        )
        overtaken_indexes = [
            other for other in range(index) if (difference.get_counterpart(-1, other) or 0) > original_index
        ]
        if overtaken_indexes:
            return (
                f"puts {self._describe_source_row(-1, index)} behind "
                f"{self._describe_source_row(-1, overtaken_indexes[0])}, and the host sends it ahead"
            )
        return f"puts {self._describe_source_row(-1, index)} earlier than the host sends it"

    def _format_changed_row(self) -> str:
        what, where, how = self._violation.symptom
        row, part = self._describe_source_row(-1, self._violation.row_index), where.partition(" of ")[0]
        if self._violation.rule == "role":
            return f"sends {row} as {how.removeprefix('to ')}, and the host sends it as {where}"
        if what == "reassigned":
            return "makes a tool result answer another call"
        if what == "moved":
            return f"changes the order of the parts of {row}"
        part_name = _PARTS.get(part, "a text" if part == "text" else f"a part ({part})")
        if what != "changed":
            # A turn is named after its calls, which reads wrongly if the part is itself a call.
            row = _ROLES["assistant"] if row in (_PARTS["call"], _PARTS["reasoning"]) else row
            return f"drops {part_name} from {row}" if what == "lost" else f"adds {part_name} to {row}"
        field = "arguments" if part == "call" and how.endswith("text") else _FIELDS.get(how, how)
        return f"changes the {field} of {row if part == 'text' else part_name}"

    def format_difference(self) -> str:
        formatters = {
            "row-missing": self._format_missing_row,
            "row-extra": self._format_extra_row,
            "row-order": self._format_moved_row,
        }
        return formatters.get(self._violation.rule, self._format_changed_row)()


def format_comparison_headline(violation: Violation, difference: Difference) -> str:
    """Return the headline of `violation`, a mismatch between the host's and the candidate's rows in `difference`."""
    return _DifferenceFormatter(difference, violation).format_difference()


def format_rule_headline(violation: Violation, difference: Difference, profile: str | None, *, has_host: bool) -> str:
    """Return the headline of `violation`, which violates a provider, content or runtime rule."""
    first_line = violation.detail.partition("\n")[0]
    rules = PROFILES[profile].rules if profile else ()
    is_provider_rule = any(rule.id == violation.rule and rule.error == violation.error for rule in rules)
    if is_provider_rule and (violation.error or violation.rule not in GENERAL_RULES):
        return f"the output breaks a rule of {profile}: {first_line}"
    if violation.rule == "row-order" and NO_ROW < violation.row_index < len(difference.rows[-1]):
        row = difference.rows[-1][violation.row_index]
        return f"changes the order of the conversation: {_describe_row(row)} comes too late"
    detail = truncate_middle(first_line, _MAX_DETAIL_LENGTH)
    headlines = {
        "crash": f"throws {detail}" if violation.symptom.what == "threw" else detail,
        "bad-shape": f"returns the wrong shape: {detail}",
        "false-refusal": f"refuses the host's own request; {detail}" if has_host else detail,
        "mutated-input": "changes its arguments",
        "flaky": "answers the same input in two ways",
    }
    return headlines.get(violation.rule, first_line)

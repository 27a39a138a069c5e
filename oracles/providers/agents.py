"""Agents whose requests turncheck cannot reconstruct, and the violations that each repairs before sending."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from turncheck.oracles.violations import Violation
from turncheck.strategies.model.rows import Row


@dataclass(frozen=True)
class Agent:
    name: str
    lane: str
    #: Rules whose violations in a stored history the agent always repairs in the request.
    repaired_rules: frozenset[str]
    #: Rules whose violations reach the provider in some versions or situations. They are reported as warnings.
    possibly_repaired_rules: frozenset[str] = frozenset()

    def filter_violations(
        self, violations: Iterable[Violation], rows: Sequence[Row], *, strict: bool
    ) -> list[Violation]:
        # The file may have been copied while the last turn's tools were still running.
        last_turn = max((index for index, row in enumerate(rows) if row.role == "assistant"), default=0)
        return [
            violation._replace(warning=not strict, detail=f"{violation.detail}; {self.name} may repair this")
            if violation.rule in self.possibly_repaired_rules
            else violation
            for violation in violations
            if violation.rule not in self.repaired_rules
            and not (violation.rule == "missing-result" and violation.row_index >= last_turn)
        ]


#: Codex adds an "aborted" result to pending calls and drops orphan outputs. It sends complete reasoning items, so the
#: provider does not look up their ids.
CODEX = Agent(
    "Codex",
    "codex",
    frozenset(
        {"missing-result", "orphan-result", "dangling-reasoning", "missing-reasoning", "unstored-reasoning"}
        | {"bad-item-id", "duplicate-item-id"}
    ),
)
#: The transcript contains neither the next prompt nor the thinking setting.
CLAUDE_CODE = Agent(
    "Claude Code",
    "anthropic",
    frozenset({"bad-last-message", "dangling-reasoning", "missing-reasoning"}),
    frozenset(
        {
            "missing-result",
            "orphan-result",
            "misplaced-result",
            "duplicate-result",
            "duplicate-call-id",
            "empty-content",
        }
    ),
)
#: A resumed session gets a result for each open call, and a request gets a placeholder signature for each unsigned one.
GEMINI_CLI = Agent(
    "Gemini CLI",
    "google",
    frozenset({"bad-last-message", "missing-reasoning"}),
    frozenset({"missing-result", "orphan-result", "misplaced-result", "mixed-result-turn", "empty-content"}),
)
#: The lane is that of a session's provider. The export has neither the next prompt nor the request's settings, and each
#: provider's converter rewrites ids and drops reasoning that it cannot send.
OPENCODE = Agent(
    "OpenCode",
    "chat",
    frozenset({"bad-last-message", "bad-call-id", "dangling-reasoning", "missing-reasoning", "unsigned-thinking"}),
    frozenset({"empty-content", "role-alternation", "mixed-result-turn"}),
)

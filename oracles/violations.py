"""The violation types that every check reports for one output."""

from typing import NamedTuple

#: The row index of a violation that concerns no single output row.
NO_ROW = -1


class Symptom(NamedTuple):
    """The input-independent description of a failure. Baselines store these strings."""

    #: The event, such as `lost` or `threw`.
    what: str = ""
    #: The kind of the affected row or part, or the throw site.
    where: str = ""
    #: The kind of change, or the candidate's error message with input-specific values masked.
    how: str = ""


class ViolationKey(NamedTuple):
    """The input-independent identity of a violation. Violations with equal keys count as the same."""

    rule: str
    symptom: Symptom


class Violation(NamedTuple):
    """One failed check. A provider rule sets only the first three fields, and its profile sets the rest."""

    #: The index of the affected output row.
    row_index: int
    detail: str
    #: An identifier, such as a call id, that matches this violation in another history.
    subject: str = ""
    rule: str = ""
    symptom: Symptom = Symptom()
    #: The provider's error message, for a provider rule.
    error: str = ""
    #: True for a rule with weak evidence, which warns and does not fail the gate.
    warning: bool = False
    #: For lost content, its row index in the reference history.
    source_index: int = NO_ROW
    #: The profile that refuses the request, if that is not the check's own.
    vendor: str = ""

    @classmethod
    def from_rule(
        cls, rule: str, symptom: Symptom, detail: str, row_index: int = NO_ROW, source_index: int = NO_ROW
    ) -> "Violation":
        return cls(row_index, detail, "", rule, symptom, source_index=source_index)

    @property
    def key(self) -> ViolationKey:
        return ViolationKey(self.rule, self.symptom)


#: The provider-independent rules, in evaluation order.
GENERAL_RULES = {
    "crash": "the candidate throws, or its process dies",
    "hang": "the candidate does not return within the timeout",
    "mutated-input": "the candidate changes its arguments",
    "flaky": "the candidate returns different outputs for the same input",
    "bad-shape": "the candidate returns something that is not a history of the lane",
    "row-order": "the same rows come in another order",
    "pairing": "a call or a result has another id, or a result answers another call",
    "row-missing": "a row is left out",
    "row-extra": "a row is added",
    "role": "a row has another role",
    "content": "a row has other content",
    "empty-history": "the output history is empty",
    "false-refusal": "a valid request is refused",
    "false-accept": "a tampered request is accepted",
    "needless-marker": "a repair adds a marker that the history does not need",
    "modified-reasoning": "signed reasoning is modified",
    "lost-prompt": "the user's newest message does not reach the model",
    "lost-result": "a tool result that the model has not yet answered does not reach it, even in part",
    "lost-system-prompt": "the system prompt does not reach the model",
    "empty-summary": "history is replaced by a summary that was empty, an error or cut off",
    "fold-reverted": "folded history comes back after a restart, a fork, or leaving a branch and returning",
    "duplicated-content": "a message or a call is duplicated verbatim",
    "bad-arguments": "a call's arguments were a JSON object, and no longer are",
    "truncated-call": "an agent runs a call whose arguments were cut off at the token limit",
    "repeated-call": "an agent runs a call again after it has succeeded",
    "broken-text": "a text contains a lone surrogate",
    "lost-content": "something that the target format can hold does not arrive (under --lossless)",
    "altered-content": "something arrives changed, in another role or for another call (under --lossless)",
    "reply-mismatch": "a proxy's client does not receive the upstream's reply",
    "altered-setting": "a request setting, such as a tool's schema, does not reach the upstream (under --lossless)",
    "session-leak": "text of one session appears in another session's request or reply",
    "unsent-edit": "an extension removes a text from a message, and the host sends it from the native payload",
    "stubbed-result": "an extension drops a result and keeps its call, so the host tells the model that none came",
    "lost-neighbor-message": "an extension drops a message that another extension added, before the model has seen it",
    "stale-branch": "a candidate's state outlives the branch that it was stored on",
    "restart-stable": "a restart from the stored session, or a fork, changes the next request",
    "idempotent": "rewriting the output changes it again (opt-in)",
    "prefix-stable": "requests keep changing what the previous one sent, which breaks the prompt cache",
}
#: Rules on the candidate's runtime behavior, as opposed to the rows that it returns.
RUNTIME_RULES = ("crash", "hang", "mutated-input", "flaky", "bad-shape")
COMPARISON_RULES = ("row-order", "pairing", "row-missing", "row-extra", "role", "content")
OPT_IN_CHECKS = ("idempotent", "prefix-stable", "restart-stable")

"""The data model of a run's results, from which every report format and stored file is generated."""

import hashlib
import json
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from turncheck.reports.setting import Setting
from turncheck.strategies.model.cases import Case

_MAX_SKIP_REASONS = 50


#: Maps each symptom text that an earlier release stored to its current wording.
_REWORDED_SYMPTOMS = {"the proxy keeps asking": "too many upstream requests for one client request"}


class DataModel(BaseModel):
    model_config = ConfigDict(defer_build=True)


class StoredSignature(DataModel):
    """The symptom of a failure, and the input features that it requires."""

    #: The `what`, `where` and `how` fields of the symptom.
    symptom: Annotated[list[str], Field(min_length=3, max_length=3)]
    #: Each requirement is a list of alternatives, and each alternative is a space-separated list of features.
    needs: list[list[str]]

    @field_validator("symptom")
    @classmethod
    def _migrate_symptom(cls, symptom: list[str]) -> list[str]:
        return [_REWORDED_SYMPTOMS.get(text, text) for text in symptom]


class Line(DataModel):
    """The display form of one row."""

    role: str
    #: A short description of the row's parts.
    holds: str = ""
    text: str = ""
    #: For each result in the row, the index of the line that contains its call.
    answers: list[int] = []
    #: The table line that the row shares with its counterparts. None means the row's index.
    slot: int | None = None
    #: The index of its counterpart in the previous column, if the row has moved.
    moved_from: int | None = None
    #: True if the row differs from its counterpart.
    changed: bool = False
    #: True if the finding concerns this row.
    marked: bool = False
    #: The reason for the mark, if it is not a change to the row itself.
    note: str = ""


class Column(DataModel):
    title: str
    lines: list[Line]
    #: The table lines at which the finding concerns a row that this column lacks.
    missing: list[int] = []


class TextSpan(DataModel):
    """A span of a text diff."""

    text: str
    differs: bool = False
    #: The number of characters omitted after `text`.
    omitted: int = 0


class TextChange(DataModel):
    """The diff of one text or id between the last two columns."""

    #: The row index and field name.
    label: str
    before: list[TextSpan]
    after: list[TextSpan]


class Repro(DataModel):
    """A stored finding, with the data to evaluate its input again and to display it without a rerun."""

    version: Literal[1] = 1
    id: str
    rule: str
    #: The name of the configured check that found it, if any.
    check: str | None = None
    setting: Setting
    #: The shrunk first argument.
    input: list[Any]
    params: dict[str, Any] | None = None
    #: For a repair, the history from which `input` was folded.
    original: list[Any] | None = None
    #: The number of additional calls to the candidate, for a fault that does not occur on every call.
    repeats: int = 0
    signature: StoredSignature | None = None
    #: The situations and other features of the input.
    traits: list[str] = []
    #: The rare situations in the input.
    rare: list[str] = []
    #: False if an interrupt or the shrink budget ended the reduction early.
    fully_shrunk: bool = True
    #: All arguments of the call, then the expected output if only one output is correct.
    arguments: list[Any] = []
    expected: list[Any] | None = None
    output: Any = None
    summary: str = ""
    detail: str = ""
    #: For a live agent, the trace of the steps that led to the violation.
    story: list[str] = []
    #: The host rules that explain the finding.
    host_rules: list[str] = []
    #: The provider's error message.
    error: str = ""
    warning: bool = False
    columns: list[Column] = []
    texts: list[TextChange] = []

    @property
    def case(self) -> Case:
        return Case(self.input if self.original is None else self.original, self.params)


class Variant(DataModel):
    """A signature that probably has the same cause as its finding."""

    id: str
    rule: str
    summary: str = ""
    notation: str
    input: list[Any]
    params: dict[str, Any] | None = None
    signature: StoredSignature


class Finding(Repro):
    variants: list[Variant] = []
    #: The failure rate of the finding and its variants over the run's cases, estimated from a sample of failures.
    share: float | None = None
    #: The path of its repro file, and the command that replays it.
    repro: str | None = None
    replay: str | None = None


def compute_finding_id(rule: str, case: Case) -> str:
    """Return an id derived from `rule` and a hash of the canonical JSON of `case`."""
    digest = hashlib.sha256(json.dumps(case, sort_keys=True).encode()).hexdigest()
    return f"{rule}-{digest[:6]}"


class FileCoverage(DataModel):
    """The executable lines of one candidate file, as 1-based line numbers."""

    path: str
    ran: list[int]
    missed: list[int]


class RunStatistics(DataModel):
    """The case counters of a batch, a search or a check."""

    cases: int = 0
    #: The cases whose output was evaluated, and the subset that exercised the candidate's purpose.
    compared: int = 0
    exercised: int = 0
    #: Inputs that were not run because they would hang or crash the candidate, or reuse an id that it has stored.
    avoided: int = 0
    #: The cases in which a row was not evaluated, because the request without the candidate is invalid there too.
    masked: int = 0
    messages: int = 0
    seconds: float = 0
    failed: int = 0
    skipped: Counter[str] = Field(default_factory=Counter)
    #: Per rule, the number of cases in which the base also violates it.
    inherited: Counter[str] = Field(default_factory=Counter)
    #: Counters of the candidate's effects on requests. A name such as `lost image` counts sampled requests.
    effects: Counter[str] = Field(default_factory=Counter)
    reached: list[str] = Field(default_factory=list)

    def add_statistics(self, other: "RunStatistics") -> None:
        for name in ("cases", "compared", "exercised", "avoided", "masked", "messages", "failed", "seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.inherited.update(other.inherited)
        self.effects.update(other.effects)
        self.reached = sorted({*self.reached, *other.reached})
        for reason, count in other.skipped.items():
            is_within_limit = reason in self.skipped or len(self.skipped) < _MAX_SKIP_REASONS
            self.skipped[reason if is_within_limit else "other reasons"] += count


class Result(RunStatistics):
    """The result of one check: one candidate under one setting."""

    #: The unique key of the check, which also names its repro directory.
    key: str
    name: str | None = None
    candidate: str
    setting: Setting
    #: The oracle, for a kind that has one.
    host: str | None = None
    #: A description of the oracle and profile that were used.
    judged_by: str = ""
    #: The provider rules that were inactive, each with the reason.
    rules_off: dict[str, str] = {}
    #: The `--against` base, if only violations that it does not have were reported.
    against: str | None = None
    seed: int = 0
    unreached: list[str] = []
    #: The situations that `--without` removed from the search, including those that require a named one.
    excluded: list[str] = []
    #: The values of `without`, `ignore` and `leave-alone`, for each of these options that was given.
    left_out: dict[str, list[str]] = {}
    #: With `--coverage`, each file of the project that the candidate loaded.
    coverage: list[FileCoverage] | None = None
    findings: list[Finding] = []
    warnings: list[Finding] = []
    #: Findings that the baseline lists, then baseline entries that no longer fail.
    known: list[Finding] = []
    stale: list[str] = []
    notes: list[str] = []
    #: The reason that the search ended before its budget, if it did.
    stop_reason: str | None = None
    #: Whether a signal ended the run.
    interrupted: bool = False
    #: The reason that the check could not run.
    error: str | None = None
    #: The exit status.
    status: int = 2


class Report(DataModel):
    """A complete run, as `--json` writes it."""

    version: Literal[1] = 1
    compared: int = 0
    cases: int
    messages: int
    seconds: float
    findings: list[Finding]
    warnings: list[Finding]
    checks: list[Result]

    @classmethod
    def from_results(cls, checks: list[Result]) -> "Report":
        return cls(
            compared=sum(check.compared for check in checks),
            cases=sum(check.cases for check in checks),
            messages=sum(check.messages for check in checks),
            seconds=sum(check.seconds for check in checks),
            findings=[finding for check in checks for finding in check.findings],
            warnings=[warning for check in checks for warning in check.warnings],
            checks=checks,
        )

    @property
    def status(self) -> int:
        return max((check.status for check in self.checks), default=2)

"""Checks one request against its reference: the same request without the candidate."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from turncheck.harness.conversation.content_rules import NO_OMISSIONS, ContentRules, Omissions, build_model_context
from turncheck.oracles.properties.integrity import find_altered_reasoning, find_broken_pairs
from turncheck.oracles.properties.model_context import ModelContext
from turncheck.oracles.providers import Profile, Request
from turncheck.oracles.violations import Violation
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Json, Row, iter_parts

#: The rules about the form of call ids and reasoning, which each vendor's own model and client get right.
FORM_RULES = ("bad-call-id", "missing-reasoning", "opaque-reasoning")


@dataclass(eq=False)
class ParsedRequest:
    lane: Lane
    rows: Sequence[Row]
    #: The body's other fields, or None if they are unknown.
    settings: Mapping[str, Json] | None = None
    #: What the content rules see, if not the rows and the system prompt in `settings`.
    content: ModelContext | None = None
    #: For a reference, its rows with only the item ids that a provider issued, if the host generates others.
    issued_rows: Sequence[Row] | None = None
    #: Set on a reference once one of its violations has hidden the same violation in a candidate's request.
    has_masked: bool = False
    #: A reference's own violations, by profile name and model.
    violations: dict[tuple[str, str], list[Violation]] = field(default_factory=dict)

    @property
    def context(self) -> ModelContext:
        if self.content is None:
            self.content = build_model_context(self.lane, self.rows, self.settings)
        return self.content


def has_errors(violations: Collection[Violation]) -> bool:
    return any(not violation.warning for violation in violations)


def _subtract_violations(violations: Sequence[Violation], inherited: Counter[tuple[str, str]]) -> list[Violation]:
    """Return the `violations` that exceed the counts in `inherited`, which are by rule and subject."""
    remaining, new_violations = inherited.copy(), []
    for violation in violations:
        remaining[violation.rule, violation.subject] -= 1
        if remaining[violation.rule, violation.subject] < 0:
            new_violations.append(violation)
    return new_violations


def _is_issued(violation: Violation, rows: Sequence[Row], issued_calls: Mapping[str, str]) -> bool:
    """Return True if `violation` is of a rule in `FORM_RULES` and concerns a call or reasoning in `issued_calls`."""
    if violation.rule not in FORM_RULES or not issued_calls:
        return False
    reasoning_texts = {part.text for _, part in iter_parts(rows, "reasoning")} | {""}
    return any(
        (part.kind == "reasoning" and part.text in issued_calls.values())
        or (
            part.call_id in issued_calls
            and (violation.rule != "missing-reasoning" or issued_calls[part.call_id] in reasoning_texts)
        )
        for part in rows[violation.row_index].parts
    )


def _folds_newest_message(rows: Sequence[Row], omissions: Omissions) -> bool:
    """Return True if a range in `omissions.folds` contains the index of the last user row in `rows`."""
    index = next((index for index in reversed(range(len(rows))) if rows[index].role == "user"), 0)
    return any(start <= index < end for start, end in omissions.folds)


class RequestChecker(NamedTuple):
    profile: Profile
    content: ContentRules
    #: The lane's other vendors. Each counts only for a request whose reference it accepts.
    vendors: Sequence[Profile] = ()
    #: The model to assume instead of the one in a request's body.
    model: str = ""
    #: For a converter, the profile of its input lane.
    source_profile: Profile | None = None
    #: False if references follow another profile, so that a violation which they have too still counts.
    inherits_violations: bool = True

    def find_reference_violations(
        self, reference: ParsedRequest, profile: Profile | None = None, model: str = ""
    ) -> list[Violation]:
        profile = profile or self.profile
        if (profile.name, model) not in reference.violations:
            request = Request(reference.rows, reference.settings, model or self.model, default_model=profile.model)
            reference.violations[profile.name, model] = profile.find_violations(request)
        return reference.violations[profile.name, model]

    def find_new_violations(
        self, request: ParsedRequest, references: Sequence[ParsedRequest], original_rows: Sequence[Row] | None = None
    ) -> list[Violation]:
        """Return the violations of the profile in `request`, except those that one of `references` has in the same row.

        `original_rows` is the conversation as the provider issued it, for the rules about reasoning.
        """
        checked = Request(request.rows, request.settings, self.model, original_rows, default_model=self.profile.model)
        if not (violations := self.profile.find_violations(checked)) or not references:
            return violations
        inherited = Counter[tuple[str, str]]()
        for reference in references:
            # Inputs are not generated for a model that only the output names, so a reference is checked for that model.
            reference_violations = self.find_reference_violations(reference, model=checked.model)
            inherited |= Counter((violation.rule, violation.subject) for violation in reference_violations)
        new_violations = _subtract_violations(violations, inherited)
        references[-1].has_masked |= has_errors({*violations}.difference(new_violations))
        return new_violations

    def find_vendor_violations(
        self, reference: ParsedRequest, request: ParsedRequest, issued_calls: Mapping[str, str] = {}
    ) -> Iterator[Violation]:
        """Yield the errors of the first vendor that accepts `reference` and refuses `request`.

        `issued_calls` maps the id of each call that the model made besides those in `reference` to its reasoning.
        """
        for vendor in self.vendors:
            # The body names a model of the default vendor, which selects none of this vendor's conditional rules.
            model = vendor.model or vendor.name
            checked = Request(request.rows, request.settings, model, reference.issued_rows or reference.rows)
            errors = [
                error for error in vendor.find_violations(checked) if not _is_issued(error, checked, issued_calls)
            ]
            if not errors or vendor.find_violations(Request(reference.context.rows, reference.settings, model)):
                continue
            # The content rules report merged turns, with their cause.
            if not self.content.find_merged_runs(reference.context.rows, request.rows):
                hint = (
                    f"{vendor.name} accepts the request without the candidate; --profile {self.profile.name} omits it"
                )
                yield from (error._replace(detail=f"{error.detail}\n{hint}", vendor=vendor.name) for error in errors)
            return

    def find_provider_violations(
        self,
        reference: ParsedRequest,
        request: ParsedRequest,
        issued_reasoning: Collection[tuple[str, str]] | None = (),
        earlier_references: Sequence[ParsedRequest] = (),
    ) -> list[Violation]:
        """Return the provider rule violations that `request` has and `reference` does not.

        `issued_reasoning` contains the (text, signature) pairs that the model sent besides those in `reference`, or is
        None if they are unknown. Violations of `earlier_references` are excluded too, since summarization can restore
        their rows.
        """
        before, after = reference.rows, request.rows
        violations = [*find_broken_pairs(before, after, reference.lane, request.lane)]
        if self.source_profile:
            # A given fault has the same rule id on every lane.
            source_violations = self.find_reference_violations(
                reference, self.source_profile, self.model or self.profile.model
            )
            input_rule_ids = {violation.rule for violation in source_violations}
            return violations + [
                violation for violation in self.find_new_violations(request, ()) if violation.rule not in input_rule_ids
            ]
        references = (*earlier_references, reference) if self.inherits_violations else ()
        violations += self.find_new_violations(request, references, reference.issued_rows or before)
        if issued_reasoning is not None and all(violation.rule != "modified-reasoning" for violation in violations):
            violations += find_altered_reasoning(before, after, issued_reasoning)
        return violations

    def check_request(
        self,
        reference: ParsedRequest,
        request: ParsedRequest,
        omissions: Omissions = NO_OMISSIONS,
        issued_reasoning: Collection[tuple[str, str]] | None = (),
        earlier_references: Sequence[ParsedRequest] = (),
        *,
        issued_calls: Mapping[str, str] = {},
        is_auxiliary: bool = False,
    ) -> list[Violation]:
        """Return the new violations of provider rules and content rules in `request`.

        An auxiliary request, such as one for a summary, gets only the profile's rules.
        """
        violations = self.find_provider_violations(reference, request, issued_reasoning, earlier_references)
        if is_auxiliary:
            return violations
        violations += self.content.find_violations(reference.context, request.context, omissions)
        if self.vendors and not has_errors(violations) and not _folds_newest_message(reference.rows, omissions):
            violations += self.find_vendor_violations(reference, request, issued_calls)
        return violations

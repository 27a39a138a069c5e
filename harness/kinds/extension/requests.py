"""Checks each request of a conversation against the control run, which has the same steps and no extension."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from math import inf
from typing import NamedTuple

from turncheck.harness.conversation.content_rules import Omissions
from turncheck.harness.conversation.prefix_rule import PrefixRule
from turncheck.harness.conversation.request_checks import ParsedRequest, RequestChecker, has_errors
from turncheck.harness.kinds.base.runtime_violations import build_crash_failure, build_runtime_failure
from turncheck.harness.kinds.extension.compactions import count_compacted_rows, find_divergent_compactions
from turncheck.harness.kinds.extension.conversations import Conversation, RecordedRequest
from turncheck.oracles.masking import mask_message, mask_notification
from turncheck.oracles.properties.integrity import find_broken_pairs, find_stubbed_results
from turncheck.oracles.properties.model_context import ModelContext, extract_markers, get_marker
from turncheck.oracles.properties.prefix import measure_prefix_reuse
from turncheck.oracles.properties.required_content import count_system_rows
from turncheck.oracles.properties.row_matching import get_comparison_key
from turncheck.oracles.providers import resolve_profile
from turncheck.oracles.verdicts import Evidence, Failure, Pass, Side, build_verdict
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes import Lane, ShapeError, get_base_dialect
from turncheck.strategies.model.roles import NOTICE_ROLE
from turncheck.strategies.model.rows import Entry, Row, iter_parts
from turncheck.strategies.scripts.message_steps import Reply, SendMessage

_PROVIDER_ISSUED_ID = re.compile(r"[a-z]+_[0-9a-f]{24}")
_REFUSAL_DETAIL = "the extension aborts a turn whose request is valid"
_SIZE_REFUSAL = re.compile(
    r"exceed|overflow|too (?:large|long|big)|\bis full|over (?:the )?(?:budget|limit)", re.IGNORECASE
)
_MAX_REASON_LENGTH, _EXCERPT_LENGTH = 2_000, 40


class Rules(NamedTuple):
    checker: RequestChecker
    prefix: PrefixRule
    #: The host's name in a report.
    host_title: str
    #: Whether the host moves system messages to the top when a `context` handler changes anything.
    hoists_system_messages: bool


class RequestPair(NamedTuple):
    """A scripted turn's request, and the control run's request at the same step."""

    recorded: RecordedRequest
    reference: ParsedRequest
    request: ParsedRequest


def _strip_synthetic_ids(request_rows: Sequence[Row], transcript: Sequence[Row]) -> list[Row]:
    """Return `request_rows` with `item_id` cleared where the host generated it instead of the provider."""
    reasoned = [row for row in transcript if row.has_part("reasoning")]
    texts = {part.text for row in reasoned if row.item_id for part in row.get_parts("text")}
    items = {part.call_id.partition("|")[2] for row in reasoned for part in row.get_parts("call")}
    return [
        row
        if not row.item_id
        or _PROVIDER_ISSUED_ID.fullmatch(row.item_id)
        or row.item_id in items
        or row.has_part("reasoning")
        or (row.text and row.text in texts)
        else row._replace(item_id="")
        for row in request_rows
    ]


def _find_lost_neighbor_messages(recorded: RecordedRequest, request: ParsedRequest) -> Iterator[Violation]:
    """Yield a violation for each of `recorded.appended_texts` whose start and end are both missing from `request`."""
    for text in filter(None, map(str.strip, recorded.appended_texts)):
        start, end = text[:_EXCERPT_LENGTH], text[-_EXCERPT_LENGTH:]
        if not any(start in part.text or end in part.text for _, _, part in request.context.iter_parts()):
            detail = f"a text that an earlier extension appended does not reach the model\nit starts with {start!r}"
            yield Violation.from_rule("lost-neighbor-message", Symptom("lost", "message"), detail)


def _find_unsent_edits(recorded: RecordedRequest, request: ParsedRequest) -> Iterator[Violation]:
    """Yield a violation for each text or call of `request` that has one of `recorded.stale_markers`."""
    stale_markers = {*extract_markers(" ".join(recorded.stale_markers))}
    for index, row in enumerate(request.rows if stale_markers else ()):
        for part in row.parts:
            if part.kind in ("text", "call") and stale_markers.intersection(extract_markers(part.text)):
                field = "providerPayload" if row.role == "assistant" else "richText"
                detail = (
                    f"the extension removes a {part.kind} from a message's content, and row {index} still has it\n"
                    f"the host sends the message's {field} instead of its content, so edit or delete that too"
                )
                yield Violation.from_rule("unsent-edit", Symptom("kept", part.kind, field), detail, index)


def _find_lost_notices(
    transcript: Sequence[Row], reference: ParsedRequest, request: ParsedRequest
) -> Iterator[Violation]:
    """Yield a violation for each notice that follows the last assistant turn of `reference` and is not in `request`.

    Only the default notice type counts, because an extension may hide the types that it knows.
    """
    notices = (
        row for row in transcript if row.role == NOTICE_ROLE and not any(flag.startswith("type:") for flag in row.flags)
    )
    if not (markers := {get_marker(part) for row in notices for part in row.parts} - {""}):
        return
    markers.difference_update(*(extract_markers(part.text) for _, _, part in request.context.iter_parts()))
    for index, row in takewhile(lambda pair: pair[1].role != "assistant", reversed([*enumerate(reference.rows)])):
        if markers.intersection(map(get_marker, row.parts)):
            detail = f"a notice that the model has not seen, row {index} of the input, does not reach it"
            yield Violation.from_rule("lost-neighbor-message", Symptom("lost", "notice"), detail, source_index=index)


def _parse_request(run: Conversation, recorded: RecordedRequest) -> ParsedRequest:
    return ParsedRequest(recorded.lane, run.records.parse_rows(recorded), recorded.settings)


def _drop_late_system_rows(rows: Sequence[Row]) -> list[Row]:
    start = count_system_rows(rows)
    return [*rows[:start], *(row for row in rows[start:] if not count_system_rows([row]))]


def _is_hoisted(earlier: Sequence[Row], later: Sequence[Row]) -> bool:
    """Return True if `earlier` has a system row after its leading ones, and `later` has none."""
    return len(_drop_late_system_rows(earlier)) < len(earlier) and len(_drop_late_system_rows(later)) == len(later)


def _is_unchanged(reference: ParsedRequest, request: ParsedRequest) -> bool:
    before, after = reference.rows, request.rows
    return reference.context.system == request.context.system and (
        before == after or [*map(get_comparison_key, before)] == [*map(get_comparison_key, after)]
    )


class Comparison:
    """One conversation with the extension, and its control run."""

    def __init__(
        self, rules: Rules, run: Conversation, control_run: Conversation, transcript: Sequence[Row], usage: float
    ) -> None:
        """Compare `run` with `control_run`. `transcript` and `usage` are those of the script."""
        self._rules, self._run, self._transcript, self._usage = rules, run, transcript, usage
        self.divergent_compactions = find_divergent_compactions(run, control_run)
        with_history = (recorded for recorded in control_run.requests if recorded.entry_indexes is not None)
        self._references = [(recorded, _parse_request(control_run, recorded)) for recorded in with_history]
        self._counterparts = {recorded.step: parsed for recorded, parsed in self._references if recorded.role != "side"}
        self._fold_tools = {call["tool"] for _, call in run.iter_extension_calls()}
        #: The pairs that `iter_verdicts` has evaluated.
        self.pairs: list[RequestPair] = []

    @property
    def is_masked(self) -> bool:
        """Return True if a control request has a violation that can mask one in the extension's request."""
        last_references = [pair.reference for pair in self.pairs[-1:]]
        return any(parsed.has_masked for _, parsed in self._references) or any(map(self._is_invalid, last_references))

    def _get_checker(self, lane: Lane) -> RequestChecker:
        """Return the checker for a request on `lane`, with the lane's default profile if its dialect is not the
        check's.
        """
        checker = self._rules.checker
        if get_base_dialect(lane) == get_base_dialect(self._run.records.lane):
            return checker
        return checker._replace(profile=resolve_profile(lane).apply_overrides(), vendors=())

    def _is_invalid(self, reference: ParsedRequest) -> bool:
        return has_errors(self._get_checker(reference.lane).find_reference_violations(reference))

    def _list_references(self, last_step: int) -> list[ParsedRequest]:
        lane = self._run.records.lane
        return [parsed for recorded, parsed in self._references if recorded.step <= last_step and parsed.lane is lane]

    def _evaluate_unpaired(self, recorded: RecordedRequest) -> Failure | Pass:
        """Return the verdict of the provider rules on `recorded`, a request with no counterpart in the control run."""
        if recorded.role == "side" and recorded.entry_indexes is None:
            return Pass.IDLE
        request = _parse_request(self._run, recorded)
        # The request may contain any part of the history, with other ids, so the control's violations match by rule.
        references = self._list_references(recorded.step + 1)
        violations = self._get_checker(request.lane).find_new_violations(request, ())
        for reference in references if violations else ():
            inherited_rules = {violation.rule for violation in self._rules.checker.find_reference_violations(reference)}
            violations = [violation for violation in violations if violation.rule not in inherited_rules]
        title = "a request beside the conversation" if recorded.role == "side" else "a turn that it started"
        return build_verdict(violations, Evidence([Side(title, request.rows)])) if violations else Pass.IDLE

    def _get_omissions(self, recorded: RecordedRequest, rows: Sequence[Row]) -> Omissions:
        """Return the ranges of `rows` that `recorded` may omit: up to the extension's last tool call and compaction."""
        ends = [index for index, part in iter_parts(rows, "call") if part.name in self._fold_tools][-1:]
        summarized = (compaction for compaction in self.divergent_compactions if compaction["summary"].strip())
        steps = [compaction["step"] for compaction in summarized if compaction["step"] <= recorded.step]
        ends += (count_compacted_rows(self._run, step, recorded, rows) for step in steps[-1:])
        return Omissions([(count_system_rows(rows), end) for end in ends])

    def _evaluate_pair(self, recorded: RecordedRequest, reference: ParsedRequest) -> Failure | Pass:
        rules, request, before = self._rules, _parse_request(self._run, recorded), reference.rows
        self.pairs.append(RequestPair(recorded, reference, request))
        context_violations = [*_find_lost_neighbor_messages(recorded, request), *_find_unsent_edits(recorded, request)]
        if _is_unchanged(reference, request) and not context_violations:
            rules.checker.content.record_unchanged_request()
            return Pass.IDLE
        compared = replace(reference, issued_rows=_strip_synthetic_ids(before, self._transcript))
        if rules.hoists_system_messages:
            compared.content = reference.context._replace(rows=_drop_late_system_rows(before))
        omissions = self._get_omissions(recorded, compared.context.rows)
        earlier_references = self._list_references(recorded.step)
        violations = self._get_checker(request.lane).check_request(
            compared, request, omissions, None, earlier_references
        )
        reference.has_masked |= compared.has_masked
        if count_system_rows(request.rows) == len(request.rows) > 0 and count_system_rows(before) < len(before):
            # A host sends its system prompt even if the extension returns no message.
            violations = [*find_broken_pairs(before, (), request.lane, request.lane), *violations]
        if all(violation.rule != "lost-prompt" for violation in violations):
            context_violations += _find_lost_notices(self._transcript, reference, request)
        if stubbed := [*find_stubbed_results(before, request.rows, request.lane)]:
            violations = stubbed + [violation for violation in violations if violation.rule != "lost-result"]
        sides = [Side(f"{rules.host_title} alone", before), Side("with the extension", request.rows)]
        return build_verdict([*violations, *context_violations], Evidence(sides))

    def _evaluate_stop(self, stop: Entry) -> Failure | Pass:
        if (reference := self._counterparts.get(stop["step"])) is None:
            return Pass.IDLE
        # A script's usage exceeds the size of its requests, so an extension is right to find them too large.
        is_for_size = self._usage and _SIZE_REFUSAL.search(stop.get("error") or stop.get("reason", ""))
        if is_for_size or self._is_invalid(reference):
            reference.has_masked = True
            return Pass.IDLE
        if "error" in stop:
            return build_crash_failure(
                {"error": f"the host cannot build a request from what it returns: {stop['error']}"}
            )
        reason = stop.get("reason", "")
        detail = f"it says: {reason[:_MAX_REASON_LENGTH]}" if reason else _REFUSAL_DETAIL
        refusal = Violation.from_rule("false-refusal", Symptom("refused", "", mask_notification(reason)), detail)
        return build_verdict([refusal], Evidence([Side(f"{self._rules.host_title} alone", reference.rows)]))

    def _has_only_messages_between(self, earlier: RecordedRequest, later: RecordedRequest) -> bool:
        """Return True if only `SendMessage` and `Reply` steps, and no events, occur from `earlier` to `later`."""
        steps = self._run.executed_steps[earlier.step : later.step]
        has_observations = any(map(self._run.events_by_line.get, range(earlier.line, later.line + 1)))
        return not has_observations and all(step["do"] in (SendMessage.name, Reply.name) for step in steps)

    def _iter_consecutive_contexts(self) -> Iterator[tuple[ModelContext, ModelContext]]:
        for earlier, later in pairwise(self.pairs):
            if self._rules.hoists_system_messages and _is_hoisted(earlier.request.rows, later.request.rows):
                continue
            # A host changes old rows itself, as when it compacts.
            control_reuse = measure_prefix_reuse(earlier.reference.context, later.reference.context, ())
            if control_reuse.reused_size == control_reuse.total_size and (
                self._rules.prefix.is_strict or self._has_only_messages_between(earlier.recorded, later.recorded)
            ):
                yield earlier.request.context, later.request.context

    def find_shortened_pairs_after_summary(self) -> list[RequestPair]:
        """Return the pairs that follow an auxiliary request of the extension, and in which it shortens the request."""
        side_requests = [request for request in self._run.requests if request.role == "side" and not request.is_by_host]
        # The host makes other auxiliary requests too, as to describe an image, and makes them in the control run.
        surplus_by_step = Counter(request.step for request in side_requests) - Counter(
            recorded.step for recorded, _ in self._references if recorded.role == "side" and not recorded.is_by_host
        )
        first_line = min((request.line for request in side_requests if surplus_by_step[request.step]), default=inf)
        is_shortened = self._rules.checker.content.is_shortened
        return [
            pair
            for pair in self.pairs
            if pair.recorded.line >= first_line and is_shortened(pair.reference.context, pair.request.context)
        ]

    def iter_contexts(
        self, tools_by_line: Mapping[int, str]
    ) -> Iterator[tuple[str | None, ModelContext, ModelContext]]:
        """Yield (tool, control context, request context) for each request pair.

        The tool is the value of `tools_by_line` for the previous request's step, or None.
        """
        previous_line = -1
        for recorded, reference, request in self.pairs:
            tool = tools_by_line.get(previous_line) if recorded.line != previous_line else None
            yield tool, reference.context, request.context
            previous_line = recorded.line

    def iter_verdicts(self) -> Iterator[tuple[int, Failure | Pass]]:
        """Yield (script step index, verdict) for each handler error, aborted turn, request and prefix failure."""
        # The host continues after a handler throws, so the requests are evaluated too.
        yield from ((error["line"], replace(build_crash_failure(error), compared=True)) for error in self._run.errors)
        yield from ((stop["line"] + 1, self._evaluate_stop(stop)) for stop in self._run.stops)
        for recorded in self._run.requests:
            reference = self._counterparts.get(recorded.step) if recorded.role == "turn" else None
            try:
                if reference and reference.lane is recorded.lane:
                    yield recorded.line, self._evaluate_pair(recorded, reference)
                else:
                    yield recorded.line, self._evaluate_unpaired(recorded)
            except ShapeError as error:
                symptom = Symptom("returned", "", mask_message(str(error)))
                yield recorded.line, build_runtime_failure("bad-shape", symptom, str(error))
        if len(self.pairs) > 1:
            inputs = [*{row: None for pair in self.pairs for row in pair.reference.rows}]
            failures = self._rules.prefix.check_pairs(self._iter_consecutive_contexts(), inputs, may_fold=True)
            yield from ((self.pairs[-1].recorded.line, failure) for failure in failures)

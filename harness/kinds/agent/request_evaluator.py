"""Evaluates an agent's requests. Their reference is what the user said, the model replied and the tools returned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from turncheck.harness.conversation.content_rules import Omissions
from turncheck.harness.conversation.fold_rule import find_reverted_fold
from turncheck.harness.conversation.mock_model import SUMMARY_TEXT
from turncheck.harness.conversation.prefix_rule import PrefixRule
from turncheck.harness.conversation.request_checks import ParsedRequest, RequestChecker
from turncheck.harness.conversation.summary_rule import contains_summary
from turncheck.harness.mock_server.bodies import Body
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ApiError, ModelResponse
from turncheck.harness.mock_server.rejections import build_api_error
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.response_store import ResponseStore, get_signature_error
from turncheck.oracles.masking import mask_message
from turncheck.oracles.properties.model_context import ModelContext, extract_markers, get_marker
from turncheck.oracles.properties.required_content import count_system_rows
from turncheck.oracles.properties.shortening import iter_shortened_markers
from turncheck.oracles.verdicts import Evidence, Failure, Pass, Side, build_verdict
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, Part, Row, iter_parts
from turncheck.strategies.scripts.scheduled_steps import Restart


class Evaluation(NamedTuple):
    violations: Sequence[Violation]
    #: The reference and the request, or nothing if the request cannot be read.
    sides: Sequence[Side] = ()
    #: The error that the provider sends for the request, if it refuses it.
    refusal: ApiError | None = None


class AcceptedRequest(NamedTuple):
    reference: ModelContext
    context: ModelContext
    #: Whether a fault or a summary since the previous request gave the agent a reason to change its history.
    follows_fault_or_summary: bool
    follows_restart: bool
    #: The plugin's tool that accepted a call since the previous request, or None.
    accepted_tool: str | None = None


def _mentions_call(request: ModelContext, call_id: str, marker: str) -> bool:
    return any(part.call_id == call_id or marker in extract_markers(part.text) for _, _, part in request.iter_parts())


class RequestEvaluator:
    """The provider's view of one conversation."""

    def __init__(self, lane: Lane, checker: RequestChecker) -> None:
        self._lane, self._checker, self._store = lane, checker, ResponseStore()
        self._reference_rows: list[Row] = []
        self._prompt_index = 0
        #: The first turn request, which supplies the system prompt of the reference.
        self._first_request: Body | None = None
        #: The last accepted turn request with its reply, which is what the provider's rules about reasoning refer to.
        self._issued_rows: list[Row] = []
        #: The calls of the current turn's last reply that no tool has answered, by id.
        self._unanswered_calls: dict[str, Part] = {}
        self._issued_items: dict[str, Entry] = {}
        self._may_omit_turn = self._is_after_fault_or_summary = self._is_after_restart = False
        self.accepted_requests: list[AcceptedRequest] = []

    def _append_rows(self, row: Row) -> None:
        self._reference_rows += self._lane.parse_history(self._lane.serialize_history([row]))

    def record_prompt(self, text: str) -> None:
        self._prompt_index, self._may_omit_turn = len(self._reference_rows), False
        self._unanswered_calls = {}
        self._append_rows(Row("user", (Part("text", text),)))

    def record_result(self, result: Part) -> None:
        self._unanswered_calls.pop(result.call_id, None)
        self._append_rows(Row(RESULT_ROLE, (result,)))

    def record_fault_or_summary(self) -> None:
        """Note a fault or a summary, after which the agent may omit the current turn's replies and results."""
        self._may_omit_turn = self._is_after_fault_or_summary = True

    def record_restart(self) -> None:
        self._is_after_restart = True

    def record_accepted_call(self, tool: str) -> None:
        """Note that the latest accepted request has the result of a successful call to the plugin's `tool`."""
        self.accepted_requests[-1] = self.accepted_requests[-1]._replace(accepted_tool=tool)

    def record_response(
        self, incoming: IncomingRequest, response: ModelResponse, response_body: Entry, *, is_auxiliary: bool
    ) -> None:
        self._store.store_response(incoming, response, response_body, 0)
        entries = APIS[incoming.route.lane].parse_body(response_body).entries if not is_auxiliary else []
        self._issued_items |= {entry["id"]: entry for entry in entries if "id" in entry}
        rows = self._lane.parse_history(entries)
        self._reference_rows += rows
        self._issued_rows += rows
        self._unanswered_calls = {call.call_id: call for _, call in iter_parts(rows, "call")}

    def parse_request(self, incoming: IncomingRequest) -> Body | ApiError:
        """Return the body of `incoming`, with the stored responses and items that it refers to."""
        if isinstance(incoming.body, str):
            return ApiError(incoming.body)
        body = self._store.expand_previous_response(incoming.body)
        if isinstance(body, ApiError) or not any(
            part.subtype == "item-reference" for _, part in iter_parts(body.rows, "other")
        ):
            return body
        history = [
            self._issued_items.get(str(entry.get("id")), entry)
            if entry.get("type") in (None, "item_reference") and "role" not in entry
            else entry
            for entry in body.history
        ]
        return replace(body, history=history, rows=body.lane.parse_history(history))

    def _build_reference(self, body: Body) -> tuple[ParsedRequest, Omissions]:
        first = self._first_request = self._first_request or body
        system_rows = first.rows[: count_system_rows(first.rows)]
        rows, prompt_index = system_rows + self._reference_rows, len(system_rows) + self._prompt_index
        omitted_ranges = [(len(system_rows), prompt_index), *[(prompt_index + 1, len(rows))] * self._may_omit_turn]
        reference = ParsedRequest(self._lane, rows, first.settings, issued_rows=self._issued_rows or None)
        return reference, Omissions([(start, end) for start, end in omitted_ranges if start < end])

    def _find_dropped_calls(self, request: ModelContext) -> Iterator[Violation]:
        """Yield a violation for each call of the last reply that the agent has not run and omits from `request`."""
        for call in () if self._may_omit_turn else self._unanswered_calls.values():
            if (marker := get_marker(call)) and not _mentions_call(request, call.call_id, marker):
                detail = f"the model's call {call.text} has no result: the agent neither ran it nor sent it back"
                yield Violation.from_rule("lost-result", Symptom("lost", "call"), detail)

    def find_ignored_calls(self) -> Iterator[Violation]:
        """Yield a violation if a turn without a fault has ended although a call of its last reply never ran."""
        for call in () if self._may_omit_turn else [*self._unanswered_calls.values()][:1]:
            detail = f"the turn ends without an error, and the model's call {call.text} never ran"
            yield Violation.from_rule("lost-result", Symptom("ignored", "call"), detail)

    def _find_refusal(self, violations: Sequence[Violation]) -> ApiError | None:
        violation = next((violation for violation in violations if violation.error and not violation.warning), None)
        if violation and violation.symptom == Symptom("changed"):
            return get_signature_error(self._lane.name)
        return violation and build_api_error(self._checker.profile, self._lane.history_key, violation)

    def evaluate_request(self, body: Body | ApiError, *, is_auxiliary: bool) -> Evaluation:
        if isinstance(body, ApiError):
            detail = f"what the agent sent is not a valid request: {body.message}"
            violation = Violation.from_rule("bad-shape", Symptom("sent", "", mask_message(detail)), detail)
            return Evaluation([violation], refusal=body)
        if body.lane.name != self._lane.name:
            return Evaluation([])
        request = ParsedRequest(self._lane, body.rows, body.settings)
        if is_auxiliary:
            reference = ParsedRequest(self._lane, self._reference_rows)
            violations = self._checker.find_new_violations(request, ())
        else:
            reference, omissions = self._build_reference(body)
            # An agent may omit parts of reasoning that the provider does not verify, so only the store checks that.
            violations = self._checker.check_request(reference, request, omissions, issued_reasoning=None)
            violations += self._find_dropped_calls(request.context)
        if all(violation.rule != "modified-reasoning" for violation in violations):
            violations += self._store.find_modified_reasoning(body)
        if not (refusal := self._find_refusal(violations)) and not is_auxiliary:
            self.accepted_requests.append(
                AcceptedRequest(
                    reference.context, request.context, self._is_after_fault_or_summary, self._is_after_restart
                )
            )
            self._issued_rows, self._is_after_fault_or_summary, self._is_after_restart = [*body.rows], False, False
        sides = [Side("what happened", [*reference.rows]), Side("agent's request", body.rows)]
        return Evaluation(violations, sides, refusal)

    def has_earlier_turn(self, rows: Sequence[Row]) -> bool:
        """Return True if `rows` contain a summary, or a marker from before the current prompt."""
        earlier_rows = self._reference_rows[: self._prompt_index]
        markers = {marker for row in earlier_rows for part in row.parts for marker in extract_markers(part.text)}
        texts = (part.text for row in rows for part in row.parts)
        return any(SUMMARY_TEXT in text or not markers.isdisjoint(extract_markers(text)) for text in texts)

    def check_restarts(self) -> Iterator[Failure | Pass]:
        """Yield a `fold-reverted` failure for each restart after which everything that was folded is sent again."""
        has_folded = False
        for earlier, later in pairwise(self.accepted_requests):
            has_folded |= bool(earlier.accepted_tool) or contains_summary(earlier.context)
            if not has_folded or not later.follows_restart:
                continue
            folded_markers = {*iter_shortened_markers(earlier.reference, earlier.context)}
            violation = find_reverted_fold(later.context.rows, folded_markers, Restart.name, Restart.name)
            if violation and folded_markers.isdisjoint(iter_shortened_markers(later.reference, later.context)):
                sides = [Side("before the restart", earlier.context.rows), Side("after it", later.context.rows)]
                yield build_verdict([violation], Evidence(sides))

    def check_prefix_stability(self, rule: PrefixRule) -> Iterator[Failure]:
        pairs = [
            (earlier.context, later.context)
            for earlier, later in pairwise(self.accepted_requests)
            if not later.follows_fault_or_summary
        ]
        yield from rule.check_pairs(pairs, self._reference_rows, may_fold=True)

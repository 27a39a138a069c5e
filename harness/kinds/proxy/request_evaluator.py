"""Evaluates the requests that a proxy sends upstream."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from turncheck.harness.conversation.content_rules import Omissions, build_model_context
from turncheck.harness.conversation.request_checks import ParsedRequest
from turncheck.harness.kinds.base.profile_kind import ProfileKind
from turncheck.harness.kinds.proxy.exchange import Exchange, UpstreamRound
from turncheck.harness.kinds.proxy.headers import Headers
from turncheck.harness.kinds.proxy.lossless_requests import find_altered_images, find_altered_namespaces
from turncheck.harness.kinds.proxy.reply_comparison import build_mismatch
from turncheck.harness.kinds.proxy.screenshots import remove_screenshots
from turncheck.harness.kinds.proxy.settings_rule import SettingsComparison
from turncheck.harness.mock_server.bodies import Body
from turncheck.harness.mock_server.model_responses import ApiError
from turncheck.harness.mock_server.rejections import build_api_error
from turncheck.oracles.masking import mask_message
from turncheck.oracles.properties.model_context import ModelContext, get_marker
from turncheck.oracles.properties.shortening import is_shortened, iter_shortened_markers
from turncheck.oracles.verdicts import Evidence, Failure, Pass, Side, build_verdict
from turncheck.oracles.violations import RUNTIME_RULES, Symptom, Violation
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Part, Row, iter_parts

#: A proxy that exceeds this many upstream requests for one client request is assumed to be in an infinite loop.
_MAX_UPSTREAM_REQUESTS = 50
#: The rules that apply only to a proxy's last request for a turn, since an earlier one may ask for a summary.
_LAST_ROUND_RULES = frozenset(
    (
        "lost-prompt",
        "lost-result",
        "lost-system-prompt",
        "lost-content",
        "altered-content",
        "duplicated-content",
        "row-order",
    )
)


def _build_unlabelled_context(exchange: Exchange) -> ModelContext:
    """Return the client's rows without the text that the proxy added to replies, whose removal shortens nothing."""
    texts = exchange.memory.original_texts

    def restore_part(part: Part) -> Part:
        return part._replace(text=texts.get(get_marker(part), part.text)) if part.kind == "text" else part

    def restore_row(row: Row) -> Row:
        return row._replace(parts=tuple(map(restore_part, row.parts))) if row.role == "assistant" else row

    return ModelContext([*map(restore_row, exchange.sent_rows)] if texts else exchange.sent_rows)


class RequestEvaluator:
    def __init__(self, kind: ProfileKind, headers: Headers, *, has_hook: bool) -> None:
        self.kind, self.headers, self._has_hook = kind, headers, has_hook

    def _check_request(self, exchange: Exchange, body: Body, *, is_auxiliary: bool) -> list[Violation]:
        reference = ParsedRequest(exchange.lane, exchange.sent_rows, exchange.request)
        # Only a respond hook can pass a cut or a fold to the proxy, and it may choose any cut.
        omissions = Omissions(exchange.params.get("folds", ()), len(reference.rows) if self._has_hook else 0)
        # A proxy may restore earlier turns, and it is not known whether the other vendors accept those.
        checker = self.kind.checker._replace(vendors=()) if exchange.memory.has_replaced_history else self.kind.checker
        violations = checker.check_request(
            reference,
            ParsedRequest(self.kind.lane, body.rows, body.settings),
            omissions,
            exchange.memory.sent_reasoning,
            issued_calls=exchange.memory.issued_calls,
            is_auxiliary=is_auxiliary,
        )
        new_violations = [violation for violation in violations if violation.rule not in exchange.memory.broken_rules]
        exchange.is_masked |= reference.has_masked or len(new_violations) < len(violations)
        return new_violations

    def find_violations(self, exchange: Exchange, pending_round: UpstreamRound) -> list[Violation]:
        """Return the violations in the request of `pending_round`, the next round of `exchange`."""
        kind, lane = self.kind, pending_round.request.route.lane
        if len(exchange.rounds) >= _MAX_UPSTREAM_REQUESTS:
            detail = f"the proxy sent more than {_MAX_UPSTREAM_REQUESTS} upstream requests for one client request"
            symptom = Symptom("sent", "", "too many upstream requests for one client request")
            return [Violation.from_rule("hang", symptom, detail)]
        if lane != kind.lane.name:
            if pending_round.is_auxiliary and not isinstance(pending_round.request.body, str):
                # A summarization request may go to another provider's model.
                return []
            raise TurncheckError(f"the proxy forwards on the {lane} lane", f"pass --to {lane}")
        if pending_round.is_unchanged and not kind.changes_rules:
            kind.content_rules.record_unchanged_request()
            return []
        if isinstance(body := pending_round.request.body, str):
            detail = self.headers.redact_text(f"what the proxy sent is not a request: {body}")
            return [Violation.from_rule("bad-shape", Symptom("sent", "", mask_message(detail)), detail)]
        return self._check_request(exchange, body, is_auxiliary=pending_round.is_auxiliary)

    def find_refusal(self, violations: Sequence[Violation]) -> ApiError | None:
        """Return the error that the provider sends for a request with `violations`, or None if it accepts it."""
        for violation in violations:
            if violation.rule in RUNTIME_RULES:
                return ApiError(violation.detail)
            if violation.error and not (violation.warning or violation.vendor):
                return build_api_error(self.kind.profile, self.kind.lane.history_key, violation)
        return None

    def _get_checked_body(self, upstream_round: UpstreamRound | None) -> Body | None:
        body = upstream_round.request.body if upstream_round else None
        return body if isinstance(body, Body) and body.lane is self.kind.lane else None

    def build_forwarded_context(self, exchange: Exchange) -> ModelContext | None:
        """Return the model context of `exchange.last_round`, or None if there is no readable request."""
        body = self._get_checked_body(exchange.last_round)
        return build_model_context(self.kind.lane, body.rows, body.settings) if body else None

    def find_omitted_markers(self, exchange: Exchange) -> set[str]:
        """Return the markers of the texts, calls and results that the proxy removed or truncated in `exchange`."""
        forwarded = self.build_forwarded_context(exchange) if exchange.shortened else None
        return {*iter_shortened_markers(_build_unlabelled_context(exchange), forwarded)} if forwarded else set()

    def _find_lossless_violations(self, exchange: Exchange, body: Body) -> Iterator[Violation]:
        kind, allowed_losses = self.kind, self.kind.options.allow_loss
        has_calls = any(row.client_calls for row in exchange.sent_rows)
        comparison = SettingsComparison(
            exchange.body, body.settings or {}, kind.lane.name, converts=kind.converts, has_calls=has_calls
        )
        yield from comparison.find_violations(allowed_losses)
        if not kind.converts and "call" not in allowed_losses:
            yield from find_altered_namespaces(exchange.body[exchange.lane.history_key], body)
        if "image" not in allowed_losses:
            yield from find_altered_images(exchange.sent_rows, body)

    def _find_last_round_violations(
        self, exchange: Exchange, last_round: UpstreamRound, upstream_ids: Mapping[str, str]
    ) -> Iterator[Violation]:
        if (last_round.is_unchanged and not upstream_ids) or not (body := self._get_checked_body(last_round)):
            return
        if last_round.is_auxiliary:
            # The proxy made no other request, so this is the conversation without its tools.
            yield from self._check_request(exchange, body, is_auxiliary=False)
        forwarded = build_model_context(self.kind.lane, body.rows, body.settings)
        exchange.shortened = is_shortened(_build_unlabelled_context(exchange), forwarded, converts=self.kind.converts)
        if self.kind.options.lossless:
            yield from self._find_lossless_violations(exchange, body)
        for index, call in iter_parts(body.rows, "call") if upstream_ids else ():
            if call.call_id in upstream_ids and call.call_id not in upstream_ids.values():
                headline = "a call's id was changed for the client, and is not changed back for the upstream"
                details = f"the upstream issued {upstream_ids[call.call_id]!r}, and now receives {call.call_id!r}"
                yield build_mismatch("altered", "call's id", headline, details=details)._replace(row_index=index)

    def _build_verdict(self, violations: Sequence[Violation], exchange: Exchange, round_index: int) -> Failure | Pass:
        redacted = [violation._replace(detail=self.headers.redact_text(violation.detail)) for violation in violations]
        body = exchange.rounds[round_index].request.body
        if isinstance(body, str) or violations[0].rule in RUNTIME_RULES:
            return Failure(dict.fromkeys(redacted, Evidence()), compared=False, exercised=False)
        sides = [Side("client sent", exchange.sent_rows), Side(f"proxy's request {round_index + 1}", body.rows)]
        history = remove_screenshots(body.history) if exchange.traffic.screenshot else body.history
        return build_verdict(redacted, self.headers.build_redacted_evidence(sides, history))

    def collect_verdicts(self, exchange: Exchange, upstream_ids: Mapping[str, str]) -> Iterator[Failure | Pass]:
        """Yield a verdict for each round of `exchange` that has violations.

        `upstream_ids` maps each call id that the proxy changed in its previous reply to the upstream's id.
        """
        last_round = exchange.last_round
        for index, upstream_round in enumerate(exchange.rounds):
            violations = [*upstream_round.violations]
            if upstream_round is last_round:
                violations += self._find_last_round_violations(exchange, upstream_round, upstream_ids)
            else:
                violations = [violation for violation in violations if violation.rule not in _LAST_ROUND_RULES]
            if violations:
                yield self._build_verdict(violations, exchange, index)

    def iter_contexts(self, exchanges: Sequence[Exchange]) -> Iterator[tuple[str | None, ModelContext, ModelContext]]:
        """Yield the accepted tool, the client's request and the forwarded request of each of `exchanges`."""
        for exchange in exchanges:
            if forwarded := self.build_forwarded_context(exchange):
                yield exchange.accepted_tool, _build_unlabelled_context(exchange), forwarded

    def evaluate_prefix_stability(self, exchanges: Sequence[Exchange]) -> Iterator[Failure | Pass]:
        rule = self.kind.prefix_rule
        contexts = [
            (exchange, context) for exchange in exchanges if (context := self.build_forwarded_context(exchange))
        ]
        # A call to one of the proxy's tools is a reason to change the request.
        pairs = (
            (earlier, later)
            for (earlier_exchange, earlier), (later_exchange, later) in pairwise(contexts)
            if earlier_exchange.tag == later_exchange.tag
            and (rule.is_strict or not (earlier_exchange.has_override or later_exchange.has_override))
        )
        for failure in rule.check_pairs(pairs, exchanges[-1].sent_rows, may_fold=True):
            (evidence,) = failure.violations.values()
            yield build_verdict(failure.violations, self.headers.build_redacted_evidence(evidence.sides, None))

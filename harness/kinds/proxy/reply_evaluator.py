"""Evaluates the responses that a proxy's client receives."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from turncheck.harness.kinds.base.profile_kind import ProfileKind
from turncheck.harness.kinds.base.runtime_violations import build_runtime_failure
from turncheck.harness.kinds.proxy.client import HttpResponse
from turncheck.harness.kinds.proxy.exchange import Exchange, UpstreamRound
from turncheck.harness.kinds.proxy.headers import Headers
from turncheck.harness.kinds.proxy.lossless_replies import (
    find_error_class_mismatch,
    find_lost_error_code,
    find_usage_mismatches,
)
from turncheck.harness.kinds.proxy.reply_comparison import (
    ReplySummary,
    Tolerance,
    build_mismatch,
    diff_replies,
    find_stop_mismatch,
    map_call_namespaces,
    summarize_reply,
)
from turncheck.harness.mock_server.apis.base import MalformedReplyError, ParsedReply, ProviderReplyError
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.mock_server.reply_parsing import is_equivalent_reply, parse_reply
from turncheck.oracles.masking import mask_message
from turncheck.oracles.verdicts import Failure, Pass, Side, Skip, build_verdict, merge_verdicts
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.lanes import ShapeError, get_base_dialect, get_lane
from turncheck.strategies.lanes.base import parse_arguments
from turncheck.strategies.model.json_traversal import iter_strings
from turncheck.strategies.model.rows import History, Json, Row
from turncheck.strategies.scripts.faults import ErrorEvent
from turncheck.strategies.scripts.model_faults import EchoLabels, ModelFault

_MAX_QUOTE_LENGTH = 300
#: The event of a 429 or 503 with no upstream request. `ConversationRunner` tests whether a rate limit explains it.
THROTTLED = "throttled"
_FAULT_DESCRIPTIONS = {
    "rate-limit": "answered 429",
    "server-error": "answered 500",
    "overflow": "refused the request as too long",
    "reset": "dropped the connection in mid-reply",
    "early-end": "stopped in mid-reply",
    "error-event": "failed in mid-reply",
}


def _is_repair(fault: ModelFault | None, change: str, target: str) -> bool:
    """Return True if a proxy may make `change` to `target`, in a reply in which the model makes the mistake `fault`."""
    if isinstance(fault, EchoLabels):
        return change == "altered" and target in ("text", "call's arguments")
    return fault is not None and target.startswith("call")


class ReplyEvaluation(NamedTuple):
    verdict: Failure | Pass | Skip = Pass.IDLE
    #: The entries that the client received, or None if it got no complete reply.
    entries: History | None = None
    #: Whether their content differs from what the upstream sent.
    is_changed: bool = True

    @property
    def has_wrong_calls(self) -> bool:
        keys = self.verdict.violations_by_key if isinstance(self.verdict, Failure) else ()
        return any(key.symptom.where.startswith("call") for key in keys)


class ReplyEvaluator:
    def __init__(self, kind: ProfileKind, headers: Headers) -> None:
        self._kind, self._headers = kind, headers
        self._lane = kind.domain.lane
        self._converts = get_base_dialect(kind.lane) != get_base_dialect(self._lane)
        #: Whether an upstream fault has been injected. The proxy may then stop forwarding requests temporarily.
        self._has_injected_fault = False

    def _build_verdict(
        self, violations: list[Violation], upstream_rows: list[Row], client_rows: list[Row], output: Json
    ) -> Failure | Pass:
        redacted_violations = (
            violation._replace(detail=self._headers.redact_text(violation.detail)) for violation in violations
        )
        sides = [Side("upstream said", upstream_rows), Side("client got", client_rows)]
        return build_verdict(
            redacted_violations, self._headers.build_redacted_evidence([side for side in sides if side.rows], output)
        )

    def _decode_redacted(self, response: HttpResponse) -> str:
        return self._headers.redact_text(response.data[:100_000].decode(errors="replace"))

    def _evaluate_rejection(self, response: HttpResponse, exchange: Exchange) -> Failure:
        response_text = self._decode_redacted(response)
        rule = "crash" if response.status >= 500 else "false-refusal"
        detail = f"the proxy answers a valid request with {response.status}: {response_text[:_MAX_QUOTE_LENGTH]}"
        is_throttled = not exchange.rounds and (
            response.status == 429 or (response.status == 503 and self._has_injected_fault)
        )
        message = mask_message(" ".join(iter_strings(parse_arguments(response_text))))
        symptom = Symptom(THROTTLED if is_throttled else "answered", str(response.status), message)
        return build_runtime_failure(rule, symptom, detail)

    def _evaluate_unforwarded(self, response: HttpResponse, exchange: Exchange) -> ReplyEvaluation:
        """Evaluate a successful `response` for which the proxy made no upstream request."""
        if exchange.purpose != "turn" and not self._kind.options.lossless:
            # A proxy that manages the context may write a summary or a title itself.
            with suppress(ProviderReplyError, MalformedReplyError):
                return ReplyEvaluation(entries=self._parse_response(response, exchange)[0].entries)
        headline = f"the proxy answers a valid request with {response.status}, and makes no upstream request"
        sides = [Side("client sent", exchange.sent_rows)]
        evidence = self._headers.build_redacted_evidence(sides, self._decode_redacted(response)[:4000])
        return ReplyEvaluation(build_verdict([build_mismatch("invented", "reply", headline)], evidence))

    def _is_required(self, kind: str) -> bool:
        """Return True if the proxy must preserve `kind`, a name that `--allow-loss` accepts."""
        return bool(self._kind.options.lossless) and kind not in self._kind.options.allow_loss

    def _evaluate_error_class(self, fault: str, status: int, text: str) -> Failure | Pass:
        if not self._is_required("error-class"):
            return Pass.IDLE
        violations = [*find_error_class_mismatch(fault, status, text)]
        if not violations and not self._converts and status >= 300:
            errors = APIS[get_base_dialect(self._lane)].fault_errors
            violations += find_lost_error_code(
                next((errors[name].code for name in errors if name == fault), None), text
            )
        return self._build_verdict(violations, [], [], text[:4000]) if violations else Pass.IDLE

    def _find_lossless_mismatches(
        self, exchange: Exchange, sent: ParsedReply, received: ParsedReply
    ) -> Iterator[Violation]:
        # A proxy that makes several requests may report their sum.
        if self._is_required("usage") and sent.usage and len(exchange.rounds) == 1:
            yield from find_usage_mismatches(sent.usage, received.usage)
        if (
            not self._converts
            and map_call_namespaces(sent.entries).items() - map_call_namespaces(received.entries).items()
        ):
            yield build_mismatch("lost", "call's namespace", "a call's namespace is lost on the way to the client")

    def _parse_response(self, response: HttpResponse, exchange: Exchange) -> tuple[ParsedReply, list[Row]]:
        turn = parse_reply(get_base_dialect(self._lane), response.data, streamed=exchange.traffic.stream)
        try:
            return turn, self._lane.parse_history(turn.entries)
        except ShapeError as error:
            raise MalformedReplyError(str(error)) from None

    @staticmethod
    def _is_prefix_of_reply(rows: list[Row], upstream_round: UpstreamRound) -> bool:
        """Return True if `rows` has no text beyond the start of the reply that `upstream_round` would have had."""
        lane = upstream_round.request.route.lane
        full_rows = get_lane(lane).parse_history(APIS[lane].parse_body(upstream_round.response_body).entries)
        return summarize_reply(full_rows).text.strip().startswith(summarize_reply(rows).text.strip())

    def _evaluate_fault_handling(
        self, response: HttpResponse, exchange: Exchange, last_round: UpstreamRound
    ) -> Failure | Pass:
        """Return a failure if `response` is a complete reply despite `last_round.fault`, or another error."""
        text = response.connection_error or self._decode_redacted(response)
        if response.connection_error or response.status >= 300:
            return self._evaluate_error_class(last_round.fault, response.status, text)
        try:
            turn, rows = self._parse_response(response, exchange)
        except (ProviderReplyError, MalformedReplyError):
            return self._evaluate_error_class(last_round.fault, response.status, text)
        if turn.stop_reason == "other":
            return Pass.IDLE
        headline = f"the upstream {_FAULT_DESCRIPTIONS[last_round.fault]}, and the client gets a finished reply"
        change = "error" if last_round.fault in APIS[last_round.request.route.lane].fault_errors else "broken reply"
        violations = [build_mismatch("hid", change, headline)]
        # A proxy that reports the error as the model's text has the lesser fault, so this one is a separate violation.
        if last_round.fault == ErrorEvent.name and self._is_prefix_of_reply(rows, last_round):
            silent_headline = "the upstream sent an error in mid-reply, and the client's reply has no trace of it"
            violations.append(build_mismatch("hid", change, silent_headline, "silently"))
        return self._build_verdict(violations, [], rows, turn.entries)

    def _find_mismatches(
        self, exchange: Exchange, upstream_summary: ReplySummary, turn: ParsedReply, proxy_tools: set[str]
    ) -> Iterator[Violation]:
        options = self._kind.options
        # The proxy may also forward model output from earlier rounds.
        has_earlier_responses = any(
            upstream_round.response and upstream_round.response != exchange.scripted_response.response
            for upstream_round in exchange.rounds[:-1]
        )
        tolerance = Tolerance(not options.lossless or has_earlier_responses, self._converts, options.allow_loss)
        for view, entries in {"": turn.entries, **turn.views}.items():
            if view and entries == turn.entries:
                continue
            client_summary = summarize_reply(self._lane.parse_history(entries), proxy_tools)
            view_differences = [
                *diff_replies(upstream_summary, client_summary, tolerance, needs_ids=not self._lane.allows_missing_ids)
            ]
            for change, target, details in view_differences:
                if _is_repair(exchange.model_fault, change, target):
                    continue
                subject = (
                    f"a {target}" if target.startswith("call") else target if change == "added" else f"the {target}"
                )
                headline = (
                    f"{subject} {'are' if target.endswith('arguments') else 'is'} {change} on the way to the client"
                )
                headline += f", in {view}" if view else ""
                yield build_mismatch(change, target, headline, view, details)
            if view_differences:
                return

    def _compare_replies(
        self, response: HttpResponse, exchange: Exchange, last_round: UpstreamRound
    ) -> ReplyEvaluation:
        assert last_round.response is not None
        upstream_turn = APIS[last_round.request.route.lane].parse_body(last_round.response_body)
        upstream_rows = get_lane(last_round.request.route.lane).parse_history(upstream_turn.entries)
        client_tools = {
            *exchange.tool_strings,
            *(call.name for call in exchange.scripted_response.response.calls),
        }
        proxy_tools = {
            call.name
            for upstream_round in exchange.rounds
            if upstream_round.response
            for call in upstream_round.response.calls
        } - client_tools
        upstream_summary = summarize_reply(upstream_rows, proxy_tools)
        try:
            turn, rows = self._parse_response(response, exchange)
            violations = [*self._find_mismatches(exchange, upstream_summary, turn, proxy_tools)]
        except (ProviderReplyError, MalformedReplyError, ShapeError) as error:
            if exchange.has_fault or (exchange.model_fault and not isinstance(exchange.model_fault, EchoLabels)):
                # The proxy refuses a defective call, or it retried after it had reported the fault to the client.
                return ReplyEvaluation()
            cause = self._headers.redact_text(str(error))[:_MAX_QUOTE_LENGTH]
            change, outcome = (
                ("failed", "gets an error")
                if isinstance(error, ProviderReplyError)
                else ("broke", "cannot read the reply")
            )
            violation = build_mismatch(
                change, "reply", f"the upstream answered, and the client {outcome}: {cause}", mask_message(cause)
            )
            return ReplyEvaluation(
                self._build_verdict([violation], upstream_rows, [], self._decode_redacted(response)[:4000])
            )
        violations += self._find_lossless_mismatches(exchange, upstream_turn, turn)
        if turn.protocol_error:
            violations.append(build_mismatch("broke", "stream", turn.protocol_error, turn.protocol_error))
        # The stop reason depends on the calls, so it is not compared if calls were hidden or lost.
        if len(upstream_summary.calls) == len(last_round.response.calls) and bool(upstream_summary.calls) == any(
            row.client_calls for row in rows
        ):
            violations += find_stop_mismatch(upstream_turn.stop_reason, turn.stop_reason)
        verdict = self._build_verdict(violations, upstream_rows, rows, turn.entries) if violations else Pass.IDLE
        return ReplyEvaluation(verdict, turn.entries, self._converts or summarize_reply(rows) != upstream_summary)

    def _evaluate_response(self, exchange: Exchange, response: HttpResponse) -> ReplyEvaluation:
        last_round = exchange.last_round
        if last_round and last_round.response is None:
            # A request that the local provider rejected already has a recorded violation.
            return ReplyEvaluation(
                self._evaluate_fault_handling(response, exchange, last_round) if last_round.fault else Pass.IDLE
            )
        if response.status >= 300 or response.connection_error:
            # A proxy need not serve the compaction endpoint.
            is_unsupported = exchange.path.endswith("/compact") and not last_round
            is_excused = exchange.has_fault or is_unsupported
            return ReplyEvaluation() if is_excused else ReplyEvaluation(self._evaluate_rejection(response, exchange))
        if not last_round:
            return self._evaluate_unforwarded(response, exchange)
        # A Chat stream lacks its usage if the proxy has removed `stream_options`.
        if (
            not self._converts
            and last_round.request.streams == exchange.traffic.stream
            and is_equivalent_reply(last_round.data, response.data)
            and last_round.request.json_body.get("stream_options") == exchange.body.get("stream_options")
        ):
            return ReplyEvaluation(Pass.IDLE, APIS[self._lane.name].parse_body(last_round.response_body).entries, False)
        return self._compare_replies(response, exchange, last_round)

    def __call__(self, exchange: Exchange, response: HttpResponse) -> ReplyEvaluation:
        self._has_injected_fault |= exchange.has_fault
        if exchange.purpose == "token-count":
            # A client estimates the count itself if the request fails.
            return ReplyEvaluation()
        evaluation = self._evaluate_response(exchange, response)
        if not (exchange.is_buffered and self._is_required("stream")) or isinstance(evaluation.verdict, Skip):
            return evaluation
        headline = "the client gets no text of a streamed reply until the upstream has sent all of it"
        violation = build_mismatch(
            "buffered", "stream", headline, details="if that is intended, pass --allow-loss stream"
        )
        return evaluation._replace(
            verdict=merge_verdicts([evaluation.verdict, self._build_verdict([violation], [], [], None)])
        )

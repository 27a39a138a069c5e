"""The `session-leak` rule. A peer is a second conversation, whose requests overlap those of the case."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import count

from turncheck.harness.kinds.proxy.exchange import Exchange
from turncheck.harness.kinds.proxy.headers import Headers
from turncheck.harness.kinds.proxy.scripted_responses import build_text_response
from turncheck.harness.kinds.proxy.session import ClientSession
from turncheck.harness.mock_server.bodies import Body
from turncheck.oracles.verdicts import Evidence, Failure, Side
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Part, Row

RULE = "session-leak"
#: A peer's markers are numbered from this value, which no other marker uses.
_FIRST_MARKER_NUMBER = 700_001


class SessionLeakError(Exception):
    """Ends a conversation after a leak, because the other verdicts would compare unrelated requests."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _extract_markers(data: bytes | bytearray) -> set[str]:
    return {*vocabulary.find_generated_markers(data.decode(errors="replace"))}


def _collect_markers(exchanges: Iterable[Exchange]) -> set[str]:
    """Return the markers that the client sent in `exchanges`, and those of the scripted responses."""
    responses = (
        exchange.data + exchange.scripted_response.response.model_dump_json().encode() for exchange in exchanges
    )
    return _extract_markers(b" ".join(responses))


class Peer:
    def __init__(self, session: ClientSession, peer_session: ClientSession, headers: Headers) -> None:
        self._session, self._peer_session, self._headers = session, peer_session, headers
        self._numbers = count(_FIRST_MARKER_NUMBER)

    def _format_text(self, role: str) -> str:
        return f"{vocabulary.format_text(role, next(self._numbers))} é 😀 {self._peer_session.shape.config.tag}"

    def _build_exchange(self) -> Exchange:
        session = self._peer_session
        if not session.history:
            # Real sessions often open with the same words, and some proxies identify a session by them.
            first_row = self._session.parse_rows(self._session.history[:1])[0]
            if first_row.role == "user" and all(part.kind == "text" and part.text.strip() for part in first_row.parts):
                session.append_rows(first_row, Row("assistant", (Part("text", self._format_text("assistant")),)))
        session.append_rows(Row("user", (Part("text", self._format_text("user")),)))
        return session.build_exchange(build_text_response(self._format_text("assistant")))

    def _find_leaks(self, session: ClientSession, other: ClientSession) -> Iterator[tuple[Violation, Evidence]]:
        """Yield a violation if a marker that only `other` has is in the latest request or reply of `session`."""
        exchange, other_exchange = session.exchanges[-1], other.exchanges[-1]
        foreign_markers = _collect_markers(other.exchanges) - _collect_markers(session.exchanges)
        sides = [Side("another session sent", other_exchange.sent_rows), Side("this session sent", exchange.sent_rows)]
        # A request without the tag was assigned to this session only by its time of arrival.
        requests = [item.request for item in exchange.rounds if exchange.tag.encode() in item.request.data]
        locations = [
            ("request", request.data, request.body.rows if isinstance(request.body, Body) else [])
            for request in requests
        ]
        locations.append(("reply", bytes(exchange.received), session.parse_rows(session.evaluation.entries or ())))
        for location, data, rows in locations:
            if leaked := sorted(foreign_markers & _extract_markers(data)):
                detail = f"text of another session is in this session's {location}\nit is {leaked[0]!r}"
                leaked_rows = (
                    index for index, row in enumerate(rows) if any(leaked[0] in part.text for part in row.parts)
                )
                violation = Violation.from_rule(RULE, Symptom("leaked", location), detail, next(leaked_rows, -1))
                yield violation, self._headers.build_redacted_evidence([*sides, Side(f"its {location}", rows)], None)
                return

    async def send_with(self, exchange: Exchange) -> None:
        """Send `exchange` in the case's session at the same time as the peer's next request.

        Raise `SessionLeakError` if either contains a marker of the other.
        """
        session, peer_session, peer_exchange = self._session, self._peer_session, self._build_exchange()
        outcomes = await asyncio.gather(
            session.send_request(exchange), peer_session.send_request(peer_exchange), return_exceptions=True
        )
        if leak := next(self._find_leaks(session, peer_session), None) or next(
            self._find_leaks(peer_session, session), None
        ):
            raise SessionLeakError(Failure(dict([leak]), exercised=False))
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        session.verdicts += peer_session.verdicts
        peer_session.verdicts.clear()
        peer_session.store_reply(peer_exchange)

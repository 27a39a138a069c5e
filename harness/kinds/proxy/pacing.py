"""Decides where the upstream pauses in a reply, and for how long."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from turncheck.harness.kinds.proxy.exchange import Exchange, UpstreamRound
from turncheck.harness.kinds.proxy.scripted_responses import LONG_RESPONSE, LONG_TEXT_END, LONG_TEXT_WORD
from turncheck.harness.mock_server.delivery import SSE_CONTENT_TYPE, OutgoingResponse, split_events, split_response

#: The pause between two chunks ends when the client receives data, or after one of these timeouts.
_SHORT_TIMEOUT_SECONDS, _LONG_TIMEOUT_SECONDS = 0.03, 0.15
_EVENT_INTERVAL_SECONDS, _FINAL_EVENT_COUNT = 0.002, 3


def _split_before_event(outgoing: OutgoingResponse, offset: int) -> list[bytes]:
    """Return the body of `outgoing` in two chunks, split before the event that contains `offset`."""
    (data,) = outgoing.chunks
    start = max(data.rfind(b"\n\n", 0, offset) + 2, data.rfind(b"\n\r\n", 0, offset) + 3)
    return [data[:start], data[start:]]


class ReplyPacer:
    def __init__(self, hold_timeout: float) -> None:
        """`hold_timeout` is the time after which a proxy that relays nothing of a held reply counts as buffering."""
        self._hold_timeout = hold_timeout
        #: Whether the proxy has forwarded part of a stream before the stream ended.
        self._relays_streams = False
        #: Whether the proxy has relayed the start of a held reply, or None before the first.
        self._relays_held_replies: bool | None = None

    async def _wait_for_chunk(self, exchange: Exchange) -> None:
        exchange.data_received.clear()
        is_expected = self._relays_streams and exchange.traffic.stream
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONG_TIMEOUT_SECONDS if is_expected else _SHORT_TIMEOUT_SECONDS):
                await exchange.data_received.wait()
            self._relays_streams = True

    async def _wait_after_event(self, exchange: Exchange, remaining_counts: Iterator[int]) -> None:
        # Most faults that depend on separate reads concern the end of a stream, so the pauses there are longer.
        if next(remaining_counts) > _FINAL_EVENT_COUNT:
            await asyncio.sleep(_EVENT_INTERVAL_SECONDS)
            return
        exchange.data_received.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHORT_TIMEOUT_SECONDS):
                await exchange.data_received.wait()

    async def _wait_for_text(self, exchange: Exchange) -> None:
        """Wait until the client has received text of the held reply. Set `exchange.is_buffered` if it never does."""
        # A proxy that has only ever buffered would otherwise cost the full timeout in every step of shrinking.
        timeout = _LONG_TIMEOUT_SECONDS if self._relays_held_replies is False else self._hold_timeout
        try:
            async with asyncio.timeout(timeout):
                await exchange.wait_for_data(LONG_TEXT_WORD.encode())
        except TimeoutError:
            exchange.is_buffered = True
        self._relays_held_replies = self._relays_held_replies or not exchange.is_buffered

    @staticmethod
    async def _wait_for_abort(exchange: Exchange) -> None:
        exchange.held.set()
        await exchange.released.wait()

    def pace_reply(
        self, exchange: Exchange, upstream_round: UpstreamRound, outgoing: OutgoingResponse
    ) -> OutgoingResponse:
        """Return `outgoing`, the reply of `upstream_round`, with the pause that `exchange` asks for."""
        data, is_stream = upstream_round.data, outgoing.content_type == SSE_CONTENT_TYPE
        if exchange.is_aborted and not upstream_round.is_auxiliary:
            middle = len(data) // 2
            chunks = _split_before_event(outgoing, middle) if is_stream else [data[:middle], data[middle:]]
            return outgoing._replace(chunks=chunks, wait_after_chunk=partial(self._wait_for_abort, exchange))
        if upstream_round.response is LONG_RESPONSE.response and exchange.traffic.stream:
            if not is_stream:
                exchange.is_buffered = True
                return outgoing
            chunks = _split_before_event(outgoing, data.index(LONG_TEXT_END.encode()))
            # A quirk may put the whole text into one event, and then no text can arrive early.
            if LONG_TEXT_WORD.encode() in chunks[0]:
                return outgoing._replace(chunks=chunks, wait_after_chunk=partial(self._wait_for_text, exchange))
        if exchange.traffic.paced and is_stream and not exchange.traffic.cuts:
            chunks = split_events(outgoing)
            pause = partial(self._wait_after_event, exchange, iter(range(len(chunks) - 1, -1, -1)))
            return outgoing._replace(chunks=chunks, wait_after_chunk=pause)
        outgoing = split_response(outgoing) if exchange.traffic.cuts else outgoing
        return outgoing._replace(wait_after_chunk=partial(self._wait_for_chunk, exchange))

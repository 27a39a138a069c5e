"""One turn of a conversation with an agent: its scripted replies, its tool results and its interruption."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from turncheck.harness.kinds.agent.driver import SCRIPT_LANE
from turncheck.harness.mock_server.model_responses import ToolCall
from turncheck.strategies.model.json_traversal import iter_strings
from turncheck.strategies.model.rows import Json, Part
from turncheck.strategies.scripts.message_steps import Reply


class PendingResult(NamedTuple):
    call: ToolCall
    result: Part
    #: The reply that interrupts the turn once the agent runs this call, or None.
    interrupting_reply: Reply | None = None


class Turn:
    def __init__(self, replies: Iterable[Reply], retry_timeout: float) -> None:
        """Store `replies`. `retry_expiry` completes once a provider fault has lasted `retry_timeout` seconds."""
        self.replies, self._retry_timeout = deque(replies), retry_timeout
        self.request_count = self.accepted_count = 0
        #: Whether a step has occurred after which the turn may end in an error.
        self.is_irregular = False
        self.retry_expiry: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._retry_timer: asyncio.TimerHandle | None = None
        self.denies_permission = False
        #: Completes with the reply whose stream or tool is held, once the agent waits for it.
        self.interruption: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        #: Set when a held stream or tool may continue.
        self.release = asyncio.Event()
        self._pending_results: list[PendingResult] = []

    @property
    def has_provider_fault(self) -> bool:
        """Whether the provider has sent an error or a broken stream, after which an agent may wait to retry."""
        return self._retry_timer is not None

    def record_provider_fault(self) -> None:
        if not self._retry_timer:
            self._retry_timer = asyncio.get_running_loop().call_later(self._retry_timeout, self.retry_expiry.cancel)

    def clear_provider_fault(self) -> None:
        timer, self._retry_timer = self._retry_timer, None
        if timer:
            timer.cancel()

    async def wait_for_release(self, reply: Reply) -> None:
        """Report that the agent waits within `reply`, and block until `release` is set."""
        if not self.interruption.done():
            self.interruption.set_result(reply)
        await self.release.wait()

    def expect_calls(self, reply: Reply, calls: Sequence[ToolCall]) -> None:
        """Pair `calls` with the results of `reply`. An abort holds the last one, so that the others have completed."""
        results = [row.parts[0] for row in SCRIPT_LANE.parse_history([*reply.results])]
        self.denies_permission = reply.denies_tools
        self._pending_results = [
            PendingResult(call, result, reply if reply.aborts_tools and call is calls[-1] else None)
            for call, result in zip(calls, results, strict=False)
        ]

    def pop_result(self, arguments: Json) -> PendingResult | None:
        """Remove and return the pending result of the call with `arguments`, or else the first, or None."""
        texts = {*iter_strings(arguments)}
        matching = (pending for pending in self._pending_results if {*iter_strings(pending.call.arguments)} <= texts)
        if pending := next(matching, None) or next(iter(self._pending_results), None):
            self._pending_results.remove(pending)
        return pending

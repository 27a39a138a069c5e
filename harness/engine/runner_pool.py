"""The batch runners of one search, and their pending requests."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from turncheck.harness.engine.batch_runner import BatchRequest, BatchResult


class RequestRunner(Protocol):
    """A `BatchRunner`, or a proxy for one in another process."""

    def is_ready(self) -> bool: ...

    def submit_request(self, request: BatchRequest) -> Callable[[], BatchResult]: ...


class _PendingRequest(NamedTuple):
    runner: RequestRunner
    request: BatchRequest
    wait_for_result: Callable[[], BatchResult]


class RunnerPool:
    def __init__(self, runners: Sequence[RequestRunner], queue_depth: int = 1) -> None:
        """Store `runners`, each of which takes up to `queue_depth` requests at a time."""
        self._runners, self._queue_depth = runners, queue_depth
        self._pending: deque[_PendingRequest] = deque()

    def _count_pending(self, runner: RequestRunner) -> int:
        return sum(pending.runner is runner for pending in self._pending) if runner.is_ready() else self._queue_depth

    def has_capacity(self) -> bool:
        return min(map(self._count_pending, self._runners)) < self._queue_depth

    @property
    def pending_case_count(self) -> int:
        return sum(pending.request.size for pending in self._pending)

    def submit_request(self, request: BatchRequest) -> None:
        # Enumerated batches alternate with random ones, which cost more, so a runner gets consecutive requests.
        runner = self._pending[-1].runner if self._pending else self._runners[0]
        if self._count_pending(runner) >= self._queue_depth:
            runner = min(self._runners, key=self._count_pending)
        self._pending.append(_PendingRequest(runner, request, runner.submit_request(request)))

    def collect_result(self) -> tuple[BatchRequest, BatchResult]:
        """Block until the oldest pending request completes, and return it with its result."""
        pending = self._pending.popleft()
        return pending.request, pending.wait_for_result()

    def cancel_pending(self) -> list[BatchRequest]:
        """Discard the results of the pending requests, and return the requests."""
        requests = [pending.request for pending in self._pending]
        self._pending.clear()
        return requests

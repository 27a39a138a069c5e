"""The estimated time of one evaluation, which sizes each request to the evaluator."""

from collections import deque
from statistics import median_low

#: An evaluator that needs longer than this for one case is slow: a default search cannot reach 500 cases in a minute.
_SLOW_CASE_SECONDS = 0.12
#: Assumed for an evaluator that is declared slow, until it is measured.
_DECLARED_SLOW_CASE_SECONDS = 1.0
#: The time of one request. It bounds both the work wasted after an accepted shrink step and the delay of a follow-up.
_REQUEST_SECONDS = 0.25
#: The median of this many requests ignores one that included a process start.
_SAMPLE_COUNT = 5


class CostEstimate:
    def __init__(self, *, is_declared_slow: bool, is_deterministic: bool) -> None:
        """Initialize an empty estimate.

        If `is_deterministic`, `is_slow` equals `is_declared_slow` and ignores timings.
        """
        self._is_declared_slow, self._is_deterministic = is_declared_slow, is_deterministic
        self._samples: deque[float] = deque(maxlen=_SAMPLE_COUNT)

    def record_request(self, seconds: float, evaluation_count: int) -> None:
        if evaluation_count:
            self._samples.append(seconds / evaluation_count)

    @property
    def seconds_per_case(self) -> float:
        if self._samples:
            return median_low(self._samples)
        return _DECLARED_SLOW_CASE_SECONDS if self._is_declared_slow else 0

    @property
    def is_slow(self) -> bool:
        is_measured = not self._is_deterministic and len(self._samples) > 1
        return self._is_declared_slow or (is_measured and self.seconds_per_case > _SLOW_CASE_SECONDS)

    @property
    def request_size(self) -> int:
        """Return the number of cases, at least 1, that take `_REQUEST_SECONDS` to evaluate.

        No finding may depend on it.
        """
        return max(1, int(_REQUEST_SECONDS / max(self.seconds_per_case, 1e-6)))

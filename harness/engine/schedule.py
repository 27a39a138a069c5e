"""The sequence of batch requests of one search: their indexes, sizes and situation biases."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count
from random import Random

from turncheck.harness.engine.batch_runner import BatchRequest
from turncheck.harness.engine.options import EngineOptions
from turncheck.oracles.signatures import Signature
from turncheck.strategies.generation.batches import BatchSource, SituationBias
from turncheck.strategies.model.situations import SITUATIONS

#: A batch is biased by the signatures known this many batches earlier, so it is the same with any number of workers.
_MAX_PENDING_BATCHES = 64
#: One pair of batches in this many excludes the known triggers, so that other faults occur in isolation.
_EXCLUSION_INTERVAL = 3


def _choose_triggers(signatures: Sequence[Signature], rng: Random) -> frozenset[str]:
    """Return one required situation of each of `signatures`, chosen with `rng`."""
    choices = {tuple(sorted(signature.features & SITUATIONS.keys() - {"tool-call"})) for signature in signatures}
    return frozenset(map(rng.choice, sorted(choices - {()})))


class Schedule:
    """Even-indexed batches contain the enumerated short histories until these are exhausted. The others are random."""

    def __init__(
        self,
        options: EngineOptions,
        source: BatchSource,
        seed: int,
        signatures: Sequence[Signature],
        *,
        for_variants: bool = False,
    ) -> None:
        """Initialize the schedule for `seed`.

        If `for_variants`, omit the enumerated histories and bias each batch by the triggers of `signatures`.
        """
        self._options, self._source, self._seed, self._for_variants = options, source, seed, for_variants
        self._batch_sizes = self._iter_batch_sizes()
        self._queued_requests: deque[BatchRequest] = deque()
        self._signature_history = deque([signatures] * _MAX_PENDING_BATCHES)

    def _iter_batch_sizes(self) -> Iterator[tuple[int, int]]:
        """Yield (index, size) for each batch of this shard. Batches `2n` and `2n + 1` belong to the same shard."""
        shard_number, shard_count = self._options.shard
        remaining_cases = self._options.cases
        for batch_index in count(1, 2) if self._for_variants else count():
            if batch_index // 2 % shard_count == shard_number - 1:
                size = self._source.get_batch_size(batch_index)
                if remaining_cases is not None:
                    size = min(size, remaining_cases)
                    remaining_cases -= size
                if not size:
                    return
                yield batch_index, size

    def _choose_bias(self, signatures: Sequence[Signature], batch_index: int) -> SituationBias:
        excludes_triggers = batch_index // 2 % _EXCLUSION_INTERVAL == _EXCLUSION_INTERVAL - 1
        if not excludes_triggers and not self._for_variants:
            return SituationBias()
        triggers = _choose_triggers(signatures, Random(f"{self._seed}:steer:{batch_index}"))
        return SituationBias(excluded=triggers) if excludes_triggers else SituationBias(included=triggers)

    def has_short_cases_after(self, batch_index: int) -> bool:
        return not self._for_variants and bool(self._source.get_short_cases(batch_index + 1))

    def pop_request(self, max_size: int | None = None) -> BatchRequest | None:
        """Return the next batch request, limited to `max_size` cases, or None if no request is available."""
        if self._queued_requests:
            request = self._queued_requests.popleft()
        elif self._signature_history and (batch := next(self._batch_sizes, None)):
            batch_index, size = batch
            bias = self._choose_bias(self._signature_history.popleft(), batch_index)
            request = BatchRequest(self._seed, batch_index, size, bias)
        else:
            return None
        if max_size is None or request.size <= max_size:
            return request
        rest = request._replace(start_index=request.start_index + max_size, size=request.size - max_size)
        self._queued_requests.appendleft(rest)
        return request._replace(size=max_size, remaining_count=request.remaining_count + rest.size)

    def complete_request(self, request: BatchRequest, signatures: Sequence[Signature]) -> None:
        """Record the `signatures` that are known after the failures of `request` were processed."""
        if not request.remaining_count:
            self._signature_history.append(signatures)

    def requeue_requests(self, requests: Sequence[BatchRequest]) -> None:
        self._queued_requests.extendleft(reversed(requests))

"""Batch generation. A batch depends only on the seed and its index, regardless of which process builds it."""

from itertools import cycle, islice
from math import log
from random import Random
from typing import NamedTuple, Protocol

from hypothesis import strategies as st

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.generation.grammar import build_distribution, steps
from turncheck.strategies.generation.hypothesis_runner import draw_example
from turncheck.strategies.generation.pool import StepPool
from turncheck.strategies.generation.short_cases import iter_short_cases
from turncheck.strategies.generation.swarm import sample_batch_weights, sample_dense_weights, sample_host_weights
from turncheck.strategies.generation.text_generator import TextSources
from turncheck.strategies.generation.wide_cases import iter_wide_cases
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.rows import Step
from turncheck.strategies.model.situations import SITUATIONS

_OPENING_STEP_COUNT = 6
#: A pool has one drawn step per `_CASES_PER_STEP` transcripts, clamped to the minimum and maximum.
_CASES_PER_STEP, _MIN_POOL_STEPS, _MAX_POOL_STEPS = 80, 32, 128
#: Hypothesis has a fixed overhead per example, and limits the size of an example.
_STEPS_PER_EXAMPLE = 38
_MEAN_STEPS = 7.1
#: The probability, during and after the warm-up, that a batch is dense: it uses `sample_dense_weights`.
_DENSE_BATCH_PROBABILITIES = 0.3, 0.1
_MAX_POOLS = 50
_WARM_UP_BATCHES = 52
#: The first batches have at most `_MAX_EARLY_SIZE` cases, so that the enumerated cases alternate with many
#: distributions.
_EARLY_BATCHES, _MAX_EARLY_SIZE = 24, 512
_SHORT_BATCH_INDEX_LIMIT = 400
#: With `Params.prioritizes_probes`, each random batch below this index has this many more probes.
_PROBE_BATCH_INDEX_LIMIT, _EXTRA_PROBE_COUNT = 8, 64


class SituationBias(NamedTuple):
    """Situations to exclude from a batch's distribution, and situations to include in it."""

    excluded: frozenset[str] = frozenset()
    included: frozenset[str] = frozenset()


class BatchSource(Protocol):
    def get_batch_size(self, batch_index: int) -> int: ...

    def get_short_cases(self, batch_index: int) -> list[Case]: ...

    def build_batch(self, batch_index: int, bias: SituationBias) -> Batch: ...


def draw_pool_steps(
    lane: Lane, text_sources: TextSources, weight_sets: list[dict[str, float]], step_count: int, seed_key: str
) -> list[Step]:
    """Return the opening steps drawn with `weight_sets[0]`, then `step_count` steps that cycle the other sets."""
    opening_strategy, *step_strategies = (
        steps(lane, build_distribution(weights, text_sources), text_sources, is_opening=not index)
        for index, weights in enumerate(weight_sets)
    )
    strategies = [*[opening_strategy] * _OPENING_STEP_COUNT, *islice(cycle(step_strategies), step_count)]
    starts = range(0, len(strategies), _STEPS_PER_EXAMPLE)
    return [
        step
        for index in starts
        for step in draw_example(st.tuples(*strategies[index : index + _STEPS_PER_EXAMPLE]), f"{seed_key}:{index}")
    ]


class BatchGenerator:
    def __init__(self, domain: InputDomain, seed: int) -> None:
        self._domain = domain
        self._seed = seed
        self._text_sources = TextSources(extra_tools=domain.tools, extra_notices=domain.notices)
        self._short_case_iterator = iter_short_cases(domain)
        self._short_cases: list[Case] = []
        self._wide_case_iterator = iter_wide_cases(domain)
        self._wide_cases: list[Case] = []

    def _get_extra_probe_count(self, batch_index: int) -> int:
        has_extra_probes = self._domain.params.prioritizes_probes and batch_index < _PROBE_BATCH_INDEX_LIMIT
        return _EXTRA_PROBE_COUNT if has_extra_probes and batch_index % 2 else 0

    def get_batch_size(self, batch_index: int) -> int:
        return self._get_base_size(batch_index) + self._get_extra_probe_count(batch_index)

    def _get_base_size(self, batch_index: int) -> int:
        """Return the case count of batch `batch_index` without extra probes. It doubles every 2 batches from 16.

        Small initial batches let a short run sample more distributions.
        """
        max_size = self._domain.batch_size if batch_index >= _WARM_UP_BATCHES else max(16, self._domain.batch_size // 4)
        if batch_index < _EARLY_BATCHES:
            max_size = min(max_size, _MAX_EARLY_SIZE)
        return min(max_size, 16 << min(batch_index // 2, 10))

    def get_short_cases(self, batch_index: int) -> list[Case]:
        """Return the enumerated cases of batch `batch_index`, or [] if it is odd or the enumeration has ended."""
        if batch_index % 2 or batch_index >= _SHORT_BATCH_INDEX_LIMIT:
            return []
        start, size = sum(map(self.get_batch_size, range(0, batch_index, 2))), self.get_batch_size(batch_index)
        self._short_cases += islice(self._short_case_iterator, max(0, start + size - len(self._short_cases)))
        return self._short_cases[start : start + size]

    def _get_wide_case_count(self, batch_index: int) -> int:
        # The default run of a slow extension can end within the first two random batches.
        base_count = self._get_base_size(batch_index) // (2 if batch_index <= 3 else 4)
        return base_count + self._get_extra_probe_count(batch_index)

    def _get_wide_cases(self, batch_index: int) -> list[Case]:
        """Return the cases of `iter_wide_cases` that start batch `batch_index`.

        They replace random cases, so that they do not delay the short ones.
        """
        if not batch_index % 2 or batch_index >= _SHORT_BATCH_INDEX_LIMIT:
            return []
        start = sum(map(self._get_wide_case_count, range(1, batch_index, 2)))
        end = start + self._get_wide_case_count(batch_index)
        self._wide_cases += islice(self._wide_case_iterator, max(0, end - len(self._wide_cases)))
        return self._wide_cases[start:end]

    def __getitem__(self, batch_index: int) -> Batch:
        return self.build_batch(batch_index, SituationBias())

    def build_batch(self, batch_index: int, bias: SituationBias) -> Batch:
        enumerated_cases = self.get_short_cases(batch_index) or self._get_wide_cases(batch_index)
        size = self.get_batch_size(batch_index)
        if len(enumerated_cases) == size:
            return Batch.from_cases(enumerated_cases)
        random_batch = self._build_random_batch(batch_index, size - len(enumerated_cases), bias)
        return (
            Batch.from_cases([*enumerated_cases, *map(random_batch.get_case, range(len(random_batch)))])
            if enumerated_cases
            else random_batch
        )

    def _build_random_batch(self, batch_index: int, size: int, bias: SituationBias) -> Batch:
        rng = Random(f"{self._seed}:{batch_index}")
        if self._domain.infrequent_situations and batch_index // 2 % 3 != 1:
            bias = bias._replace(excluded=bias.excluded | self._domain.infrequent_situations)
        for attempt in range(_MAX_POOLS):
            bias_weights = {
                name: SITUATIONS[name].weight / 2 for name in sorted(bias.included & self._domain.situations)
            }
            weights = bias_weights | sample_batch_weights(self._domain, self._seed, batch_index + attempt, rng)
            step_count = min(_MAX_POOL_STEPS, max(_MIN_POOL_STEPS, size // _CASES_PER_STEP))
            is_dense = rng.random() < _DENSE_BATCH_PROBABILITIES[batch_index >= _WARM_UP_BATCHES] and batch_index > 8
            weights_per_step = (
                [sample_dense_weights(self._domain, weights, rng) for _ in range(step_count)] if is_dense else [weights]
            )
            host_weights = sample_host_weights(self._domain, self._seed, batch_index + attempt)
            weight_sets = [
                {name: weight for name, weight in (host_weights | step_weights).items() if name not in bias.excluded}
                for step_weights in (weights, *weights_per_step)
            ]
            seed_key = f"{self._seed}:{batch_index}:{attempt}"
            drawn_steps = draw_pool_steps(self._domain.lane, self._text_sources, weight_sets, step_count, seed_key)
            mean_step_count, long_probability = (
                (_MEAN_STEPS / 3, 0.0) if is_dense else (_MEAN_STEPS, weights.get("long-transcript", 0))
            )
            params = self._domain.params.select_for_batch(batch_index, size)
            if batch := self._sample_batch(rng, drawn_steps, params, mean_step_count, long_probability, size):
                return batch
        raise TurncheckError(
            f"could not generate a batch of valid inputs in {_MAX_POOLS} attempts",
            "exclude fewer situations, or select another profile",
        )

    def _sample_batch(
        self,
        rng: Random,
        drawn_steps: list[Step],
        generator: Params,
        mean_step_count: float,
        long_probability: float,
        size: int,
    ) -> Batch | None:
        """Return `size` cases sampled from `drawn_steps` and `generator`, or None if `4 * size` attempts produce fewer.

        A transcript samples `mean_step_count` steps on average, or 40 to 299 with probability `long_probability`.
        """
        domain, random_float = self._domain, rng.random
        opening_steps, later_steps = drawn_steps[:_OPENING_STEP_COUNT], drawn_steps[_OPENING_STEP_COUNT:]
        if domain.samples and random_float() < 0.5:
            later_steps += rng.choices(domain.samples, k=len(later_steps))
            rng.shuffle(later_steps)
        if long_probability > 0.01 or random_float() < 0.2:
            # A long transcript needs more steps than were drawn, so cycle them up to `_MAX_POOL_STEPS`.
            later_steps = [*islice(cycle(later_steps), max(len(later_steps), _MAX_POOL_STEPS))]
        pool = StepPool(domain, [*opening_steps, *later_steps])
        slot_by_byte = bytes(
            _OPENING_STEP_COUNT + byte % min(len(later_steps), 256 - _OPENING_STEP_COUNT) for byte in range(256)
        )
        batch = Batch(pool.entries, [], [])
        for _ in range(size * 4):
            step_count = (
                int(40 + 260 * random_float())
                if random_float() < long_probability
                else int(0.93 - mean_step_count * log(1 - random_float()))
            )
            history = pool.build_history(
                {int(random_float() * _OPENING_STEP_COUNT), *rng.randbytes(step_count).translate(slot_by_byte)}
            )
            for _ in range(generator.draw_count if history else 0):
                params = generator.draw_params(len(history), random_float)
                if domain.case_filter is None or domain.case_filter(
                    Case([pool.entries[index] for index in history], params)
                ):
                    batch.histories.append(history)
                    batch.params.append(params)
                    if len(batch.histories) == size:
                        return batch
        return None

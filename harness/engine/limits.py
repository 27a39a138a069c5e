"""The engine's tuning values: how often a case is repeated, and how much work a run may do."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class RetryPolicy:
    """The number of additional evaluations of one case, by purpose."""

    #: Tried in order until a failure recurs. The last count detects a failure rate of about 1 in 1,000.
    confirm_repeats: tuple[int, ...] = (8, 200, 5000)
    #: In the fresh process that verifies a failure, so that flakiness is not reported as a stable violation.
    verify_repeats: int = 24
    #: The same for a candidate that is known to be flaky, whose wrong output may be the more frequent one.
    flaky_verify_repeats: int = 200
    #: For each failing case of a flaky candidate, to separate its stable violations from the others.
    flaky_filter_repeats: int = 16
    #: A shrink step must reproduce a flaky failure almost every time, so it multiplies the confirming count by this.
    flaky_shrink_factor: int = 8
    #: To replay a stored flaky failure. Missing it would report the fault as fixed.
    flaky_replay_repeats: int = 2000
    #: The minimum for a base on an input where the candidate is flaky. Missing it would blame the candidate.
    flaky_base_repeats: int = 40
    #: The base also gets this multiple of the candidate's repeats, for the same reason.
    flaky_base_factor: int = 4
    #: The total entries and time of one case's repeats. A real session can be too long to repeat many times.
    max_repeated_entries: int = 20_000
    max_repeat_seconds: float = 5


@dataclass(frozen=True)
class Limits:
    retries: RetryPolicy = RetryPolicy()

    # The length of a search that has neither a budget nor a case count.
    #: Short enough to run on every commit.
    search_seconds: float = 5
    #: With fewer compared cases, a pass would miss most of the exhaustive short histories.
    min_cases: int = 500
    #: The same once the run has failed, when further cases can only add findings.
    min_cases_after_failure: int = 0
    #: The search is extended up to this duration to reach the minimum.
    max_search_seconds: float = 60
    #: The run, including shrinking, ends this long after its first confirmed failure.
    seconds_after_failure: float = inf
    #: At this number of distinct violations, `search_seconds` is halved.
    early_stop_violation_count: int = 20

    # Conditions that stop any search.
    #: A report with more distinct violations is too long to read.
    max_violations: int = 60
    #: Matching a failure takes time linear in the signature count.
    max_signatures: int = 1000
    #: Each hang or crash costs a new worker, and a hang also costs its timeout.
    max_fatal_failures: int = 16
    max_fatal_failures_after_failure: int = 4
    #: A worker that was killed externally or stalled with the machine is not a fault, but repetition voids the run.
    max_transient_failures: int = 3

    # Which failures are followed up.
    #: Random failures wait for the short histories, which give the same finding id on every seed.
    max_deferred_cases: int = 1000
    #: Once the run has failed, further signatures of one violation are mostly variants of a reported fault.
    max_signatures_per_violation: int = 20
    #: The lower limit for an input that also contains the trigger of a reported fault.
    max_signatures_with_known_trigger: int = 4
    #: A history this short is followed up beyond those limits, since it may be a simpler form of a finding.
    always_shrunk_length: int = 2
    #: In one batch of this many, a covered failure is shrunk anyway, since a known fault can hide another.
    covered_sample_interval: int = 5
    covered_sample_interval_after_failure: int = 25
    #: A longer history is too expensive to shrink as a sample.
    max_sampled_length: int = 30
    #: Each signature that is avoided for a stateful candidate removes inputs from the search.
    max_avoided_signatures: int = 12

    # Shrinking one failure.
    #: The default time limit. Only a session of thousands of rows comes near it.
    shrink_seconds: float = 300
    #: The number of probes that may end the worker, while shrinking a hang, a crash, or any other violation.
    max_hanging_probes: int = 8
    max_crashing_probes: int = 30
    max_unrelated_fatal_probes: int = 2
    #: The timeout of a probe for a hang. The result is evaluated again with the full timeout.
    hang_probe_seconds: float = 0.25
    #: Reductions converge on the same short cases, so only those are cached.
    max_cached_length: int = 16
    max_cache_size: int = 100_000

    # Updating a baseline.
    #: The baseline is complete after this many consecutive searches without a new signature,
    stable_search_count: int = 6
    #: or after two such searches that took this long.
    stable_search_seconds: float = 20
    #: Each search that adds a signature increases the required number of stable searches by this value.
    stable_search_increment: int = 4
    max_stable_search_count: int = 18
    #: Without a case count, the searches for variants end after this multiple of the first search's duration.
    max_variant_time_factor: float = 10
    #: They also end at this count. Each search of a slow candidate takes up to a minute.
    max_variant_search_count: float = inf


DEFAULT_LIMITS = Limits()
#: For an evaluator with `CostEstimate.is_slow`, where one reduction costs as much as a whole search.
SLOW_LIMITS = Limits(
    retries=RetryPolicy(
        confirm_repeats=(0, 4, 16),
        verify_repeats=0,
        flaky_verify_repeats=4,
        flaky_filter_repeats=4,
        flaky_shrink_factor=2,
        flaky_base_repeats=10,
    ),
    min_cases_after_failure=100,
    max_search_seconds=180,
    seconds_after_failure=60,
    max_deferred_cases=0,
    max_signatures_per_violation=1,
    max_signatures_with_known_trigger=1,
    always_shrunk_length=0,
    shrink_seconds=45,
    max_variant_search_count=3,
)


def select_limits(*, is_slow: bool) -> Limits:
    return SLOW_LIMITS if is_slow else DEFAULT_LIMITS

"""The options that the caller passes to the engine."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    #: The search duration in seconds and the number of cases. With neither, `Limits` determines the length.
    budget: float | None = None
    cases: int | None = None
    #: The time limit in seconds for shrinking one failure, or None for the default.
    shrink_budget: float | None = None
    #: The 1-based shard number and the shard count.
    shard: tuple[int, int] = (1, 1)
    #: The timeout of one case in seconds. Time lost to a hang does not count against `budget`.
    case_timeout: float = 0
    #: Whether to shrink every variant without a time limit, as a baseline requires.
    is_exhaustive: bool = False
    #: Whether shrinking may add features. If false, a finding has only features of the user's own input.
    may_add_features: bool = True
    #: Whether the inputs are real conversations instead of a search.
    has_real_inputs: bool = False

    @property
    def has_default_length(self) -> bool:
        return not (self.budget or self.cases or self.has_real_inputs)

    @property
    def is_deterministic(self) -> bool:
        """Return True if `cases` or `has_real_inputs` is set, so that findings must not depend on timing."""
        return bool(self.cases) or self.has_real_inputs

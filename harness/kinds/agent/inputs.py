"""The input domain of an agent: the scripts that a user, a model and tools can play in a new session."""

from collections.abc import Collection, Iterator, Sequence

from turncheck.harness.kinds.agent.driver import SCRIPT_LANE
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.situations import SITUATIONS
from turncheck.strategies.scripts import faults
from turncheck.strategies.scripts.model_faults import CutOffArguments, UnknownTool
from turncheck.strategies.scripts.schedule_params import ScheduleParams
from turncheck.strategies.scripts.scheduled_steps import (
    AbortTools,
    CallTool,
    DenyPermission,
    FailSummaries,
    KillAgent,
    PadTexts,
    ReplyDefect,
    Restart,
    ServerQuirk,
    Work,
)
from turncheck.strategies.scripts.schedules import LONG_WORKLOADS, TRAILING_ROUND_COUNT, USAGE_RATIOS
from turncheck.strategies.scripts.step import Step
from turncheck.strategies.scripts.stored_prefix import find_unplayable_rows

#: The other situations concern what a host stores, and an agent writes its own history.
_PLAYABLE_SITUATIONS = frozenset(
    {"tool-call", "parallel-calls", "wide-batch", "error-result", "blank-result", "missing-result", "odd-text"}
    | {"signed-reasoning", "reasoning-only", "empty-turn", "blank-text", "emoji-run"}
    | {"aborted-turn", "failed-turn", "truncated-turn"}
)
#: The early batches of a search have a quarter of this, and the conversations of a batch share their restarts.
_BATCH_SIZE = 256
#: Only an enumerated history of this length is combined with each step, so that a slow run reaches the other histories.
_SWEPT_LENGTH = 4
#: The steps for a plugin of an agent. The agent waits for seconds after most provider faults, which no plugin sees.
PLUGIN_STEPS = frozenset[type[Step]](
    {AbortTools, CallTool, CutOffArguments, faults.ContextOverflow, KillAgent, PadTexts, Restart, Work}
).union(FailSummaries.__subclasses__())


class AgentScheduleParams(ScheduleParams):
    #: A turn with parallel calls, and each kind of reply or result that an agent may store wrongly.
    notations = (
        "U [R M Ca Cb] Oa Ob",
        "U []",
        "U [R]",
        "U [Ca] Oa:error",
        'U [Ca] Oa""',
        "U [Ca Cb] Oa Ob:error",
        "U [M:blank Ca] Oa [M:blank]",
        *(f"U [{parts}]:{ending}" for ending in ("length", "aborted", "error") for parts in ("R Ca Cb", "R M")),
    )
    is_optional = False

    def __init__(self, step_types: Collection[type[Step]], variant_count: int, *, compacts_by_tokens: bool) -> None:
        """Schedule `step_types`, and `variant_count` forms of `ServerQuirk`.

        If `compacts_by_tokens`, the reported usage suffices to set off a compaction.
        """
        super().__init__(step_types)
        self._variant_count, self._compacts_by_tokens = variant_count, compacts_by_tokens

    def _iter_schedules(self, length: int) -> Iterator[tuple[Sequence[Step], float]]:
        yield [], 0
        if length == 1:
            workload = [Work(3)] if self._compacts_by_tokens else [LONG_WORKLOADS[1], Work(TRAILING_ROUND_COUNT)]
            yield [Work(3)], USAGE_RATIOS[1]
            yield from (
                ([*fault, *workload], USAGE_RATIOS[1])
                for fault in ([], *([fault_type()] for fault_type in FailSummaries.__subclasses__()))
            )
            yield [LONG_WORKLOADS[0]], 0
        elif length == _SWEPT_LENGTH:
            step_types: list[type[Step]] = [
                AbortTools,
                KillAgent,
                DenyPermission,
                Restart,
                CutOffArguments,
                UnknownTool,
            ]
            step_types += [*faults.InjectedFault.__subclasses__(), *ReplyDefect.__subclasses__()]
            yield from (([step_type()], 0) for step_type in step_types)
            yield from (([ServerQuirk(index)], 0) for index in range(1, self._variant_count))


def build_agent_domain(params: Params, without: Collection[str]) -> InputDomain:
    excluded_situations = frozenset(SITUATIONS.keys() - _PLAYABLE_SITUATIONS).union(without)
    return InputDomain(SCRIPT_LANE, excluded_situations, params, find_unplayable_rows, batch_size=_BATCH_SIZE)

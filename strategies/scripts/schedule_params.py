"""Generates, enumerates and shrinks the schedule of a script, as the params of a case."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, product, zip_longest

from hypothesis import strategies as st

from turncheck.strategies.generation.hypothesis_runner import draw_example
from turncheck.strategies.model.case_params import Params, ProbeType
from turncheck.strategies.model.rows import Entry
from turncheck.strategies.scripts.fold_schedules import build_fold_schedule, draw_fold_schedule
from turncheck.strategies.scripts.fold_triggers import FoldTrigger
from turncheck.strategies.scripts.model_faults import EchoLabels
from turncheck.strategies.scripts.scheduled_steps import (
    STEP_TYPES,
    CallTool,
    Compact,
    Detour,
    FailSummaries,
    Fork,
    Jump,
    NeighborBefore,
    NeighborPrepends,
    NeighborRewrites,
    NewDay,
    NewDayInTool,
    NoContinuation,
    NoSessionFile,
    Restart,
    RunCommand,
    SideTurn,
    StoreHistory,
    SwitchModel,
    Wait,
    Work,
)
from turncheck.strategies.scripts.schedules import (
    LONG_WORKLOADS,
    TRAILING_ROUND_COUNT,
    USAGE_RATIOS,
    RelativeSchedule,
    schedules,
)
from turncheck.strategies.scripts.script import Schedule, ScheduledStep, Script
from turncheck.strategies.scripts.step import Step
from turncheck.strategies.scripts.tool_invocations import MAX_ATTEMPTS, ToolInvocation

#: The number of schedules per Hypothesis example, each of which has a fixed overhead.
_SCHEDULES_PER_EXAMPLE = 16
#: The maximum number of the candidate's tools that the enumerated scripts call.
_MAX_ENUMERATED_TOOLS = 12
#: A span that covers most labels of a long workload.
_WIDE_SPAN = 20
#: The probability that a drawn schedule applies a fold trigger, unless its padding would total this many characters.
_FOLD_PROBABILITY, _MAX_PADDING_LENGTH = 0.65, 600_000
#: The start and the added span of each enumerated fold. A plugin may protect the first message, so that is not first.
_ENUMERATED_RANGES = ((1, 0), (0, 1), (1, 1), (0, 0), (2, 0), (2, 1), (3, 0), (3, 1))
_STEP_RANKS = {step_type: rank for rank, step_type in enumerate(STEP_TYPES.values())}


def _build_call(tool: int = 0, start: int = 0, span: int = 0) -> CallTool:
    return CallTool(ToolInvocation(tool, start, span, tries=MAX_ATTEMPTS))


def _remap_positions(params: Entry | None, remap: Callable[[int], int]) -> Entry | None:
    if not params or "acts" not in params:
        return params
    return {**params, "acts": [{**data, "at": remap(data["at"])} for data in params["acts"]]}


class ScheduleParams(Params):
    #: The shortest conversations in which removing a range can separate a result from its call, or merge two turns.
    #: In the last one, a plugin that looks for a result only next to its call misses it.
    notations: tuple[str, ...] = ("U [Ca Cb] Oa Ob", "U [R M] U [R M] U", "U [Ca] N Oa")
    is_optional = True

    def __init__(
        self,
        step_types: Collection[type[Step]],
        tool_count: int = 1,
        get_triggers: Callable[[], Sequence[FoldTrigger]] = tuple,
        *,
        prioritizes_probes: bool = False,
    ) -> None:
        """Schedule only `step_types`, for a candidate that has `tool_count` tools and folds on `get_triggers()`."""
        self._get_triggers, self.prioritizes_probes = get_triggers, prioritizes_probes
        self.has_continuations = NoContinuation in step_types
        self._step_types, self._tool_indexes = step_types, range(min(tool_count, _MAX_ENUMERATED_TOOLS))
        self._strategy = st.tuples(*[schedules(step_types)] * _SCHEDULES_PER_EXAMPLE)
        self._pool: list[RelativeSchedule] = []
        self._pool_owner: object = None

    def draw_params(self, length: int, random_float: Callable[[], float]) -> Entry:
        # Each batch has its own `random_float`, and must not depend on what an earlier batch left in the pool.
        if self._pool_owner != random_float or not self._pool:
            self._pool_owner, self._pool = random_float, [*draw_example(self._strategy, str(random_float()))]
        schedule, triggers = self._pool.pop().resolve_positions(length), self._get_triggers()
        triggers = [trigger for trigger in triggers if trigger.size.pad * length < _MAX_PADDING_LENGTH]
        if triggers and random_float() < _FOLD_PROBABILITY:
            schedule = draw_fold_schedule(schedule, triggers[int(random_float() * len(triggers))], length, random_float)
        return schedule.to_params()

    def _build_probe_fold(self, length: int, probe_type: ProbeType) -> Schedule:
        """Return the fold that ends a probe. Probes are a large part of a short run, which must fold often."""
        if not (triggers := self._get_triggers()):
            return Schedule()
        trigger = triggers[-1]
        if self.prioritizes_probes and probe_type == "single" and trigger.size.is_delayed:
            # It would triple the time of each of a hundred probes.
            return Schedule()
        if self.prioritizes_probes or probe_type == "folded":
            span = _WIDE_SPAN if probe_type == "folded" else length - 3
            calls = tuple(call._replace(start=1, span=max(call.span, span)) for call in trigger.invocations)
            trigger = trigger._replace(invocations=calls)
        return build_fold_schedule(trigger, length)

    def _list_probe_steps(self, length: int, probe_type: ProbeType) -> list[ScheduledStep]:
        if probe_type == "model":
            # A host's date reminder has another form on some APIs.
            return [ScheduledStep(length, NewDayInTool())]
        if probe_type == "stored":
            return [ScheduledStep(length - 1, StoreHistory())]
        if probe_type == "whole":
            return [ScheduledStep(1, NoContinuation())]
        if probe_type == "folded":
            return [ScheduledStep(1, EchoLabels(variant)) for variant in range(4)]
        # The host has sent the forms in continuations. For another model it sends the whole history.
        is_continued = self.prioritizes_probes and self.has_continuations
        return [ScheduledStep(length, SwitchModel())] if is_continued else []

    def get_probe_params(self, length: int, probe_type: ProbeType) -> Entry:
        fold = self._build_probe_fold(length, probe_type)
        steps = [*self._list_probe_steps(length, probe_type), *fold.steps]
        return Schedule([step for step in steps if type(step.step) in self._step_types], fold.usage).to_params()

    def encode_script(self, script: Script) -> Entry | None:
        script.require_support(self._step_types)
        steps = [scheduled for scheduled in script.scheduled_steps if type(scheduled.step) in self._step_types]
        return script.schedule and script.schedule._replace(steps=steps).to_params()

    def _iter_single_prompt_steps(self) -> Iterator[list[Step]]:
        """Yield the step lists for a one-entry history, which cover each tool, command and step type."""
        # A slow run ends within the first few scripts, so this one combines several steps.
        yield [NeighborBefore(), EchoLabels(), NewDay(), SideTurn(), NewDayInTool()]
        # An estimate that a plugin calibrates on the reported usage needs several rounds to change.
        yield [Work(6, 1_500), Fork()]
        yield from ([Work(), _build_call(tool)] for tool in self._tool_indexes)
        commands = [RunCommand(*indexes) for indexes in product(range(2), range(3))]
        yield from ([step, Jump()] for step in (_build_call(), *commands))
        yield [LONG_WORKLOADS[0], _build_call(span=_WIDE_SPAN)]
        # A summary must persist across these steps. `Work(2)` supplies the messages that it replaces.
        for step_type, tool in product((Restart, Detour), () if self._get_triggers() else self._tool_indexes):
            yield [Work(2), _build_call(tool, span=_WIDE_SPAN), step_type()]
        yield [NeighborPrepends(), *map(EchoLabels, range(1, 4)), Work()]
        yield from ([fault_type(), LONG_WORKLOADS[1], Compact()] for fault_type in FailSummaries.__subclasses__())
        other_types = (step_type for step_type in STEP_TYPES.values() if step_type.weight and step_type is not CallTool)
        yield from ([Work(2), step_type()] for step_type in other_types)

    def _iter_fold_schedules(self, length: int) -> Iterator[Schedule]:
        """Yield a fold of each short range of a history or, for a single prompt, a fold followed by each step."""
        for trigger in reversed(self._get_triggers()) if length == 1 else ():
            # A round of work supplies the messages to fold.
            size = trigger.size._replace(filler=trigger.size.filler + 1)
            calls = tuple(call._replace(span=call.span or 2) for call in trigger.invocations)
            wide = trigger._replace(size=size, invocations=calls)
            later_steps: list[Step] = [Restart(), Detour(), Jump(), Compact()]
            later_steps += [_build_call(tool) for tool in self._tool_indexes if trigger.invocations]
            yield from (build_fold_schedule(wide, length, [step]) for step in later_steps)
            yield build_fold_schedule(wide, length, [Work(2), Fork()])
            yield from (build_fold_schedule(wide, length, [step]) for step in (NoSessionFile(), NeighborRewrites()))
            yield build_fold_schedule(wide, length, [Work(3), Fork(), Fork()])
        for trigger in self._get_triggers()[-1:] if length > 1 else ():
            for start, extra_span in (bounds for bounds in _ENUMERATED_RANGES if bounds[0] < length):
                calls = tuple(call._replace(start=start, span=call.span + extra_span) for call in trigger.invocations)
                yield build_fold_schedule(trigger._replace(invocations=calls), length)

    def _iter_schedules(self, length: int) -> Iterator[tuple[Sequence[Step], float]]:
        if length > 1:
            if not any(trigger.invocations for trigger in self._get_triggers()):
                yield from (([_build_call(0, *bounds)], 0) for bounds in product(range(2), repeat=2))
            return
        yield [Work()], USAGE_RATIOS[2]
        yield from ((steps, 0) for steps in self._iter_single_prompt_steps())
        yield [Work(2)], USAGE_RATIOS[1]
        # This one is slow to shrink, so it is last: a nearly full session uses each tool, idles and restarts.
        calls = (_build_call(tool, span=_WIDE_SPAN) for tool in self._tool_indexes)
        trailing_work = Work(TRAILING_ROUND_COUNT, LONG_WORKLOADS[1].size)
        yield [LONG_WORKLOADS[1], *calls, Wait(), trailing_work, Restart(), trailing_work], USAGE_RATIOS[2]

    def enumerate_params(self, length: int) -> Iterator[Entry]:
        enumerated = [Schedule([])]
        yield enumerated[0].to_params()
        general_schedules = (
            Schedule([ScheduledStep(length, step) for step in steps], usage)
            for steps, usage in self._iter_schedules(length)
        )
        for steps, usage in filter(None, chain(*zip_longest(self._iter_fold_schedules(length), general_schedules))):
            schedule = Schedule([scheduled for scheduled in steps if type(scheduled.step) in self._step_types], usage)
            if schedule not in enumerated:
                enumerated.append(schedule)
                yield schedule.to_params()

    def adjust_for_removal(self, params: Entry | None, length: int, kept_indexes: Sequence[int]) -> Entry | None:
        return _remap_positions(params, lambda position: max(1, sum(index < position for index in kept_indexes)))

    def adjust_for_insertion(self, params: Entry | None, length: int, index: int, count: int) -> Entry | None:
        return _remap_positions(params, lambda position: position + count * (position > index))

    def iter_simplifications(self, params: Entry | None, length: int) -> Iterator[Entry | None]:
        if (schedule := Schedule.from_params(params)) is None:
            return
        steps, usage = [*schedule.steps], schedule.usage
        yield Schedule().to_params()
        if any(isinstance(step, StoreHistory) for _, step in steps):
            yield None
        yield from (Schedule(steps[:index] + steps[index + 1 :], usage).to_params() for index in range(len(steps)))
        yield from (Schedule(steps, ratio).to_params() for ratio in USAGE_RATIOS)
        for index, (position, step) in enumerate(steps):
            next_position = steps[index + 1].position if index + 1 < len(steps) else length
            variants = [ScheduledStep(position, simpler_step) for simpler_step in step.iter_simplifications()]
            for variant in (*variants, ScheduledStep(next_position, step)):
                yield Schedule([*steps[:index], variant, *steps[index + 1 :]], usage).to_params()

    def compute_cost(self, params: Entry | None, length: int) -> tuple[int, ...]:
        steps, usage = Schedule.from_params(params) or Schedule()
        usage_rank = USAGE_RATIOS.index(usage) if usage in USAGE_RATIOS else len(USAGE_RATIOS)
        step_costs = (value for _, step in steps for value in (_STEP_RANKS[type(step)], *step.cost))
        return len(steps), usage_rank, *step_costs, *(length - position for position, _ in steps)

    def get_features(self, params: Entry | None, length: int) -> frozenset[str]:
        features = {f"+{data['do']}" for data in (params or {}).get("acts", ())}
        return frozenset(features | {"+usage"} if params and params.get("usage") else features)

"""The `Kind` interface: declare requirements, submit a batch to the candidate, and evaluate each output."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar, TypeAlias

from turncheck.harness.engine.outcome import ExerciseRequirement
from turncheck.harness.kinds.base.explainer import Explainer
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.candidates import open_candidate
from turncheck.harness.workers.jobs import ExecutionOptions, Reply
from turncheck.harness.workers.runners import InProcessRunner, Runner
from turncheck.oracles import providers
from turncheck.oracles.properties.row_matching import get_comparison_key
from turncheck.oracles.verdicts import Failure, Verdict, is_fatal
from turncheck.reports.setting import Setting
from turncheck.strategies.lanes import Lane, ShapeError
from turncheck.strategies.lanes.base import describe_json_type, dump_compact_json
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.rows import Entry, Json, Row
from turncheck.strategies.scripts.fold_triggers import FoldTrigger

#: The candidate's reply, and a function that evaluates the non-error output at a case index.
Trial: TypeAlias = tuple[Reply, Callable[[int], Verdict]]


CHANGE_REQUIREMENT = ExerciseRequirement(
    0,
    "the candidate never changed a history",
    "make it trim or fold at these sizes; pass --allow-unchanged if no change is expected",
)
SHORTENING_REQUIREMENT = ExerciseRequirement(
    0,
    "the extension never shortened a request",
    "lower its thresholds with a config in --home, or pass a larger --pad; "
    "pass --allow-unchanged if it is not meant to fold or trim",
    needs_shortened_request=True,
)


class RowCache(dict[int, Row]):
    """Maps a reply's entry indexes to rows, parsing each entry on first access."""

    def __init__(self, reply: Reply, parse_entry: Callable[[Json], Row]) -> None:
        self._reply = reply
        self.parse_entry = parse_entry

    def __missing__(self, entry_index: int) -> Row:
        row = self[entry_index] = self.parse_entry(self._reply.get_entry(entry_index))
        return row

    def get_rows(self, entry_indexes: Sequence[int]) -> list[Row]:
        return [self[entry_index] for entry_index in entry_indexes]


def build_trial(verdicts: Sequence[Verdict | Entry]) -> Trial:
    """Return a `Trial` for `verdicts`, which has a verdict or a worker's error output for each conversation.

    Repeats compare only the violation keys, because summary text can be nondeterministic.
    """
    outputs = [
        verdict
        if isinstance(verdict, dict)
        else {"value": sorted(verdict.violations_by_key) if isinstance(verdict, Failure) else None}
        for verdict in verdicts
    ]
    verdicts_by_index = {index: verdict for index, verdict in enumerate(verdicts) if not isinstance(verdict, dict)}
    return Reply([], {"table": [], "outputs": outputs, "mutated": []}), verdicts_by_index.__getitem__


def share_failures(
    batch: Batch, verdicts: Sequence[Verdict], depends_on_timing: Callable[[Entry | None], object]
) -> list[Verdict]:
    """Return `verdicts` with each failure copied to every repeat of its case in `batch`, so that it is not flaky.

    This applies to the cases whose params satisfy `depends_on_timing`.
    """
    keys = [(id(history), id(params)) for history, params in zip(batch.histories, batch.params, strict=True)]
    failures = {
        key: verdict
        for key, params, verdict in zip(keys, batch.params, verdicts, strict=False)
        if isinstance(verdict, Failure) and not verdict.fatal and depends_on_timing(params)
    }
    return [
        verdict if is_fatal(verdict) else failures.get(key, verdict)
        for key, verdict in zip(keys, verdicts, strict=False)
    ]


def get_entry_indexes(output: Json) -> list[int]:
    """Return the entry indexes in `output`. Raise `ShapeError` if `output` is not a list."""
    if type(output) is list:
        return output
    if "opaque" in output:
        raise ShapeError(f"the answer is not JSON: {output['opaque']}")
    raise ShapeError(f"the answer is {describe_json_type(output['value'])}, not a list")


class Kind(ABC):
    """One way of testing a candidate. The constructor starts its workers, and closing `stack` stops them."""

    #: The candidate's expected signature, shown when an adapter does not match it.
    expected_signature: ClassVar[str]
    #: The dataclass that declares this kind's options. The constructor receives an instance of it.
    options_class: ClassVar[type[KindOptions]] = KindOptions
    #: The kind-specific fields of `Setting` that this kind accepts. They are declared there because repros store them.
    setting_options: ClassVar[tuple[str, ...]] = ()
    #: The provider-independent opt-in rules that this kind evaluates.
    opt_in_rules: ClassVar[tuple[str, ...]] = ()
    default_lane: ClassVar[str] = "responses"
    #: Whether the kind needs request bodies, which the `messages` lane does not have.
    needs_wire_lane: ClassVar[bool] = False
    #: Whether inputs are host messages, in which case `--lane` selects the output lane.
    has_host: ClassVar[bool] = False
    #: Whether the candidate is a function, which a snapshot or an exported test can call.
    is_function: ClassVar[bool] = True
    #: Whether the candidate's output must equal the rows that the host sends.
    predicts_host_output: ClassVar[bool] = False
    #: Whether an exception counts as an output rather than a crash.
    may_throw: ClassVar[bool] = False
    #: Whether searches can run in parallel, each with a separate candidate instance.
    supports_parallel_search: ClassVar[bool] = True
    #: The cores that one such search keeps busy: its own, and its candidate's or host's.
    cores_per_runner: ClassVar[int] = 2
    #: The runners that a long search gets on fewer cores than those, because its processes mostly wait for each other.
    min_runner_count: ClassVar[int] = 1
    #: Whether the engine applies `SLOW_LIMITS` regardless of the measured time per case.
    is_slow: ClassVar[bool] = False
    #: The fewest cases that the search of a slow kind submits at once.
    min_search_size = 1
    #: Whether tool names found in the candidate's source are used in generated inputs.
    takes_tools_from_source: ClassVar[bool] = True
    exercise_requirement: ExerciseRequirement | None = None
    explainer = Explainer()
    #: The tools that the candidate provides. Generated inputs must not simulate calls to them.
    candidate_tools: frozenset[str] = frozenset()

    #: The result of the calibration, once a kind that needs it has run it. Further runners receive it.
    fold_triggers: Sequence[FoldTrigger] | None = None

    domain: InputDomain
    candidate: Runner
    #: The lane of the candidate's output.
    lane: Lane
    #: The description of the oracle or profile.
    oracle_description: str

    def __init__(self, options: KindOptions, stack: ExitStack) -> None:
        self.options = options
        self._stack = stack
        #: Counts of the candidate's changes to requests, keyed as in `reports.effects`. The reader clears it.
        self.effects: Counter[str] = Counter()
        #: Maps each provider rule that is inactive in this check to the reason.
        self.inactive_rules: dict[str, str] = {}
        #: Notes for the user on how the candidate is run.
        self.notes: list[str] = []

    @classmethod
    def select_implementation(cls, options: KindOptions) -> type["Kind"]:
        """Return the class that runs a check with `options`. It takes the same options as this one."""
        return cls

    @classmethod
    def accepts_option(cls, name: str) -> bool:
        """Return True if this kind accepts the kind-specific option `name`."""
        if name in Setting.__dataclass_fields__:
            return name in cls.setting_options
        return name in cls.options_class.__dataclass_fields__

    @classmethod
    def get_default_profile(cls, lane: Lane) -> str | None:
        """Return the default profile name for `lane`, or None to use the lane's default."""
        return None

    @classmethod
    def get_checkout_error(cls, options: KindOptions) -> str | None:
        """Return the reason why the candidate cannot run in a checkout of another revision, or None."""
        return None if isinstance(options.candidate, str) else "name it by its file, as in src/plan.py:project"

    @abstractmethod
    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        """Submit `batch` to the workers and return a function that blocks until the `Trial` is available."""

    @abstractmethod
    def build_arguments(self, case: Case) -> list[Json]:
        """Return the arguments passed to the candidate for `case`."""

    def prepare_search(self) -> None:
        """Run the kind's search-only initialization, outside the time budget. The default implementation is a no-op."""
        return

    def prepare_runner(self) -> None:
        """Run in advance what the first batch would initialize. A further runner calls it while it has no request."""
        return

    def parse_entry(self, entry: Json) -> Row:
        return self.lane.parse_entry(entry)

    def get_output_key(self, reply: Reply, index: int) -> Hashable:
        """Return the key of output `index` that must be equal across repeats. It omits uncompared fields."""
        output = reply.outputs[index]
        if not isinstance(output, list):
            return "error" if "error" in output else dump_compact_json(output.get("value"))
        try:
            return tuple(get_comparison_key(self.parse_entry(entry)) for entry in reply.get_entries(output))
        except ShapeError:
            return "bad-shape"

    def restart_candidate(self) -> bool:
        """Reset the candidate's state from earlier calls. Return False if that is not supported."""
        return self.candidate.reset_state()

    def _open_candidate(self) -> Runner:
        options = self.options
        if not isinstance(options.candidate, str):
            return InProcessRunner(options.candidate, recording=options.recording)
        handshake = {"kind": options.kind, "lane": options.lane, "to": options.to or options.lane}
        worker = open_candidate(
            options.candidate,
            options.root,
            handshake,
            options.timeout,
            options.import_paths,
            options.recording,
            options.variables,
        )
        self._stack.callback(worker.close)
        return worker

    def _load_profile(self, lane: Lane, name: str | None) -> providers.Profile:
        options = self.options
        return providers.resolve_profile(lane, name).apply_overrides(
            ignore=options.ignore, enable=options.enable, strict=options.strict
        )

    def _load_vendors(self, lane: Lane, ignored_rules: Sequence[str] = ()) -> list[providers.Profile]:
        """Return the profiles of `options.vendors` for `lane`, without `ignored_rules` and warning-level rules."""
        profiles = (
            self._load_profile(lane, name).apply_overrides(ignore=ignored_rules, enable=self.options.enable)
            for name in self.options.vendors
        )
        return [replace(profile, rules=tuple(rule for rule in profile.rules if not rule.warns)) for profile in profiles]

    @staticmethod
    def _describe_profile(profile: providers.Profile, lane: Lane, vendors: Sequence[providers.Profile] = ()) -> str:
        if vendors:
            names = ", ".join(vendor.name for vendor in vendors)
            return f"the profile {profile.name} (and, where they accept the input, {names})"
        other_profiles = [name for name in providers.list_lane_profiles(lane) if name != profile.name]
        return f"the profile {profile.name}" + (
            f" (others for this lane: {', '.join(other_profiles)})" if other_profiles else ""
        )

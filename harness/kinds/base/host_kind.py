"""The base class of the kinds that use a host."""

from collections.abc import Sequence
from contextlib import ExitStack

from turncheck.harness.kinds.base.kind import Kind
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.hosts import Host
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.harness.workers.model_groups import load_alternative_models
from turncheck.oracles.verdicts import Pass
from turncheck.reports.text import format_count
from turncheck.strategies.lanes import ShapeError, get_lane
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.model_params import ParamsWithModel
from turncheck.strategies.model.rows import History, Json
from turncheck.strategies.model.situations import resolve_situation_names


class HostKind(Kind):
    has_host = True
    host: Host

    def __init__(self, options: KindOptions, stack: ExitStack) -> None:
        super().__init__(options, stack)
        self.lane = get_lane(options.lane or "messages")
        self.profile = self._load_profile(self.lane, options.profile)

    def _open_host(self, name: str, *, live: bool = False) -> Host:
        options = self.options
        return Host(
            name,
            self.lane,
            self._stack,
            model=options.model,
            cold=options.session == "cold",
            live=live,
            root=options.root,
        )

    def _build_host_domain(self, params: Params, batch_size: int) -> InputDomain:
        situations = resolve_situation_names(self.options.without)
        return InputDomain(
            self.host.messages, situations, ParamsWithModel(params, self._load_models), batch_size=batch_size
        )

    def _load_models(self) -> Sequence[str]:
        """Return the models that a search draws besides the host's default model."""
        if self.options.model or not self.host.name.version:
            return ()
        return load_alternative_models(self.host.name, self.lane, self.options.root)

    def prepare_search(self) -> None:
        if models := self.domain.params.models:
            self.oracle_description += f", and {format_count(len(models), 'other model')}"
        if not self.host.name.version:
            self.notes.append(
                f"A built-in model gets no host-specific inputs and one model; --oracle {self.host.title} adds them."
            )

    def _is_passing_input(self, history: History) -> bool:
        """Return True if the candidate's verdict on `history` is `Pass`."""
        reply, evaluate_case = self.submit_batch(Batch.from_cases([Case(history)]), ExecutionOptions())()
        if not reply.outputs or (isinstance(reply.outputs[0], dict) and "fatal" in reply.outputs[0]):
            return False
        try:
            return isinstance(evaluate_case(0), Pass)
        except (ShapeError, KeyError):
            # The candidate raised an exception, skipped the input, or returned a value that is not a history.
            return False

    def build_arguments(self, case: Case) -> list[Json]:
        return [self.host.apply_model(case), self.host.get_case_record(case.params)]

"""The lint kind, which has no candidate. It lets an invalid request be shrunk and replayed like any finding."""

from collections.abc import Callable
from contextlib import ExitStack

from turncheck.harness.kinds.base.kind import Kind, RowCache, Trial
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.hosts import Host
from turncheck.harness.workers.jobs import ExecutionOptions, Job
from turncheck.harness.workers.runners import InProcessRunner
from turncheck.oracles.providers import Request
from turncheck.oracles.verdicts import HOST_FAILURE_SKIP, Evidence, Side, Verdict, build_verdict
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.rows import Json

#: The oracle name for evaluating a request without a host. The case's params then contain the other body fields.
NO_HOST = "none"


class Lint(Kind):
    expected_signature = "none: it has no candidate"
    is_function = False
    may_throw = True

    def __init__(self, options: KindOptions, stack: ExitStack) -> None:
        super().__init__(options, stack)
        self.lane = get_lane(options.lane or "messages")
        self.profile = self._load_profile(self.lane, options.profile)
        self.oracle_description = self._describe_profile(self.profile, self.lane)
        self.host = (
            None
            if options.oracle == NO_HOST
            else Host(options.oracle, self.lane, stack, model=options.model, root=options.root, lenient=True)
        )
        if self.host:
            self.candidate, self.domain = self.host.runner, InputDomain(self.host.messages)
            self.oracle_description += f", on the request of {self.host.description}"
        else:
            self.candidate, self.domain = (
                InProcessRunner(list, trusted=True),
                InputDomain(self.lane, allows_any_opening=True),
            )

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        identity_job = Job(batch.pool, [{"lists": batch.histories}], len(batch), execution)
        pending = self.candidate.submit_job(
            self.host.build_job(batch.pool, batch.histories, execution, full_body=True) if self.host else identity_job
        )

        def collect_trial() -> Trial:
            reply = pending()
            reply.mutated.clear()
            rows = RowCache(reply, self.lane.parse_entry)

            def evaluate_case(index: int) -> Verdict:
                output = reply.outputs[index]
                if self.host and "list" not in output:
                    return HOST_FAILURE_SKIP
                request_rows = rows.get_rows(output["list"] if self.host else output)
                body = reply.get_entry(output["rest"]) if self.host else batch.params[index]
                violations = self.profile.find_violations(Request(request_rows, body, self.options.model or ""))
                return build_verdict(
                    violations, Evidence([Side(f"host {self.host.title}", request_rows)] if self.host else [])
                )

            return reply, evaluate_case

        return collect_trial

    def restart_candidate(self) -> bool:
        """Return True: there is no candidate, so there is no state to reset."""
        return True

    def build_arguments(self, case: Case) -> list[Json]:
        return [case.history]

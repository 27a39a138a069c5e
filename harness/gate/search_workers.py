"""The batch runners of a check. Run as a module, this is one worker process, with its own candidate and host."""

import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from math import ceil, inf

from turncheck.harness.engine.batch_runner import BatchRequest, BatchResult, BatchRunner
from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.runner_pool import RunnerPool
from turncheck.harness.gate.against import open_evaluator
from turncheck.harness.gate.checks import Check, resolve_check
from turncheck.harness.gate.user_strategy import UserStrategyBatches, load_strategy
from turncheck.harness.kinds.base.kind import Kind
from turncheck.harness.workers.job_mailbox import Mailbox
from turncheck.harness.workers.process import ProcessExitedError, WorkerProcess, build_python_command
from turncheck.oracles.providers import BUILT_IN, PROFILES
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.generation.batches import BatchGenerator, BatchSource
from turncheck.strategies.model.situations import resolve_situation_names

#: With two pending requests, a runner generates one batch while its workers evaluate the other.
_QUEUE_DEPTH = 2
#: In a search of a few seconds, more runners would spend most of it loading.
_MAX_DEFAULT_RUNNERS = 4
#: For fewer cases, `Kind.min_runner_count` does not apply: a further runner costs more to load than it saves.
_MIN_SHARED_CASE_COUNT = 200
_POLL_SECONDS = 0.2


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def create_batch_runner(check: Check, executor: CaseExecutor) -> BatchRunner:
    domain = executor.evaluator.domain
    get_strategy = cache(lambda: load_strategy(check.strategy, check.root))

    def create_batch_source(seed: int) -> BatchSource:
        if check.strategy is None:
            return BatchGenerator(domain, seed)
        return UserStrategyBatches(get_strategy(), domain, resolve_situation_names(check.without), seed)

    return BatchRunner(executor, create_batch_source)


def _count_default_runners(kind: Kind, case_count: int | None) -> int:
    runner_count = min(_MAX_DEFAULT_RUNNERS, count_cores() // kind.cores_per_runner)
    if (case_count or inf) >= _MIN_SHARED_CASE_COUNT:
        runner_count = max(runner_count, min(kind.min_runner_count, count_cores()))
    # A further runner would get no request if the others can queue all cases.
    return min(runner_count, ceil(case_count / (_QUEUE_DEPTH * kind.min_search_size))) if case_count else runner_count


def open_runner_pool(
    local_runner: BatchRunner, kind: Kind, check: Check, base: Check | None, stack: ExitStack
) -> RunnerPool:
    if not kind.supports_parallel_search:
        return RunnerPool([local_runner])
    # Another process cannot receive a closure, or a rule that was registered in this one.
    can_load_rules = bool(check.rules) or PROFILES.get(check.profile or "") in BUILT_IN
    specifiers = check.candidate, check.against, check.strategy, check.respond
    runner_count = 1
    if can_load_rules and all(isinstance(specifier, str | None) for specifier in specifiers):
        runner_count = check.workers or _count_default_runners(kind, check.cases)
    remote_runners = [_RemoteRunner(kind, check, base, stack) for _ in range(runner_count - 1)]
    return RunnerPool([local_runner, *remote_runners], _QUEUE_DEPTH)


class _RemoteRunner:
    def __init__(self, local_kind: Kind, check: Check, base: Check | None, stack: ExitStack) -> None:
        self._local_kind = local_kind
        self._process = WorkerProcess(build_python_command(__name__), pickle.dumps((check, base)), check.root)
        stack.callback(self._process.close)
        self._replies: dict[int, BatchResult] = {}

    def _receive_reply(self, timeout: float) -> None:
        try:
            data = self._process.receive_reply(timeout)
        except ProcessExitedError as error:
            raise TurncheckError(
                f"a search worker exited: {error}", self._process.get_output() or "run the check again"
            ) from None
        if data is not None:
            reply = pickle.loads(data)
            if isinstance(reply, TurncheckError):
                raise reply
            self._replies[self._process.received_count - 1] = reply

    def is_ready(self) -> bool:
        if not self._process.received_count:
            self._receive_reply(0)
        return self._process.received_count > 0

    def submit_request(self, request: BatchRequest) -> Callable[[], BatchResult]:
        job = pickle.dumps((request, self._local_kind.fold_triggers))
        return partial(self._collect_result, self._process.send_job(job))

    def _collect_result(self, job_id: int) -> BatchResult:
        while job_id not in self._replies:
            self._receive_reply(_POLL_SECONDS)
        return self._replies.pop(job_id)


def main() -> None:
    mailbox = Mailbox()
    check, base = pickle.loads(mailbox.read_job())
    with ExitStack() as stack:
        try:
            evaluator = open_evaluator(resolve_check(check), base, stack)
            evaluator.prepare_runner()
            runner = create_batch_runner(check, CaseExecutor(evaluator, is_deterministic=True))
            mailbox.send_reply(pickle.dumps(None))
            for job in mailbox.iter_jobs():
                request, evaluator.kind.fold_triggers = pickle.loads(job)
                mailbox.send_reply(pickle.dumps(runner.submit_request(request)()))
        except TurncheckError as error:
            mailbox.send_reply(pickle.dumps(error))


if __name__ == "__main__":
    main()

"""Runs a batch of conversations concurrently, and reruns in isolation each one with an ambiguous outcome."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from turncheck.harness.kinds.base.runtime_violations import build_runtime_failure
from turncheck.harness.kinds.proxy.conversation import Conversation, is_taggable
from turncheck.harness.kinds.proxy.peer import RULE as LEAK_RULE
from turncheck.harness.kinds.proxy.reply_evaluator import THROTTLED
from turncheck.harness.kinds.proxy.session import ConnectionDroppedError, ProxyContext
from turncheck.harness.kinds.proxy.traffic import parse_traffic
from turncheck.oracles.verdicts import Failure, Pass, Skip, Verdict, merge_verdicts
from turncheck.oracles.violations import Symptom
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.notation import parse
from turncheck.strategies.scripts.scheduled_steps import Restart

DEFAULT_CONCURRENCY = 16


def _is_throttled(verdict: Verdict) -> bool:
    return isinstance(verdict, Failure) and any(key.symptom.what == THROTTLED for key in verdict.violations_by_key)


def _has_leak(verdict: Verdict) -> bool:
    return isinstance(verdict, Failure) and any(key.rule == LEAK_RULE for key in verdict.violations_by_key)


class _ConcurrentBatch:
    """Runs the cases of a batch whose upstream requests can be identified by tag."""

    def __init__(self, context: ProxyContext, cases: Sequence[Case], timeout: float, deadline: float | None) -> None:
        self._context, self._cases, self._timeout, self._deadline = context, cases, timeout, deadline
        self.verdicts: dict[int, Verdict] = {}
        #: The cases that were running when an untagged request arrived. It may belong to any of them.
        self.ambiguous: set[int] = set()
        self.timed_out: set[int] = set()
        self.dropped: set[int] = set()
        #: Every case with an index below this value must get a verdict.
        self.scheduled_count = 0
        self._running: set[int] = set()

    def _iter_case_indexes(self) -> Iterator[int]:
        for index, case in enumerate(self._cases):
            if self.timed_out or (self._deadline and time.time() > self._deadline):
                return
            self.scheduled_count = index + 1
            if is_taggable(case) and Restart.name not in parse_traffic(case.params).events:
                yield index

    async def _run_worker(self, case_indexes: Iterator[int]) -> None:
        for index in case_indexes:
            self._running.add(index)
            try:
                verdict = await Conversation(self._context, self._cases[index], self._timeout).run_script()
                self.verdicts |= {} if index in self.ambiguous else {index: verdict}
            except TimeoutError:
                self.timed_out.add(index)
            except ConnectionDroppedError:
                self.dropped.add(index)
            finally:
                self._running.remove(index)

    async def run_workers(self, concurrency: int) -> None:
        case_indexes, upstream = self._iter_case_indexes(), self._context.upstream
        upstream.on_untagged_request = lambda: self.ambiguous.update(self._running)
        workers = [asyncio.create_task(self._run_worker(case_indexes)) for _ in range(concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
            upstream.on_untagged_request = None


class ConversationRunner:
    def __init__(self, context: ProxyContext, concurrency: int) -> None:
        self.context, self._process = context, context.process
        #: The number of concurrent conversations. It drops to 1 if the proxy cannot handle more.
        self.concurrency = concurrency
        #: False if the proxy cannot serve two conversations at once, or their requests cannot be told apart.
        self.allows_peer = concurrency > 1

    def restart_proxy(self) -> None:
        self.context.upstream.loop.run_coroutine(self.context.client.close_session())
        self._process.start_process()

    def run_isolated(self, case: Case, timeout: float, *, is_retry: bool = False) -> tuple[Verdict, Conversation]:
        loop = self.context.upstream.loop
        conversation = Conversation(self.context, case, timeout, allows_peer=self.allows_peer)
        try:
            verdict = loop.run_coroutine(conversation.run_script())
            # With other conversations running, a proxy that mixes sessions would fail every case at random.
            self.concurrency = 1 if _has_leak(verdict) else self.concurrency
            return verdict, conversation
        except TimeoutError:
            self.restart_proxy()
            if conversation.has_peer:
                # The proxy may serve only one connection at a time.
                self.allows_peer = False
                return self.run_isolated(case, timeout)
            return build_runtime_failure(
                "hang", Symptom("hung"), f"no answer within {timeout:g} s", fatal=True
            ), conversation
        except ConnectionDroppedError as error:
            loop.run_coroutine(self.context.client.close_session())
            has_exited = self._process.restart_if_down()
            if not has_exited and not is_retry:
                # The proxy may have just closed an idle connection, or may still be exiting.
                return self.run_isolated(case, timeout, is_retry=True)
            if (
                not has_exited
                and isinstance(verdict := merge_verdicts(conversation.verdicts), Failure)
                and verdict.has_errors
            ):
                return verdict, conversation
            symptom = Symptom("died" if has_exited else "hung up")
            detail = f"the proxy dropped the connection: {error}"
            detail += f"\nit printed: {self._process.exit_output}" if has_exited and self._process.exit_output else ""
            return build_runtime_failure("crash", symptom, detail, fatal=has_exited), conversation

    def _is_forwarding(self, timeout: float) -> bool:
        """Return True if the proxy forwards a request with one user message within `timeout` seconds."""
        _, control = self.run_isolated(Case(parse("U", self.context.kind.domain.lane), None), timeout)
        return any(exchange.rounds for exchange in control.exchanges)

    def _run_throttled_case(self, case: Case, timeout: float) -> Verdict:
        """Return the verdict of `case` run alone, excluding a 429 or 503 due to a rate limit or injected fault."""
        verdict, conversation = self.run_isolated(case, timeout)
        if not isinstance(verdict, Failure) or not _is_throttled(verdict):
            return verdict
        if not any(exchange.has_fault for exchange in conversation.exchanges) and self._is_forwarding(timeout):
            return verdict
        if remaining := [violation for violation in verdict.violations if violation.symptom.what != THROTTLED]:
            return verdict.select_violations(remaining)
        if any(exchange.rounds for exchange in conversation.exchanges):
            return Pass.OK if verdict.exercised else Pass.IDLE
        return Skip(f"the proxy returns {next(iter(verdict.violations)).symptom.where} without an upstream request")

    def run_cases(self, cases: Sequence[Case], timeout: float, deadline: float | None = None) -> list[Verdict]:
        """Run `cases` and return their verdicts. Stop early at `deadline` or after a fatal failure."""
        batch, has_exited = _ConcurrentBatch(self.context, cases, timeout, deadline), False
        if self.concurrency > 1 and len(cases) > 1:
            self.context.upstream.loop.run_coroutine(batch.run_workers(self.concurrency))
            if batch.timed_out:
                self.restart_proxy()
            if any(map(_has_leak, batch.verdicts.values())):
                batch.verdicts.clear()
            has_exited = bool(batch.dropped) and self._process.restart_if_down()
        verdicts: list[Verdict] = []
        for index, case in enumerate(cases):
            if index >= batch.scheduled_count and deadline and time.time() > deadline:
                break
            verdict = batch.verdicts[index] if index in batch.verdicts else self.run_isolated(case, timeout)[0]
            verdicts.append(verdict := self._run_throttled_case(case, timeout) if _is_throttled(verdict) else verdict)
            if isinstance(verdict, Failure) and verdict.fatal:
                return verdicts
        if has_exited:
            # No single conversation reproduces the crash, but the batch must still fail.
            detail = "the proxy exited during concurrent conversations; --workers 1 runs one at a time"
            return [
                *verdicts[: min(batch.dropped)],
                build_runtime_failure("crash", Symptom("died"), detail, fatal=True),
            ]
        if batch.timed_out or len(batch.ambiguous) * 2 > batch.scheduled_count > self.concurrency:
            self.concurrency = 1
        return verdicts

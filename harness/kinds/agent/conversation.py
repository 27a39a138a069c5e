"""The user's side of one conversation with an agent: it sends the prompts, cancels turns and asks for restarts."""

import asyncio
import re
import shutil
import uuid
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from turncheck.harness.conversation.driver import STEP_TIMEOUT_FACTOR
from turncheck.harness.kinds.agent.driver import SCRIPT_LANE, AgentDriver, CancelRetry
from turncheck.harness.kinds.agent.outcome import Outcome
from turncheck.harness.kinds.agent.provider import ConversationProvider, ProviderSettings
from turncheck.harness.kinds.agent.server import DEFAULT_KEY
from turncheck.harness.kinds.agent.transport import AgentError, SessionSettings, Transport
from turncheck.harness.kinds.agent.turn import Turn
from turncheck.harness.kinds.base.runtime_violations import build_crash_failure
from turncheck.oracles.verdicts import Skip, Verdict
from turncheck.oracles.violations import Symptom, Violation
from turncheck.reports import effects
from turncheck.strategies.model.rows import Entry
from turncheck.strategies.scripts.message_steps import Reply, SendMessage
from turncheck.strategies.scripts.scheduled_steps import FailSummaries, Restart
from turncheck.strategies.scripts.script import Script

#: Multiplies the timeout of a step in a process's first turn, which loads modules, and after a provider fault.
_SLOW_STEP_FACTOR = 5
_PROGRAMMING_ERROR = re.compile(r"(?:Type|Key|Index|Attribute|Name|Reference|Range|Assertion|ZeroDivision)Error\b")
_BACKOFF_SKIP = Skip("the agent was still waiting to retry a request")
_NO_REQUEST = Violation.from_rule("lost-prompt", Symptom("lost", "request"), "the turn ended without a request")


class ProcessFailedError(Exception):
    """The agent's process has exited or hangs, so it must be replaced. `verdict` is that of the conversation."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Conversation:
    def __init__(
        self, transport: Transport, settings: ProviderSettings, script: Script, model: str, timeout: float
    ) -> None:
        self._transport, self._counts, self._timeout = transport, settings.counts, timeout
        self._driver, self.outcome = AgentDriver(settings.reply_variants), Outcome()
        self._steps = deque(self._driver.expand_script(script))
        summary_fault = next((step for step in self._steps if isinstance(step, FailSummaries)), None)
        usage = script.schedule.usage if script.schedule else 0
        self.provider = ConversationProvider(settings, self._driver, self.outcome, summary_fault, usage)
        key = str(uuid.uuid4())
        self._session = SessionSettings(key, model, transport.sandbox.directory / "work" / key, self.provider)
        self._pending_request: asyncio.Task[Entry | None] | None = None
        self._is_after_restart = self._has_completed_turn = self._has_cancelled_retry = False
        #: Whether a turn was cancelled or killed.
        self.was_interrupted = False
        #: The output of the last exception that the agent reported, or None.
        self.last_error: Entry | None = None

    async def _wait_for_agent(self, *events: asyncio.Future[Any]) -> None:
        """Wait for one of `events`. Raise `ProcessFailedError` if the process exits, or makes no progress in time."""
        process, provider = self._transport.process, self.provider
        assert process
        while True:
            event_count, may_back_off = provider.event_count, bool(provider.turn and provider.turn.has_provider_fault)
            timeout = (
                self._timeout * STEP_TIMEOUT_FACTOR * (1 if process.is_warm and not may_back_off else _SLOW_STEP_FACTOR)
            )
            done, _ = await asyncio.wait(
                [*events, process.exited], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
            if process.exited.done():
                output = {"fatal": "crash", "error": process.describe_exit(), "printed": process.get_output()}
            elif done:
                return
            elif event_count != provider.event_count:
                continue
            elif may_back_off:
                raise ProcessFailedError(_BACKOFF_SKIP)
            else:
                output = {"fatal": "hang", "error": f"no request, tool call or end of turn within {timeout:g} s"}
            raise ProcessFailedError(self.outcome.add_trace(build_crash_failure(output)))

    def _start_request(self, request: Coroutine[None, None, None]) -> asyncio.Task[Entry | None]:
        """Start `request`, and return a task for the output of its `AgentError`, or None if it succeeds."""

        async def capture_error() -> Entry | None:
            try:
                await request
            except AgentError as error:
                self.last_error = error.output
                return error.output
            return None

        self._pending_request = asyncio.create_task(capture_error())
        return self._pending_request

    def _end_turn(self) -> None:
        if turn := self.provider.turn:
            self.provider.turn = None
            turn.release.set()
            turn.clear_provider_fault()
        if self._pending_request:
            self._pending_request.cancel()

    async def _cancel_turn(self, turn: Turn, request: asyncio.Task[Entry | None]) -> None:
        self._counts[f"{effects.STEP} cancel"] += 1
        # If the process has exited, `request` fails too.
        with suppress(AgentError):
            await self._transport.cancel_turn(self._session.key)
        await asyncio.wait([request], timeout=self._timeout)
        if not request.done():
            self._counts[effects.IGNORED_CANCELS] += 1
            turn.release.set()
            await self._wait_for_agent(request)

    def _abandon_script(self) -> None:
        """Replace the remaining steps by one prompt, or by none the second time. An agent may retry for minutes."""
        self._counts[f"{effects.STEP} {CancelRetry.name}"] += 1
        self.outcome.record_step(CancelRetry())
        self._steps = deque([] if self._has_cancelled_retry else [self._driver.generate_prompt()])
        self._has_cancelled_retry = True

    async def _run_turn(self, message: SendMessage) -> None:
        """Send `message` and wait for the end of its turn, or until the agent is to be killed."""
        provider, outcome, replies = self.provider, self.outcome, []
        while self._steps and isinstance(reply := self._steps[0], Reply):
            replies.append(reply)
            self._steps.popleft()
        prompt, step_index = SCRIPT_LANE.parse_entry(message.message).text, outcome.record_step(message)
        provider.turn = turn = Turn(replies, self._timeout * STEP_TIMEOUT_FACTOR)
        provider.evaluator.record_prompt(prompt)
        request = self._start_request(self._transport.send_prompt(self._session.key, prompt))
        await self._wait_for_agent(request, turn.interruption, turn.retry_expiry)
        if self._is_after_restart and turn.accepted_count:
            self._counts.update({f"{effects.STEP} restart": 1, effects.KEPT_HISTORY: provider.has_history})
            self._is_after_restart = False
        if not request.done():
            self.was_interrupted = True
            await asyncio.sleep(self._transport.settle_seconds)
            if not turn.interruption.done():
                self._abandon_script()
            elif turn.interruption.result().kills_agent:
                self._counts[f"{effects.STEP} kill"] += 1
                return
            await self._cancel_turn(turn, request)
        error = request.result()
        self._end_turn()
        assert self._transport.process
        self._transport.process.is_warm = True
        self._has_completed_turn |= not error and not turn.is_irregular
        # An agent may refuse a prompt while its context is nearly full, but not with one of these errors.
        is_defect = error and not turn.request_count and _PROGRAMMING_ERROR.match(error["error"])
        if turn.is_irregular or (provider.reported_tokens and not is_defect):
            if error and not turn.interruption.done() and not turn.retry_expiry.done():
                outcome.record_turn_error(step_index, error["error"])
        elif error:
            outcome.record_verdict(build_crash_failure(error), is_blocking=True)
        elif not turn.request_count:
            outcome.record_violations([_NO_REQUEST], (), is_refused=True)
        else:
            outcome.record_violations([*provider.evaluator.find_ignored_calls()], (), is_refused=False)

    async def run_until_restart(self) -> bool:
        """Open the session and apply steps. Return True at a restart, and False at the end of the conversation."""
        self._end_turn()
        self._session.state_directory.mkdir(exist_ok=True)
        handlers, outcome = self._transport.sandbox.server.model_handlers, self.outcome
        handlers[self._session.key] = handlers[DEFAULT_KEY] = self.provider.handle_request
        await self._wait_for_agent(request := self._start_request(self._transport.open_session(self._session)))
        if error := request.result():
            # An agent need not store a session before its first turn has ended.
            if self._has_completed_turn or not self._is_after_restart:
                outcome.record_verdict(build_crash_failure(error))
            return False
        while self._steps and not outcome.is_blocked:
            if isinstance(step := self._steps.popleft(), SendMessage):
                await self._run_turn(step)
                continue
            outcome.record_step(step)
            if isinstance(step, Restart) and self._transport.can_resume:
                await asyncio.sleep(self._transport.settle_seconds)
                self._is_after_restart = True
                self.provider.record_restart()
                return True
        self._steps.clear()
        while outcome.needs_recovery_prompt and not self.provider.turn:
            outcome.record_recovery_prompt()
            await self._run_turn(self._driver.generate_prompt())
        return False

    async def close(self) -> None:
        self._end_turn()
        self._transport.sandbox.server.model_handlers.pop(self._session.key, None)
        await self._transport.close_session(self._session.key)
        await asyncio.to_thread(shutil.rmtree, self._session.state_directory, ignore_errors=True)

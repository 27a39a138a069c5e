"""Runs conversations in an agent's process. Those that reach a restart wait for each other, and share it."""

import asyncio
import time
from collections.abc import Callable, Sequence

from turncheck.harness.kinds.agent.conversation import Conversation, ProcessFailedError
from turncheck.harness.kinds.agent.transport import Transport
from turncheck.oracles.verdicts import Verdict, is_fatal


async def _run_round(transport: Transport, conversations: Sequence[Conversation], deadline: float | None) -> list[bool]:
    """Run `conversations` up to their next restart. Return whether each needs one, omitting those after `deadline`."""
    if transport.process and transport.process.session_count >= transport.max_sessions_per_process:
        await transport.stop_process()
    if not transport.process:
        await transport.start_process()
    assert transport.process
    transport.process.session_count += len(conversations)
    results: dict[int, bool] = {}
    remaining = iter(enumerate(conversations))

    async def run_remaining() -> None:
        while (deadline is None or time.time() < deadline) and (item := next(remaining, None)):
            index, conversation = item
            results[index] = await conversation.run_until_restart()
            if not results[index]:
                await conversation.close()

    tasks = [asyncio.create_task(run_remaining()) for _ in range(transport.concurrency)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return [results[index] for index in range(len(results))]


async def run_together(
    transport: Transport, conversations: Sequence[Conversation], deadline: float | None = None
) -> Sequence[Conversation]:
    """Run `conversations` to their end, and return those that started before `deadline`.

    Raise `ProcessFailedError` if the process fails in one of them.
    """
    pending = conversations
    try:
        needs_restart = await _run_round(transport, pending, deadline)
        started = conversations[: len(needs_restart)]
        while pending := [conversation for conversation, waits in zip(pending, needs_restart, strict=False) if waits]:
            await transport.stop_process()
            needs_restart = await _run_round(transport, pending, None)
    except ProcessFailedError:
        await transport.stop_process()
        for conversation in pending:
            await conversation.close()
        raise
    return started


async def run_conversations(
    transport: Transport, factories: Sequence[Callable[[], Conversation]], deadline: float | None
) -> list[Conversation | Verdict]:
    """Return the finished conversation of each of `factories`, or its verdict if the process failed in it.

    The result ends at `deadline`, or after a fatal verdict.
    """
    server, has_failed = transport.sandbox.server, False
    if transport.concurrency > 1 and len(factories) > 1 and not server.has_used_default_key:
        try:
            finished = await run_together(transport, [create() for create in factories], deadline)
            # A request to the process's own URL does not identify its session.
            if not server.has_used_default_key:
                return [*finished]
        except ProcessFailedError:
            # Only a run without other sessions shows which conversation is the cause, so it may pass the deadline.
            has_failed = True
    results: list[Conversation | Verdict] = []
    for create_conversation in factories:
        try:
            if not (
                started := await run_together(transport, [create_conversation()], None if has_failed else deadline)
            ):
                break
            results += started
        except ProcessFailedError as error:
            results.append(error.verdict)
            has_failed = False
            if is_fatal(error.verdict):
                break
    return results

"""Applies client events to a session."""

import asyncio
from itertools import count

from turncheck.harness.kinds.proxy.clients.base import Purpose
from turncheck.harness.kinds.proxy.events import EVENT_PURPOSES, RunSubagent
from turncheck.harness.kinds.proxy.exchange import Exchange
from turncheck.harness.kinds.proxy.scripted_responses import build_text_response
from turncheck.harness.kinds.proxy.session import ClientSession, ProxyContext
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Entry, Part, Row
from turncheck.strategies.scripts.faults import CancelReply
from turncheck.strategies.scripts.model_faults import CutOffArguments, EmptyCallId, ModelFault
from turncheck.strategies.scripts.scheduled_steps import Detour, Jump, Restart
from turncheck.strategies.scripts.step import Step

#: The markers of the turns that events add are numbered from this value, which no other marker uses.
_FIRST_MARKER_NUMBER = 650_001
_SUBAGENT_TURN_COUNT = 2
_RULES_BY_MODEL_FAULT = {CutOffArguments.name: ["bad-arguments"], EmptyCallId.name: ["bad-call-id"]}


class EventRunner:
    def __init__(self, context: ProxyContext, session: ClientSession, params: Entry | None) -> None:
        self._context, self._session, self._params = context, session, params
        self._numbers = count(_FIRST_MARKER_NUMBER)

    def _append_prompt(self, session: ClientSession, suffix: str = "") -> None:
        session.append_rows(Row("user", (Part("text", vocabulary.format_text("user", next(self._numbers)) + suffix),)))

    def _build_exchange(self, session: ClientSession, purpose: Purpose = "turn") -> Exchange:
        text = vocabulary.format_text("assistant", next(self._numbers))
        is_summary = purpose == "compaction"
        return session.build_exchange(
            build_text_response(f"<summary>{text}</summary>" if is_summary else text), purpose
        )

    async def run_turn(self, session: ClientSession) -> Exchange | None:
        """Send a new prompt in `session` and store the reply. Return None if the client got no usable reply."""
        self._append_prompt(session)
        await session.send_request(exchange := self._build_exchange(session))
        return exchange if session.store_reply(exchange) else None

    async def run_valid_turn(self) -> Exchange | None:
        """Run a turn in the main session, unless its history does not allow a new prompt."""
        rows = [*self._session.parse_rows(self._session.history), Row("user", (Part("text", "Go on."),))]
        return await self.run_turn(self._session) if self._context.kind.is_valid_request(rows, self._params) else None

    def _list_prompt_indexes(self) -> list[int]:
        """Return the index of each user message that follows a finished turn, and may be replaced by another."""
        rows = self._session.parse_rows(self._session.history)
        return [
            index
            for index in range(1, len(rows))
            if rows[index].role == "user" and not rows[index].has_part("result") and rows[index - 1].role == "assistant"
        ]

    def _find_branch_index(self, position: float) -> int | None:
        """Return the index of the prompt at the fraction `position` of all prompts, if a request may end there."""
        if not (indexes := self._list_prompt_indexes()):
            return None
        index = indexes[int(position * len(indexes))]
        rows = self._session.parse_rows(self._session.history[: index + 1])
        return index if self._context.kind.is_valid_request(rows, self._params) else None

    async def _send_single_request(self, purpose: Purpose) -> bool:
        session = self._session
        if purpose == "side-request":
            session = session.create_branch(session.shape)
            self._append_prompt(session, f" Give this a title. ({session.shape.config.tag})")
        await session.send_request(self._build_exchange(session, purpose))
        if purpose in ("compaction", "remote-compaction") and (reply := session.evaluation.entries):
            prompts = [session.history[index] for index in self._list_prompt_indexes()] or session.history[:1]
            history = session.shape.build_compacted_history(prompts[-1], reply, purpose)
            session.replace_history([*map(session.shape.prepare_entry, history)])
            # A compacted history ends in a user message, so the model speaks next.
            if purpose == "compaction":
                await session.send_request(exchange := self._build_exchange(session))
                return session.store_reply(exchange)
        return True

    async def apply_event(self, event: Step) -> bool:
        """Apply `event`. Return False if the conversation cannot go on."""
        session = self._session
        if event.name in EVENT_PURPOSES:
            return await self._send_single_request(EVENT_PURPOSES[event.name])
        if isinstance(event, RunSubagent):
            subagent = session.create_branch(session.shape.create_subagent())
            for _ in range(_SUBAGENT_TURN_COUNT):
                if not await self.run_turn(subagent):
                    return False
        elif isinstance(event, CancelReply):
            self._append_prompt(session)
            exchange = self._build_exchange(session)
            exchange.is_aborted = True
            await session.send_request(exchange)
        elif isinstance(event, ModelFault):
            self._append_prompt(session)
            exchange = self._build_exchange(session)
            exchange.pending_call = exchange.model_fault = event
            session.memory.broken_rules.update(_RULES_BY_MODEL_FAULT.get(event.name, ()))
            await session.send_request(exchange)
            if not session.store_reply(exchange):
                return False
            if session.parse_rows(session.history[-1:])[0].has_part("result"):
                await session.send_request(exchange := self._build_exchange(session))
                return session.store_reply(exchange)
        elif isinstance(event, Restart):
            await self._context.client.close_session()
            await asyncio.to_thread(self._context.process.restart_gracefully)
        elif isinstance(event, Jump) and (index := self._find_branch_index(0.5)):
            session.replace_history(session.history[:index])
        elif isinstance(event, Detour) and (index := self._find_branch_index(0)):
            branch = session.create_branch(session.shape)
            branch.append_entries(session.history[:index])
            return bool(await self.run_turn(branch))
        return True

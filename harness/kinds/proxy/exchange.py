"""One client request, with the upstream requests that the proxy makes for it and their responses."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from turncheck.harness.conversation.candidate_tools import ToolCallAttempt
from turncheck.harness.kinds.proxy.clients.base import Purpose
from turncheck.harness.kinds.proxy.request_settings import list_tool_containers
from turncheck.harness.kinds.proxy.scripted_responses import ScriptedResponse
from turncheck.harness.kinds.proxy.traffic import Traffic
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ModelResponse
from turncheck.oracles.violations import Violation
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.json_traversal import iter_strings
from turncheck.strategies.model.rows import Entry, Part, Row
from turncheck.strategies.scripts.faults import InjectedFault
from turncheck.strategies.scripts.model_faults import ModelFault
from turncheck.strategies.scripts.step import ModelStep

#: No other marker of a conversation is in this range.
_FIRST_MARKER_NUMBER = 660_001


class UpstreamRound(NamedTuple):
    """One upstream request from the proxy, and its response."""

    request: IncomingRequest
    #: True if the request is identical to the client's request.
    is_unchanged: bool
    #: True if the request is outside the conversation, as a summarization request is.
    is_auxiliary: bool
    violations: Sequence[Violation] = ()
    #: None if the upstream rejected the request or failed.
    response: ModelResponse | None = None
    response_body: Entry = {}
    data: bytes = b""
    #: The name of the injected fault, or an empty string.
    fault: str = ""


@dataclass
class ModelMemory:
    """What the model has sent in one session, besides the turns of the transcript."""

    #: The calls to the proxy's tools.
    attempts: list[ToolCallAttempt] = field(default_factory=list)
    #: The (text, signature) pairs of all reasoning.
    sent_reasoning: set[tuple[str, str]] = field(default_factory=set)
    #: The reasoning that came with a call, by call id, where the client's request does not show it.
    issued_calls: dict[str, str] = field(default_factory=dict)
    #: The text of each reply that the proxy changed for the client, by its marker.
    original_texts: dict[str, str] = field(default_factory=dict)
    #: The marker numbers for turns that are not in the transcript. Each turn may use two.
    marker_numbers: Iterator[int] = field(default_factory=lambda: count(_FIRST_MARKER_NUMBER, 2))
    #: The rules that a mistake of the model breaks, also where the proxy has hidden the mistake from the client.
    broken_rules: set[str] = field(default_factory=set)
    #: Whether the session has had turns that its current history lacks.
    has_replaced_history: bool = False


@dataclass
class Exchange:
    lane: Lane
    sent_rows: Sequence[Row]
    #: The client's body fields other than the history.
    request: Entry
    #: The full body that the client sends, and its serialized form.
    body: Entry
    data: bytes
    path: str
    headers: dict[str, str]
    #: The tag of the conversation.
    tag: str
    purpose: Purpose
    scripted_response: ScriptedResponse
    traffic: Traffic
    #: The params passed to the respond hook.
    params: Entry
    memory: ModelMemory
    #: The fault to inject and the tool call to make. Each is cleared once it is done.
    pending_fault: InjectedFault | None = None
    pending_call: ModelStep | None = None
    #: The mistake that the model makes in this exchange.
    model_fault: ModelFault | None = None
    #: The results for the model's latest calls to the client's tools, if those calls are not in the transcript.
    tool_results: Sequence[Part] = ()
    #: The number of `memory.attempts` made for `pending_call`.
    attempt_count: int = 0
    #: The name of each proxy tool call that awaits its result, by call id.
    unanswered_calls: dict[str, str] = field(default_factory=dict)
    #: The last proxy tool that accepted a call in this exchange.
    accepted_tool: str | None = None
    #: Whether the proxy forwarded a shorter conversation than it received.
    shortened: bool = False
    #: Whether a violation was not reported because the client's request has it too.
    is_masked: bool = False
    #: Whether the client closes its connection during the reply.
    is_aborted: bool = False
    #: Whether the client had received no text when the upstream stopped holding back the end of its reply.
    is_buffered: bool = False
    rounds: list[UpstreamRound] = field(default_factory=list)
    errors: list[TurncheckError] = field(default_factory=list)
    #: The response body so far. `data_received` is set after each chunk.
    received: bytearray = field(default_factory=bytearray)
    data_received: asyncio.Event = field(default_factory=asyncio.Event)
    #: For an aborted reply, set when the upstream starts to hold back its end, and when it may send it.
    held: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def receive_chunk(self, chunk: bytes) -> None:
        self.received += chunk
        self.data_received.set()

    async def wait_for_data(self, expected: bytes) -> None:
        """Wait until the client has received a non-empty response that contains `expected`."""
        while not self.received or expected not in self.received:
            self.data_received.clear()
            await self.data_received.wait()

    @cached_property
    def tool_strings(self) -> set[str]:
        """The strings in the client's tool definitions, which include the tools' names."""
        return {*iter_strings(list_tool_containers(self.body))}

    @property
    def last_round(self) -> UpstreamRound | None:
        """Return the last non-auxiliary round, else the last round, or None if `rounds` is empty."""
        rounds = [upstream_round for upstream_round in self.rounds if not upstream_round.is_auxiliary] or self.rounds
        return rounds[-1] if rounds else None

    @property
    def has_override(self) -> bool:
        """Return True if a round has a response other than `scripted_response.response`."""
        return any(item.response not in (None, self.scripted_response.response) for item in self.rounds)

    @property
    def has_fault(self) -> bool:
        return any(item.fault or (item.is_auxiliary and self.traffic.summaries) for item in self.rounds)

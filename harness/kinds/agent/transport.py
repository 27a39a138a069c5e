"""The interface between a conversation and an agent's process, which an adapter and ACP both implement."""

from abc import ABC, abstractmethod
from math import inf
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

from turncheck.harness.kinds.agent.process import AgentProcess, Sandbox
from turncheck.strategies.model.rows import Entry, Json


class ToolResult(NamedTuple):
    text: str
    is_error: bool = False


class ToolProvider(Protocol):
    async def call_tool(self, name: str, arguments: Json) -> ToolResult: ...

    def decide_permission(self) -> bool:
        """Return True if the user allows the tool call that the agent asks about."""


class SessionSettings(NamedTuple):
    #: The session's id in turncheck, which is the same after a restart.
    key: str
    model: str
    state_directory: Path
    tools: ToolProvider


class AgentError(Exception):
    """The agent reported an error. `output` has the form of a worker's output for an exception."""

    def __init__(self, output: Entry) -> None:
        super().__init__(output["error"])
        self.output = output


class Transport(ABC):
    #: The maximum number of sessions that one process runs at the same time.
    concurrency = 1
    #: The time that the agent gets to read part of a reply before the turn is cancelled or the process is killed.
    settle_seconds: ClassVar[float]
    max_sessions_per_process: ClassVar[float] = inf
    #: Whether the agent can reopen a session in a new process.
    can_resume = True
    #: Whether tools are served over MCP, in which case the agent may ask for permission to call them.
    uses_mcp: ClassVar[bool] = False

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.process: AgentProcess | None = None

    @abstractmethod
    async def start_process(self) -> None:
        """Start `process`, and wait until it can open a session. Raise `TurncheckError` if it does not load."""

    async def stop_process(self) -> None:
        """Kill `process`, if it is running."""
        process, self.process = self.process, None
        if process:
            await process.kill()

    @abstractmethod
    async def open_session(self, session: SessionSettings) -> None:
        """Create the session `session.key`, or reopen it after a restart. Raise `AgentError` if that fails."""

    @abstractmethod
    async def send_prompt(self, key: str, prompt: str) -> None:
        """Send `prompt` to the session `key`, and wait for the end of its turn. Raise `AgentError` if that fails."""

    @abstractmethod
    async def cancel_turn(self, key: str) -> None: ...

    @abstractmethod
    async def close_session(self, key: str) -> None: ...

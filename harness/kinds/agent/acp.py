"""The transport for a command that speaks the Agent Client Protocol."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import acp
from acp import schema

from turncheck.harness.kinds.agent import mcp
from turncheck.harness.kinds.agent.process import Sandbox, start_agent_process
from turncheck.harness.kinds.agent.transport import AgentError, SessionSettings, ToolProvider, Transport
from turncheck.harness.workers.candidates import ACP_PREFIX, LoadError
from turncheck.harness.workers.loading import build_environment
from turncheck.harness.workers.runners import LOAD_TIMEOUT_SECONDS

_Value = TypeVar("_Value")
_LOAD_HINT = "the command must speak the Agent Client Protocol on stdio, as `gemini --acp` does"
_CLOSE_TIMEOUT_SECONDS = 5

# The package logs a traceback for each line of the agent's output that is not JSON.
logging.getLogger(acp.__name__).addHandler(logging.NullHandler())


async def _await_response(request: Awaitable[_Value]) -> _Value:
    try:
        return await request
    except acp.RequestError as error:
        raise AgentError({"error": f"{error} {error.data or ''}".strip()[:1000]}) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        # uvloop raises RuntimeError for a write to the pipe of a process that has exited.
        raise AgentError({"error": f"the ACP connection failed: {error}"[:1000]}) from None


class AcpLaunch(NamedTuple):
    #: The agent's name in an error message.
    title: str
    #: A string is a shell command.
    command: str | Sequence[str]
    variables: Mapping[str, str]
    #: Whether the agent's own config names the model and turncheck's MCP server, so that a session need not.
    is_preconfigured: bool = False
    #: The time between the opening of a session and its first prompt.
    tool_registration_seconds: float = 0


def build_shell_launch(sandbox: Sandbox) -> AcpLaunch:
    """Return the launch of the candidate `acp:COMMAND`."""
    options = sandbox.options
    command = sandbox.expand_placeholders(options.label.removeprefix(ACP_PREFIX))
    variables = {"PYTHONPATH": build_environment(options.import_paths)["PYTHONPATH"]} if options.import_paths else {}
    return AcpLaunch(options.label, command, variables)


class AcpTransport(Transport):
    settle_seconds = 0.15
    # An agent may keep the state of each session and working directory in memory.
    max_sessions_per_process = 25
    uses_mcp = True

    def __init__(self, sandbox: Sandbox, launch: AcpLaunch) -> None:
        super().__init__(sandbox)
        self._launch = launch
        self._tools: ToolProvider | None = None
        #: Maps the key of each open session to the id that the agent gave it.
        self._session_ids: dict[str, str] = {}
        sandbox.server.mcp_handler = mcp.McpServer(lambda: self._tools).handle_request

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Answer the agent's `session/request_permission`. Choosing an `always` option would prevent later requests."""
        prefix = "allow" if self._tools and self._tools.decide_permission() else "reject"
        matching = sorted((option for option in options if option.kind.startswith(prefix)), key=lambda o: o.kind)
        outcome = schema.AllowedOutcome(option_id=matching[-1].option_id) if matching else schema.DeniedOutcome()
        return schema.RequestPermissionResponse(outcome=outcome)

    async def session_update(self, **_: Any) -> None:
        """Ignore the agent's `session/update`. Only its model requests are checked."""

    async def start_process(self) -> None:
        self.process = process = await start_agent_process(self.sandbox, self._launch.command, self._launch.variables)
        self._connection = acp.connect_to_agent(cast(acp.Client, self), process.input, process.output)
        try:
            async with asyncio.timeout(LOAD_TIMEOUT_SECONDS):
                response = await _await_response(self._connection.initialize(acp.PROTOCOL_VERSION))
        except (AgentError, TimeoutError) as error:
            await asyncio.wait([process.exited], timeout=1)
            cause = process.describe_exit() if process.exited.done() else str(error) or "it did not answer `initialize`"
            output = f"\nit printed: {process.get_output()}" if process.get_output() else ""
            raise LoadError(f"cannot start {self._launch.title}: {cause}{output}", _LOAD_HINT) from None
        self._capabilities = response.agent_capabilities or schema.AgentCapabilities()
        self._session_capabilities = self._capabilities.session_capabilities or schema.SessionCapabilities()
        self.can_resume = bool(self._capabilities.load_session) or self._session_capabilities.resume is not None

    async def stop_process(self) -> None:
        if self.process:
            await super().stop_process()
            with suppress(ConnectionError, RuntimeError):
                await self._connection.close()

    def _describe_mcp_server(self) -> schema.HttpMcpServer | schema.McpServerStdio:
        url = self.sandbox.server.mcp_url
        if self._capabilities.mcp_capabilities and self._capabilities.mcp_capabilities.http:
            return schema.HttpMcpServer(type="http", name=mcp.SERVER_NAME, url=url, headers=[])
        arguments = ["-I", "-S", str(Path(__file__).with_name("mcp_relay.py")), url]
        return schema.McpServerStdio(name=mcp.SERVER_NAME, command=sys.executable, args=arguments, env=[])

    async def open_session(self, session: SessionSettings) -> None:
        self._tools, connection = session.tools, self._connection
        arguments: dict[str, Any] = {"cwd": str(session.state_directory), "mcp_servers": []}
        arguments["mcp_servers"] += [] if self._launch.is_preconfigured else [self._describe_mcp_server()]
        if not (session_id := self._session_ids.get(session.key)):
            session_id = (await _await_response(connection.new_session(**arguments))).session_id
            self._session_ids[session.key] = session_id
        elif self._capabilities.load_session:
            await _await_response(connection.load_session(session_id=session_id, **arguments))
        else:
            await _await_response(connection.resume_session(session_id=session_id, **arguments))
        if (model := self.sandbox.options.model) and not self._launch.is_preconfigured:
            # An agent without this option takes its model from its command or its config.
            with suppress(AgentError):
                await _await_response(connection.set_config_option("model", session_id, model))
        await asyncio.sleep(self._launch.tool_registration_seconds)

    async def send_prompt(self, key: str, prompt: str) -> None:
        await _await_response(
            self._connection.prompt(self._session_ids[key], [schema.TextContentBlock(type="text", text=prompt)])
        )

    async def cancel_turn(self, key: str) -> None:
        await _await_response(self._connection.cancel(self._session_ids[key]))

    async def close_session(self, key: str) -> None:
        session_id, self._tools = self._session_ids.pop(key, None), None
        if session_id and self.process and self._session_capabilities.close is not None:
            with suppress(AgentError, TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                    await _await_response(self._connection.close_session(session_id))

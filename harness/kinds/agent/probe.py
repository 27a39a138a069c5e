"""Learns, from short conversations, on which lane an agent sends its requests and which tools reach turncheck."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

from turncheck.harness.conversation.tool_definitions import find_candidate_tools
from turncheck.harness.kinds.agent import mcp
from turncheck.harness.kinds.agent.auxiliary import RequestShape
from turncheck.harness.kinds.agent.conversation import Conversation, ProcessFailedError
from turncheck.harness.kinds.agent.driver import SCRIPT_LANE
from turncheck.harness.kinds.agent.model_replies import AgentTool
from turncheck.harness.kinds.agent.provider import ProviderSettings
from turncheck.harness.kinds.agent.runner import run_together
from turncheck.harness.kinds.agent.transport import Transport
from turncheck.harness.mock_server.bodies import Body
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.oracles.verdicts import Failure
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.rows import Entry
from turncheck.strategies.model.vocabulary import TOOL_NAMES
from turncheck.strategies.scripts.script import Script

_MAX_PROBED_TOOLS = 32
#: The (namespace, name) under which agents run an MCP tool that they leave out of their requests.
_MCP_TOOL_NAMES = (
    ("", f"mcp__{mcp.SERVER_NAME}__{mcp.TOOL_NAME}"),
    (f"mcp__{mcp.SERVER_NAME}", mcp.TOOL_NAME),
    ("", f"mcp__{mcp.SERVER_NAME}_{mcp.TOOL_NAME}"),
    ("", f"mcp_{mcp.SERVER_NAME}_{mcp.TOOL_NAME}"),
    ("", f"{mcp.SERVER_NAME}_{mcp.TOOL_NAME}"),
)
_STRUCTURED_OUTPUT = re.compile(
    rb'"json_schema"|"json_object"|"response(?:Json)?Schema"|"required"[,}]|"any"[,}]|"ANY"'
)
_STRUCTURED_OUTPUT_HINT = "let the adapter's agent answer in text, or script its answers with --respond"
_CONNECTION_HINT = "point its client at context.base_url or, for acp:COMMAND, at {base_url} in the command or in --home"


def _rank_request(lane: str, request: IncomingRequest) -> tuple[int, ...]:
    """Return a key that is largest for a turn request. An auxiliary one has fewer tools or less of the conversation."""
    if isinstance(body := request.body, str):
        return (-1,)
    return len(RequestShape.from_body(body).tool_names), request.route.lane == lane, len(body.rows)


class Probe:
    def __init__(
        self, transport: Transport, settings: ProviderSettings, create_conversation: Callable[[Script], Conversation]
    ) -> None:
        self._transport, self._settings, self._create_conversation = transport, settings, create_conversation

    async def _run_script(self, notation: str) -> Conversation:
        conversation = self._create_conversation(Script(parse(notation, SCRIPT_LANE)))
        try:
            await run_together(self._transport, [conversation])
        except ProcessFailedError as error:
            if not conversation.provider.event_count and isinstance(error.verdict, Failure):
                detail = next(iter(error.verdict.violations)).detail
                raise TurncheckError(f"the agent made no request: {detail}", _CONNECTION_HINT) from None
        return conversation

    async def _find_turn_request(self) -> IncomingRequest:
        conversation, lane = await self._run_script("U [M] U [M]"), self._settings.lane.name
        error = conversation.last_error
        cause = f": {error['error']}" + f" at {error.get('place')}" * bool(error.get("place")) if error else ""
        if not (requests := conversation.provider.first_requests):
            raise TurncheckError(f"the agent made no request to turncheck{cause}", _CONNECTION_HINT)
        request = max(requests, key=partial(_rank_request, lane))
        if isinstance(request.body, str):
            raise TurncheckError(f"what the agent sent is not a request: {request.body}")
        if error and _STRUCTURED_OUTPUT.search(request.data):
            raise TurncheckError(
                f"the agent asks for structured output, and rejects the generated answer{cause}",
                _STRUCTURED_OUTPUT_HINT,
            )
        if request.route.lane != lane:
            raise TurncheckError(
                f"the agent sends its requests on the {request.route.lane} lane", f"pass --lane {request.route.lane}"
            )
        return request

    def _iter_tool_candidates(self, request: IncomingRequest) -> Iterator[AgentTool]:
        declared = [
            AgentTool(tool.name, tool.schema) for tool in self._settings.model.find_tools(request.json_body, ())
        ]
        if self._transport.uses_mcp:
            # The agent's own tools are never called.
            yield from (tool for tool in declared if tool.name.endswith(mcp.TOOL_NAME))
            yield from (AgentTool(name, mcp.TOOL_SCHEMA, namespace) for namespace, name in _MCP_TOOL_NAMES)
        elif find_candidate_tools(request.json_body, ()):
            yield from declared[:_MAX_PROBED_TOOLS]
        else:
            yield AgentTool(TOOL_NAMES[0], mcp.TOOL_SCHEMA)

    async def _find_forwarded_tools(self, request: IncomingRequest) -> Sequence[AgentTool]:
        tools, candidates = [], [*self._iter_tool_candidates(request)]
        for tool in candidates:
            self._settings.tools = [tool]
            if (await self._run_script("U [Ca] Oa [M]")).provider.tool_call_count:
                tools.append(tool)
                if self._transport.uses_mcp:
                    break
        if not tools:
            names = ", ".join(dict.fromkeys(tool.name for tool in candidates)) or "none"
            remedy = (
                "let it use the MCP servers of its session"
                if self._transport.uses_mcp
                else "give it a tool that returns context.call_tool(name, arguments)"
            )
            raise TurncheckError(
                f"no tool call reached turncheck (tried: {names})", f"{remedy}, or pass --without tool-call"
            )
        return tools

    async def configure_settings(self, *, needs_tools: bool) -> Entry:
        """Set `tools` and `turn_shape` in the settings, and return the body of a turn request.

        Raise `TurncheckError` if the agent cannot be tested.
        """
        request = await self._find_turn_request()
        self._settings.turn_shape = RequestShape.from_body(cast(Body, request.body))
        self._settings.tools = await self._find_forwarded_tools(request) if needs_tools else ()
        self._settings.counts.clear()
        return request.json_body

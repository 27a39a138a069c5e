"""Turns a script's reply into the response that the agent's provider would send, with calls to the agent's tools."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from turncheck.harness.conversation.arguments import ArgumentGenerator, LabelFormat
from turncheck.harness.conversation.mock_model import build_turn_response
from turncheck.harness.conversation.summary_formats import format_structured_output
from turncheck.harness.kinds.agent.driver import DefectiveReply, TruncatedCall
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ModelResponse, ToolCall, compute_signature
from turncheck.harness.mock_server.replies import APIS
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Entry, Json, Part, Row
from turncheck.strategies.scripts.faults import TokenLimit
from turncheck.strategies.scripts.message_steps import Reply
from turncheck.strategies.scripts.model_faults import UnknownTool

_CALL_ID_LENGTH = 24
#: No other text of a conversation has a marker from this number on.
_FIRST_REASONING_NUMBER = 30_001
#: Over Chat Completions, OpenAI's own models send no reasoning, and their replies have no quirks.
OPENAI_MODEL = re.compile(r"(?:^|/)(?:gpt-(?!oss)|o\d)")


class AgentTool(NamedTuple):
    """A tool of the agent that forwards its calls to turncheck."""

    name: str
    schema: Json
    namespace: str = ""

    def build_arguments(self, number: int) -> Entry:
        """Return valid arguments whose first free-text field, if there is one, is the marker `file #number`."""
        arguments = ArgumentGenerator(
            self.schema, [], LabelFormat(), include_optional=False, variant=0
        ).generate_arguments()
        properties = self.schema.get("properties") if isinstance(self.schema, dict) else None
        for name, field in properties.items() if isinstance(properties, dict) else ():
            is_text = isinstance(field, dict) and str(field.get("type")).lower() == "string"
            if is_text and field.keys().isdisjoint({"enum", "const", "pattern", "format", "minLength", "maxLength"}):
                return {**arguments, name: f"file #{number}"}
        return arguments


def _allows_parallel_calls(request_body: Entry) -> bool:
    choice = request_body.get("tool_choice")
    is_disabled = isinstance(choice, dict) and choice.get("disable_parallel_tool_use")
    return request_body.get("parallel_tool_calls") is not False and not is_disabled


def _apply_content_quirks(response: ModelResponse) -> None:
    if "empty-text" in response.quirks:
        response.text = ""
    for call in response.calls:
        if "empty-arguments" in response.quirks:
            call.arguments = {}
        if "identical-calls" in response.quirks:
            first = response.calls[0]
            call.name, call.namespace, call.arguments = first.name, first.namespace, first.arguments
        if "omitted-call-ids" in response.quirks:
            call.id = ""


class ReplyBuilder:
    """Builds the responses of one conversation."""

    def __init__(self, tools: Sequence[AgentTool], required_variations: Collection[str]) -> None:
        """Store the `tools` to call, and the `required_variations` of a turn with calls under the check's profile."""
        self._tools, self._required_variations = tools, required_variations
        self._call_count = 0
        self.needs_reasoning = any(name.endswith("reasoning") for name in required_variations)

    def needs_reasoning_before_calls(self, request_body: Entry, lane: str) -> bool:
        """Return True if the model reasons before each call, as DeepSeek does, and Claude if `request_body` asks."""
        thinking = request_body.get("thinking") if lane == "anthropic" else None
        return self.needs_reasoning or (isinstance(thinking, dict) and thinking.get("type") in ("enabled", "adaptive"))

    def _may_reason(self, incoming: IncomingRequest) -> bool:
        if incoming.route.lane == "google":
            return bool(re.search(rb'"include_?[tT]houghts": ?true', incoming.data))
        if incoming.route.lane == "chat":
            return not OPENAI_MODEL.search(incoming.model)
        return incoming.route.lane == "responses"

    def _build_call(self, scripted_call: Part, lane: str) -> ToolCall:
        self._call_count += 1
        number, tool = self._call_count, self._tools[(self._call_count - 1) % len(self._tools)]
        if scripted_call.name == UnknownTool.tool_name:
            tool = AgentTool(scripted_call.name, tool.schema)
        # The ids are the same in each run, so that `--against` can match them.
        call_id = APIS[lane].call_prefix + hashlib.sha256(b"%d" % number).hexdigest()[:_CALL_ID_LENGTH]
        call_id = vocabulary.format_short_id(number) if "short-ids" in self._required_variations else call_id
        return ToolCall(name=tool.name, namespace=tool.namespace, arguments=tool.build_arguments(number), id=call_id)

    def build_response(self, reply: Reply, incoming: IncomingRequest) -> ModelResponse:
        """Return the response to `incoming` with the text of `reply`, and one call for each of its calls."""
        (turn,) = reply.rows
        scripted_calls = [*turn.get_parts("call")][: None if _allows_parallel_calls(incoming.json_body) else 1]
        calls = [self._build_call(call, incoming.route.lane) for call in scripted_calls if self._tools]
        parts = [part for part in turn.parts if part.kind == "text"]
        always_reasons = self.needs_reasoning_before_calls(incoming.json_body, incoming.route.lane)
        if always_reasons or self._may_reason(incoming):
            reasoning = [part for part in turn.get_parts("reasoning") if part.text.strip()]
            if not reasoning and calls and always_reasons:
                reasoning = [
                    Part("reasoning", vocabulary.format_text("reasoning", _FIRST_REASONING_NUMBER + self._call_count))
                ]
            parts = reasoning + parts
        response = build_turn_response(parts, (), None)
        response.calls, response.cut_off = calls, isinstance(reply.fault, TokenLimit)
        if response.text.strip():
            response.text = format_structured_output(response.text, incoming.json_body) or response.text
        response.quirks = ["cut-off-arguments"] if isinstance(reply.fault, TruncatedCall) else []
        response.quirks += reply.quirks if isinstance(reply, DefectiveReply) else ()
        if "hidden-reasoning" in response.quirks and (always_reasons or self._may_reason(incoming)):
            response.reasoning, response.signature = "", compute_signature("")
        _apply_content_quirks(response)
        return response

    @staticmethod
    def describe_reply(reply: Reply, response: ModelResponse) -> Reply:
        """Return `reply` with the content of `response`, for a finding's trace."""
        parts = [Part("reasoning", response.reasoning)] * response.has_reasoning
        parts += [Part("text", response.text)] * bool(response.text)
        parts += (Part("call", name=call.name) for call in response.calls)
        return replace(reply, rows=(Row("assistant", tuple(parts)),), results=reply.results[: len(response.calls)])

"""The model of a conversation, independent of the transport and the lane."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from turncheck.harness.conversation.candidate_tools import ToolCallAttempt, choose_next_attempt
from turncheck.harness.conversation.labels import copy_newest_label
from turncheck.harness.conversation.respond_hook import RespondHook
from turncheck.harness.conversation.summary_formats import format_summary
from turncheck.harness.conversation.tool_definitions import ToolDefinition, find_candidate_tools
from turncheck.harness.mock_server.model_responses import ModelResponse, ToolCall
from turncheck.strategies.lanes import Lane
from turncheck.strategies.lanes.base import dump_compact_json, parse_arguments
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, Part, Row
from turncheck.strategies.model.vocabulary import TOOL_NAMES, format_text
from turncheck.strategies.scripts.model_faults import ModelFault, build_read_call
from turncheck.strategies.scripts.scheduled_steps import (
    CallTool,
    CallToolInParallel,
    EmptySummaries,
    FailSummaries,
    RejectedSummaries,
)
from turncheck.strategies.scripts.step import ModelStep

SUMMARY_TEXT = "Earlier work was done."
_CUT_OFF_LENGTH = 10
_PROMPT_MARKER = re.compile(r"question #\d+")
_TOOL_CALL_REASONING = "the conversation has grown long"
#: Plugins remove the reasoning before a fold only above a few thousand characters.
_LONG_TEXT_LENGTH, _LONG_REASONING_REPEAT_COUNT = 1_000, 150


class ModelRequest(NamedTuple):
    """A request to the model, as a driver received it."""

    body: Entry
    lane: Lane
    #: Whether it is outside the conversation, such as a request for a summary.
    is_auxiliary: bool
    #: The second argument of the respond hook.
    hook_params: Entry
    summary_fault: FailSummaries | None = None


class PendingCall(NamedTuple):
    """The state of a `ModelStep`. A `CallTool` may take several attempts."""

    step: ModelStep
    tools: Sequence[ToolDefinition]
    #: The rows whose labels the call may name.
    rows: Sequence[Row]
    #: The conversation's calls to the candidate's tools. The last `attempt_count` belong to `step`.
    attempts: Sequence[ToolCallAttempt]
    attempt_count: int
    call_id: str
    needs_reasoning: bool = False
    #: The marker number of the turn's other parts. It must be unique in the conversation, as must the next one.
    marker_number: int = 7_001


class ReplyOverride(NamedTuple):
    """A response that takes precedence over the script's next reply, with a record of each of its calls."""

    response: ModelResponse
    attempts: Sequence[ToolCallAttempt] = ()
    #: Whether the provider sends an error instead of `response`.
    is_rejected: bool = False
    #: The results of the calls in `response` to tools that the driver supplies.
    results: Sequence[Part] = ()


def build_turn_response(parts: Sequence[Part], call_ids: Sequence[str], signature: str | None) -> ModelResponse:
    """Return a `ModelResponse` with the content of `parts` and the ids `call_ids`.

    If `signature` is None, one is generated.
    """
    reasoning, text = ("\n".join(part.text for part in parts if part.kind == kind) for kind in ("reasoning", "text"))
    calls = [
        ToolCall(name=call.name, arguments=parse_arguments(call.text), id=call_id)
        for call, call_id in zip((part for part in parts if part.kind == "call"), call_ids, strict=True)
    ]
    return ModelResponse(reasoning=reasoning, signature=signature, text=text, calls=calls)


def _build_summary(request: ModelRequest) -> ReplyOverride:
    """Return a summary response in the format that `request` specifies, or the fault in `request.summary_fault`.

    The summary includes the marker of the last prompt.
    """
    if isinstance(request.summary_fault, EmptySummaries | RejectedSummaries):
        return ReplyOverride(ModelResponse(), is_rejected=isinstance(request.summary_fault, RejectedSummaries))
    prompts = _PROMPT_MARKER.findall(dump_compact_json(request.body))
    text = SUMMARY_TEXT + (f" The user last asked {prompts[-1]}." if prompts else "")
    text = format_summary(text, request.body, request.lane) or text
    if request.summary_fault:
        return ReplyOverride(
            ModelResponse(text=text[: max(0, text.find(SUMMARY_TEXT)) + _CUT_OFF_LENGTH], cut_off=True)
        )
    return ReplyOverride(ModelResponse(text=text))


def _build_results(parts: Sequence[Part], first_number: int) -> list[Part]:
    calls = (part for part in parts if part.kind == "call" and part.name in TOOL_NAMES)
    return [
        call._replace(kind="result", text=format_text(RESULT_ROLE, number))
        for number, call in enumerate(calls, first_number)
    ]


def _build_reasoning(call: PendingCall) -> str:
    """Return the reasoning before `call`: none unless it is needed or usual, and a long one if a turn is long."""
    if not call.needs_reasoning and not any(row.has_part("reasoning") for row in call.rows):
        return ""
    is_long = any(len(row.text) > _LONG_TEXT_LENGTH for row in call.rows if row.role == "assistant")
    text = ". ".join([_TOOL_CALL_REASONING] * (_LONG_REASONING_REPEAT_COUNT if is_long else 1))
    # The rules find a turn's source by its reasoning, so no two turns may have the same.
    return f"{text} (turn {call.marker_number}, attempt {len(call.attempts)})"


def _build_faulty_turn(fault: ModelFault, call: PendingCall) -> ReplyOverride | None:
    if call.attempt_count:
        return None
    parts = fault.build_parts(call.marker_number, partial(copy_newest_label, call.rows))
    response = build_turn_response(parts, [part.call_id for part in parts if part.kind == "call"], None)
    response.reasoning = _build_reasoning(call)
    if fault.is_cut_off:
        response.cut_off, response.quirks = True, ["cut-off-arguments"]
    return ReplyOverride(response, results=_build_results(parts, call.marker_number))


def _build_tool_call(step: CallTool, call: PendingCall) -> ReplyOverride | None:
    attempt = choose_next_attempt(step.invocation, call.tools, call.rows, call.attempts, call.attempt_count)
    if attempt is None:
        return None
    reads = [build_read_call(call.marker_number + offset) for offset in range(2 * isinstance(step, CallToolInParallel))]
    calls = build_turn_response(reads, [read.call_id for read in reads], None).calls
    calls.insert(1, ToolCall(name=attempt.tool, arguments=attempt.arguments, id=call.call_id))
    response = ModelResponse(reasoning=_build_reasoning(call), calls=calls)
    return ReplyOverride(response, [attempt], results=_build_results(reads, call.marker_number))


class MockModel:
    def __init__(self, hook: RespondHook | None = None, excluded_patterns: Collection[str] = ()) -> None:
        """Store `hook`, which replaces generated tool calls, and `excluded_patterns`, the tools never to call."""
        self.hook, self.excluded_patterns = hook, excluded_patterns

    def find_tools(self, body: Entry, supplied_names: Collection[str]) -> list[ToolDefinition]:
        """Return the tools in `body` that the model may call and that are not in `supplied_names`."""
        return find_candidate_tools(body, supplied_names, self.excluded_patterns)

    def override_reply(self, request: ModelRequest, call: PendingCall | None = None) -> ReplyOverride | None:
        """Return the hook's response to `request`, a summary, or the next turn of `call`.

        Return None if the scripted reply applies.
        """
        if self.hook and (response := self.hook(request.body, request.hook_params)):
            return ReplyOverride(response, [ToolCallAttempt(made.name, "", made.arguments) for made in response.calls])
        if request.is_auxiliary:
            return _build_summary(request)
        if call and isinstance(call.step, ModelFault):
            return _build_faulty_turn(call.step, call)
        if call and isinstance(call.step, CallTool) and not self.hook:
            return _build_tool_call(call.step, call)
        return None

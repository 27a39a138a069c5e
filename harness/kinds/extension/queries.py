"""Handles the session driver's queries, whose responses depend on the extension's tools, commands and requests."""

import re
from collections.abc import Sequence
from contextlib import suppress

from turncheck.harness.conversation.arguments import is_inert
from turncheck.harness.conversation.candidate_tools import ToolCallAttempt, is_refusal
from turncheck.harness.conversation.mock_model import MockModel, ModelRequest, PendingCall
from turncheck.harness.conversation.tool_definitions import is_excluded
from turncheck.harness.mock_server.endpoints import parse_endpoint
from turncheck.harness.mock_server.inline_replies import build_inline_reply
from turncheck.harness.mock_server.model_responses import ModelResponse
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import Lane, ShapeError
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Entry, Json, Part, Row
from turncheck.strategies.scripts.faults import BadRequest, TokenLimit
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES, SUMMARY_FAULTS, RunCommand
from turncheck.strategies.scripts.step import ModelStep

#: Calls to the extension's tools are numbered from this value, which no transcript marker uses.
_FIRST_CALL_NUMBER = 8_001
#: The same for the other parts of the turns that `MockModel` builds.
_FIRST_MARKER_NUMBER = 7_001
#: The arguments that a command's description lists, as in "on|off" or "lite, full or ultra".
_CHOICES = re.compile(r"[a-z][\w-]*(?:(?: ?[|/] ?|, (?:or )?| or )[a-z][\w-]*)+")
_ENABLING_ARGUMENTS = ("on", "enable")
_ENABLING_DESCRIPTION = re.compile(r"(?:enable|activate|turn on)s?\b", re.IGNORECASE)
_UNSCRIPTED_RESPONSE = ModelResponse(text="Done.")


def resolve_lane(url: str, default_lane: Lane) -> Lane:
    """Return the lane of `url`, which may belong to any provider, or `default_lane` if it is not recognized."""
    return parse_endpoint(url).lane or default_lane


def _parse_attempt(data: Entry) -> ToolCallAttempt:
    result = data.get("result") or {"content": [], "isError": True}
    text = " ".join(block.get("text", "") for block in result["content"])
    is_accepted = not is_refusal(text, error=bool(result["isError"]))
    return ToolCallAttempt(data["tool"], data["form"], data["arguments"], is_accepted)


def _serialize_result(result: Part) -> Entry:
    content = [{"type": "text", "text": result.text}]
    return {"toolCallId": result.call_id, "toolName": result.name, "content": content, "isError": False}


def _list_command_arguments(command: Entry) -> list[str]:
    described = _CHOICES.findall(str(command.get("description") or ""))
    words = command.get("offered") or re.findall(r"[\w-]+", " ".join(described).replace(" or ", " "))
    return [*(word for word in words if isinstance(word, str) and is_inert(word)), ""]


class QueryHandler:
    def __init__(self, model: MockModel, lane: Lane) -> None:
        self._model, self._lane = model, lane
        #: The respond hook's errors. Queries are handled on another thread, so the driver raises these later.
        self.errors: list[TurncheckError] = []

    def __call__(self, query: Entry) -> Json:
        if query["about"] == "command":
            return self._choose_command(query["commands"], query["which"], query["variant"])
        lane = resolve_lane(query["url"], self._lane)
        if query["about"] != "extra" and not self.errors:
            try:
                return self._override_reply(query, lane)
            except TurncheckError as error:
                self.errors.append(error)
        return None if query["about"] == "turn" else {"http": build_inline_reply(lane, _UNSCRIPTED_RESPONSE)}

    def _parse_pending_call(self, query: Entry, lane: Lane) -> PendingCall:
        # A host may offer tools of its own, which are not the extension's.
        tools = [tool for tool in self._model.find_tools(query["body"], query["supplied"]) if tool.name in query["own"]]
        rows: Sequence[Row] = ()
        with suppress(ShapeError):
            rows = lane.parse_history(query["body"].get(lane.history_key) or [])
        attempts = [*map(_parse_attempt, query["attempts"])]
        call_id = vocabulary.format_call_id(_FIRST_CALL_NUMBER + len(attempts))
        step = STEP_TYPES[query["use"]["do"]].from_json(query["use"])
        assert isinstance(step, ModelStep)
        marker_number = _FIRST_MARKER_NUMBER + 2 * query["answerCount"]
        return PendingCall(step, tools, rows, attempts, query["tried"], call_id, marker_number=marker_number)

    def _override_reply(self, query: Entry, lane: Lane) -> Entry | None:
        is_auxiliary = query["about"] == "side"
        hook_params = {"round": query.get("round", 0), "side": is_auxiliary}
        request = ModelRequest(
            query["body"], lane, is_auxiliary, hook_params, SUMMARY_FAULTS.get(query.get("summaryFault", ""))
        )
        call = self._parse_pending_call(query, lane) if query.get("use") else None
        if not (override := self._model.override_reply(request, call)):
            return None
        fault = BadRequest() if override.is_rejected else TokenLimit() if call and override.response.cut_off else None
        return {
            "http": build_inline_reply(lane, override.response, fault, query.get("maxTokens", 0), phases=True),
            "attempts": [
                attempt._asdict() for attempt in override.attempts if attempt.tool not in query.get("supplied", ())
            ],
            "results": [_serialize_result(result) for result in override.results],
            "isFinal": not override.response.calls,
        }

    def _select_commands(self, commands: Sequence[Entry]) -> list[Entry]:
        allowed = (command for command in commands if not is_excluded(command["name"], self._model.excluded_patterns))
        return sorted(allowed, key=lambda command: command["name"])

    def find_enabling_step(self, commands: Sequence[Entry]) -> RunCommand | None:
        """Return the first step that runs one of `commands` to enable the extension, by its argument or description."""
        steps = (
            RunCommand(index, word_index)
            for index, command in enumerate(self._select_commands(commands))
            for word_index, word in enumerate(_list_command_arguments(command))
            if word in _ENABLING_ARGUMENTS
            or (not word and _ENABLING_DESCRIPTION.match(str(command.get("description"))))
        )
        return next(steps, None)

    def _choose_command(self, commands: Sequence[Entry], command_index: int, variant: int) -> list[str] | None:
        """Return the name of the command at `command_index`, and its argument at `variant` unless empty."""
        if not (allowed := self._select_commands(commands)):
            return None
        command = allowed[command_index % len(allowed)]
        words = _list_command_arguments(command)
        return [*filter(None, (command["name"], words[variant % len(words)]))]

"""Distinguishes an agent's auxiliary requests, such as for a title or a summary, from the turns of its conversation."""

import re
from collections.abc import Collection
from typing import NamedTuple

from turncheck.harness.conversation.content_rules import build_model_context
from turncheck.harness.conversation.mock_model import SUMMARY_TEXT
from turncheck.harness.conversation.tool_definitions import find_candidate_tools
from turncheck.harness.mock_server.bodies import Body
from turncheck.strategies.model.rows import Part
from turncheck.strategies.model.vocabulary import GENERATED_MARKER

_SUMMARY_INSTRUCTION = re.compile(r"summar(?:y|i[sz]e)|\b(?:compact|condense|recap)\b", re.IGNORECASE)
_PREFIX_LENGTH = 32


def _get_stable_prefix(text: str) -> str:
    """Return the start of `text` without its digits, which may be a date or a counter."""
    return re.sub(r"\d", "", text[: 4 * _PREFIX_LENGTH])[:_PREFIX_LENGTH]


class RequestShape(NamedTuple):
    """The parts of a request that identify its purpose."""

    tool_names: frozenset[str] = frozenset()
    system_prefix: str = ""
    #: The last part outside the system prompt, or an empty text if the model wrote that.
    last_part: Part = Part("text")

    @classmethod
    def from_body(cls, body: Body) -> "RequestShape":
        tools = find_candidate_tools({**(body.settings or {}), body.lane.history_key: body.history}, ())
        parts = [*build_model_context(body.lane, body.rows, body.settings).iter_parts()]
        system_text = next((part.text for _, role, part in parts if role == "system" and part.kind == "text"), "")
        role, last_part = next(
            ((role, part) for _, role, part in reversed(parts) if role != "system"), ("", Part("text"))
        )
        return cls(
            frozenset(tool.name for tool in tools),
            _get_stable_prefix(system_text),
            last_part if role == "user" else Part("text"),
        )

    def _asks_for_summary(self, turn: "RequestShape") -> bool:
        text = self.last_part.text
        if self.last_part.kind != "text" or not _SUMMARY_INSTRUCTION.search(text) or SUMMARY_TEXT in text:
            return False
        # An agent may add a reminder to each prompt, in the prompt's text or after it. Without tools, a text that
        # contains a prompt quotes the history to summarize.
        if GENERATED_MARKER.search(text):
            return not self.tool_names
        return _get_stable_prefix(text) != _get_stable_prefix(turn.last_part.text)

    def is_auxiliary(self, turn: "RequestShape", forwarded_names: Collection[str]) -> bool:
        """Return True if this request is outside the conversation whose requests have the shape `turn`.

        `forwarded_names` are the tools that reach turncheck. A subagent or a reviewer has its own few tools.
        """
        has_same_system_prompt = self.system_prefix == turn.system_prefix
        if self._asks_for_summary(turn):
            return True
        if self.last_part.kind == "result" and has_same_system_prompt:
            return False
        if not turn.tool_names:
            return bool(self.system_prefix) and not has_same_system_prompt
        has_few_tools = 2 * len(self.tool_names & turn.tool_names) < len(turn.tool_names)
        return has_few_tools and self.tool_names.isdisjoint(forwarded_names)

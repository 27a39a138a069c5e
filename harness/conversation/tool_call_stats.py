"""Counts the calls to a candidate's own tools: how many ran, were accepted, and shortened a request."""

from collections import Counter
from collections.abc import Iterable

from turncheck.harness.conversation.candidate_tools import is_refusal
from turncheck.oracles.masking import mask_message
from turncheck.oracles.properties.model_context import ModelContext
from turncheck.oracles.properties.shortening import iter_shortened_markers

_MAX_REFUSAL_MESSAGES, _MAX_REFUSAL_LENGTH = 30, 200


class ToolCallStats:
    def __init__(self, effects: Counter[str]) -> None:
        """Add the counts to `effects`, under the names that `reports.effects` reads."""
        self._effects = effects
        #: Totals for the whole check, since `effects` is reset for each batch.
        self.call_count = 0
        self.refusals: Counter[str] = Counter()
        #: The first refusal message for each tool and masked message. Later refusals are counted under it.
        self._refusal_messages: dict[tuple[str, str], str] = {}

    def record_call(self, tool: str, result: str, *, is_error: bool) -> bool:
        """Count a call to `tool` that returned `result`. Return True if the tool accepted it."""
        self.call_count += 1
        self._effects[f"tool {tool}"] += 1
        if not is_refusal(result, error=is_error):
            self._effects[f"accepted {tool}"] += 1
            return True
        key = tool, mask_message(result)
        if key in self._refusal_messages or len(self._refusal_messages) < _MAX_REFUSAL_MESSAGES:
            message = self._refusal_messages.setdefault(key, result[:_MAX_REFUSAL_LENGTH])
            self._effects[f"refused {tool}: {message}"] += 1
            self.refusals[message] += 1
        return False

    def record_folds(self, requests: Iterable[tuple[str | None, ModelContext, ModelContext]]) -> None:
        """Increment `folded <tool>` for each accepted call after which a request omits additional markers.

        Each item of `requests` is (name of the newly accepted tool or None, reference context, request context).
        """
        previous_tool, previous_markers = None, set[str]()
        for tool, reference, request in requests:
            omitted_markers = {*iter_shortened_markers(reference, request)}
            # A proxy may show a fold only in the client's next request.
            if is_fold := bool(omitted_markers - previous_markers) and bool(tool or previous_tool):
                self._effects[f"folded {tool or previous_tool}"] += 1
            previous_tool, previous_markers = None if is_fold else tool, omitted_markers

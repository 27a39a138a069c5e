"""The context that OMP builds from a session branch. The algorithm changed in versions 15 and 19."""

from itertools import pairwise

from turncheck.oracles.hosts.context_builder import (
    Branch,
    Context,
    ContextBuilder,
    copy_fields,
    get_blocks,
    parse_timestamp_ms,
)
from turncheck.oracles.hosts.omp.convert import INTERRUPTION_NOTE
from turncheck.oracles.hosts.omp.entries import get_anthropic_summary, get_idle_cause, get_openai_summary
from turncheck.strategies.model.rows import Entry, History


class Omp14ContextBuilder(ContextBuilder):
    def select_retained_entries(self, compaction_index: int) -> Branch:
        is_remote = get_openai_summary(self.branch[compaction_index][1])
        return [] if is_remote else super().select_retained_entries(compaction_index)

    def get_extra_fields(self, entry: Entry) -> Entry:
        if entry["type"] == "compaction":
            payload = get_openai_summary(entry)
            return copy_fields(entry, "shortSummary") | ({"providerPayload": payload} if payload else {})
        return copy_fields(entry, "attribution") if entry["type"] == "custom_message" else {}


class Omp15ContextBuilder(Omp14ContextBuilder):
    """Adds resets, and omits the messages that a provider would reject."""

    barrier_types = ("compaction", "reset_boundary")
    excluded_notice_types: tuple[str, ...] = ("prewalk-plan", "vibe-mode-context")

    def is_replayed_by_provider(self, compaction: Entry) -> bool:
        return bool(get_openai_summary(compaction))

    def select_retained_entries(self, compaction_index: int) -> Branch:
        if self.is_replayed_by_provider(self.branch[compaction_index][1]):
            # Entries added while the provider was generating the summary are retained.
            return self.slice_from_anchor(compaction_index, "providerReplayThroughEntryId", offset=1)
        return super().select_retained_entries(compaction_index)

    def get_extra_fields(self, entry: Entry) -> Entry:
        fields = super().get_extra_fields(entry)
        if entry["type"] == "compaction":
            if payload := get_openai_summary(entry) or get_anthropic_summary(entry):
                fields["providerPayload"] = payload
            fields |= copy_fields(entry, "method", "tokensAfter", "warning")
        return fields

    def convert_entry(self, entry: Entry) -> History:
        match entry["type"]:
            case "message" if entry["message"]["role"] == "assistant" and self.is_discarded_turn(entry["message"]):
                return []
            case "custom_message" if entry["customType"] in self.excluded_notice_types:
                return []
            case "compaction" if get_anthropic_summary(entry) and len(self.active_entries) > 1:
                return [super().convert_entry(entry)[0] | self.backdate_summary(entry, self.active_entries[1][1])]
        return super().convert_entry(entry)

    def backdate_summary(self, compaction: Entry, next_entry: Entry) -> Entry:
        """Return a `timestamp` field 1 ms before that of `next_entry`, so that its reasoning remains valid."""
        return {"timestamp": parse_timestamp_ms(next_entry.get("timestamp")) - 1}

    def is_continued_turn(self, turn: Entry) -> bool:
        """Return True if a retry continued from the interrupted `turn`, which must then stay in the context."""
        return False

    def is_discarded_turn(self, turn: Entry) -> bool:
        """Return True if a retry replaced `turn`, or if `turn` has the stop reason `error` and no content."""
        contents = (
            str(block.get("text", block.get("thinking", block.get("data", "call")))).strip()
            or block.get("thinkingSignature")
            for block in get_blocks(turn)
        )
        is_replaced = bool(turn.get("retryRecovery")) and not self.is_continued_turn(turn)
        return is_replaced or (turn.get("stopReason") == "error" and not any(contents))

    def sanitize_context(self, context: Context) -> Context:
        """Return `context` without pending calls, and without aborted or failed turns and their results."""
        resolved_call_ids = {message["toolCallId"] for _, message in context if message["role"] == "toolResult"}
        trimmed = (
            (line, _remove_pending_calls(message, resolved_call_ids) if message["role"] == "assistant" else message)
            for line, message in context
        )
        # Iterate in reverse, because whether a turn is retained depends on the retained message that follows it.
        retained: Context = []
        for line, message in reversed([(line, message) for line, message in trimmed if message]):
            is_failed = message.get("stopReason") in ("aborted", "error") and not self.is_continued_turn(message)
            if is_failed and not (retained and retained[-1][1].get("customType") == INTERRUPTION_NOTE):
                calls = {block["id"] for block in get_blocks(message) if block["type"] == "toolCall"}
                retained = [pair for pair in retained if pair[1].get("toolCallId") not in calls] if calls else retained
            else:
                retained.append((line, message))
        return retained[::-1]


class Omp19ContextBuilder(Omp15ContextBuilder):
    excluded_notice_types = (*Omp15ContextBuilder.excluded_notice_types, "plan-mode-context")

    def __init__(self, branch: Branch) -> None:
        super().__init__(branch)
        #: The line numbers of the branch summaries that a rewind report replaces.
        self._rewound_lines = {
            line
            for (line, entry), (_, following) in pairwise(branch)
            if (entry["type"], following["type"]) == ("branch_summary", "custom_message")
            and following.get("customType") == "rewind-report"
        }

    def is_replayed_by_provider(self, compaction: Entry) -> bool:
        retains_nothing = compaction.get("firstKeptEntryId") == "" and bool(get_anthropic_summary(compaction))
        return super().is_replayed_by_provider(compaction) or retains_nothing

    def append_entry(self, context: Context, line: int, entry: Entry) -> None:
        is_merged = entry["type"] == "custom_message" and _merge_idle_marker(entry, context)
        if not is_merged and line not in self._rewound_lines:
            super().append_entry(context, line, entry)

    def get_extra_fields(self, entry: Entry) -> Entry:
        fields = super().get_extra_fields(entry)
        if entry["type"] == "compaction":
            fields |= copy_fields(entry, "idle")
        elif entry["type"] == "custom_message" and entry.get("excludeFromContext") is True:
            fields["excludeFromContext"] = True
        return fields

    def backdate_summary(self, compaction: Entry, next_entry: Entry) -> Entry:
        if next_entry["type"] == "message" and (get_anthropic_summary(compaction) or {}).get("exactTail"):
            return {"historyRewriteAt": next_entry["message"].get("timestamp", 0) - 1}
        return {"historyRewriteAt": parse_timestamp_ms(next_entry.get("timestamp")) - 1}

    def is_continued_turn(self, turn: Entry) -> bool:
        return (turn.get("retryRecovery") or {}).get("status") == "continued"

    def is_discarded_turn(self, turn: Entry) -> bool:
        has_overflowed = turn.get("stopReason") == "error" and turn.get("errorRequiresCompaction") is True
        return super().is_discarded_turn(turn) or has_overflowed


def _merge_idle_marker(notice: Entry, context: Context) -> bool:
    """Merge `notice` into its summary in `context` if it is an idle compaction marker. Return True if it was merged."""
    index = len(context) - 1 - (bool(context) and context[-1][1].get("customType") == "eval-state-context")
    if index < 0 or not (cause := get_idle_cause(notice, context[index][1])):
        return False
    context[index] = (context[index][0], {**context[index][1], "idle": cause})
    return True


def _remove_pending_calls(turn: Entry, resolved_call_ids: set[str]) -> Entry | None:
    blocks = [block for block in get_blocks(turn) if block["type"] != "toolCall" or block["id"] in resolved_call_ids]
    if len(blocks) == len(get_blocks(turn)):
        return turn
    blocks = [
        {key: value for key, value in block.items() if key != "thinkingSignature"}
        for block in blocks
        if block["type"] != "redactedThinking"
    ]
    return {**turn, "content": blocks} if blocks else None

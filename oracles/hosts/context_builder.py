"""The host-independent part of building a context from a session branch."""

from datetime import datetime
from typing import TypeAlias

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry, History, Json

#: Session entries, each with its line number.
Branch: TypeAlias = list[tuple[int, Entry]]
#: Messages, each with its line number.
Context: TypeAlias = list[tuple[int, Entry]]


def parse_timestamp_ms(timestamp: Json) -> int:
    try:
        return round(datetime.fromisoformat(timestamp).timestamp() * 1000)
    except (TypeError, ValueError):
        return 0


def copy_fields(entry: Entry, *keys: str) -> Entry:
    """Return the members of `entry` that are named in `keys` and are not None."""
    return {key: entry[key] for key in keys if entry.get(key) is not None}


def get_role(entry: Entry) -> Json:
    """Return the role of `entry` if its type is `message`, else None.

    In other entry types, the `message` key may have any value.
    """
    return entry["message"].get("role") if entry["type"] == "message" else None


def get_blocks(message: Entry) -> list[Entry]:
    content = message.get("content")
    return content if isinstance(content, list) else []


class ContextBuilder:
    """Builds the context at the end of one branch. A host's subclass overrides the stages in which it differs."""

    #: The entry types at which the context restarts.
    barrier_types: tuple[str, ...] = ("compaction",)

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self.active_entries = self._select_active_entries()

    def build_context(self, session_name: str) -> Context:
        context: Context = []
        for index, (line, entry) in enumerate(self.active_entries):
            try:
                if entry["type"] != "compaction" or not index:
                    self.append_entry(context, line, entry)
            except (KeyError, TypeError, AttributeError):
                raise TurncheckError(f"{session_name}, line {line}, is not a valid {entry['type']} entry") from None
        try:
            return self.sanitize_context(context)
        except (KeyError, TypeError, AttributeError):
            raise TurncheckError(f"{session_name} contains a message with missing call ids or content") from None

    def _select_active_entries(self) -> Branch:
        indexes = (index for index, (_, entry) in enumerate(self.branch) if entry["type"] in self.barrier_types)
        if (last := max(indexes, default=None)) is None:
            return self.branch
        if self.branch[last][1]["type"] != "compaction":
            return self.branch[last + 1 :]
        return [self.branch[last], *self.select_retained_entries(last), *self.branch[last + 1 :]]

    def slice_from_anchor(self, compaction_index: int, anchor_key: str, offset: int = 0) -> Branch:
        """Return the branch entries from index `anchor + offset` up to, but excluding, `compaction_index`.

        The anchor is the entry whose id equals the compaction's `anchor_key` field. Without one, the result is empty.
        """
        anchor = self.branch[compaction_index][1].get(anchor_key)
        starts = (index + offset for index in range(compaction_index) if self.branch[index][1]["id"] == anchor)
        return self.branch[max(starts, default=compaction_index) : compaction_index]

    def select_retained_entries(self, compaction_index: int) -> Branch:
        return self.slice_from_anchor(compaction_index, "firstKeptEntryId")

    def append_entry(self, context: Context, line: int, entry: Entry) -> None:
        context += [(line, message) for message in self.convert_entry(entry)]

    def convert_entry(self, entry: Entry) -> History:
        match entry["type"]:
            case "message":
                return [entry["message"]]
            case "custom_message":
                message = {"role": "custom", "customType": entry["customType"], "content": entry["content"]}
                message |= {"display": entry.get("display", False), **copy_fields(entry, "details")}
            case "branch_summary" if entry.get("summary"):
                message = {"role": "branchSummary", "summary": entry["summary"], "fromId": entry.get("fromId")}
            case "compaction":
                message = {"role": "compactionSummary", "summary": entry["summary"]}
                message["tokensBefore"] = entry.get("tokensBefore")
            case _:
                return []
        return [{**message, **self.get_extra_fields(entry), "timestamp": parse_timestamp_ms(entry.get("timestamp"))}]

    def get_extra_fields(self, entry: Entry) -> Entry:
        """Return the host-specific members of the message for a notice or summary `entry`."""
        return {}

    def sanitize_context(self, context: Context) -> Context:
        return context

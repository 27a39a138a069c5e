"""The context that Pi builds from a session branch."""

from turncheck.oracles.hosts.context_builder import Branch, ContextBuilder, get_role
from turncheck.strategies.model.rows import Entry, History


class PiContextBuilder(ContextBuilder):
    def __init__(self, branch: Branch) -> None:
        super().__init__(branch)
        self._edits = {
            str(entry.get("targetId")): entry for _, entry in self.active_entries if entry["type"] == "context_edit"
        }

    def select_retained_entries(self, compaction_index: int) -> Branch:
        return [pair for pair in super().select_retained_entries(compaction_index) if get_role(pair[1]) != "system"]

    def convert_entry(self, entry: Entry) -> History:
        messages = super().convert_entry(entry)
        if entry["type"] == "message":
            if messages[0]["role"] in ("user", "assistant", "toolResult") and messages[0].get("content") is None:
                messages = [{**messages[0], "content": []}]
        elif entry["type"] == "compaction" and entry.get("systemMessage"):
            messages = [entry["systemMessage"], *messages]
        edit = self._edits.get(entry["id"])
        return _apply_edit(messages, edit.get("replacement")) if edit else messages


def _apply_edit(messages: History, replacement: Entry | None) -> History:
    if replacement is None:
        return []
    content = replacement["content"]
    as_blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    content_by_role = {"user": content, "custom": content, "assistant": as_blocks, "toolResult": as_blocks}
    return [
        {**message, "content": content_by_role[message["role"]]} if message["role"] in content_by_role else message
        for message in messages
    ]

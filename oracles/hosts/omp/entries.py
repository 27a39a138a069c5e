"""OMP-specific session entries: provider-generated summaries, and entries that modify other entries."""

from turncheck.strategies.model.rows import Entry, Json

_NATIVE_FIELDS = ("signature", "encryptedContent", "filesText", "toolChanges", "retainedFiles", "exactTail")
_CUSTOM_EDITS = {"shake-delta-v1": "shortens earlier messages", "experimental_context_notes": "adds a notebook"}


def _get_preserved_data(compaction: Entry, key: str) -> Entry:
    data = compaction.get("preserveData")
    value: Json = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, dict) else {}


def get_openai_summary(compaction: Entry) -> Entry | None:
    """Return the payload with OpenAI's replacement history from `compaction`, or None."""
    remote = _get_preserved_data(compaction, "openaiRemoteCompaction")
    if remote.get("provider") and isinstance(remote.get("replacementHistory"), list):
        return {"type": "openaiResponsesHistory", "provider": remote["provider"], "items": remote["replacementHistory"]}
    return None


def get_anthropic_summary(compaction: Entry) -> Entry | None:
    native = _get_preserved_data(compaction, "anthropicCompaction")
    if not (native.get("provider") and native.get("content")):
        return None
    fields = {key: native[key] for key in ("provider", "content", *_NATIVE_FIELDS) if native.get(key)}
    return {"type": "anthropicCompaction", **fields}


def get_idle_cause(notice: Entry, summary: Entry) -> Entry | None:
    """Return the trigger of an idle compaction if `notice` is the marker for `summary`, else None."""
    marker = notice.get("details")
    if notice.get("customType") != "idle-compaction-marker" or not isinstance(marker, dict):
        return None
    if summary["role"] != "compactionSummary" or "idle" in summary or marker.get("trigger") in (None, "shake"):
        return None
    summary_fields = {"method": "soft", **summary}
    if any(marker.get(key) != summary_fields.get(key) for key in ("method", "tokensBefore", "tokensAfter")):
        return None
    return {key: marker[key] for key in ("trigger", "fallbackFrom") if key in marker}


def describe_unsupported_edit(entry: Entry) -> str | None:
    """Return a description of the edit that OMP applies for `entry` and turncheck does not, or None."""
    if entry["type"] == "custom":
        return _CUSTOM_EDITS.get(str(entry.get("customType")))
    if entry["type"] != "compaction":
        return None
    if _get_preserved_data(entry, "snapcompact"):
        return "adds an archive of the history to the summary"
    details = entry.get("details")
    is_rollover = isinstance(details, dict) and details.get("kind") == "experimental-context-rollover"
    return "repeats the user's last request" if is_rollover else None


def is_distinctive_entry(entry: Entry) -> bool:
    """Return True if OMP writes `entry` and Pi does not."""
    message = entry.get("message")
    if isinstance(message, dict) and (
        "attribution" in message or "providerPayload" in message or message.get("role") == "developer"
    ):
        return True
    is_model_change = entry["type"] == "model_change" and "model" in entry
    return is_model_change or entry["type"] in ("title", "session_init") or "activeLeafId" in entry

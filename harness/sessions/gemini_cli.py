"""Parser for Gemini CLI's session files: one JSON document, or JSON lines that also rewind and patch earlier ones."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from turncheck.harness.sessions.stored_history import StoredHistory
from turncheck.oracles.providers.agents import GEMINI_CLI
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry, Json

#: A resumed session omits the user messages that start with one of these: commands, and context that it adds again.
_OMITTED_PREFIXES = ("/", "?", "<session_context>", "<hook_context>")
#: Maps each message id to its line number and its record, in the order of the conversation.
_Messages = dict[str, tuple[int, Entry]]


def is_gemini_header(value: Json) -> bool:
    return isinstance(value, dict) and {"sessionId", "projectHash"} <= value.keys()


def _apply_patch(messages: _Messages, patch: Entry) -> None:
    for update in (patch, *patch.get("updates", ())):
        if update.get("id") in messages:
            message = messages[update["id"]][1]
            message["content"] = update.get("content", message.get("content"))
            results = {call["id"]: call["result"] for call in update.get("toolCalls", ()) if "result" in call}
            for call in message.get("toolCalls", ()):
                call["result"] = results.get(call.get("id"), call.get("result"))
    for message_id in patch.get("removeIds", ()):
        messages.pop(message_id, None)
    for message_id in filter(messages.__contains__, patch.get("orderIds", ())):
        messages[message_id] = messages.pop(message_id)


def _apply_record(messages: _Messages, line: int, record: Entry) -> None:
    if "$rewindTo" in record:
        while messages and messages.popitem()[0] != record["$rewindTo"]:
            continue
    elif "$patch" in record:
        _apply_patch(messages, record["$patch"])
    elif isinstance(replacement := record.get("$set", record).get("messages"), list):
        messages.clear()
        messages.update((message["id"], (line, message)) for message in replacement)
    elif "id" in record:
        messages[record["id"]] = line, record


def _list_parts(content: Json) -> list[Entry]:
    parts = content if isinstance(content, list) else [content] if content else []
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def _list_results(message: Entry) -> list[Entry]:
    return [part["functionResponse"] for part in _list_parts(message.get("content")) if "functionResponse" in part]


def _build_model_parts(message: Entry) -> list[Entry]:
    parts = _list_parts(message.get("content"))
    if not any("functionCall" in part for part in parts):
        calls = message.get("toolCalls", ())
        parts += ({"functionCall": {key: call[key] for key in ("id", "name", "args") if key in call}} for call in calls)
    # Thoughts are removed before a request is sent.
    return [part for part in parts if not part.get("thought")]


def _iter_unrecorded_results(message: Entry, following: Sequence[Entry]) -> Iterator[Entry]:
    """Yield the result parts of the calls in `message` that none of the user messages `following` contains."""
    recorded_ids = {result.get("id") for other in following for result in _list_results(other)}
    for call in (call for call in message.get("toolCalls", ()) if call.get("id") not in recorded_ids):
        if isinstance(result := call.get("result") or "interrupted", str):
            result = {"functionResponse": {"id": call.get("id"), "name": call["name"], "response": {"output": result}}}
        yield from _list_parts(result)


def _build_entries(messages: Sequence[tuple[int, Entry]]) -> list[tuple[int, Entry]]:
    entries: list[tuple[int, Entry]] = []

    def append_parts(line: int, role: str, parts: list[Entry]) -> None:
        continues_results = entries and role == "user" and "functionResponse" in entries[-1][1]["parts"][0]
        if parts and continues_results and "functionResponse" in parts[0]:
            entries[-1][1]["parts"] += parts
        elif parts:
            entries.append((line, {"role": role, "parts": parts}))

    for index, (line, message) in enumerate(messages):
        if message["type"] == "gemini":
            later_messages = (messages[later][1] for later in range(index + 1, len(messages)))
            following = [*takewhile(lambda other: other["type"] != "gemini", later_messages)]
            append_parts(line, "model", _build_model_parts(message))
            results = [*_iter_unrecorded_results(message, following)]
            if recorded := next((other for other in following if _list_results(other)), None):
                recorded["content"] = _list_parts(recorded["content"]) + results
            else:
                append_parts(line, "user", results)
        elif message["type"] == "user" and (parts := _list_parts(message.get("content"))):
            is_omitted = str(parts[0].get("text", "")).lstrip().startswith(_OMITTED_PREFIXES)
            append_parts(line, "user", [] if is_omitted else parts)
    return entries


def read_gemini_session(records: Iterable[tuple[int, Json]], name: str) -> list[StoredHistory]:
    """Return the history that Gemini CLI resumes from `records`."""
    messages: _Messages = {}
    location = name
    try:
        for line, record in records:
            location = f"{name}, line {line},"
            _apply_record(messages, line, record)
        location, ordered = name, [*messages.values()]
        model = next((message["model"] for _, message in reversed(ordered) if message.get("model")), "")
        return [StoredHistory(GEMINI_CLI, _build_entries(ordered), str(model))]
    except (KeyError, TypeError, AttributeError):
        raise TurncheckError(
            f"{location} has an invalid entry for a Gemini CLI session", "fix a copy of the file"
        ) from None

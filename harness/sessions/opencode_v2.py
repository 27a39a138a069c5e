"""Converts the messages of an OpenCode 2 export, each of which has a `type`, to the messages of OpenCode 1."""

from collections.abc import Iterator, Sequence

from turncheck.strategies.model.rows import Entry

#: Maps each type of message that becomes a user turn to the key of its text. Other types are not sent to the model.
_TEXT_KEY_BY_TYPE = {
    "user": "text",
    "synthetic": "text",
    "skill": "text",
    "system": "text",
    "shell": "command",
    "compaction": "summary",
}


def _convert_tool(item: Entry) -> Entry:
    state = item["state"]
    texts = (block["text"] for block in state.get("content") or () if block["type"] == "text")
    output = state["error"]["message"] if state["status"] == "error" else "\n".join(texts)
    return {
        "type": "tool",
        "callID": item["id"],
        "tool": item["name"],
        # `input` is a JSON fragment while the call is streaming.
        "state": {
            "status": state["status"],
            "input": state["input"] if isinstance(state["input"], dict) else {},
            "output": output or "(no text)",
            "time": {},
        },
        "metadata": {"provider": item.get("providerState")},
    }


def _iter_assistant_parts(message: Entry) -> Iterator[Entry]:
    for item in message["content"]:
        if item["type"] != "tool":
            # A failed turn is sent too, with its reasoning as text.
            part_type = "text" if message.get("error") else item["type"]
            yield {"type": part_type, "text": item["text"], "metadata": {"provider": item.get("state")}}
        elif not item.get("executed"):  # The provider executes a server tool within the turn.
            yield _convert_tool(item)


def _convert_message(message: Entry) -> Entry:
    if message["type"] == "assistant":
        info = {"role": "assistant", "modelID": message["model"]["id"], "providerID": message["model"]["providerID"]}
        return {"info": info, "parts": [*_iter_assistant_parts(message)]}
    text = {"type": "text", "text": message.get(_TEXT_KEY_BY_TYPE[message["type"]])}
    files = ({"type": "file", "mime": file["mime"], "url": file.get("data", "")} for file in message.get("files") or ())
    return {"info": {"role": "user"}, "parts": [text, *files]}


def convert_histories(messages: Sequence[Entry]) -> list[Sequence[Entry]]:
    """Return the converted `messages` from the last completed compaction on, and then those before each compaction."""
    histories: list[list[Entry]] = [[]]
    for message in messages:
        if message["type"] == "compaction":
            if message["status"] != "completed":
                continue
            histories.append([])
        if message["type"] == "assistant" or message["type"] in _TEXT_KEY_BY_TYPE:
            histories[-1].append(_convert_message(message))
    return [histories[-1], *histories[:-1]]


def find_latest_model(messages: Sequence[Entry]) -> Entry | None:
    """Return the last model that `messages` use or select, with the keys of OpenCode 1."""
    models = (message["model"] for message in reversed(messages) if message["type"] in ("assistant", "model-switched"))
    return next(({"modelID": model["id"], "providerID": model["providerID"]} for model in models), None)

"""Parser for the output of `opencode export`, in which a call and its result are one part of an assistant message."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from turncheck.harness.sessions import opencode_v2
from turncheck.harness.sessions.stored_history import StoredHistory
from turncheck.oracles.providers.agents import OPENCODE
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES
from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.roles import RESULT_ROLE
from turncheck.strategies.model.rows import Entry, Json, Part, Row

#: Every other provider is read as an OpenAI-compatible one.
_LANE_BY_PROVIDER = {
    "anthropic": "anthropic",
    "google-vertex-anthropic": "anthropic",
    "openai": "responses",
    "azure": "responses",
    "google": "google",
    "google-vertex": "google",
    "amazon-bedrock": "bedrock",
}
_SIGNATURE_KEYS = ("signature", "reasoningEncryptedContent", "thoughtSignature")
#: The texts that stand for the parts of a user message that have none.
_PLACEHOLDER_TEXTS = {"compaction": "(a request for a summary)", "subtask": "(a subtask)"}


def is_opencode_export(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("info"), dict) and isinstance(value.get("messages"), list)


def _get_signature(part: Entry) -> str:
    providers = (fields for fields in (part.get("metadata") or {}).values() if isinstance(fields, dict))
    return next((str(fields[key]) for fields in providers for key in _SIGNATURE_KEYS if fields.get(key)), "")


def _iter_user_parts(message: Entry) -> Iterator[Part]:
    for part in message["parts"]:
        if part["type"] == "text" and part["text"] and not part.get("ignored"):
            yield Part("text", part["text"])
        elif part["type"] == "file" and part["mime"].startswith("image/"):
            yield Part("image", part["url"].rpartition(",")[2])
        elif part["type"] in _PLACEHOLDER_TEXTS:
            yield Part("text", _PLACEHOLDER_TEXTS[part["type"]])


def _build_result(part: Entry) -> Part:
    state = part["state"]
    is_cleared = state["status"] == "completed" and state["time"].get("compacted")
    text = "(cleared)" if is_cleared else state.get("output", state.get("error", "(interrupted)"))
    return Part("result", str(text), part["callID"], part["tool"], error=state["status"] != "completed")


def _iter_step_rows(parts: Sequence[Entry], *, keeps_signatures: bool) -> Iterator[Row]:
    """Yield the assistant turn of one step's `parts`, and then the result of each of its calls."""
    turn: list[Part] = []
    for part in parts:
        signature = _get_signature(part) if keeps_signatures else ""
        if part["type"] == "text" and part["text"]:
            turn.append(Part("text", part["text"]))
        elif part["type"] == "reasoning" and (part["text"] or signature):
            turn.append(Part("reasoning", part["text"], signature=signature))
        elif part["type"] == "tool":
            turn.append(
                Part("call", dump_compact_json(part["state"]["input"]), part["callID"], part["tool"], signature)
            )
    yield from [Row("assistant", tuple(turn))] if turn else []
    yield from (Row(RESULT_ROLE, (_build_result(part),)) for part in parts if part["type"] == "tool")


def _is_sent(message: Entry) -> bool:
    """Return False for a failed assistant `message`, unless it was aborted after more than reasoning."""
    error = message["info"].get("error")
    has_content = any(part["type"] not in ("step-start", "reasoning") for part in message["parts"])
    return not error or (error.get("name") == "MessageAbortedError" and has_content)


def _iter_rows(messages: Sequence[Entry], model: str) -> Iterator[Row]:
    for message in messages:
        if message["info"]["role"] == "user":
            yield from [Row("user", parts)] if (parts := tuple(_iter_user_parts(message))) else []
        elif _is_sent(message):
            for _, step_parts in groupby(message["parts"], lambda part: part["type"] == "step-start"):
                yield from _iter_step_rows([*step_parts], keeps_signatures=message["info"]["modelID"] == model)


def _split_at_compactions(messages: Sequence[Entry]) -> list[Sequence[Entry]]:
    """Return the messages that the last completed compaction retains, and then those from before each compaction."""
    indexes = {message["info"]["id"]: index for index, message in enumerate(messages)}
    histories, start = [], 0
    for info in (message["info"] for message in messages):
        if info["role"] == "assistant" and info.get("summary") and info.get("finish") and not info.get("error"):
            request_index = indexes[info["parentID"]]
            histories.append(messages[start:request_index])
            tail_ids = (part.get("tail_start_id") for part in messages[request_index]["parts"])
            start = next((indexes[tail_id] for tail_id in tail_ids if tail_id in indexes), request_index)
    return [messages[start:], *histories]


def read_opencode_export(export: Entry, name: str) -> list[StoredHistory]:
    """Return the final history of `export`, on its last provider's lane, and the history before each compaction."""
    try:
        messages = export["messages"]
        if messages and "info" not in messages[0]:
            latest, message_lists = opencode_v2.find_latest_model(messages), opencode_v2.convert_histories(messages)
        else:
            infos = (message["info"] for message in reversed(messages))
            latest, message_lists = (
                next((info.get("model") or info for info in infos), None),
                _split_at_compactions(messages),
            )
        latest = latest or {"modelID": "", "providerID": ""}
        model, lane = str(latest["modelID"]), LANES[_LANE_BY_PROVIDER.get(latest["providerID"], "chat")]
        histories = [lane.serialize_history([*_iter_rows(message_list, model)]) for message_list in message_lists]
    except (KeyError, TypeError, AttributeError) as error:
        detail = f": {error} is missing" if isinstance(error, KeyError) else ""
        raise TurncheckError(
            f"{name} has a message that is not valid in an OpenCode export{detail}", "export the session again"
        ) from None
    agent = replace(OPENCODE, lane=lane.name)
    return [StoredHistory(agent, [(0, entry) for entry in history], model) for history in histories]

"""Parser for Codex rollouts, which applies a thread's compactions and rollbacks to its items."""

from collections.abc import Iterable, Iterator

from turncheck.harness.sessions.stored_history import StoredHistory
from turncheck.oracles.providers.agents import CODEX
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry, Json

_LINE_TYPES = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")
#: Prefixes of the user messages that Codex generates. A rollback does not count them as turns.
_CONTEXT_PREFIXES = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<turn_aborted>",
    "<user_shell_command>",
    "<subagent_notification>",
    "<skill>",
)


def _is_legacy_header(value: Entry) -> bool:
    """Return True if `value` is the header of a legacy rollout, which has no `type` and precedes unwrapped items."""
    return {"id", "timestamp"} <= value.keys() <= {"id", "timestamp", "instructions", "git"} and len(value) > 2


def is_rollout_line(value: Json) -> bool:
    return isinstance(value, dict) and (
        (value.get("type") in _LINE_TYPES and "payload" in value) or _is_legacy_header(value)
    )


def _is_prompt(item: Entry) -> bool:
    if item.get("role") != "user":
        return False
    content = item.get("content")
    texts = [block.get("text") for block in content] if isinstance(content, list) else [content]
    return not any(isinstance(text, str) and text.lstrip().startswith(_CONTEXT_PREFIXES) for text in texts)


def _iter_request_items(line: int, items: Iterable[Entry]) -> Iterator[tuple[int, Entry]]:
    for item in items:
        if item.get("type") in ("ghost_snapshot", "other") or item.get("role") == "system":
            continue
        output = item.get("output")
        # Some versions stored an output together with its success flag.
        is_wrapped = item.get("type") == "function_call_output" and isinstance(output, dict) and "content" in output
        yield line, item | {"output": item["output"]["content"]} if is_wrapped else item


def _apply_compaction(items: list[tuple[int, Entry]], line: int, payload: Entry) -> list[tuple[int, Entry]]:
    if (history := payload.get("replacement_history")) is not None:
        return [*_iter_request_items(line, history)]
    text = payload["message"] or "(no summary available)"
    summary = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    return [*(pair for pair in items if _is_prompt(pair[1])), (line, summary)]


def _apply_rollback(items: list[tuple[int, Entry]], turn_count: int) -> list[tuple[int, Entry]]:
    prompt_indexes = [index for index, (_, item) in enumerate(items) if _is_prompt(item)]
    return items[: prompt_indexes[-turn_count:][0]] if turn_count > 0 and prompt_indexes else items


def read_rollout(records: Iterable[tuple[int, Json]], name: str) -> list[StoredHistory]:
    """Return the final history in `records`, followed by the history before each compaction."""
    previous_histories: list[StoredHistory] = []
    items: list[tuple[int, Entry]] = []
    model, is_legacy = "", False
    for line, entry in records:
        try:
            match entry.get("type"):
                case "response_item":
                    items += _iter_request_items(line, [entry["payload"]])
                case "turn_context":
                    model = str(entry["payload"].get("model") or model)
                case "compacted":
                    previous_histories.append(StoredHistory(CODEX, items, model))
                    items = _apply_compaction(items, line, entry["payload"])
                case "event_msg" if entry["payload"].get("type") == "thread_rolled_back":
                    items = _apply_rollback(items, entry["payload"]["num_turns"])
                case None if "role" not in entry:
                    is_legacy |= _is_legacy_header(entry)
                case _ if is_legacy and "payload" not in entry:
                    items += _iter_request_items(line, [entry])
        except (KeyError, TypeError, AttributeError):
            raise TurncheckError(
                f"{name}, line {line}, is not a valid entry of a Codex rollout",
                "fix or remove that line in a copy of the file",
            ) from None
    return [StoredHistory(CODEX, items, model), *previous_histories]

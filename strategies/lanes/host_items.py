"""The Responses items behind a host's assistant message: its text signatures and its native items."""

import re
from collections.abc import Iterator, Sequence

from turncheck.strategies.lanes.base import dump_compact_json, parse_string
from turncheck.strategies.lanes.responses import Responses
from turncheck.strategies.model.rows import Entry, History, Part, Row
from turncheck.strategies.model.vocabulary import MARKER

_PHASE_BY_FLAG = {"phase-commentary": "commentary", "phase-partial": "partial_answer", "phase-final": "final_answer"}
#: With `split-item` each message item has two text parts, which the host joined. With `lifted-item` it starts with
#: the turn's unsigned reasoning in tags, which the host moved to a thinking block.
MESSAGE_ITEM_FLAGS = frozenset({*_PHASE_BY_FLAG, "split-item", "lifted-item"})
_SIGNATURE_NUMBER = re.compile(r"sig_(\d+)")
_OPENING_TAG = "<think>"


def parse_signature_number(part: Part) -> str:
    number_match = _SIGNATURE_NUMBER.search(part.signature)
    return number_match[1] if number_match else "0"


def build_reasoning_item(part: Part) -> Entry:
    number = parse_signature_number(part)
    summary = [{"type": "summary_text", "text": part.text}] if part.text else []
    return {"type": "reasoning", "id": f"rs_{number}", "summary": summary, "encrypted_content": f"sig_{number}"}


def _get_phase_field(row: Row) -> Entry:
    return next(({"phase": phase} for flag, phase in _PHASE_BY_FLAG.items() if flag in row.flags), {})


def format_text_signature(row: Row, item_id: str) -> str:
    return item_id and dump_compact_json({"v": 1, "id": item_id, **_get_phase_field(row)})


def _serialize_item(part: Part, item_id: str) -> Entry:
    return Responses().serialize_row(Row("assistant", (part,), item_id, frozenset({"typed"})))


def _build_message_item(row: Row, text: str, item_id: str) -> Entry:
    marker = MARKER.search(text)
    if not item_id and not row.flags.isdisjoint(MESSAGE_ITEM_FLAGS):
        # Only an item with an id has its content in parts.
        item_id = f"msg_{marker[0].partition('#')[2] if marker else 0}"
    item = _serialize_item(Part("text", text), item_id) | _get_phase_field(row)
    if "split-item" in row.flags:
        # Renumbering updates only a whole marker, so the second part is what follows the first marker.
        index, block = marker.end() if marker else len(text) // 2, {"type": "output_text", "annotations": []}
        item["content"] = [{**block, "text": text[:index]}, {**block, "text": text[index:]}]
    return item


def build_native_items(row: Row, item_ids: Sequence[str]) -> History:
    """Build the items that a Responses upstream would return for the turn `row`. `item_ids` has one id per part."""
    items, lifted_text = [], ""
    for part, item_id in zip(row.parts, item_ids, strict=True):
        if part.kind == "reasoning" and part.signature:
            items.append(build_reasoning_item(part))
        elif part.kind == "reasoning" and "lifted-item" in row.flags:
            lifted_text += f"{_OPENING_TAG}{part.text}</think>"
        elif part.kind == "text":
            items.append(_build_message_item(row, lifted_text + part.text, item_id))
            lifted_text = ""
        elif part.kind == "call":
            call_id, _, call_item_id = part.call_id.partition("|")
            items += [_build_message_item(row, lifted_text, "")] if lifted_text else []
            items.append(_serialize_item(part._replace(call_id=call_id), call_item_id))
            lifted_text = ""
    return items + ([_build_message_item(row, lifted_text, "")] if lifted_text else [])


def iter_message_item_flags(entry: Entry) -> Iterator[str]:
    """Yield each of `MESSAGE_ITEM_FLAGS` that the assistant message `entry` has."""
    blocks = entry["content"] if isinstance(entry["content"], list) else []
    for signature in filter(None, (parse_string(block.get("textSignature")) for block in blocks)):
        yield from (flag for flag, phase in _PHASE_BY_FLAG.items() if f'"{phase}"' in signature)
    for item in (entry.get("providerPayload") or {}).get("items", ()):
        if item.get("type") == "message" and isinstance(parts := item.get("content"), list):
            yield from ["split-item"] * (len(parts) > 1)
            text = "".join(parse_string(part.get("text")) for part in parts)
            if text.startswith(_OPENING_TAG) and all(block.get("text") != text for block in blocks):
                yield "lifted-item"

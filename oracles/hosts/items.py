"""Responses items in the serialization that both hosts use."""

import json

from turncheck.strategies.lanes.base import dump_compact_json
from turncheck.strategies.model.rows import Entry, Json


def build_input_part(block: Entry) -> Entry:
    if block["type"] == "image":
        return {
            "type": "input_image",
            "detail": "auto",
            "image_url": f"data:{block['mimeType']};base64,{block['data']}",
        }
    return {"type": "input_text", "text": block["text"]}


def join_text_blocks(blocks: list[Entry]) -> str:
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def parse_signature(signature: Json) -> Entry:
    """Return `signature` parsed as a JSON object, or an empty dict if it is not a valid JSON object."""
    try:
        value = json.loads(signature or "")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def get_message_id(block: Entry) -> str:
    signature = block.get("textSignature") or ""
    return str(parse_signature(signature).get("id", signature))


def build_output_message(text: str, item_id: str) -> Entry:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "role": "assistant", "content": content, "status": "completed"}
    return {**message, "id": item_id} if item_id else message


def build_function_call(block: Entry, call_id: str, item_id: str) -> Entry:
    id_field = {"id": item_id} if item_id else {}
    call = {"call_id": call_id, "name": block["name"], "arguments": dump_compact_json(block["arguments"])}
    return {"type": "function_call", **id_field, **call}


def build_function_output(call_id: str, output: Json) -> Entry:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def to_base36(number: int) -> str:
    quotient, digit = divmod(number, 36)
    return (to_base36(quotient) if quotient else "") + "0123456789abcdefghijklmnopqrstuvwxyz"[digit]

"""Converts an assistant turn of the client's lane into the response that the upstream sends for it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turncheck.harness.conversation.mock_model import build_turn_response
from turncheck.harness.mock_server.model_responses import ModelResponse, NativeResponse, generate_id
from turncheck.harness.mock_server.replies import APIS
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.rows import Entry, Row

#: A call id that is valid for every provider.
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
#: Contains two-byte and four-byte characters, so that a response can be split inside a character.
FINAL_TEXT = f"{vocabulary.format_text('assistant', 600_000)} é 😀 end"
#: The word that fills `LONG_RESPONSE`, and the word that ends it.
LONG_TEXT_WORD, LONG_TEXT_END = "onward", "finally"
#: A Chat server streams these subtypes only to a client that uses the legacy fields, or only on Mistral.
_UNSENT_CHAT_SUBTYPES = ("legacy", "chunk", "custom")


class ScriptedResponse(NamedTuple):
    """The model's scripted response to one request."""

    response: ModelResponse
    #: The turn in the transcript, if `response` has exactly its content.
    entries: Sequence[Entry] = ()
    #: The call ids as they appear in the transcript.
    call_ids: Sequence[str] = ()


def build_text_response(text: str) -> ScriptedResponse:
    return ScriptedResponse(ModelResponse(text=text))


FINAL_RESPONSE = build_text_response(FINAL_TEXT)
#: A reply whose end the upstream holds back. It is too long for the lookahead buffer of a text filter.
LONG_RESPONSE = build_text_response(f"{FINAL_TEXT} {f'{LONG_TEXT_WORD} ' * 300}{LONG_TEXT_END}")


def can_model_send(turn: Sequence[Row], client_lane: Lane, upstream_lane: Lane) -> bool:
    """Return True if a model on `upstream_lane` can send the assistant rows `turn` of `client_lane` as one reply."""
    parts = [part for row in turn for part in row.parts]
    ids = [call.call_id for row in turn for call in row.client_calls]
    if not (ids or any(part.kind == "text" and part.text.strip() for part in parts)):
        return False
    has_usable_ids = (all(ids) and len({*ids}) == len(ids)) or (client_lane.allows_missing_ids and not any(ids))
    if not has_usable_ids or (len(turn) > 1 and not client_lane.is_flat):
        return False
    if client_lane is not upstream_lane:
        has_portable_ids = all(_PORTABLE_ID.fullmatch(call_id) for call_id in ids if call_id)
        return has_portable_ids and all(
            part.kind == "reasoning" or (part.kind in ("text", "call") and not part.subtype) for part in parts
        )
    # A Chat reply has one text.
    return client_lane.name != "chat" or (
        len(turn[0].get_parts("text")) <= 1 and all(part.subtype not in _UNSENT_CHAT_SUBTYPES for part in parts)
    )


def build_scripted_response(
    turn: Sequence[Row], entries: Sequence[Entry], client_lane: Lane, upstream_lane: Lane
) -> ScriptedResponse:
    """Return the response for `upstream_lane` with the content of `turn`, the rows of `entries`.

    `turn` must be empty or satisfy `can_model_send`.
    """
    if not turn:
        return FINAL_RESPONSE
    parts = [part for row in turn for part in row.parts if not part.is_server_side]
    ids = [call.call_id for row in turn for call in row.client_calls]
    if client_lane is upstream_lane:
        signature = next((part.signature for part in parts if part.signature), "")
        response = NativeResponse(**dict(build_turn_response(parts, ids, signature)), entries=[*entries])
        return ScriptedResponse(response, entries, ids)
    if upstream_lane.allows_missing_ids:
        # Only some Gemini models return call ids.
        upstream_ids = [""] * len(ids)
    elif all(ids):
        upstream_ids = ids
    else:
        upstream_ids = [generate_id(APIS[upstream_lane.name].call_prefix) for _ in ids]
    spoken_parts = [part for part in parts if part.kind == "call" or part.text.strip()]
    return ScriptedResponse(build_turn_response(spoken_parts, upstream_ids, None), call_ids=ids)

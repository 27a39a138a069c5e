"""Fast, lossless JSON encoding and decoding for pipes and sockets.

The fast codecs reject unpaired surrogates, which occur in real tool output, so the `json` module is the fallback.
"""

import json

import orjson
from pydantic_core import from_json

from turncheck.strategies.model.rows import Json


def encode_json(value: Json) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        return json.dumps(value).encode()


def decode_json(data: bytes | str) -> Json:
    """Return the JSON value in `data`, preserving unpaired surrogates and integers over 64 bits."""
    try:
        return from_json(data)
    except (ValueError, TypeError):
        return json.loads(data)

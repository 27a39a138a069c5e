"""Encode a repro as one command-line argument, so that a command copied from a report needs no file."""

import base64
import json
import zlib

from turncheck.reports import storage
from turncheck.reports.findings import Repro
from turncheck.reports.reading import check_depth, translate_read_errors
from turncheck.strategies.errors import TurncheckError

PREFIX = "repro:"
#: The Windows command prompt limits a whole command to 8,191 characters.
_MAX_ARGUMENT_LENGTH = 7000
_MAX_UNPACKED_BYTES = 2**24
#: These fields are only displayed, and a replay recomputes them.
_DISPLAY_FIELDS = {
    "arguments",
    "expected",
    "output",
    "summary",
    "detail",
    "host_rules",
    "error",
    "columns",
    "texts",
    "traits",
}
_SOURCE_NAME = "the repro in the command"


def pack_repro(repro: Repro) -> str | None:
    """Encode `repro` as an argument, or return None if it exceeds `_MAX_ARGUMENT_LENGTH` or `_MAX_UNPACKED_BYTES`."""
    data = repro.model_dump(include=Repro.model_fields.keys() - _DISPLAY_FIELDS, exclude_defaults=True)
    text = json.dumps({"version": repro.version, **data}, separators=(",", ":")).encode()
    argument = PREFIX + base64.urlsafe_b64encode(zlib.compress(text, 9)).decode().rstrip("=")
    return argument if len(argument) <= _MAX_ARGUMENT_LENGTH and len(text) <= _MAX_UNPACKED_BYTES else None


def unpack_repro(argument: str) -> Repro:
    decompressor = zlib.decompressobj()
    with translate_read_errors(_SOURCE_NAME):
        try:
            data = json.loads(
                decompressor.decompress(base64.urlsafe_b64decode(argument[len(PREFIX) :] + "=="), _MAX_UNPACKED_BYTES)
            )
        except (ValueError, zlib.error):
            data = None
    if data is None or not decompressor.eof:
        raise TurncheckError(f"{_SOURCE_NAME} is truncated or corrupt", "copy the whole command again")
    check_depth(data, _SOURCE_NAME)
    return storage.validate_model(Repro, data, _SOURCE_NAME, "repro")

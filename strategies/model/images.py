"""An image of the size that real sessions hold."""

import base64
import struct
import zlib
from functools import cache
from random import Random

#: One row in this many is noise, which does not compress. At the default size the file then has about 260 kB.
_NOISE_ROW_PERIOD = 4


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


@cache
def build_screenshot(width: int = 1280, height: int = 800) -> str:
    """Return a grayscale PNG of `width` by `height` pixels, in base64."""
    rng = Random(0)
    rows = (b"\xff" * width if index % _NOISE_ROW_PERIOD else rng.randbytes(width) for index in range(height))
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND": b"",
    }
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(map(_encode_chunk, chunks, chunks.values()))).decode()

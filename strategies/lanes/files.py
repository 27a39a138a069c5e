"""Encoding of markers in fields that do not accept free text: file bytes, URLs, ids and tool names."""

import re
from base64 import b64decode, b64encode

from turncheck.strategies.model.rows import Part

MEDIA_TYPES = {"plain-text": "text/plain", "audio": "audio/mpeg", "video": "video/mp4"}
_BASE_URL = "https://example.com/"
_MARKER = re.compile(r"([a-z]+) #(\d+)")
_SLUG = re.compile(r"(document|link|upload|tool|output)_(\d+)")
_PDF_HEADER = "%PDF-1.4\n%"
#: The maximum base64 length of a generated file. Real files are longer, and are not decoded.
_MAX_GENERATED_LENGTH = 64


def encode_slug(text: str) -> str:
    return f"{regex_match[1]}_{regex_match[2]}" if (regex_match := _MARKER.fullmatch(text)) else text


def decode_slug(name: str) -> str:
    return f"{regex_match[1]} #{regex_match[2]}" if (regex_match := _SLUG.fullmatch(name)) else name


def get_media_type(part: Part) -> str:
    return MEDIA_TYPES.get(part.subtype, "application/pdf")


def encode_base64(part: Part) -> str:
    """Return `part.text` encoded as base64 if it is a generated marker, else unchanged: it is already base64."""
    if not _MARKER.fullmatch(part.text):
        return part.text
    return b64encode((part.text if part.subtype in MEDIA_TYPES else _PDF_HEADER + part.text).encode()).decode()


def format_data_url(part: Part) -> str:
    return f"data:{get_media_type(part)};base64,{encode_base64(part)}"


def format_url(part: Part) -> str:
    return _BASE_URL + encode_slug(part.text) if _MARKER.fullmatch(part.text) else part.text


def parse_inline_file(encoded: str, media_type: str = "") -> Part:
    """Parse `encoded`, which is base64 or a data URL, into a file part."""
    header, _, text = encoded.rpartition("base64,")
    family = (media_type or header.removeprefix("data:")).partition("/")[0]
    subtype = {"text": "plain-text", "audio": "audio", "video": "video"}.get(family, "")
    try:
        decoded = b64decode(text).decode().removeprefix(_PDF_HEADER) if len(text) <= _MAX_GENERATED_LENGTH else ""
    except ValueError:
        decoded = ""
    return Part("file", decoded if _MARKER.fullmatch(decoded) else text, subtype=subtype)


def parse_file_url(url: str) -> Part:
    if url.startswith("data:"):
        return parse_inline_file(url)
    name = url.removeprefix(_BASE_URL)
    return Part("file", decode_slug(name) if _SLUG.fullmatch(name) else url, subtype="url")


def parse_file_id(file_id: str) -> Part:
    return Part("file", decode_slug(file_id), subtype="upload")

"""Parses the bytes of a reply as a client does."""

import re
from collections.abc import Iterator

from turncheck.harness.mock_server.apis.base import MalformedReplyError, ParsedReply, ServerSentEvent
from turncheck.harness.mock_server.replies import APIS
from turncheck.harness.workers.codec import decode_json

_LINE_END = re.compile(r"\r\n?")


def parse_events(text: str) -> Iterator[ServerSentEvent]:
    """Yield the server-sent events in `text`. As the standard specifies, an unterminated event is discarded."""
    lines = _LINE_END.sub("\n", text) if "\r" in text else text
    for block in lines.split("\n\n")[:-1]:
        name, data = "", []
        for line in block.split("\n"):
            field, _, value = line.partition(":")
            if field == "data":
                data.append(value.removeprefix(" "))
            elif field == "event":
                name = value.removeprefix(" ")
        if any(data):
            yield ServerSentEvent(name, "\n".join(data))


def is_equivalent_reply(sent: bytes, received: bytes) -> bool:
    """Return True if `sent` and `received` differ only in keep-alives and line endings, without parsing them."""
    return sent == received or _normalize_reply(sent) == _normalize_reply(received)


def _normalize_reply(data: bytes) -> bytes:
    data = data.replace(b"\r\n", b"\n")
    for api in APIS.values():
        data = data.replace(b"\n\n" + api.keep_alive, b"\n\n")
    return data


def parse_reply(lane: str, data: bytes, *, streamed: bool) -> ParsedReply:
    """Parse `data` as a reply on `lane`.

    Raise `ProviderReplyError` if the reply reports an error, and `MalformedReplyError` if it cannot be parsed.
    """
    api = APIS[lane]
    try:
        text = data.decode().removeprefix("\ufeff")
        if not text.strip():
            raise MalformedReplyError("the reply is empty")
        if not streamed:
            return api.parse_body(decode_json(text))
        if not (events := [*parse_events(text)]):
            raise MalformedReplyError("a stream was asked for, and the reply holds no event")
        return api.parse_stream(events)
    except UnicodeDecodeError:
        raise MalformedReplyError("the reply is not UTF-8") from None
    except (ValueError, RecursionError):
        raise MalformedReplyError("the reply is not JSON") from None
    except KeyError as error:
        raise MalformedReplyError(f"the reply lacks the field {error}") from None
    except (TypeError, AttributeError, IndexError):
        raise MalformedReplyError("the reply has a field of the wrong type") from None

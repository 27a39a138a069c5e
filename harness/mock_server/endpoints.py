"""Detection of a request's lane, and for some providers its model, from its URL."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from turncheck.strategies.lanes import LANES, Lane
from turncheck.strategies.model.rows import Json

_LANE_BY_PATH_PATTERN = {
    r"/chat/completions$": "chat",
    r"/codex/responses(/compact)?$": "codex",
    r"/responses(/compact|/input_tokens)?$": "responses",
    r"/v1/messages(/count_tokens)?$": "anthropic",
    r":(generateContent|streamGenerateContent)$": "google",
    r"/model/.+/converse(-stream)?$": "bedrock",
}
_MODEL = re.compile(r"/models/([^/]+):\w+$|/model/(.+)/(?:converse|invoke)[\w-]*$")
#: Endpoints whose `input` or `contents` is not a conversation.
_NON_CONVERSATION_PATH = re.compile(
    r"/(embeddings|embed|moderations|rerank|audio/speech)$|:\w*embed\w*$", re.IGNORECASE
)


@dataclass(frozen=True)
class Endpoint:
    #: The URL without its user, password, query and fragment, which may contain credentials.
    url: str | None = None
    #: The URL's host name, or an empty string.
    hostname: str = ""
    lane: Lane | None = None
    model: str | None = None
    accepts_conversations: bool = True


def parse_endpoint(url: Json) -> Endpoint:
    if not isinstance(url, str):
        return Endpoint()
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return Endpoint()
    path = unquote(parts.path).rstrip("/")
    model = _MODEL.search(path[-2000:])
    return Endpoint(
        parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl(),
        parts.hostname or "",
        next(
            (LANES[lane] for pattern, lane in _LANE_BY_PATH_PATTERN.items() if re.search(pattern, path[-2000:])), None
        ),
        model[1] or model[2] if model else None,
        not _NON_CONVERSATION_PATH.search(path[-200:]),
    )

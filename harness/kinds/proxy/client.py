"""The HTTP client for the proxy. It reuses connections and runs on the upstream's event loop."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import aiohttp
from yarl import URL

from turncheck.harness.mock_server.incoming_requests import MAX_BODY_BYTES
from turncheck.harness.mock_server.replies import APIS

#: Servers close idle connections after two seconds or more, and a request sent at that moment would be lost.
_KEEPALIVE_TIMEOUT_SECONDS = 1


class HttpResponse(NamedTuple):
    #: The HTTP status, or 0 if no response headers arrived.
    status: int
    data: bytes
    #: The connection error message, or an empty string.
    connection_error: str = ""


@lru_cache(maxsize=16)
def build_url(base_url: str, lane: str, path: str) -> URL:
    """Return the URL for `path`. `base_url` may end before the API version, after it, or with the full path."""
    url, api = URL(base_url), APIS[lane]
    path, _, query = path.partition("?")
    base_path = url.raw_path.rstrip("/").removesuffix(path).removesuffix(api.path)
    is_versioned = base_path != url.raw_path.rstrip("/") or base_path.endswith(("/v1", api.version))
    full_url = url.with_path(base_path + ("" if is_versioned else api.version) + path, encoded=True, keep_query=True)
    return full_url.update_query(query) if query else full_url


class ProxyClient:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def close_session(self) -> None:
        """Close the session, so that the next request opens a new connection."""
        session, self._session = self._session, None
        if session:
            await session.close()

    async def post_request(
        self, url: URL, data: bytes, headers: Mapping[str, str], on_chunk: Callable[[bytes], None]
    ) -> HttpResponse:
        """POST `data` to `url` and return the response. Call `on_chunk` with each chunk. No timeout is applied."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT_SECONDS),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        status, body = 0, bytearray()
        try:
            # Following a redirect would send the user's API keys to another address.
            async with self._session.post(url, data=data, headers=headers, allow_redirects=False) as response:
                status = response.status
                while chunk := await response.content.readany():
                    body += chunk
                    on_chunk(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        return HttpResponse(status, b"", f"the reply exceeds the maximum of {MAX_BODY_BYTES >> 20} MiB")
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            return HttpResponse(status, bytes(body), str(error) or type(error).__name__)
        return HttpResponse(status, bytes(body))

"""JSON and streams of events over HTTP, for model calls.

The OpenAI SDK would be most of a call's CPU, and most of a program's start-up.
"""

import json
import os
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from string import punctuation
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from pydantic_core import PydanticSerializationError, to_json

from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models.failures import Unreachable, refusal
from tertulia.models.providers import SILENCE_SECONDS, OnChunk
from tertulia.models.providers.curl import Target, Transfer
from tertulia.models.providers.event_stream import EventStream, parsed
from tertulia.models.settings import origin_of_url

USUAL_HEADERS = {"Content-Type": "application/json", "User-Agent": "tertulia"}
_FIXED_HEADERS = ["Accept-Encoding: identity", "Expect:"]  # the second stops libcurl pausing before a large body
_CONNECT_SECONDS = 5  # with no `timeout`, as in the OpenAI SDK
_MOST_REDIRECTS = 5


class Request(NamedTuple):
    url: str
    headers: Mapping[str, str]
    silence: float  # the seconds that the server may send nothing


async def fetch(request: Request, body: Json | None) -> Any:
    """POST a body, or with none GET, and give the answer as JSON data."""
    answer = parsed(await _send(request, None if body is None else _encoded(body), None))
    if answer is None:
        raise ModelError("The answer is not JSON. Check base_url, which usually ends in /v1.")
    return answer


async def stream(request: Request, body: Json, on_event: OnChunk) -> None:
    """POST a body, and pass on each event of the answer."""
    events = EventStream(on_event)
    try:
        await _send(request, _encoded(body), events.feed)
    except (Unreachable, TimeoutError):
        if not events.is_done:  # after `[DONE]`, the rest is read only to keep the connection
            raise
    events.close()


def _encoded(body: Json) -> bytes:
    try:
        return to_json(body)
    except PydanticSerializationError:  # a lone surrogate, as in some file names, can only be sent escaped
        return json.dumps(body).encode()


async def _send(request: Request, content: bytes | None, on_data: Callable[[bytes], None] | None) -> bytes:
    url, headers, silence = request
    connect_seconds = _CONNECT_SECONDS if silence == SILENCE_SECONDS else silence
    for _ in range(_MOST_REDIRECTS):
        target = Target(_escaped(url), _header_lines(headers), proxy_for(url), connect_seconds, silence)
        transfer = Transfer(target, content, on_data)
        await transfer.perform()
        if transfer.status < 300:
            return transfer.content
        if transfer.status >= 400 or "location" not in transfer.headers:
            break
        url = urljoin(url, transfer.headers["location"])
        if origin_of_url(url) != origin_of_url(request.url):
            headers = USUAL_HEADERS
    raise refusal(transfer.status, transfer.content, transfer.headers)


def _header_lines(headers: Mapping[str, str]) -> list[str]:
    """As libcurl takes them, where "Name;" is an empty header."""
    own = [f"{k}: {v}" if v else f"{k};" for k, v in headers.items() if k.lower() != "accept-encoding"]
    return own + _FIXED_HEADERS


@lru_cache(maxsize=256)
def _escaped(url: str) -> str:
    """In ASCII, and with nothing in a login that would be taken for a separator."""
    parts = urlsplit(url)
    login, at, host = parts.netloc.rpartition("@")
    netloc = quote(login, safe="%:") + at + (host if host.isascii() else host.encode("idna").decode())
    path, query = (quote(part, safe=punctuation) for part in (parts.path, parts.query))
    return parts._replace(netloc=netloc, path=path, query=query).geturl()


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this URL."""
    if sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ):
        return None  # without the import, which is slow
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return _escaped(proxy if "://" in proxy else f"http://{proxy}")

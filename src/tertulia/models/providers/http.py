"""HTTP for model calls, over urllib3 in a sync chat and aiohttp in an async one.

The OpenAI SDK would be most of a call's CPU, and most of a program's start-up.
"""

import json
import math
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from pydantic_core import PydanticSerializationError, to_json

from tertulia import _bridge
from tertulia._bridge.per_loop import PerLoop
from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models import deadline
from tertulia.models.failures import Unreachable, refusal
from tertulia.models.providers import SILENCE_SECONDS, OnChunk
from tertulia.models.providers.event_stream import EventStream, parsed
from tertulia.models.settings import origin_of_url

USUAL_HEADERS = {"Content-Type": "application/json", "User-Agent": "tertulia"}
_CONNECT_SECONDS = 5  # with no `timeout`, as in the OpenAI SDK
_MOST_REDIRECTS = 5


class Request(NamedTuple):
    url: str
    headers: Mapping[str, str]
    silence: float  # the seconds that the server may send nothing

    @property
    def connect_seconds(self) -> float:
        return _CONNECT_SECONDS if self.silence == SILENCE_SECONDS else self.silence


class _HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes  # empty if it was streamed


async def load() -> None:
    """Import this style's library, which on a busy machine could take all of a short timeout."""
    if _bridge.is_async():
        import aiohttp  # noqa: F401
    else:
        import urllib3  # noqa: F401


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
    for _ in range(_MOST_REDIRECTS):
        if _bridge.is_async():
            response = await _by_aiohttp(request, content, on_data)
        else:
            response = _by_urllib3(request, content, on_data)
        if response.status < 300:
            return response.content
        if response.status >= 400 or "location" not in response.headers:
            break
        url = urljoin(request.url, response.headers["location"])
        is_same_host = origin_of_url(url) == origin_of_url(request.url)
        request = request._replace(url=url, headers=request.headers if is_same_host else USUAL_HEADERS)
    raise refusal(response.status, response.content, response.headers)


def _by_urllib3(request: Request, content: bytes | None, on_data: Callable[[bytes], None] | None) -> _HttpResponse:
    import urllib3

    left = deadline.left()
    deadline.check()
    pool, target = _pool_for(request.url)
    is_read_at_once = on_data is None and left == math.inf
    try:
        response = pool.urlopen(
            "GET" if content is None else "POST",
            target,
            body=content,
            headers=request.headers,
            retries=False,
            redirect=False,
            timeout=urllib3.Timeout(connect=min(left, request.connect_seconds), read=min(left, request.silence)),
            preload_content=is_read_at_once,
        )
        if is_read_at_once:
            return _HttpResponse(response.status, response.headers, response.data)
        pieces: list[bytes] = []
        _read_in_time(response, on_data if on_data and response.status < 300 else pieces.append, request.silence)
        return _HttpResponse(response.status, response.headers, b"".join(pieces))
    except urllib3.exceptions.HTTPError as error:
        is_refused = isinstance(error, urllib3.exceptions.NewConnectionError)  # which urllib3 files under timeouts
        if isinstance(error, urllib3.exceptions.TimeoutError) and not is_refused:
            raise TimeoutError from None
        raise Unreachable(root_cause(error)) from None


def _read_in_time(response: Any, on_data: Callable[[bytes], None], silence: float) -> None:
    """A socket's timeout starts afresh with each byte, so a slow drip would outlast it."""
    has_deadline = deadline.left() < math.inf
    pieces = response.read_chunked() if response.chunked else iter(lambda: response.read1(2**16), b"")
    try:
        for piece in pieces:
            _bridge.check_cancelled()
            on_data(piece)
            if has_deadline and response.connection:
                deadline.check()
                if response.connection.sock:
                    response.connection.sock.settimeout(max(0.001, min(silence, deadline.left())))
    except BaseException:
        response.close()  # which also tells the server to stop writing
        raise
    finally:
        response.release_conn()


async def _by_aiohttp(
    request: Request, content: bytes | None, on_data: Callable[[bytes], None] | None
) -> _HttpResponse:
    import aiohttp

    session = await _sessions.get()
    options = _aiohttp_options(request.url, request.connect_seconds, request.silence)
    try:
        async with session.request(
            "GET" if content is None else "POST",
            request.url,
            data=content if content is None or len(content) < 2**20 else BytesIO(content),  # aiohttp warns of big bytes
            headers=request.headers,
            **options,
        ) as response:
            if on_data is None or response.status >= 300:
                return _HttpResponse(response.status, response.headers, await response.read())
            while piece := await response.content.readany():
                on_data(piece)
            return _HttpResponse(response.status, response.headers, b"")
    except TimeoutError:
        raise TimeoutError from None
    except aiohttp.ClientError as error:
        raise Unreachable(root_cause(error)) from None


@lru_cache(maxsize=256)
def _aiohttp_options(url: str, connect_seconds: float, silence: float) -> Json:
    import aiohttp

    return {
        "timeout": aiohttp.ClientTimeout(sock_connect=connect_seconds, sock_read=silence),
        "ssl": _tls() if url.startswith("https") else True,
        "proxy": proxy_for(url),
        "allow_redirects": False,
    }


def root_cause(error: BaseException) -> str:
    """The words of the error beneath a client's wrappings, such as why a certificate was not trusted."""
    said, seen = type(error).__name__, set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        said = str(cause) or said
        if isinstance(cause, OSError) and type(cause).__module__ in ("builtins", "ssl", "socket"):
            break
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return said


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this URL."""
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def _tls() -> Any:
    import httpx2

    return httpx2.create_ssl_context()  # so that we trust the same authorities as the SDK does


@lru_cache(maxsize=256)
def _pool_for(url: str) -> tuple[Any, str]:
    """What sends to this URL, and the URL as that wants it."""
    proxy, parts = proxy_for(url), urlsplit(url)
    manager = _manager(proxy, parts.scheme == "https")
    if proxy:
        return manager, url
    return manager.connection_from_url(url), parts._replace(scheme="", netloc="").geturl()


@cache
def _manager(proxy: str | None, is_secure: bool) -> Any:
    import urllib3

    options: Json = {"num_pools": 256, "maxsize": 256, **({"ssl_context": _tls()} if is_secure else {})}
    if proxy is None:
        return urllib3.PoolManager(**options)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def _session() -> Any:
    import aiohttp

    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())


_sessions = PerLoop(_session, lambda session: session.close())
_bridge.after_fork(_manager.cache_clear)
_bridge.after_fork(_pool_for.cache_clear)

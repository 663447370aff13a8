"""A call's first attempt, made without the SDK, which is slow to import and most of the CPU of a call.

Only a plain success stays here. Anything else is handed to the SDK as its own first attempt, so that retries,
Retry-After and the exceptions that programs catch remain the SDK's.
"""

import os
import re
from functools import cache, lru_cache
from io import BytesIO
from typing import Any, NamedTuple
from urllib.request import getproxies

from tertulia import _bridge
from tertulia._bridge.per_loop import PerLoop
from tertulia.messages import Json

_PLAIN = {"base_url": str, "api_key": str, "timeout": int | float, "max_retries": int}
_READ_BY_THE_SDK = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS", "OPENAI_LOG")
_URL = re.compile(r"(https?://[\w.:\[\]-]+)((?:/[\w.~-]+)*)/?", re.ASCII)
_CONNECT_SECONDS, _READ_SECONDS = 5, 600  # as in the SDK


class Attempt(NamedTuple):
    status: int = 0  # with none, the connection failed or timed out
    headers: Any = None
    content: bytes = b""
    timed_out: bool = False


class Direct:
    def __init__(self, origin: str, prefix: str, key: str, timeout: float | None) -> None:
        self._origin, self._prefix = origin, prefix
        self._timeouts = (timeout or _CONNECT_SECONDS, timeout or _READ_SECONDS)
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", "User-Agent": "tertulia"}

    @classmethod
    def if_plain(cls, options: Json) -> "Direct | None":
        """None wherever the SDK would do more than send a key to a URL."""
        if not all(isinstance(value, _PLAIN.get(key, ())) for key, value in options.items()):
            return None
        url = _URL.fullmatch(options["base_url"])
        if not url or any(map(os.environ.get, _READ_BY_THE_SDK)) or _has_proxy():
            return None
        return cls(url[1], url[2], options["api_key"], options.get("timeout"))

    async def post(self, path: str, content: bytes) -> Attempt:
        return await self._a_post(path, content) if _bridge.is_async() else self._post(path, content)

    def _post(self, path: str, content: bytes) -> Attempt:
        from urllib3 import exceptions

        try:
            pool = _pool(self._origin, *self._timeouts)
            response = pool.urlopen("POST", self._prefix + path, content, self._headers, retries=False, redirect=False)
        except exceptions.HTTPError as error:
            is_refused = isinstance(error, exceptions.NewConnectionError)  # which urllib3 files under timeouts
            return Attempt(timed_out=isinstance(error, exceptions.TimeoutError) and not is_refused)
        return Attempt(response.status, response.headers, response.data)

    async def _a_post(self, path: str, content: bytes) -> Attempt:
        import aiohttp

        session, (connect, read) = await _sessions.get(), self._timeouts
        try:
            async with session.post(
                self._origin + self._prefix + path,
                data=content if len(content) < 2**20 else BytesIO(content),  # aiohttp warns of big bytes
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(sock_connect=connect, sock_read=read),
                ssl=_tls() if self._origin.startswith("https") else True,
                allow_redirects=False,
            ) as response:
                return Attempt(response.status, response.headers, await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            return Attempt(timed_out=isinstance(error, TimeoutError))


@cache
def _has_proxy() -> bool:
    return bool(getproxies().keys() & {"http", "https", "all"})


@cache
def _tls() -> Any:
    import httpx2

    return httpx2.create_ssl_context()  # so that both routes trust the same authorities


@lru_cache(maxsize=64)
def _pool(origin: str, connect: float, read: float) -> Any:
    import urllib3

    tls = {"ssl_context": _tls()} if origin.startswith("https") else {}
    return urllib3.connection_from_url(origin, maxsize=256, timeout=urllib3.Timeout(connect=connect, read=read), **tls)


def _session() -> Any:
    import aiohttp

    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())


_sessions = PerLoop(_session, lambda session: session.close())
_bridge.after_fork(_pool.cache_clear)

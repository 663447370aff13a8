"""SDK clients, shared by settings, over one pool of connections for the process and one for each event loop."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from functools import cache
from typing import Any

import httpx2
import openai

from tertulia import _bridge
from tertulia.errors import ConfigError
from tertulia.messages import Json

_LIMITS = httpx2.Limits(max_connections=10_000, max_keepalive_connections=1_000, keepalive_expiry=30)
_MOST_CLIENTS = 1_000  # a program may have a key for each of its users


class _Pool:
    def __init__(self, http: Any) -> None:
        self.http = http
        self.clients: dict[str, Any] = {}
        self.closer: AsyncIterator[None] | None = None


_loop_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


@cache
def _process_pool() -> _Pool:
    return _Pool(openai.DefaultHttpxClient(limits=_LIMITS))


os.register_at_fork(after_in_child=_process_pool.cache_clear)


async def _loop_pool() -> _Pool:
    loop = asyncio.get_running_loop()
    if loop not in _loop_pools:
        pool = _loop_pools[loop] = _Pool(openai.DefaultAioHttpClient(limits=_LIMITS))
        pool.closer = _close_with(loop, pool)
        await anext(pool.closer)
    return _loop_pools[loop]


async def _close_with(loop: asyncio.AbstractEventLoop, pool: _Pool) -> AsyncIterator[None]:
    # A loop has no hook for its end, but it does finish its async generators then.
    try:
        yield
    finally:
        _loop_pools.pop(loop, None)
        await pool.http.aclose()


class Clients:
    """The SDK clients for one set of connection settings."""

    def __init__(self, azure: bool, options: Json) -> None:
        self._azure, self._options = azure, options
        self._key = json.dumps([azure, options], sort_keys=True, default=id)

    async def current(self) -> Any:
        """The client for this calling style and loop. The users' own `http_client` decides the style."""
        http = self._options.get("http_client")
        is_async = _bridge.is_async() if http is None else hasattr(http, "aclose")
        pool = await _loop_pool() if is_async and http is None else _process_pool()
        client = pool.clients.get(self._key)
        if client is None:
            if len(pool.clients) >= _MOST_CLIENTS:
                pool.clients.clear()
            kind = getattr(openai, f"{'Async' * is_async}{'Azure' * self._azure}OpenAI")
            try:
                client = pool.clients[self._key] = kind(**{"http_client": pool.http, **self._options})
            except openai.OpenAIError as error:
                raise ConfigError(str(error)) from None
        return client

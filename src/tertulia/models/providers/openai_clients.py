"""SDK clients, shared by settings, over one pool of connections for the process and one for each event loop."""

import json
from contextvars import ContextVar
from functools import cache
from typing import Any

import httpx2
import openai

from tertulia import _bridge
from tertulia._bridge.per_loop import PerLoop
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.providers import OnChunk
from tertulia.models.providers.direct import Attempt

_LIMITS = httpx2.Limits(max_connections=10_000, max_keepalive_connections=1_000, keepalive_expiry=30)
_MOST_CLIENTS = 1_000  # a program may have a key for each of its users

already_made: ContextVar[list[Attempt] | None] = ContextVar("already_made", default=None)
"""An attempt that the SDK is given in place of its next one."""


def _replayed(request: httpx2.Request) -> httpx2.Response | None:
    if not (attempts := already_made.get()):
        return None
    status, headers, content, timed_out = attempts.pop()
    if not status:
        raise (httpx2.ReadTimeout if timed_out else httpx2.ConnectError)("The first attempt failed.", request=request)
    decoded = [(name, value) for name, value in headers.items() if name.lower() != "content-encoding"]
    return httpx2.Response(status, headers=decoded, content=content, request=request)


class _Http(openai.DefaultHttpxClient):
    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return _replayed(request) or super().send(request, **options)


class _AsyncHttp(openai.DefaultAioHttpClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return _replayed(request) or await super().send(request, **options)


_Pool = tuple[Any, dict[str, Any]]  # connections, and the SDK clients over them
_loop_pools = PerLoop[_Pool](lambda: (_AsyncHttp(limits=_LIMITS), {}), lambda pool: pool[0].aclose())


@cache
def _process_pool() -> _Pool:
    return _Http(limits=_LIMITS), {}


_bridge.after_fork(_process_pool.cache_clear)


class Clients:
    """The SDK clients for one set of connection settings."""

    def __init__(self, azure: bool, options: Json) -> None:
        self._azure, self._options = azure, options
        self._key = json.dumps([azure, options], sort_keys=True, default=id)

    async def current(self) -> Any:
        """The client for this calling style and loop. The users' own `http_client` decides the style."""
        own = self._options.get("http_client")
        is_async = _bridge.is_async() if own is None else hasattr(own, "aclose")
        http, clients = await _loop_pools.get() if is_async and own is None else _process_pool()
        client = clients.get(self._key)
        if client is None:
            if len(clients) >= _MOST_CLIENTS:
                clients.clear()
            kind = getattr(openai, f"{'Async' * is_async}{'Azure' * self._azure}OpenAI")
            try:
                client = clients[self._key] = kind(**{"http_client": http, **self._options})
            except openai.OpenAIError as error:
                raise ConfigError(str(error)) from None
        return client

    async def post(self, path: str, content: bytes, options: Json, made: Attempt | None) -> bytes:
        client = await self.current()
        with _bridge.bound(already_made, [made] if made else None):
            response = await _bridge.call(client.post, path, content=content, options=options, cast_to=httpx2.Response)
        return bytes(response.content)

    async def post_for_events(self, path: str, content: bytes, options: Json, on_event: OnChunk) -> None:
        client = await self.current()
        is_async = isinstance(client, openai.AsyncOpenAI)
        kind = openai.AsyncStream[object] if is_async else openai.Stream[object]
        stream = await _bridge.call(
            client.post, path, content=content, options=options, cast_to=object, stream=True, stream_cls=kind
        )
        try:
            await _bridge.call(_a_pump if is_async else _pump, stream, on_event)
        except httpx2.TransportError as error:
            raise openai.APIConnectionError(message="The stream broke off.", request=stream.response.request) from error


def _pump(stream: Any, on_event: OnChunk) -> None:
    with stream:
        for event in stream:
            _bridge.check_cancelled()
            on_event(event)


async def _a_pump(stream: Any, on_event: OnChunk) -> None:
    async with stream:
        async for event in stream:
            on_event(event)

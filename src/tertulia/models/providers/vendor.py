"""What the providers that go through a vendor's own SDK share: settings, clients, errors and the time limit."""

import json
import math
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tertulia import _bridge
from tertulia._bridge import background
from tertulia.errors import ConfigError, TertuliaError
from tertulia.messages import Json
from tertulia.models import deadline
from tertulia.models.providers import OnChunk, Traits, sdk_errors, silence_limit
from tertulia.models.settings import CLOUD_KEYS
from tertulia.secrets import public_url

T = TypeVar("T")
_MOST_CLIENTS = 200
_clients: dict[str, Any] = {}
_lock = threading.Lock()
_bridge.after_fork(_clients.clear)


@dataclass(frozen=True, repr=False)  # it holds the key
class Link:
    """An entry's connection settings."""

    settings: Json
    key: str | None
    url: str | None
    timeout: float
    headers: dict[str, str]

    @classmethod
    def of(cls, settings: Json, key_variables: tuple[str, ...], url_variable: str, url_suffix: str = "/v1") -> "Link":
        """Read an entry, with the environment filling its gaps. The SDK adds `url_suffix`, and people do too."""
        if settings.get("http_client") is not None:
            raise ConfigError("http_client is for OpenAI-compatible entries. For a proxy, set HTTPS_PROXY.")
        keys = (settings.get("api_key"), *map(os.environ.get, key_variables))
        key = next(filter(None, (str(key or "").strip() for key in keys)), None)
        url = str(settings.get("base_url") or os.environ.get(url_variable, "")).strip().rstrip("/")
        if url and not url.startswith(("http://", "https://")):
            raise ConfigError("base_url must be a URL that begins with http:// or https://.")
        headers = {**(settings.get("default_headers") or {}), **(settings.get("extra_headers") or {})}
        return cls(settings, key, url.removesuffix(url_suffix) or None, silence_limit(settings), headers)

    def require_key(self, variable: str) -> None:
        if not self.key:
            raise ConfigError(f'There is no API key. Set {variable}, or give the entry an "api_key".')

    def client_options(self) -> Json:
        """In the spelling that most SDKs share. They differ in whether they retry, so none does."""
        return {"timeout": self.timeout, "max_retries": 0, "default_headers": self.headers}


class VendorProvider:
    """A subclass supplies `_new_client`, `_complete` and `_stream`."""

    def __init__(self, name: str, link: Link) -> None:
        self.link, self.traits = link, Traits.of_server(link.settings)._replace(load=self._client)
        self.endpoint = public_url(link.url) if link.url else name
        cloud = {key: link.settings.get(key) for key in (*CLOUD_KEYS, "client_name")}
        same = [name, link.key, link.url, link.timeout, link.headers, cloud]
        self._client_key = json.dumps(same, sort_keys=True, default=id)

    async def complete(self, request: Json) -> Json:
        client = await self._client()
        return await _in_time(lambda: self._complete(client, request))

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        client = await self._client()
        await _in_time(lambda: self._stream(client, request, on_chunk))

    def _new_client(self) -> Any:
        raise NotImplementedError

    async def _complete(self, client: Any, request: Json) -> Json:
        raise NotImplementedError

    async def _stream(self, client: Any, request: Json, on_chunk: OnChunk) -> None:
        raise NotImplementedError

    async def _client(self) -> Any:
        """It takes seconds to import an SDK, so an async chat does that on a thread."""
        return _clients.get(self._client_key) or await _bridge.call(self._shared_client)

    def _shared_client(self) -> Any:
        with _lock:
            if self._client_key not in _clients:
                if len(_clients) >= _MOST_CLIENTS:
                    _clients.clear()
                try:
                    _clients[self._client_key] = self._new_client()
                except TertuliaError:
                    raise
                except Exception as error:
                    raise sdk_errors.of_setup(error) from None
            return _clients[self._client_key]


async def _in_time(work: Callable[[], Awaitable[T]]) -> T:
    """A client's own timeout is fixed, and limits only silence. In an async chat the retry loop cuts the work short."""
    if _bridge.is_async() or deadline.left() == math.inf:
        return await work()
    return await _bridge.within(deadline.left(), work)


async def on_sdk_loop(work: Callable[[], Awaitable[T]]) -> T:
    """Await an async SDK, whose clients are tied to one loop."""

    async def translated() -> T:
        with sdk_errors.as_ours():
            return await work()

    return await background.shared().run(translated())


async def read_stream(begin: Callable[[], Awaitable[AsyncIterator[Any]]], on_item: Callable[[Any], None]) -> None:
    """Pass on each item of an async SDK's stream, in the caller's own thread and context."""
    items: Any = await on_sdk_loop(begin)
    has_ended = False
    try:
        while (item := await on_sdk_loop(lambda: anext(items, None))) is not None:
            _bridge.check_cancelled()
            on_item(item)
        has_ended = True
    finally:
        if not has_ended:
            background.shared().start(items.aclose() if hasattr(items, "aclose") else items.close())

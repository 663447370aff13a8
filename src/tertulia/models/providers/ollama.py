"""Ollama, which silently cuts a request that is longer than its window.

So the window is asked for, and a request that is plainly too long is an overflow here. One that only might be goes by
Ollama's own API, which can be told to refuse it, as does one with Ollama's own options. All else goes by its
OpenAI-compatible API.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tertulia.errors import ContextOverflow, ModelError
from tertulia.messages import Json
from tertulia.models import estimates, images
from tertulia.models.failures import ProviderError
from tertulia.models.overflow import share_that_fits
from tertulia.models.providers import OnChunk, http, ollama_api, shapes, with_own_key
from tertulia.models.providers.interception import is_mocked
from tertulia.models.providers.openai_api import OpenAICompatible
from tertulia.models.settings import company_of

_PORT = 11434
_LARGER_WINDOW = "Give the entry a larger num_ctx, or the server a larger OLLAMA_CONTEXT_LENGTH."
_OLD_WINDOW = 2048  # of versions that do not report it
_WINDOW_SECONDS = 60  # how long an answer is trusted; the server may be restarted with another
_ESTIMATE_ERROR = 3  # some vocabularies take a token for each digit

recognised: set[str] = set()
"""Endpoints whose answers have shown them to be Ollama's."""
windows: dict[tuple[str, str], tuple[float, int | None]] = {}
"""By endpoint and model: when the window was asked for, and its tokens."""


def connect(settings: Json) -> "MaybeOllama":
    if company_of(settings) != "ollama":
        return MaybeOllama(settings, says_ollama=False)
    url = settings.get("base_url") or settings.get("client_host") or os.environ.get("OLLAMA_HOST") or "localhost"
    url = str(url).strip().rstrip("/").removesuffix("/v1")
    if "://" not in url:
        url = f"http://{url}" if urlsplit(f"//{url}").port else f"http://{url}:{_PORT}"
    return MaybeOllama({**with_own_key(settings, "OLLAMA_API_KEY"), "base_url": f"{url}/v1"}, says_ollama=True)


class _Recognised(Exception):
    """The first chunk of a stream has shown the server to be Ollama."""


class MaybeOllama(OpenAICompatible):
    """An OpenAI-compatible server. Classic programs reach Ollama by `base_url` alone, so its answers are watched."""

    def __init__(self, settings: Json, says_ollama: bool) -> None:
        super().__init__(settings)
        self._says_ollama = says_ollama or f":{_PORT}/" in f"{self.endpoint}/"
        self._hide_tools = settings.get("hide_tools") if says_ollama else None

    @property
    def _is_ollama(self) -> bool:
        return self._says_ollama or self.endpoint in recognised

    async def complete(self, request: Json) -> Json:
        try:
            return await self._complete(request)
        except ProviderError as error:
            self._advise(error, request)
            raise

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        try:
            await self._stream(request, on_chunk)
        except ProviderError as error:
            self._advise(error, request)
            raise

    async def _complete(self, request: Json) -> Json:
        if not self._is_ollama:
            response = await super().complete(request)
            if not (self._recognises(response) and await self._needs_own_api(request)):
                return response
        if await self._needs_own_api(request):
            with self._unless_it_lacks_own_api(request):
                return ollama_api.completion(await http.fetch(await self._own("chat"), await self._own_body(request)))
        return await super().complete(request)

    async def _stream(self, request: Json, on_chunk: OnChunk) -> None:
        if not self._is_ollama:
            try:
                return await super().stream(request, self._watching(on_chunk))
            except _Recognised:
                pass
        if await self._needs_own_api(request):
            with self._unless_it_lacks_own_api(request):
                events = ollama_api.OllamaEvents(on_chunk)
                return await http.stream(await self._own("chat"), await self._own_body(request), events.add)
        return await super().stream(request, on_chunk)

    def _advise(self, error: ProviderError, request: Json) -> None:
        if error.status_code == 404 and re.match(r"model .+ not found", str(error)):  # Ollama's wording
            error.advice = f"Check model, or run `ollama pull {request['model']}`."
        elif self._is_ollama and share_that_fits(error):
            error.advice = _LARGER_WINDOW

    def _recognises(self, answer: object) -> bool:
        is_ollamas = isinstance(answer, dict) and answer.get("system_fingerprint") == "fp_ollama"
        if is_ollamas:
            recognised.add(self.endpoint)
        return is_ollamas

    def _watching(self, on_chunk: OnChunk) -> OnChunk:
        is_first = True

        def watch(chunk: Json) -> None:
            nonlocal is_first
            if is_first and self._recognises(chunk):
                raise _Recognised
            is_first = False
            on_chunk(chunk)

        return watch

    def _has_own_options(self, request: Json) -> bool:
        return bool(self._hide_tools) or not ollama_api.OWN_OPTIONS.isdisjoint(request)

    async def _needs_own_api(self, request: Json) -> bool:
        """Raises `ContextOverflow` for a request that leaves the reply no room."""
        has_options = self._has_own_options(request)
        if not has_options and ("messages" not in request or is_mocked("/chat/completions")):
            return False
        window = request.get("num_ctx") or await self._window(request["model"])
        if not window:
            return has_options
        needed = estimates.request_tokens(request)
        room = window - min(request.get("max_tokens") or window, window // 8)
        if needed > room:
            sizes = f"about {needed} tokens, and Ollama's window is {window}"
            raise ContextOverflow(f"{sizes}. {_LARGER_WINDOW}", room, needed)
        is_near_the_window = needed * _ESTIMATE_ERROR > window and request.get("n") in (None, 1)
        return has_options or (is_near_the_window and not self.sdk_style("/chat/completions"))

    @contextmanager
    def _unless_it_lacks_own_api(self, request: Json) -> Iterator[None]:
        """Lets a request go on by /v1, where a proxy passes on only that."""
        try:
            yield
        except ProviderError as error:
            if error.status_code not in (404, 405) or self._has_own_options(request):
                raise

    async def _window(self, model: str) -> int | None:
        asked_at, window = windows.get((self.endpoint, model), (None, None))
        if asked_at is None or time.monotonic() - asked_at > _WINDOW_SECONDS:
            window = None
            # A proxy may pass on only /v1, and a model that is missing is better reported by the chat itself.
            with suppress(ModelError, KeyError, TypeError):
                window = await self._loaded_window(model)
                if window is None:  # it is settled when the model loads
                    await http.fetch(await self._own("generate"), {"model": model, "stream": False})
                    window = await self._loaded_window(model)
            windows[self.endpoint, model] = time.monotonic(), window
        return window

    async def _loaded_window(self, model: str) -> int | None:
        names = (model.lower(), f"{model.lower()}:latest")
        running = (await http.fetch(await self._own("ps"), None))["models"]
        return next((one.get("context_length") or _OLD_WINDOW for one in running if one["name"].lower() in names), None)

    async def _own(self, name: str) -> http.Request:
        request = await self.connection.request("")
        parts = urlsplit(request.url)
        return request._replace(url=parts._replace(path=f"{parts.path.removesuffix('/v1')}/api/{name}").geturl())

    async def _own_body(self, request: Json) -> Json:
        request = shapes.with_tools_hidden(shapes.prepared(request, r".+"), self._hide_tools)
        await images.embed(request["messages"])
        return ollama_api.body_for(request) | self._extra_body

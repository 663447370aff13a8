"""Anthropic, Gemini, Bedrock and the rest, each through its own SDK behind any-llm."""

import hashlib
import json
import random
import threading
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext
from typing import Any, TypeVar

from tertulia import _bridge
from tertulia._bridge import background
from tertulia.errors import MissingExtra, require
from tertulia.messages import Json, plain
from tertulia.models import images, quirks, wire
from tertulia.models.providers import OnChunk, sdk_errors, shapes
from tertulia.models.providers.dialects import dialect_of, link_of
from tertulia.models.settings import CLOUD_KEYS
from tertulia.secrets import public_url

T = TypeVar("T")
_MOST_CLIENTS = 200
_clients: dict[tuple[background.Loop, str], Any] = {}
_lock = threading.Lock()


class Adapter:
    def __init__(self, settings: Json) -> None:
        self.settings, self.dialect = settings, dialect_of(settings)
        self.link = link = link_of(settings, self.dialect)
        self.endpoint = public_url(link.url) if link.url else self.dialect.name
        cloud = {key: settings.get(key) for key in (*CLOUD_KEYS, "client_name")}
        same = [self.dialect.name, link.key, link.url, link.timeout, link.headers, cloud]
        self._client_key = json.dumps(same, sort_keys=True, default=id)

    async def complete(self, request: Json) -> Json:
        client, arguments = await self._client(), await self._arguments({**request, "stream": None})
        with self._loop() as loop:
            answer = await self._retrying(lambda: loop.run(client.acompletion(**arguments)))
        response: Json = answer.model_dump(mode="json", exclude_none=True, warnings=False)
        # Gemini's way to say nothing is to give no choice.
        response["choices"] = response["choices"] or [{"index": 0, "message": {"role": "assistant", "content": ""}}]
        for choice in response["choices"]:
            _Thoughts().tidy(choice["message"])
        return response

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        if "response_format" in request and not self.dialect.streams_schemas:
            whole = await self.complete(request)
            return on_chunk({**whole, "choices": [{**c, "delta": c["message"]} for c in whole["choices"]]})
        client, arguments, thoughts = await self._client(), await self._arguments(request), _Thoughts()

        async def begin() -> tuple[Any, Any]:
            chunks = await client.acompletion(**arguments)
            return chunks, await anext(chunks, None)  # most SDKs send nothing until now

        async def following() -> Any:
            return await anext(chunks, None)

        with self._loop() as loop:
            chunks, chunk = await self._retrying(lambda: loop.run(begin()))
            try:
                while chunk is not None:
                    _bridge.check_cancelled()
                    data = chunk.model_dump(mode="json", exclude_none=True, warnings=False)
                    for choice in data["choices"]:
                        thoughts.tidy(choice["delta"])
                    on_chunk(data)
                    chunk = await self._retrying(lambda: loop.run(following()), retries=0)
            finally:
                if chunk is not None:
                    loop.start(chunks.aclose())
        return None

    def _loop(self) -> Any:
        """boto3 blocks the loop that reads its stream, so each of its calls has a loop to itself."""
        return closing(background.Loop()) if self.dialect.blocks else nullcontext(background.shared())

    async def _client(self) -> Any:
        key = (background.shared(), self._client_key)
        return _clients.get(key) or await _bridge.call(self._make_client, key)

    def _make_client(self, key: tuple[background.Loop, str]) -> Any:
        """It takes seconds to import an SDK, so an async chat does this on a thread."""
        dialect = self.dialect
        with _lock:
            if key not in _clients:
                if len(_clients) >= _MOST_CLIENTS:
                    _clients.clear()
                require(_SDKS.get(dialect.extra, dialect.extra), dialect.extra)
                create = require("any_llm", dialect.extra).AnyLLM.create
                try:
                    _clients[key] = create(dialect.name, unified_exceptions=True, **dialect.client(self.link))
                except MissingExtra:
                    raise
                except Exception as error:
                    raise sdk_errors.of_setup(error) from None
            return _clients[key]

    async def _arguments(self, request: Json) -> Json:
        dialect, settings = self.dialect, self.settings
        request = shapes.in_tool_style(wire.without_empty_lists(plain(request)))
        request = shapes.with_tools_hidden(request, settings.get("hide_tools"))
        messages = [{**m, "role": "system"} if m["role"] == "developer" else m for m in request["messages"]]
        request["messages"] = shapes.with_plain_calls(
            shapes.with_text_roles(messages), dialect.call_ids, dialect.signs_as
        )
        # None of these APIs reads `name`, and most insist on turns that alternate.
        fixes = ["alternating", *(["no_system"] if settings.get("supports_system_prompts") is False else [])]
        request = quirks.adapted(request, fixes, ())
        if not dialect.fetches_images:
            await images.embed(request["messages"])
        if isinstance(request.get("stop"), str):
            request["stop"] = [request["stop"]]
        renamed = {"max_completion_tokens": "max_tokens", **dialect.renamed}
        request = {renamed.get(key, key): value for key, value in request.items() if key not in dialect.ignored}
        if not request.get("stream"):
            request.pop("stream_options", None)
        dialect.adjust(request)
        if extra := settings.get("extra_body"):
            request |= {"extra_body": extra} if dialect.has_extra_body else extra
        if dialect.has_extra_body:  # without it, Anthropic's SDK refuses a large max_tokens
            request["timeout"] = self.link.timeout
        return request

    async def _retrying(self, attempt: Callable[[], Awaitable[T]], retries: int | None = None) -> T:
        if retries is None:
            retries = 2 if self.settings.get("max_retries") is None else self.settings["max_retries"]
        tried = 0
        while True:
            try:
                return await attempt()
            except Exception as error:
                failure, asked = sdk_errors.translated(error), sdk_errors.retry_after(error)
            if tried >= retries or not sdk_errors.may_pass(failure):
                raise failure  # outside the handler: the SDK's error holds the request, and so the key
            await _bridge.sleep(min(0.5 * 2**tried, 8) * random.uniform(0.75, 1) if asked is None else asked)
            tried += 1


connect = Adapter
_SDKS = {"gemini": "google.genai", "bedrock": "boto3", "mistral": "mistralai", "cerebras": "cerebras.cloud.sdk"}


class _Thoughts:
    """Of a reply, a history keeps only text and calls. So Claude's signed reasoning rides on the first call."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._signature = ""

    def tidy(self, message: Json) -> None:
        self._text.append(message.get("reasoning") or "")
        self._signature = message.get("extra_content", {}).get("anthropic", {}).get("signature") or self._signature
        for call in message.get("tool_calls", ()):
            if self._signature:
                call["extra_content"] = {"anthropic": {"thinking": "".join(self._text), "signature": self._signature}}
                self._signature = ""
            if len(call.get("id", "")) > 40:  # OpenAI's limit, which matters in a mixed group
                call["id"] = f"call_{hashlib.sha256(call['id'].encode()).hexdigest()[:24]}"

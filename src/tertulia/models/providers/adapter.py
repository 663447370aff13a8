"""Gemini, Mistral, Groq, Cohere and Cerebras, each through its own SDK behind any-llm."""

import hashlib
from typing import Any

from tertulia.errors import require
from tertulia.messages import Json
from tertulia.models.providers import OnChunk, shapes
from tertulia.models.providers.dialects import dialect_of
from tertulia.models.providers.vendor import Link, VendorProvider, on_sdk_loop, read_stream

_SDKS = {"gemini": "google.genai", "mistral": "mistralai", "cerebras": "cerebras.cloud.sdk"}


class Adapter(VendorProvider):
    def __init__(self, settings: Json) -> None:
        self.dialect = dialect = dialect_of(settings)
        super().__init__(
            dialect.name, Link.of(settings, dialect.key_variables, dialect.url_variable, dialect.url_suffix)
        )
        if dialect.key_variables:
            self.link.require_key(dialect.key_variables[0])

    def _new_client(self) -> Any:
        dialect = self.dialect
        require(_SDKS.get(dialect.extra, dialect.extra), dialect.extra)
        create = require("any_llm", dialect.extra).AnyLLM.create
        any_llm = create(dialect.name, unified_exceptions=True, **dialect.client(self.link))
        dialect.watch(any_llm.client)
        return any_llm

    async def _complete(self, client: Any, request: Json) -> Json:
        arguments = self._arguments({**request, "stream": None})
        response = _as_json(await on_sdk_loop(lambda: client.acompletion(**arguments)))
        # Gemini's way to say nothing is to give no choice.
        response["choices"] = response["choices"] or [{"index": 0, "message": {"role": "assistant", "content": ""}}]
        return response

    async def _stream(self, client: Any, request: Json, on_chunk: OnChunk) -> None:
        if "response_format" in request and not self.dialect.streams_schemas:
            return on_chunk(await self._complete(client, request))
        arguments = self._arguments(request)
        return await read_stream(lambda: client.acompletion(**arguments), lambda chunk: on_chunk(_as_json(chunk)))

    def _arguments(self, request: Json) -> Json:
        dialect, settings = self.dialect, self.link.settings
        request = shapes.prepared_to_alternate(request, settings, dialect.call_ids, dialect.signs_as)
        request = {dialect.renamed.get(key, key): value for key, value in request.items() if key not in dialect.ignored}
        if not request.get("stream"):
            request.pop("stream_options", None)
        dialect.adjust(request)
        if extra := settings.get("extra_body"):
            request |= {"extra_body": extra} if dialect.has_extra_body else extra
        return request


connect = Adapter


def _as_json(answer: Any) -> Json:
    """A response or a chunk."""
    data: Json = answer.model_dump(mode="json", exclude_none=True, warnings=False)
    for choice in data["choices"]:
        for call in (choice.get("message") or choice.get("delta") or {}).get("tool_calls", ()):
            if len(call.get("id", "")) > 40:  # OpenAI's limit, which matters in a mixed group
                call["id"] = f"call_{hashlib.sha256(call['id'].encode()).hexdigest()[:24]}"
    return data

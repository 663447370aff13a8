"""Providers only translate. Fallback, repair, caching and cost are written once, above them."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol, cast

from tertulia.messages import Json

OnChunk = Callable[[Json], None]

API_TYPES = {"openai": "openai_api", "azure": "openai_api", "ollama": "openai_api", "local": "embedded"}
"""The module for each prefix of `api_type`. Any other value means OpenAI."""


class Provider(Protocol):
    """Each provider's module has `connect(settings)`, which makes one of these from a config entry."""

    endpoint: str
    """Tells servers apart, in messages and cache keys. It holds no secret."""

    async def complete(self, request: Json) -> Json:
        """Take a chat-completions request and give a `chat.completion`. Await only through the bridge."""

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        """The same, as `chat.completion.chunk`s."""


def connect(settings: Json) -> Provider:
    if own := settings.get("served_by"):  # a provider object, such as a scripted model
        return cast(Provider, own)
    api_type = str(settings.get("api_type") or "").lower()
    module = next((module for prefix, module in API_TYPES.items() if api_type.startswith(prefix)), "openai_api")
    provider: Provider = import_module(f"{__name__}.{module}").connect(settings)
    return provider

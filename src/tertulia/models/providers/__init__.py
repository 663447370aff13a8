"""Providers only translate. Fallback, repair, caching and cost are written once, above them."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Protocol, cast

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.settings import API_TYPES, api_type_of, company_of

OnChunk = Callable[[Json], None]

_MODULES = {
    "openai": "openai_api",
    "azure": "openai_api",
    "ollama": "ollama",
    "together": "together",
    "local": "embedded",
}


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
    company = company_of(settings)
    module = "responses" if api_type_of(settings).endswith("responses") else _MODULES.get(company, "adapter")
    if company not in API_TYPES:
        if not settings.get("base_url"):  # OpenAI would be sent this provider's key
            raise ConfigError(
                f"api_type {settings['api_type']!r} is not one of {', '.join(API_TYPES)}. "
                'For another OpenAI-compatible service, give its "base_url".'
            )
        module, settings = "openai_api", with_own_key(settings, f"{company.upper()}_API_KEY")
    provider: Provider = import_module(f"{__name__}.{module}").connect(settings)
    return provider


def with_own_key(settings: Json, variable: str) -> Json:
    """Settings for another company's OpenAI-compatible server, which must never get OPENAI_API_KEY."""
    key = str(settings.get("api_key") or "").strip() or os.environ.get(variable, "").strip()
    return {**settings, "api_type": "openai", "api_key": key or "none"}

"""Providers only translate. Retries, fallback, repair, caching and cost are written once, above them."""

import os
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.settings import API_TYPES, api_type_of, company_of

OnChunk = Callable[[Json], None]

SILENCE_SECONDS = 600
"""How long a server may send nothing, where an entry has no `timeout`."""


class Provider(Protocol):
    """Each provider's module has `connect(settings)`, which makes one of these from a config entry.

    It may also have an attribute `traits`. Sync work must keep to `deadline.left()` by itself.
    """

    endpoint: str
    """Tells servers apart, in messages and cache keys. It holds no secret."""

    async def complete(self, request: Json) -> Json:
        """Take a chat-completions request and give a `chat.completion`. Await only through the bridge."""

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        """The same, as `chat.completion.chunk`s. A whole stream has a finish reason, or ends with `streaming.DONE`."""


class Traits(NamedTuple):
    """How the layers above treat a provider."""

    retries: int = 0
    timeout: float | None = None  # seconds for one whole attempt
    is_server: bool = True  # a script or a custom client is given the messages as they are
    streams: bool = True
    is_openai: bool = False  # or Azure: it reads `name`, and has the Responses API
    api: str = ""  # tells apart two APIs at one endpoint
    caches_prompts: Callable[[str], bool] = lambda model: False  # whether it takes `cache_control` for this model
    load: Callable[[], Awaitable[object]] | None = None  # slow work before a first call, such as importing an SDK
    as_raised: Callable[[Exception], Exception] = lambda error: error  # the exception that programs catch

    @classmethod
    def of_server(cls, settings: Json) -> "Traits":
        retries = settings.get("max_retries")
        return cls(2 if retries is None else retries, _whole_timeout(settings))


def _whole_timeout(settings: Json) -> float | None:
    timeout = settings.get("timeout")
    return timeout if isinstance(timeout, int | float) and timeout > 0 else None


def silence_limit(settings: Json) -> float:
    """How long to wait for the next bytes. `timeout` may be an `httpx.Timeout`, which limits only that."""
    return float(_whole_timeout(settings) or getattr(settings.get("timeout"), "read", None) or SILENCE_SECONDS)


def traits_of(provider: Provider, settings: Json) -> Traits:
    if "model_client_cls" in settings:  # it streams by itself, inside `create`
        return Traits(is_server=False, streams=False)
    if settings.get("served_by"):
        return Traits(is_server=False)
    return getattr(provider, "traits", None) or Traits(timeout=_whole_timeout(settings))


def connect(settings: Json) -> Provider:
    if own := settings.get("served_by"):  # a provider object, such as a scripted model
        return cast(Provider, own)
    company = company_of(settings)
    if company not in API_TYPES:
        if not settings.get("base_url"):  # OpenAI would be sent this provider's key
            raise ConfigError(
                f"api_type {settings['api_type']!r} is not one of {', '.join(API_TYPES)}. "
                'For another OpenAI-compatible service, give its "base_url".'
            )
        settings = with_own_key(settings, f"{company.upper()}_API_KEY")
    provider: Provider = import_module(f"{__name__}.{_module_for(settings)}").connect(settings)
    return provider


def _module_for(settings: Json) -> str:
    company = company_of(settings)
    if company == "anthropic":
        has_aws_keys = settings.get("aws_access_key") or settings.get("aws_profile_name")
        return "bedrock" if has_aws_keys and not settings.get("api_key") else "claude"
    if company == "azure" or api_type_of(settings).endswith("responses"):
        return "openai_api"
    # An entry for "openai" may well be Ollama's, which that module finds out.
    modules = {
        "openai": "ollama",
        "ollama": "ollama",
        "together": "together",
        "bedrock": "bedrock",
        "local": "embedded",
    }
    return modules.get(company, "adapter")


def with_own_key(settings: Json, variable: str) -> Json:
    """Settings for another company's OpenAI-compatible server, which must never get OPENAI_API_KEY."""
    key = str(settings.get("api_key") or "").strip() or os.environ.get(variable, "").strip()
    return {**settings, "api_type": "openai", "api_key": key or "none"}

"""OpenAI, Azure and every compatible server."""

import inspect
import json
import os
from base64 import b64encode
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from pydantic_core import PydanticSerializationError, to_json

from tertulia.errors import ConfigError, ModelError, require
from tertulia.messages import Json
from tertulia.models.providers import OnChunk
from tertulia.models.providers.direct import Direct
from tertulia.models.settings import CONNECTION_KEYS, api_type_of
from tertulia.secrets import public_url

if TYPE_CHECKING:
    from tertulia.models.providers.openai_clients import Clients

_COMMON_KEYS = frozenset({
    "model", "messages", "tools", "tool_choice", "functions", "temperature", "top_p", "max_tokens", "seed", "stop", "n",
    "stream", "stream_options", "response_format", "max_completion_tokens", "parallel_tool_calls", "function_call",
    "reasoning_effort", "frequency_penalty", "presence_penalty",
})  # fmt: skip


class OpenAICompatible:
    def __init__(self, settings: Json) -> None:
        options = {key: value for key, value in settings.items() if key in CONNECTION_KEYS and value is not None}
        options |= {key: value.strip() for key, value in options.items() if isinstance(value, str)}
        api_type = api_type_of(settings)
        azure = api_type.startswith("azure") and not str(options.get("base_url")).rstrip("/").endswith("/openai/v1")
        if api_type.startswith("azure") and not azure:  # its v1 API is OpenAI's, but the key is still Azure's
            given = options.get("api_key") or options.get("azure_ad_token")
            options["api_key"] = given or os.environ.get("AZURE_OPENAI_API_KEY") or "none"
        options = _for_azure(options, settings["model"]) if azure else _for_openai(options)
        self.endpoint = public_url(str(options.get("azure_endpoint") or options["base_url"]))
        if not self.endpoint.startswith(("http://", "https://")):
            raise ConfigError("base_url must be a URL that begins with http:// or https://.")
        if isinstance(key := options.get("api_key"), str) and not (key.isascii() and key.isprintable()):
            raise ConfigError("The API key holds a line break or a character that no key has. Copy it again.")
        self._azure, self._connection = azure, options
        self.extra_body = settings.get("extra_body") or {}
        extras = {to: settings[key] for key, to in _OPTIONS.items() if settings.get(key)}
        self._options = {"security": {"bearer_auth": True}, **extras}
        self._direct = None if azure or extras else Direct.if_plain(options)

    @cached_property
    def clients(self) -> "Clients":
        from tertulia.models.providers.openai_clients import Clients

        return Clients(self._azure, self._connection)

    async def complete(self, request: Json) -> Json:
        return await self.post(_path(request), self._checked(request))

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        await self.post_for_events(_path(request), self._checked(request), on_chunk)

    async def post(self, path: str, body: Json) -> Json:
        content = _encoded(body)
        attempt = await self._direct.post(path, content) if self._direct else None
        if attempt and 300 <= attempt.status < 400:  # redirects are the SDK's to follow
            attempt = self._direct = None
        if attempt and attempt.status == 200:
            raw = attempt.content
        else:
            raw = await self.clients.post(path, content, self._options, attempt)
        try:
            answer: Json = json.loads(raw)
        except ValueError:
            raise ModelError("The answer is not JSON. Check base_url, which usually ends in /v1.") from None
        return answer

    async def post_for_events(self, path: str, body: Json, on_event: OnChunk) -> None:
        await self.clients.post_for_events(path, _encoded(body), self._options, on_event)

    def _checked(self, request: Json) -> Json:
        rare = request.keys() - _COMMON_KEYS  # only these are worth importing the SDK for
        if rare and (unknown := sorted(rare - sdk_keys("Completions", "chat.Completions"))):
            raise TypeError(
                f"llm_config has keys that the OpenAI API lacks: {', '.join(unknown)}. "
                'Check the spelling, or put settings of your own server under "extra_body".'
            )
        return request | self.extra_body if self.extra_body else request


connect = OpenAICompatible
_OPTIONS = {"extra_headers": "headers", "extra_query": "params"}


def _path(request: Json) -> str:
    return "/completions" if "prompt" in request else "/chat/completions"


def _encoded(body: Json) -> bytes:
    try:
        return to_json(body)
    except PydanticSerializationError:  # a lone surrogate, as in some file names, can only be sent escaped
        return json.dumps(body).encode()


@cache
def sdk_keys(*apis: str) -> set[str]:
    """The parameters of these classes of `openai.resources`."""
    methods = (resolve_name(f"openai.resources.{api}.create") for api in apis)
    return {key for method in methods for key in inspect.signature(method).parameters}


def _for_openai(options: Json) -> Json:
    options = {key: value for key, value in options.items() if not key.startswith(("azure_", "api_version"))}
    url = options.get("base_url") or os.environ.get("OPENAI_BASE_URL")
    key = options.get("api_key") or os.environ.get("OPENAI_API_KEY", "").strip()
    if not key and not url:
        raise ConfigError('There is no API key. Set OPENAI_API_KEY, or give the entry an "api_key".')
    if url and (parts := urlsplit(str(url))).username:  # aiohttp refuses a password in the URL beside a key
        login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        options["default_headers"] = {"Authorization": f"Basic {login}", **options.get("default_headers", {})}
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return {**options, "base_url": url or "https://api.openai.com/v1", "api_key": key or "none"}


def _for_azure(options: Json, model: str) -> Json:
    url = options.pop("base_url", None) or options.get("azure_endpoint") or os.environ.get("AZURE_OPENAI_ENDPOINT")
    version = options.get("api_version") or os.environ.get("OPENAI_API_VERSION")
    if not url or not version:
        raise ConfigError('An Azure entry needs "base_url" (the endpoint of the resource) and "api_version".')
    if options.get("azure_ad_token_provider") == "DEFAULT":
        identity = require("azure.identity", "azure")
        options["azure_ad_token_provider"] = identity.get_bearer_token_provider(
            identity.DefaultAzureCredential(), "https://cognitiveservices.azure.com/.default"
        )
    deployment = model.replace("gpt-3.5", "gpt-35", 1) if model.startswith("gpt-3.5") else model
    return {"azure_deployment": deployment, **options, "azure_endpoint": url, "api_version": version}

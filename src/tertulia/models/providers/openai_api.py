"""OpenAI, Azure and every compatible server."""

import os
from functools import cached_property, partial
from typing import Any

from tertulia import _bridge
from tertulia.messages import Json
from tertulia.models.failures import ProviderError
from tertulia.models.providers import OnChunk, Traits, http, responses
from tertulia.models.providers.connection import NO_KEY, Connection
from tertulia.models.providers.interception import Style, are_sockets_patched, intercepted_style, is_mocked
from tertulia.models.quirks import VIA_RESPONSES
from tertulia.models.settings import api_type_of, origin_of_url

_COMMON_KEYS = frozenset({
    "model", "messages", "tools", "tool_choice", "functions", "temperature", "top_p", "max_tokens", "seed", "stop", "n",
    "stream", "stream_options", "response_format", "max_completion_tokens", "parallel_tool_calls", "function_call",
    "reasoning_effort", "frequency_penalty", "presence_penalty", "cache_control", "input", "store", "include", "text",
    "reasoning", "max_output_tokens",
})  # fmt: skip
_READ_BY_THE_SDK = ("OPENAI_CUSTOM_HEADERS", "OPENAI_LOG")
_NO_KEY_SENT = (
    'No key was sent: give this entry its "api_key". '
    "A key that OpenAI issued goes to another host only if the entry itself, or OPENAI_BASE_URL, pairs the two."
)


class OpenAICompatible:
    """A plain `openai` entry gets its subclass `ollama.MaybeOllama`, since Ollama is often reached by URL alone."""

    def __init__(self, settings: Json) -> None:
        self.connection = connection = Connection(settings)
        self.endpoint = connection.endpoint
        self._extra_body = settings.get("extra_body") or {}
        self._is_responses = api_type_of(settings).endswith("responses")
        is_openrouter = origin_of_url(self.endpoint) == "https://openrouter.ai"
        self.traits = Traits.of_server(settings)._replace(
            is_openai=connection.is_openai,
            api="/responses" * self._is_responses,
            caches_prompts=lambda model: is_openrouter and "claude" in model,
            as_raised=partial(_as_sdk_error, self.endpoint),
        )

    async def complete(self, request: Json) -> Json:
        request = self._routed(request)
        if self._is_responses or VIA_RESPONSES in request:
            return responses.completion(await self._send("/responses", responses.body_for(request), None))
        return await self._send(_path(request), request, None)

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        request = self._routed(request)
        if self._is_responses or VIA_RESPONSES in request:
            await self._send("/responses", responses.body_for(request), responses.ResponsesEvents(on_chunk).add)
        else:
            await self._send(_path(request), request, on_chunk)

    def _routed(self, request: Json) -> Json:
        """A test that has replaced the SDK's chat call expects to get every request, and to send none."""
        if VIA_RESPONSES in request and is_mocked("/chat/completions") and not is_mocked("/responses"):
            return {key: value for key, value in request.items() if key != VIA_RESPONSES}
        return request

    async def _send(self, path: str, body: Json, on_event: OnChunk | None) -> Json:
        body = self._finished(path, body)
        try:
            if style := self.sdk_style(path):
                from tertulia.models.providers import openai_sdk

                answer: Json = await openai_sdk.send(self.connection, style, path, body, on_event)
            elif on_event:
                await http.stream(await self.connection.request(path), body, on_event)
                answer = {}
            else:
                answer = await http.fetch(await self.connection.request(path), body)
        except ProviderError as error:
            if error.status_code in (401, 403) and self.connection.options.get("api_key") == NO_KEY:
                error.advice = _NO_KEY_SENT
            raise
        return answer

    def sdk_style(self, path: str) -> Style | None:
        """Which of the SDK's clients carries a request. Usually none does."""
        if (own := self.connection.options.get("http_client")) is not None:
            return "async" if hasattr(own, "aclose") else "sync"
        if style := intercepted_style(path):
            return style
        if self._only_the_sdk_can or are_sockets_patched():
            return "async" if _bridge.is_async() else "sync"
        return None

    @cached_property
    def _only_the_sdk_can(self) -> bool:
        has_socks_proxy = (http.proxy_for(self.endpoint) or "").startswith("socks")
        has_key_function = callable(self.connection.options.get("api_key"))
        return has_socks_proxy or has_key_function or any(map(os.environ.get, _READ_BY_THE_SDK))

    def _finished(self, path: str, body: Json) -> Json:
        """The body with `extra_body`, once its own keys are known to be the API's."""
        if rare := body.keys() - _COMMON_KEYS:  # only these are worth importing the SDK for
            from difflib import get_close_matches

            from tertulia.models.providers.openai_sdk import parameters_of

            known = parameters_of(path)
            if unknown := sorted(rare - known):
                likely = "".join(f" ({match}?)" for match in get_close_matches(unknown[0], known, 1))
                raise TypeError(
                    f"llm_config has keys that the OpenAI API lacks: {', '.join(unknown)}. "
                    f'Check the spelling{likely}, or put settings of your own server under "extra_body".'
                )
        return body | self._extra_body if self._extra_body else body

    @cached_property
    def sdk_client(self) -> Any:
        """A sync SDK client with this entry's settings, for a program's own use."""
        from tertulia.models.providers.openai_sdk import new_client

        return new_client(self.connection, "sync")


connect = OpenAICompatible


def _path(request: Json) -> str:
    return "/completions" if "prompt" in request else "/chat/completions"


def _as_sdk_error(endpoint: str, error: Exception) -> Exception:
    if not isinstance(error, ProviderError):
        return error
    from tertulia.models.providers.openai_sdk import as_sdk_error

    return as_sdk_error(error, endpoint)

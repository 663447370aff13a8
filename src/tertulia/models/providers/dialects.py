"""What is particular to each provider behind any-llm: how its client is made, and what its requests need."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tertulia.errors import require
from tertulia.messages import Json
from tertulia.models.failures import BrokenAnswer
from tertulia.models.providers.vendor import Link
from tertulia.models.settings import company_of


def _http(link: Link) -> Any:
    import httpx

    return httpx.AsyncClient(timeout=link.timeout, headers=link.headers, limits=httpx.Limits(max_connections=1_000))


# Each gives the arguments of `AnyLLM.create`.


def _by_base_url(link: Link) -> Json:
    """any-llm drops `api_base` for some providers, which would send the key to the public service instead."""
    return {"api_key": link.key, "base_url": link.url, **link.client_options()}


def _cerebras(link: Link) -> Json:
    return {**_by_base_url(link), "warm_tcp_connection": False}


def _cohere(link: Link) -> Json:
    own = {"client_name": link.settings.get("client_name"), "httpx_client": _http(link)}
    return {"api_key": link.key, "base_url": link.url, "timeout": link.timeout, "max_retries": 0, **own}


def _mistral(link: Link) -> Json:
    timeout = int(link.timeout * 1000)
    return {"api_key": link.key, "api_base": link.url, "timeout_ms": timeout, "async_client": _http(link)}


def _google_http(link: Link) -> Json:
    options = {"base_url": link.url, "timeout": int(link.timeout * 1000), "httpx_async_client": _http(link)}
    if link.url and link.url.endswith("/v1beta"):
        options.update(base_url=link.url.removesuffix("/v1beta"), api_version="v1beta")
    return {"http_options": options, "max_retries": 0}


def _gemini(link: Link) -> Json:
    return {"api_key": link.key, "vertexai": False, **_google_http(link)}


def _vertex(link: Link) -> Json:
    credentials = link.settings.get("credentials")
    if path := link.settings.get("google_application_credentials"):
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        credentials = require("google.auth", "gemini").load_credentials_from_file(path, scopes)[0]
    place = {"project": link.settings.get("project_id"), "location": link.settings.get("location") or "global"}
    return {"credentials": credentials, **place, **_google_http(link)}


# Each changes a request, which is the adapter's own copy.


def _for_gemini(request: Json) -> None:
    # Given OpenAI's form, any-llm flattens nested and optional parameters into strings.
    tools = request.get("tools", ())
    declared = [
        {"name": f["name"], "description": f.get("description"), "parameters_json_schema": f.get("parameters")}
        for f in (tool["function"] for tool in tools if "function" in tool)
    ]
    if declared:
        request["tools"] = [{"function_declarations": declared}, *(tool for tool in tools if "function" not in tool)]


def _for_cohere(request: Json) -> None:
    choice = request.pop("tool_choice", "auto")
    if choice != "auto":
        request["tool_choice"] = choice.upper() if isinstance(choice, str) else choice


# any-llm reports an ending that it has no word for as "stop". Each of these watches the SDK's client beneath it.


def _watch_gemini(client: Any) -> None:
    models = client.aio.models
    generate, generate_stream = models.generate_content, models.generate_content_stream

    def check(response: Any) -> Any:
        for candidate in response.candidates or ():
            parts = (candidate.content and candidate.content.parts) or ()
            if candidate.finish_reason == "UNEXPECTED_TOOL_CALL" and any(part.function_call for part in parts):
                candidate.finish_reason = type(candidate.finish_reason).STOP  # Vertex AI says that of sound calls too
            _check_ending(getattr(candidate.finish_reason, "value", None))
        return response

    async def checked(**arguments: Any) -> Any:
        return check(await generate(**arguments))

    async def checked_stream(**arguments: Any) -> AsyncIterator[Any]:
        return (check(chunk) async for chunk in await generate_stream(**arguments))

    models.generate_content, models.generate_content_stream = checked, checked_stream


def _watch_cohere(client: Any) -> None:
    chat, chat_stream = client.chat, client.chat_stream

    async def checked(**arguments: Any) -> Any:
        response = await chat(**arguments)
        _check_ending(response.finish_reason)
        return response

    async def checked_stream(**arguments: Any) -> AsyncIterator[Any]:
        ending = None
        async for event in chat_stream(**arguments):
            if event.type == "message-end":
                _check_ending(ending := event.delta.finish_reason)
            yield event
        if ending is None:  # any-llm takes the end of a call for the end of the reply
            raise BrokenAnswer("The stream broke off before the reply was finished.")

    client.chat, client.chat_stream = checked, checked_stream


def _check_ending(word: str | None) -> None:
    if word and re.search(r"ERROR|TIMEOUT|OTHER|MALFORMED|UNEXPECTED|TOO_MANY|MISSING|LANGUAGE", word):
        raise BrokenAnswer(f'The model stopped with the finish reason "{word}".')


@dataclass(frozen=True)
class Dialect:
    name: str  # in any-llm
    extra: str
    client: Callable[[Link], Json]
    key_variables: tuple[str, ...] = ()
    url_variable: str = ""
    url_suffix: str = "/v1"  # the SDK adds it, and people do too
    adjust: Callable[[Json], None] = lambda request: None
    watch: Callable[[Any], None] = lambda client: None
    renamed: Mapping[str, str] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()  # settings that a config list shares and that this API lacks
    call_ids: str = r"[A-Za-z0-9_-]{1,40}"
    signs_as: str = ""  # its key in the `extra_content` of a call
    has_extra_body: bool = False
    streams_schemas: bool = True


_GOOGLE: Json = {
    "adjust": _for_gemini,
    "watch": _watch_gemini,
    "ignored": ("parallel_tool_calls",),
    "signs_as": "google",
}

_ALL = (
    Dialect(
        "gemini", "gemini", _gemini, ("GEMINI_API_KEY", "GOOGLE_GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL", **_GOOGLE,
    ),
    Dialect("vertexai", "gemini", _vertex, **_GOOGLE),
    Dialect(
        "mistral", "mistral", _mistral, ("MISTRAL_API_KEY",), "MISTRAL_API_BASE", renamed={"seed": "random_seed"},
        call_ids=r"[A-Za-z0-9]{9}",
    ),
    Dialect(
        "groq", "groq", _by_base_url, ("GROQ_API_KEY",), "GROQ_BASE_URL", url_suffix="/openai/v1", has_extra_body=True,
        streams_schemas=False,
    ),
    Dialect(
        "cohere", "cohere", _cohere, ("COHERE_API_KEY", "CO_API_KEY"), "CO_API_URL", url_suffix="/v2",
        adjust=_for_cohere, renamed={"top_p": "p", "top_k": "k", "stop": "stop_sequences"},
        ignored=("parallel_tool_calls", "user"), watch=_watch_cohere,
    ),
    Dialect("cerebras", "cerebras", _cerebras, ("CEREBRAS_API_KEY",), "CEREBRAS_BASE_URL", has_extra_body=True),
)  # fmt: skip
_BY_NAME = {dialect.name: dialect for dialect in _ALL}


def dialect_of(settings: Json) -> Dialect:
    """With no key of its own, a Gemini entry that has Google Cloud's settings is served by Vertex AI."""
    name = company_of(settings)
    has_cloud = any(map(settings.get, ("project_id", "credentials", "google_application_credentials")))
    return _BY_NAME["vertexai" if name == "gemini" and has_cloud and not settings.get("api_key") else name]

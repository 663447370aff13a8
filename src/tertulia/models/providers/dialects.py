"""What is particular to each provider behind any-llm: how its client is made, and what its requests need."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tertulia.errors import ConfigError, require
from tertulia.messages import Json
from tertulia.models.settings import company_of

_CONNECTIONS = 1_000


@dataclass(frozen=True, repr=False)  # it holds the key
class Link:
    """An entry's connection settings."""

    settings: Json
    key: str | None
    url: str | None
    timeout: float
    headers: dict[str, str]

    def http(self) -> Any:
        import httpx

        limits = httpx.Limits(max_connections=_CONNECTIONS)
        return httpx.AsyncClient(timeout=self.timeout, headers=self.headers, limits=limits)


# Each gives the arguments of `AnyLLM.create`. The SDKs differ in whether they retry, so the adapter does it for all.


def _usual(link: Link) -> Json:
    return {"api_key": link.key, "api_base": link.url, **_patient(link)}


def _patient(link: Link) -> Json:
    return {"timeout": link.timeout, "max_retries": 0, "default_headers": link.headers}


def _by_base_url(link: Link) -> Json:
    """any-llm drops `api_base` for some providers, which would send the key to the public service instead."""
    return {"api_key": link.key, "base_url": link.url, **_patient(link)}


def _cerebras(link: Link) -> Json:
    return {**_by_base_url(link), "warm_tcp_connection": False}


def _cohere(link: Link) -> Json:
    own = {"client_name": link.settings.get("client_name"), "httpx_client": link.http()}
    return {"api_key": link.key, "base_url": link.url, "timeout": link.timeout, "max_retries": 0, **own}


def _mistral(link: Link) -> Json:
    timeout = int(link.timeout * 1000)
    return {"api_key": link.key, "api_base": link.url, "timeout_ms": timeout, "async_client": link.http()}


def _ollama(link: Link) -> Json:
    key = {"authorization": f"Bearer {link.key}"} if link.key else {}
    return {"api_base": link.url, "timeout": link.timeout, "headers": key | link.headers}


def _google_http(link: Link) -> Json:
    options = {"base_url": link.url, "timeout": int(link.timeout * 1000), "httpx_async_client": link.http()}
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


def _claude_on_vertex(link: Link) -> Json:
    names = {"gcp_project_id": "project_id", "gcp_region": "region", "gcp_auth_token": "access_token"}
    return {"base_url": link.url, **{new: link.settings.get(old) for old, new in names.items()}, **_patient(link)}


def _bedrock(link: Link) -> Json:
    def setting(name: str) -> str | None:
        return link.settings.get(name) or os.environ.get(name.upper())

    config = require("botocore.config", "bedrock").Config(
        connect_timeout=link.timeout,
        read_timeout=link.timeout,
        retries={"total_max_attempts": 1},
        max_pool_connections=_CONNECTIONS,
    )
    options = {"api_base": link.url, "config": config, "region_name": setting("aws_region")}
    if profile := link.settings.get("aws_profile_name"):
        return {**options, "profile_name": profile}
    if setting("aws_access_key"):
        pair = {"aws_access_key_id": setting("aws_access_key"), "aws_secret_access_key": setting("aws_secret_key")}
        # A session's token belongs to the keys that came with it.
        token = link.settings.get if link.settings.get("aws_access_key") else setting
        return {**options, **pair, "aws_session_token": token("aws_session_token")}
    return {**options, "api_key": link.key}  # with no key either, AWS's usual chain of credentials applies


# Each changes a request, which is the adapter's own copy.


def _json_by_instruction(request: Json) -> None:
    """For APIs that constrain to a schema but have no plain JSON mode."""
    kind = request.get("response_format", {}).get("type")
    if kind in ("text", "json_object"):
        del request["response_format"]
    if kind == "json_object":
        messages = request["messages"]
        system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
        messages.insert(0, {"role": "system", "content": f"{system}\n\nReply with one JSON object only.".strip()})


def _for_claude(request: Json) -> None:
    _json_by_instruction(request)
    request.setdefault("max_tokens", 8192)  # the API has no default
    for message in request["messages"]:
        for call in message.get("tool_calls", ()):
            if signed := call.pop("extra_content", None):
                message.update(reasoning=signed["anthropic"].get("thinking", ""), extra_content=signed)


def _for_gemini(request: Json) -> None:
    # Given OpenAI's form, any-llm flattens nested and optional parameters into strings.
    tools = request.get("tools", ())
    declared = [
        {"name": f["name"], "description": f.get("description"), "parameters_json_schema": f.get("parameters")}
        for f in (tool["function"] for tool in tools if "function" in tool)
    ]
    if declared:
        request["tools"] = [{"function_declarations": declared}, *(tool for tool in tools if "function" not in tool)]


def _for_bedrock(request: Json) -> None:
    _json_by_instruction(request)
    if wanted := request.pop("response_format", None):
        # any-llm would force a tool call instead, which rules out streaming and the agent's own tools.
        schema = {
            "name": wanted["json_schema"].get("name", "reply"),
            "schema": json.dumps(wanted["json_schema"]["schema"]),
        }
        request["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}
    if own := {key: request.pop(key) for key in ("top_k", "k") if key in request}:
        request["additionalModelRequestFields"] = own | request.get("additionalModelRequestFields", {})
    for message in request["messages"]:
        if message["role"] == "tool":
            message["content"] = _as_bedrock_result(message["content"])


def _as_bedrock_result(text: str) -> str:
    """A result that parses as JSON is sent as such, and Bedrock takes only objects."""
    try:
        value = json.loads(text, parse_constant=str)
    except ValueError:
        return text
    return json.dumps(value if isinstance(value, dict) else {"result": value})


def _for_cohere(request: Json) -> None:
    choice = request.pop("tool_choice", "auto")
    if choice != "auto":
        request["tool_choice"] = choice.upper() if isinstance(choice, str) else choice


@dataclass(frozen=True)
class Dialect:
    name: str  # in any-llm
    extra: str
    client: Callable[[Link], Json]
    key_variables: tuple[str, ...] = ()
    url_variable: str = ""
    url_suffix: str = "/v1"  # the SDK adds it, and people do too
    adjust: Callable[[Json], None] = lambda request: None
    renamed: Mapping[str, str] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()  # settings that a config list shares and that this API lacks
    call_ids: str = r"[A-Za-z0-9_-]{1,40}"
    signs_as: str = ""  # its key in the `extra_content` of a call
    needs_key: bool = True
    has_extra_body: bool = False
    fetches_images: bool = True
    streams_schemas: bool = True
    blocks: bool = False


_OPENAI_ONLY = ("seed", "frequency_penalty", "presence_penalty", "user")
_CLAUDE: Json = {"adjust": _for_claude, "ignored": _OPENAI_ONLY, "has_extra_body": True, "signs_as": "anthropic"}
_GOOGLE: Json = {
    "adjust": _for_gemini,
    "ignored": ("parallel_tool_calls",),
    "signs_as": "google",
}

_ALL = (
    Dialect("anthropic", "anthropic", _usual, ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", **_CLAUDE),
    Dialect("vertexaianthropic", "gemini", _claude_on_vertex, needs_key=False, **_CLAUDE, url_suffix=""),
    Dialect(
        "gemini", "gemini", _gemini, ("GEMINI_API_KEY", "GOOGLE_GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL", **_GOOGLE,
    ),
    Dialect("vertexai", "gemini", _vertex, needs_key=False, **_GOOGLE),
    Dialect(
        "bedrock", "bedrock", _bedrock, ("AWS_BEARER_TOKEN_BEDROCK",), "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        adjust=_for_bedrock, renamed={"topP": "top_p", "maxTokens": "max_tokens"}, ignored=_OPENAI_ONLY,
        needs_key=False, fetches_images=False, blocks=True,
    ),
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
        ignored=("parallel_tool_calls", "user"),
    ),
    Dialect("cerebras", "cerebras", _cerebras, ("CEREBRAS_API_KEY",), "CEREBRAS_BASE_URL", has_extra_body=True),
    Dialect(
        "ollama", "ollama", _ollama, ("OLLAMA_API_KEY",), ignored=("tool_choice", "parallel_tool_calls", "user"),
        needs_key=False, fetches_images=False,
    ),
)  # fmt: skip
_BY_NAME = {dialect.name: dialect for dialect in _ALL}


def dialect_of(settings: Json) -> Dialect:
    """With no key of its own, an entry that has a cloud's settings is served by that cloud."""
    name = company_of(settings)
    if not settings.get("api_key"):
        if name == "anthropic" and (settings.get("aws_access_key") or settings.get("aws_profile_name")):
            name = "bedrock"
        elif name == "anthropic" and settings.get("gcp_project_id"):
            name = "vertexaianthropic"
        elif name == "gemini" and any(
            map(settings.get, ("project_id", "credentials", "google_application_credentials"))
        ):
            name = "vertexai"
    return _BY_NAME[name]


def link_of(settings: Json, dialect: Dialect) -> Link:
    if settings.get("http_client") is not None:
        raise ConfigError("http_client is for OpenAI-compatible entries. For a proxy, set HTTPS_PROXY.")
    keys = (settings.get("api_key"), *map(os.environ.get, dialect.key_variables))
    key = next(filter(None, (str(key or "").strip() for key in keys)), None)
    if dialect.needs_key and not key:
        raise ConfigError(f'There is no API key. Set {dialect.key_variables[0]}, or give the entry an "api_key".')
    url = str(settings.get("base_url") or os.environ.get(dialect.url_variable, "")).strip().rstrip("/")
    if url and not url.startswith(("http://", "https://")):
        raise ConfigError("base_url must be a URL that begins with http:// or https://.")
    timeout = getattr(settings.get("timeout"), "read", settings.get("timeout")) or 600
    headers = {**(settings.get("default_headers") or {}), **(settings.get("extra_headers") or {})}
    return Link(settings, key, url.removesuffix(dialect.url_suffix) or None, float(timeout), headers)

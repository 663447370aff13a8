"""Where an OpenAI-compatible entry's requests go, and with which credentials."""

import os
from base64 import b64encode
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tertulia import _bridge
from tertulia.errors import ConfigError, require
from tertulia.messages import Json
from tertulia.models.providers import http, silence_limit
from tertulia.models.settings import CONNECTION_KEYS, api_type_of, is_openai, may_go_to
from tertulia.secrets import Secret, public_url

NO_KEY = "none"
_RESPONSES_ON_AZURE = "2025-04-01-preview"


class Connection:
    """An entry's connection settings, with the environment filling their gaps."""

    def __init__(self, settings: Json) -> None:
        options = {key: value for key, value in settings.items() if key in CONNECTION_KEYS and value is not None}
        options |= {key: value.strip() for key, value in options.items() if isinstance(value, str)}
        says_azure = api_type_of(settings).startswith("azure")
        self.is_azure = says_azure and not str(options.get("base_url")).rstrip("/").endswith("/openai/v1")
        if says_azure and not self.is_azure:  # its v1 API is OpenAI's, but the key is still Azure's
            given = options.get("api_key") or options.get("azure_ad_token")
            options["api_key"] = given or os.environ.get("AZURE_OPENAI_API_KEY") or NO_KEY
        options = _for_azure(options, settings["model"]) if self.is_azure else _for_openai(options)
        for extra, usual in (("extra_headers", "default_headers"), ("extra_query", "default_query")):
            if settings.get(extra):
                options[usual] = {**options.get(usual, {}), **settings[extra]}
        self.options = options
        """The arguments of the SDK's client."""
        self._url = str(options.get("azure_endpoint") or options["base_url"])
        self.endpoint = public_url(self._url)
        if not self.endpoint.startswith(("http://", "https://")):
            raise ConfigError("base_url must be a URL that begins with http:// or https://.")
        self.is_openai = says_azure or is_openai(self._url)
        self._headers = self._fixed_headers()
        self._silence = silence_limit(settings)
        self._requests: dict[str, http.Request] = {}

    def _fixed_headers(self) -> dict[str, str]:
        options = self.options
        key, token = options.get("api_key"), options.get("azure_ad_token")
        if not self.is_azure:
            credentials = {"Authorization": f"Bearer {key}"}
        elif "azure_ad_token_provider" in options:
            credentials = {}
        else:
            credentials = {"Authorization": f"Bearer {token}"} if token else {"api-key": str(key)}
        accounts = {
            "OpenAI-Organization": options.get("organization") or os.environ.get("OPENAI_ORG_ID"),
            "OpenAI-Project": options.get("project") or os.environ.get("OPENAI_PROJECT_ID"),
        }
        given = {**http.USUAL_HEADERS, **credentials, **accounts, **options.get("default_headers", {})}
        latest = {name.lower(): (name, value) for name, value in given.items()}
        headers: dict[str, str] = {name: Secret(value) for name, value in latest.values() if isinstance(value, str)}
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ConfigError(
                "The API key or a header holds a line break or a character that no key has. Copy it again."
            )
        return headers

    async def request(self, path: str) -> http.Request:
        """The request for a path such as "/chat/completions"."""
        if path not in self._requests:
            self._requests[path] = http.Request(self._url_for(path), self._headers, self._silence)
        request = self._requests[path]
        if fresh_token := self.options.get("azure_ad_token_provider"):
            bearer: dict[str, str] = {"Authorization": Secret(f"Bearer {await _bridge.call(fresh_token)}")}
            return request._replace(headers=bearer | self._headers)
        return request

    def _url_for(self, path: str) -> str:
        parts = urlsplit(self._url)
        query = [*parse_qsl(parts.query, keep_blank_values=True), *self.options.get("default_query", {}).items()]
        if self.is_azure:
            version, deployment = str(self.options["api_version"]), f"/deployments/{self.options['azure_deployment']}"
            if path == "/responses":  # where we may send an entry whose version is older than that API
                version, deployment = _RESPONSES_ON_AZURE if version < "2025-03" else version, ""
            path = f"/openai{deployment}{path}"
            query = [*({"api-version": version} | dict(query)).items()]
        return parts._replace(path=parts.path.rstrip("/") + path, query=urlencode(query, doseq=True)).geturl()


def _for_openai(options: Json) -> Json:
    options = {key: value for key, value in options.items() if not key.startswith(("azure_", "api_version"))}
    url = options.get("base_url") or os.environ.get("OPENAI_BASE_URL", "").strip()
    exported = os.environ.get("OPENAI_API_KEY", "").strip()
    key = options.get("api_key") or (exported if not url or may_go_to(exported, url) else "")
    if not key and not url:
        raise ConfigError('There is no API key. Set OPENAI_API_KEY, or give the entry an "api_key".')
    if url and (parts := urlsplit(str(url))).username:  # it takes the key's place, as in the SDK
        login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        options["default_headers"] = {"Authorization": f"Basic {login}", **options.get("default_headers", {})}
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return {**options, "base_url": url or "https://api.openai.com/v1", "api_key": key or NO_KEY}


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
    if not any(map(options.get, ("api_key", "azure_ad_token", "azure_ad_token_provider"))):
        options |= _azure_credentials_from_environment()
    deployment = model.replace("gpt-3.5", "gpt-35", 1) if model.startswith("gpt-3.5") else model
    return {"azure_deployment": deployment, **options, "azure_endpoint": url, "api_version": version}


def _azure_credentials_from_environment() -> Json:
    for setting, variable in (("azure_ad_token", "AZURE_OPENAI_AD_TOKEN"), ("api_key", "AZURE_OPENAI_API_KEY")):
        if value := os.environ.get(variable, "").strip():
            return {setting: value}
    raise ConfigError('There is no key. Set AZURE_OPENAI_API_KEY, or give "api_key" or "azure_ad_token_provider".')

"""What each key of an llm_config is for."""

import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from tertulia.errors import ConfigError
from tertulia.messages import Json

API_TYPES = (
    "openai", "azure", "responses", "anthropic", "google", "gemini", "bedrock", "mistral", "together", "groq", "cohere",
    "cerebras", "ollama", "local",
)  # fmt: skip
"""The providers that an entry's `api_type` may name."""

CONNECTION_KEYS = frozenset({
    "api_key", "base_url", "organization", "project", "timeout", "max_retries", "default_headers", "default_query",
    "http_client", "websocket_base_url", "api_version", "azure_endpoint", "azure_deployment", "azure_ad_token",
    "azure_ad_token_provider",
})  # fmt: skip

CLOUD_KEYS = frozenset({
    "aws_region", "aws_access_key", "aws_secret_key", "aws_session_token", "aws_profile_name", "gcp_project_id",
    "gcp_region", "gcp_auth_token", "project_id", "location", "google_application_credentials", "credentials",
})  # fmt: skip

PROVIDER_KEYS = CONNECTION_KEYS | CLOUD_KEYS | {
    "api_type", "served_by", "client_host", "client_name", "extra_body", "extra_headers", "extra_query", "hide_tools",
    "native_tool_calls", "supports_system_prompts", "response_validation",
}  # fmt: skip

_ONE_PROVIDERS_OWN = frozenset({
    "api_key", "base_url", "organization", "project", "http_client", "default_headers", "default_query",
    "extra_headers", "extra_query",
})  # fmt: skip

FRAMEWORK_KEYS = frozenset({
    "cache_seed", "cache", "filter_func", "context", "allow_format_str_template", "tags", "price", "agent",
    "api_rate_limit",
})  # fmt: skip

NEVER_SENT = PROVIDER_KEYS | FRAMEWORK_KEYS

# Other companies' keys begin with "sk-" too, and programs often keep them in OPENAI_API_KEY.
_ISSUED_BY_OPENAI = re.compile(r"^sk-(proj|svcacct|admin|None)-|T3BlbkFJ")

_RENAMED = {"request_timeout": "timeout", "api_base": "base_url", "engine": "model", "deployment_id": "model"}
_EARLY_KEYS = frozenset({*_RENAMED, "use_cache", "retry_wait_time", "max_retry_period"})


def modernised(config: Json) -> Json:
    """A config with the spellings of AutoGen 0.1 turned into today's."""
    if _EARLY_KEYS.isdisjoint(config):
        return config
    modern = {new: config[old] for old, new in _RENAMED.items() if old in config}
    if "max_retry_period" in config:
        modern["max_retries"] = int(config["max_retry_period"] // (config.get("retry_wait_time") or 10))
    if "use_cache" in config:
        modern["cache_seed"] = config.get("seed", 41) if config["use_cache"] else None
    return modern | {key: value for key, value in config.items() if key not in _EARLY_KEYS}


def merged(shared: Json, config_list: Sequence[Json]) -> list[Json]:
    """Each entry over the shared settings. In a mixed list, a shared key or address serves only its own provider."""
    entries = [modernised(entry) for entry in config_list]
    companies = [company_of(shared | entry) for entry in entries]
    is_mixed = len({*companies, *([company_of(shared)] if shared.get("api_type") else [])}) > 1
    neutral = {key: value for key, value in shared.items() if key not in _ONE_PROVIDERS_OWN}
    return [
        with_own_changes(neutral if is_mixed and company != company_of(shared) else shared, entry)
        for entry, company in zip(entries, companies, strict=True)
    ]


def refuse_misspelt_model(settings: Json) -> None:
    """An entry with no model stands for the default one, which a slip of the hand must not ask for."""
    if settings.get("model") or "model_client_cls" in settings:
        return
    from difflib import get_close_matches

    for key in settings.keys() - NEVER_SENT - {"model", "modalities"}:
        spelling = str(key).lower().strip()
        likely = ["model"] if spelling in ("model_name", "model_id") else []
        if likely := likely or get_close_matches(spelling, ["model", "config_list"], 1, cutoff=0.75):
            raise ConfigError(f'llm_config names no model, and has the key "{key}". Did you mean "{likely[0]}"?')


def with_own_changes(inherited: Json, own: Json) -> Json:
    """An entry's or a call's settings over those that it inherits, less OpenAI's key if they name another host."""
    url = own.get("base_url")
    if url and not may_go_to(str(inherited.get("api_key")), url, paired_with=inherited.get("base_url")):
        inherited = {key: value for key, value in inherited.items() if key != "api_key"}
    return inherited | own


def may_go_to(key: str, url: object, paired_with: object = None) -> bool:
    """Whether a key that was not given for this URL may be sent to it. One that OpenAI issued mostly may not."""
    if not _ISSUED_BY_OPENAI.search(key.strip()) or is_openai(url):
        return True
    return origin_of_url(url) in (origin_of_url(paired_with), origin_of_url(os.environ.get("OPENAI_BASE_URL")))


def is_openai(url: object) -> bool:
    return re.fullmatch(r"https://([a-z]+\.)?api\.openai\.com(:443)?", origin_of_url(url)) is not None


def origin_of_url(url: object) -> str:
    """The scheme, host and port."""
    try:
        parts = urlsplit(str(url).strip())
    except ValueError:
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def company_of(settings: Json) -> str:
    """Whose keys an entry takes: the known name that its `api_type` begins with, else the `api_type` itself."""
    api_type = api_type_of(settings)
    known = next((name for name in API_TYPES if api_type.startswith(name) and name != "local"), api_type)
    return {"responses": "openai", "google": "gemini"}.get(known, known)


def api_type_of(settings: Json) -> str:
    return re.sub(r"[\s_-]", "", str(settings.get("api_type") or "")).lower() or "openai"


def is_free(settings: Json) -> bool:
    """Whether the model runs on the user's own machines, where its maker's list price does not apply."""
    api_type = api_type_of(settings)
    if api_type == "ollama":
        url = settings.get("base_url") or settings.get("client_host") or os.environ.get("OLLAMA_HOST")
        return not str(settings.get("model")).endswith("cloud") and "ollama.com" not in str(url)
    return api_type == "local"


def price_of(price: Any) -> tuple[float, float] | None:
    """Dollars for one prompt token and one completion token."""
    match price:
        case None:
            return None
        case int() | float():
            return price / 1000, price / 1000
        case [int() | float() as prompt, int() | float() as completion]:
            return prompt / 1000, completion / 1000
    raise ConfigError(f"price must be [prompt, completion] in dollars per 1000 tokens, or one number, not {price!r}.")


def instantiate(template: Any, context: Json | None = None, allow_format_str_template: bool | None = False) -> Any:
    """Fill in a template: a function of the context or, when allowed, a format string."""
    if not context or template is None:
        return template
    if callable(template):
        return template(context)
    return template.format(**context) if allow_format_str_template and isinstance(template, str) else template

"""Ollama: its OpenAI-compatible endpoint, which needs no extra, unless the entry has options that this lacks."""

import os
from importlib import import_module
from urllib.parse import urlsplit

from tertulia.messages import Json
from tertulia.models.providers import Provider, with_own_key

_NATIVE_ONLY = frozenset({
    "num_ctx", "num_predict", "num_keep", "num_batch", "num_gpu", "num_thread", "main_gpu", "use_mmap", "top_k",
    "typical_p", "tfs_z", "repeat_penalty", "repeat_last_n", "mirostat", "mirostat_eta", "mirostat_tau", "think",
    "hide_tools",
})  # fmt: skip


def connect(settings: Json) -> Provider:
    url = settings.get("base_url") or settings.get("client_host") or os.environ.get("OLLAMA_HOST") or "localhost"
    url = str(url).strip().rstrip("/").removesuffix("/v1")
    if "://" not in url:
        url = f"http://{url}" if urlsplit(f"//{url}").port else f"http://{url}:11434"
    if _NATIVE_ONLY.isdisjoint(settings):
        module, settings = "openai_api", with_own_key(settings, "OLLAMA_API_KEY")
    else:
        module = "adapter"
    provider: Provider = import_module(f"{__package__}.{module}").connect({**settings, "base_url": f"{url}/v1"})
    return provider

"""Together AI, through its OpenAI-compatible API. any-llm cannot load the current `together` SDK."""

import os

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models import turns
from tertulia.models.providers import shapes, with_own_key
from tertulia.models.providers.connection import NO_KEY
from tertulia.models.providers.openai_api import OpenAICompatible

_ITS_OWN = ("top_k", "min_p", "repetition_penalty", "safety_model")


class Together(OpenAICompatible):
    def __init__(self, settings: Json) -> None:
        url = settings.get("base_url") or os.environ.get("TOGETHER_BASE_URL") or "https://api.together.ai/v1"
        settings = with_own_key({**settings, "base_url": url}, "TOGETHER_API_KEY")
        if settings["api_key"] == NO_KEY:
            raise ConfigError('There is no API key. Set TOGETHER_API_KEY, or give the entry an "api_key".')
        super().__init__(settings)
        self._hide_tools = settings.get("hide_tools")

    def _finished(self, path: str, body: Json) -> Json:
        if "messages" in body:
            body = shapes.with_tools_hidden(shapes.in_tool_style(body), self._hide_tools)
            body = {**body, "messages": turns.without_name_fields(shapes.with_plain_calls(body["messages"], r".+"))}
        own = {key: body[key] for key in _ITS_OWN if key in body}
        return own | super()._finished(path, {key: value for key, value in body.items() if key not in own})


connect = Together

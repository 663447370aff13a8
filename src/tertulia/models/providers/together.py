"""Together AI, through its OpenAI-compatible API. any-llm cannot load the current `together` SDK."""

import os

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models import quirks
from tertulia.models.providers import shapes, with_own_key
from tertulia.models.providers.openai_api import OpenAICompatible

_ITS_OWN = ("top_k", "min_p", "repetition_penalty", "safety_model")


class Together(OpenAICompatible):
    def __init__(self, settings: Json) -> None:
        url = settings.get("base_url") or os.environ.get("TOGETHER_BASE_URL") or "https://api.together.ai/v1"
        settings = with_own_key({**settings, "base_url": url}, "TOGETHER_API_KEY")
        if settings["api_key"] == "none":
            raise ConfigError('There is no API key. Set TOGETHER_API_KEY, or give the entry an "api_key".')
        super().__init__(settings)
        self._hide_tools = settings.get("hide_tools")

    def _checked(self, request: Json) -> Json:
        if "messages" in request:
            request = shapes.with_tools_hidden(shapes.in_tool_style(request), self._hide_tools)
            messages = shapes.with_plain_calls(request["messages"], r".+")
            request = quirks.adapted({**request, "messages": messages}, ["no_names"], ())
        own = {key: request[key] for key in _ITS_OWN if key in request}
        return own | super()._checked({key: value for key, value in request.items() if key not in own})


connect = Together

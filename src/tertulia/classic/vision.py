"""`VisionCapability`: an agent whose model cannot see reads another model's captions instead."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tertulia import _bridge
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.model_replies import ask_model
from tertulia.agents.multimodal import ImageReader
from tertulia.errors import ConfigError
from tertulia.messages import Json, parts_of
from tertulia.models import images

__all__ = ["VisionCapability"]

DEFAULT_DESCRIPTION_PROMPT = (
    "Describe this image for someone who cannot see it. Include any text, numbers, and what a chart shows."
)


class VisionCapability:
    """Replaces each image in the message being answered with a caption. `<img>` tags are read as by
    `MultimodalConversableAgent`.

    Args:
        lmm_config: The model that writes the captions.
        description_prompt: What that model is asked.
        custom_caption_func: Writes captions instead. It takes the image's URL, a PIL image and that model's client.
        image_dirs: The folders whose files a model or a tool may name.
    """

    def __init__(
        self,
        lmm_config: Json | None,
        description_prompt: str = DEFAULT_DESCRIPTION_PROMPT,
        custom_caption_func: Callable[..., str] | None = None,
        *,
        image_dirs: Iterable[str | Path] | str | Path = (),
    ) -> None:
        if not lmm_config and custom_caption_func is None:
            raise ConfigError("VisionCapability needs an lmm_config or a custom_caption_func.")
        self._captioner = ConversableAgent("captioner", llm_config=lmm_config or False)
        self._prompt, self._own_function = description_prompt, custom_caption_func
        self._reader = ImageReader(image_dirs)

    def add_to_agent(self, agent: Any) -> None:
        """Give this agent the captions."""
        agent.register_hook("process_last_received_message", self.process_last_received_message)

    @_bridge.callback
    async def process_last_received_message(self, content: str | list[Json]) -> str:
        """The content as text, with a caption in each image's place."""
        content = await self._reader.with_images(content, None)
        texts = []
        for part in parts_of(content):
            is_image = part.get("type") == "image_url"
            texts.append(f"[An image: {await self._caption(part)}]" if is_image else part.get("text", ""))
        return "".join(texts)

    async def _caption(self, image: Json) -> Any:
        if self._own_function is None:
            question = {"role": "user", "content": [{"type": "text", "text": self._prompt}, image]}
            return await ask_model(self._captioner, "caption", [question])
        url = image["image_url"]["url"]
        picture = await _bridge.call(_picture, url)
        return await _bridge.call(self._own_function, url, picture, self._captioner.client)


def _picture(url: str) -> Any:
    if not url.startswith("data:") and not images.is_url(url):
        raise images.UnusableImage("an image part holds a URL or data, never a path")
    return images.get_pil_image(images.load(url, public_only=True))

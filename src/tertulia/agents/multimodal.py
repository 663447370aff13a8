"""`MultimodalConversableAgent`: an agent that is shown the images named by `<img ...>` tags."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tertulia import _bridge, session
from tertulia.agents.chat import current_chat
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.protocol import Agent
from tertulia.messages import Json, as_dict, parts_of, text_of
from tertulia.models import images
from tertulia.models.defaults import FIND_A_MODEL
from tertulia.secrets import public_url

__all__ = ["MultimodalConversableAgent"]

MAX_IMAGES = 20  # in one message


class MultimodalConversableAgent(ConversableAgent):
    """Reads `<img PATH_OR_URL>` in the messages that it receives.

    The program, and the person at its terminal, may name any image. Everyone else (models, tools, a server's users)
    may name only public URLs and files under `image_dirs`. The other arguments are `ConversableAgent`'s.

    Args:
        image_dirs: The folders whose files anyone may name.
    """

    DEFAULT_CONFIG = FIND_A_MODEL

    def __init__(
        self,
        name: str,
        system_message: str | list[Json] | None = "You are a helpful assistant who can see images.",
        is_termination_msg: Callable[[Json], bool] | None = None,
        *args: Any,
        image_dirs: Iterable[str | Path] | str | Path = (),
        **kwargs: Any,
    ) -> None:
        self.image_dirs = ImageReader(image_dirs).image_dirs
        super().__init__(name, system_message, is_termination_msg, *args, **kwargs)

    async def _receive_message(
        self, message: Json | str, sender: Agent, request_reply: bool | None, silent: bool | None
    ) -> None:
        """Store the message with its images, as they are now, and reply if a reply is wanted."""
        given = as_dict(message)
        is_call_or_result = given.get("role") in ("tool", "function") or given.keys() & {"tool_calls", "function_call"}
        if not is_call_or_result and images.TAG.search(text_of(given)):
            content = await ImageReader(self.image_dirs).with_images(given["content"], sender)
            message = {**given, "content": content}
        await super()._receive_message(message, sender, request_reply, silent)


class ImageReader:
    """Turns `<img>` tags into image parts, as far as the tag's author may name them."""

    def __init__(self, image_dirs: Iterable[str | Path] | str | Path) -> None:
        folders = [image_dirs] if isinstance(image_dirs, str | Path) else image_dirs
        self.image_dirs = [Path(folder).expanduser().resolve() for folder in folders]

    async def with_images(self, content: str | list[Json], sender: Agent | None) -> str | list[Json]:
        text = text_of({"content": content})
        if not images.TAG.search(text):
            return content
        read: str | list[Json] = await _bridge.call(self._with_images, content, _named_by_the_owner(text, sender))
        return read

    def _with_images(self, content: str | list[Json], trusted: set[str]) -> str | list[Json]:
        replace = partial(self._image, trusted, iter(range(MAX_IMAGES)))
        parts: list[Json] = []
        for part in parts_of(content):
            parts += images.split(part["text"], replace) if part.get("type") == "text" else [part]
        return parts[0]["text"] if len(parts) == 1 and parts[0].get("type") == "text" else parts

    def _image(self, trusted: set[str], allowance: Iterator[int], tag: re.Match[str]) -> Json | str:
        source = images.source_of(tag)
        is_trusted = source in trusted
        try:
            if next(allowance, None) is None:
                raise images.UnusableImage(f"a message may have {MAX_IMAGES} images")
            if is_trusted or images.is_url(source) or source.startswith("data:"):
                return images.image_part(images.load(source, public_only=not is_trusted))
            return images.image_part(images.load(self._allowed_file(source)))
        except images.UnusableImage as error:
            if is_trusted:
                warnings.warn(f"The image {public_url(source)[:200]} was not attached: {error}.", stacklevel=1)
            # HTML may be what the message is about, so it stays as it is.
            return tag[0] if images.is_html(tag) else f"{tag[0]} [This image was not attached: {error}.]"

    def _allowed_file(self, source: str) -> str:
        """Links are followed first, since generated code can make them."""
        places = [] if "\0" in source else [Path(base, source) for base in (Path(), *self.image_dirs)]
        real = [os.path.realpath(place) for place in places]
        found = [path for path in real if any(Path(path).is_relative_to(folder) for folder in self.image_dirs)]
        if not found:
            raise images.UnusableImage("it is not in one of this agent's image_dirs")
        return next(filter(os.path.isfile, found), found[0])


def _named_by_the_owner(text: str, sender: Agent | None) -> set[str]:
    """The images in the words that the program opened with, or that its user typed.

    Who sent a message says too little: openings of nested chats, carryover and relayed replies hold a model's text.
    """
    if session.is_served():
        return set()
    chat = current_chat()
    # Outside a chat it is the program that sends, unless a manager is resuming its members' talk.
    words = [] if chat or getattr(sender, "hosts_group", False) else [text]
    while chat:
        words += chat.human_input
        if chat.outer is None and isinstance(chat.given, str | dict):
            words.append(text_of(as_dict(chat.given)))
        chat = chat.outer
    return {images.source_of(tag) for said in words for tag in images.TAG.finditer(said)}

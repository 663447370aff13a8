"""Images in messages: `<img ...>` tags, and reading what they name."""

import base64
import io
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from tertulia import _bridge
from tertulia.errors import ModelError, require
from tertulia.messages import Json
from tertulia.secrets import public_url

__all__ = [
    "_to_pil", "convert_base64_to_data_uri", "extract_img_paths", "get_image_data", "get_pil_image", "gpt4v_formatter",
    "pil_to_data_uri",
]  # fmt: skip

MAX_BYTES = 20 * 2**20
TAG = re.compile(r"<img\s([^<>]+)>", re.IGNORECASE)
_SRC = re.compile(r"""(?:^|\s)src\s*=\s*("[^"]*"|'[^']*'|\S+)""", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{32,}={0,2}\s*")
_SIGNATURES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}


class UnusableImage(ValueError):
    """An image cannot be read, or may not be."""


def source_of(tag: re.Match[str]) -> str:
    """The path or URL of `<img a.png>`, `<img "a b.png">` or `<img src="a.png" alt="...">`."""
    named = _SRC.search(tag[1])
    return (named[1] if named else tag[1].removesuffix(" /")).strip().strip("\"'")


def is_html(tag: re.Match[str]) -> bool:
    return _SRC.search(tag[1]) is not None


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def data_uri(data: bytes) -> str:
    """Only an image gets past this, whatever its name says."""
    if len(data) > MAX_BYTES:
        raise UnusableImage(f"it is larger than {MAX_BYTES >> 20} MB")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    raise UnusableImage("it is not a PNG, JPEG, GIF or WebP image")


def load(source: str | Path, public_only: bool = False) -> str:
    """A file, URL or data URI, as a data URI. It blocks."""
    from http.client import HTTPException

    from tertulia.models.providers.download import download

    source = str(source)
    try:
        if source.startswith("data:"):
            return data_uri(base64.b64decode(source.partition(",")[2]))
        if is_url(source):
            return data_uri(download(source, MAX_BYTES + 1, public_only))
        path = Path(source).expanduser()
        if not path.is_file():
            raise UnusableImage("there is no such file")
        with path.open("rb") as file:
            return data_uri(file.read(MAX_BYTES + 1))
    except (OSError, ValueError, RuntimeError, HTTPException) as error:
        raise UnusableImage(str(getattr(error, "reason", error))) from None


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def split(text: str, replace: Callable[[re.Match[str]], Json | str]) -> list[Json]:
    """Text as content parts, with each tag replaced by a part or by other text."""

    def pieces() -> Iterator[Json | str]:
        end = 0
        for tag in TAG.finditer(text):
            yield from (text[end : tag.start()], replace(tag))
            end = tag.end()
        yield text[end:]

    parts: list[Json] = []
    for is_text, run in groupby(pieces(), lambda piece: isinstance(piece, str)):
        group: list[Any] = list(run)
        if not is_text:
            parts += group
        elif (words := "".join(group)).strip():  # some providers refuse a blank part
            parts.append({"type": "text", "text": words})
    return parts


async def embed(messages: list[Json]) -> None:
    """Put in the image itself wherever a part has its URL, for providers that fetch nothing."""
    for message in messages:
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if part.get("type") == "image_url" and is_url(url := part["image_url"]["url"]):
                try:
                    part["image_url"]["url"] = await _bridge.call(_public_image, url)
                except UnusableImage as error:
                    raise ModelError(f"The image at {public_url(url)} cannot be sent: {error}.") from None


@lru_cache(maxsize=8)  # it is in every later request of the chat
def _public_image(url: str) -> str:
    return load(url, public_only=True)


# Classic `img_utils`. These are for a program's own paths: they read whatever they are given.


def gpt4v_formatter(prompt: str, img_format: str = "uri") -> list[Json]:
    """Text with `<img ...>` tags, as content parts.

    Args:
        prompt: The text. Each tag may name any file or URL.
        img_format: With "url", URLs are left for the provider to fetch. Otherwise each image becomes a data URI.
    """

    def part(tag: re.Match[str]) -> Json:
        source = source_of(tag)
        try:
            return image_part(source if img_format == "url" and is_url(source) else load(source))
        except UnusableImage as error:
            raise UnusableImage(f"The image {source[:200]} cannot be used: {error}.") from None

    return split(prompt, part)


def extract_img_paths(paragraph: str) -> list[str]:
    """The words of `paragraph` that end like the name of an image file."""
    words = (word.rstrip(".") for word in re.split(r"""[\s<>"'(),;`]+""", paragraph))
    return [word for word in words if word.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp"))]


def pil_to_data_uri(image: Any) -> str:
    """The Pillow `image` as a PNG data URI."""
    buffer = io.BytesIO()
    image.save(buffer, format="PNG")
    return data_uri(buffer.getvalue())


def convert_base64_to_data_uri(base64_image: str) -> str:
    """`base64_image` as a data URI whose media type is read from its bytes."""
    return data_uri(base64.b64decode(base64_image))


def get_image_data(image_file: Any, use_b64: bool = True) -> str | bytes:
    """The bytes of an image.

    Args:
        image_file: A path, a URL, a data URI, the image in base64, or a Pillow image.
        use_b64: Give text in base64 rather than bytes.
    """
    if isinstance(image_file, str) and _BASE64.fullmatch(image_file) and not os.path.isfile(image_file):
        image_file = f"data:;base64,{image_file}"
    uri = load(image_file) if isinstance(image_file, str | Path) else pil_to_data_uri(image_file)
    encoded = uri.partition(",")[2]
    return encoded if use_b64 else base64.b64decode(encoded)


def get_pil_image(image_file: Any) -> Any:
    """An RGB Pillow image.

    Args:
        image_file: Anything that `get_image_data` takes.
    """
    data: Any = get_image_data(image_file, use_b64=False)
    return require("PIL.Image", "images").open(io.BytesIO(data)).convert("RGB")


_to_pil = get_pil_image  # classic programs import this name

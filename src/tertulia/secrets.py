"""Keeps keys out of reprs and messages, and remembers which files hold them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_SECRET_NAME = re.compile(r"(key|token|secret|password|credentials|headers|query)$", re.IGNORECASE)
_SCHEMAS = ("tools", "functions", "response_format", "context")  # a property called "key" is no secret
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?\S*")
_URL_VALUES = re.compile(r"(?<==)[^&]+|(?<=:)[^:/@]+(?=@)")
_KEY_LIKE = re.compile(r"(?=\S*\d)(?!http|/)\S{12,}")  # not a placeholder such as "ollama", a media type or a path
_hidden: set[Path] = set()
_known: set[str] = set()


class Secret(str):
    """A string that works as usual but does not show when its container is printed."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "'***'"


def masked(value: Any, secret: bool = False) -> Any:
    """A copy of a config whose credentials are `Secret`s."""
    if isinstance(value, dict):
        return {
            key: item if key in _SCHEMAS else masked(item, secret or bool(_SECRET_NAME.search(str(key))))
            for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(masked(item, secret) for item in value)
    if isinstance(value, str) and (secret or (value.startswith("http") and _URL_SECRETS.search(value))):
        _known.update(filter(_KEY_LIKE.fullmatch, secrets_in(Secret(value))))
        return Secret(value)
    return value


def secrets_in(config: Any) -> Iterator[str]:
    """The credentials of a `masked` config."""
    if isinstance(config, Secret):
        yield config
        yield config.rpartition(" ")[2]  # the token of "Bearer TOKEN"
        yield from _URL_VALUES.findall(config) if config.startswith("http") else ()
    elif isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from secrets_in(item)


def known() -> list[str]:
    """Every credential that this process has been given, longest first."""
    exported = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return sorted({*_known, *filter(_KEY_LIKE.fullmatch, exported)}, key=len, reverse=True)


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Text from elsewhere, such as a server's error, without these credentials."""
    for secret in filter(None, secrets):
        # A placeholder key such as "k" is replaced only where it stands alone.
        text = text.replace(secret, "***") if len(secret) > 7 else re.sub(rf"\b{re.escape(secret)}\b", "***", text)
    return text


def public_url(url: str) -> str:
    """A URL without its password and query."""
    return _URL_SECRETS.sub("", url)


def hide(path: str | Path) -> None:
    """Keep generated code away from this file or folder."""
    _hidden.add(Path(path).resolve())


def hidden_paths() -> frozenset[Path]:
    return frozenset(_hidden)

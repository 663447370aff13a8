"""Keeps keys out of reprs, errors and logs, and remembers which files hold them."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

HIDDEN = "***"
SECRET_VARIABLE = re.compile(r"KEY|TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL|HEADERS|CONFIG_LIST", re.IGNORECASE)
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
        return repr(HIDDEN)


def masked(value: Any, secret: bool = False) -> Any:
    """A copy of a config whose credentials are `Secret`s. From now on they are `known`."""
    if isinstance(value, dict):
        return {
            key: item if key in _SCHEMAS else masked(item, secret or bool(_SECRET_NAME.search(str(key))))
            for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(masked(item, secret) for item in value)
    if isinstance(value, str) and (secret or (value.lstrip().startswith("http") and _URL_SECRETS.search(value))):
        _known.update(filter(_KEY_LIKE.fullmatch, secrets_in(Secret(value))))
        return Secret(value)
    return value


def secrets_in(config: Any) -> Iterator[str]:
    """The credentials of a `masked` config."""
    if isinstance(config, Secret):
        text = config.strip()  # as it is sent: a key that was read from a file often ends in a line break
        yield text
        yield text.rpartition(" ")[2]  # the token of "Bearer TOKEN"
        if text.startswith("http"):
            yield from _URL_VALUES.findall(text)
    elif isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from secrets_in(item)


def known(also: Iterable[str] = ()) -> list[str]:
    """Every credential that this process has been given, and `also` these. Longest first, as one may hold another."""
    exported = (os.environ[name] for name in os.environ if SECRET_VARIABLE.search(name))
    lines = (line.strip() for value in exported for line in value.splitlines())
    return sorted({*_known, *filter(_KEY_LIKE.fullmatch, lines), *filter(None, also)}, key=len, reverse=True)


def scrub(text: str, also: Iterable[str] = ()) -> str:
    """Text from elsewhere, such as a server's error, without any known credential or `also` these."""
    return _without(known(also), text)


def redacted(value: Any, keys: list[str] | None = None) -> Any:
    """Any value as JSON data, without the credentials that are `known`."""
    keys = known() if keys is None else keys
    if isinstance(value, str):
        return HIDDEN if isinstance(value, Secret) else _without(keys, value)
    if isinstance(value, Mapping):
        return {str(name): redacted(part, keys) for name, part in value.items()}
    if isinstance(value, list | tuple | set):
        return [redacted(part, keys) for part in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return redacted(value.model_dump(), keys)
    return redacted(getattr(value, "__qualname__", None) or str(value), keys)  # a function's repr has its address


def marked(request: dict[str, Any]) -> dict[str, Any]:
    """A request with its settings `masked`. Its messages are left as they are."""
    return {**request, **masked({key: value for key, value in request.items() if key not in ("messages", "prompt")})}


def _without(keys: list[str], text: str) -> str:
    for key in keys:
        if key in text:
            # A placeholder key such as "k" is replaced only where it stands alone.
            text = text.replace(key, HIDDEN) if len(key) > 7 else re.sub(rf"\b{re.escape(key)}\b", HIDDEN, text)
    return text


def public_url(url: str) -> str:
    """A URL without its password and query."""
    return _URL_SECRETS.sub("", url)


def hide(path: str | Path) -> None:
    """Keep generated code away from this file or folder."""
    _hidden.add(Path(path).resolve())


def hidden_paths() -> frozenset[Path]:
    return frozenset(_hidden)

"""What every observer owes the program: it writes down no credential, and its failures are its own."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tertulia import secrets
from tertulia.messages import Json

HIDDEN = "***"


def redacted(value: Any, keys: Iterable[str] | None = None) -> Any:
    """Any value as JSON data, without the credentials that this process knows."""
    keys = secrets.known() if keys is None else list(keys)

    def clean(item: Any) -> Any:
        if isinstance(item, secrets.Secret):
            return HIDDEN
        if isinstance(item, str):
            for key in keys:
                item = item.replace(key, HIDDEN)
            return item
        if isinstance(item, Mapping):
            return {str(name): clean(part) for name, part in item.items()}
        if isinstance(item, list | tuple | set):
            return [clean(part) for part in item]
        if item is None or isinstance(item, int) or (isinstance(item, float) and math.isfinite(item)):
            return item
        if hasattr(item, "model_dump") and not isinstance(item, type):
            return clean(item.model_dump())
        return clean(getattr(item, "__qualname__", None) or str(item))  # a function's repr has its address

    return clean(value)


def marked(request: Json) -> Json:
    """A request or a config, with each setting that is named like a credential marked as one."""
    return {**request, **secrets.masked({k: v for k, v in request.items() if k not in ("messages", "prompt")})}


class Shield:
    """Keeps an observer's failure from the chat, and reports only the first."""

    def __init__(self, name: str) -> None:
        self._name, self._has_failed = name, False

    @contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                reason = redacted(f"{type(error).__name__}: {error}")
                logging.getLogger("tertulia").warning("%s failed, so its record has gaps. %s", self._name, reason)

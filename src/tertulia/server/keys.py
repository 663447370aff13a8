"""The built-in way to sign in: a key for each name."""

import hashlib
import os
import re
import secrets
from collections.abc import Mapping

from tertulia.errors import ConfigError
from tertulia.runtime.callers import Caller
from tertulia.session import OPERATOR


class Keys:
    """Each argument defaults to its variable. With no key at all, one is made up for the operator."""

    def __init__(self, users: Mapping[str, str] | None = None, operator: str | None = None) -> None:
        pairs = list(users.items()) if users is not None else _parsed(os.environ.get("TERTULIA_API_KEYS", ""))
        if any(name.lower() == OPERATOR for name, _ in pairs):
            raise ConfigError(f"No user may be called {OPERATOR}. The operator's key goes in TERTULIA_OPERATOR_KEY.")
        operator = (os.environ.get("TERTULIA_OPERATOR_KEY", "") if operator is None else operator).strip()
        self.generated = None if pairs or operator else secrets.token_urlsafe(24)
        if key := operator or self.generated:
            pairs.append((OPERATOR, key))
        self._callers: dict[bytes, Caller] = {}
        for name, key in pairs:
            if not re.fullmatch(r"[!-~]+", key):
                raise ConfigError(f"The key of {name} must be ASCII with no spaces, and not empty.")
            caller = Caller(name, [OPERATOR] if name == OPERATOR else [])
            if (other := self._callers.setdefault(_digest(key), caller)).name != name:
                raise ConfigError(f"{other.name} and {name} have the same key. Give each their own.")

    def caller(self, key: str) -> Caller | None:
        return self._callers.get(_digest(key))


def _digest(key: str) -> bytes:
    """Looking up a digest takes a time that says nothing about the keys."""
    return hashlib.sha256(key.encode()).digest()


def _parsed(text: str) -> list[tuple[str, str]]:
    pairs = []
    for number, item in enumerate(filter(str.strip, re.split(r"[,;\r\n]", text.lstrip("\ufeff"))), 1):
        name, _, key = (part.strip() for part in item.partition(":"))
        if not name or not key:
            raise ConfigError(f'Item {number} of TERTULIA_API_KEYS is not name:key. It reads like "ana:KEY,ben:KEY".')
        pairs.append((name, key))
    return pairs

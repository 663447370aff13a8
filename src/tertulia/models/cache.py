"""Opt-in caches of model answers. They hold JSON, so reading one never runs code."""

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Protocol, Self
from urllib.parse import quote

from tertulia import secrets
from tertulia._bridge import nonblocking
from tertulia.errors import ConfigError, require
from tertulia.messages import Json

__all__ = ["AbstractCache", "Cache", "DiskCache", "InMemoryCache", "RedisCache"]

FORMAT = "v1"


class AbstractCache(Protocol):
    """What any object that is passed as `cache` supplies."""

    def get(self, key: str, default: Any = None) -> Any:
        """The value stored under `key`, or else `default`."""

    def set(self, key: str, value: Any) -> None:
        """Store `value`, which is JSON data, under `key`."""


def cache_key(endpoint: str, request: Json) -> str:
    asked = {key: value for key, value in request.items() if key not in ("stream", "stream_options")}
    return sha256(json.dumps([endpoint, asked], sort_keys=True, default=repr).encode()).hexdigest()


def is_an_answer(stored: Any) -> bool:
    """Whether what a cache or a file gave back still has the shape of a response."""
    match stored:
        case {"choices": [_, *_] as choices, "usage": dict()}:
            return all(isinstance(c, dict) and isinstance(c.get("message", c.get("text")), dict | str) for c in choices)
    return False


class Cache:
    """Make one with `Cache.disk()` or `Cache.redis()`, or use `InMemoryCache`."""

    @staticmethod
    def disk(cache_seed: str | int = 42, cache_path_root: str | Path = ".cache") -> "DiskCache":
        """A cache in files.

        Args:
            cache_seed: Caches with different seeds share nothing.
            cache_path_root: The folder that holds a folder for each seed.
        """
        return DiskCache(cache_seed, cache_path_root)

    @staticmethod
    def redis(cache_seed: str | int = 42, redis_url: str = "redis://localhost:6379/0") -> "RedisCache":
        """A cache in Redis. It needs the extra `redis`.

        Args:
            cache_seed: Caches with different seeds share nothing.
            redis_url: The server and its database.
        """
        return RedisCache(cache_seed, redis_url)

    @staticmethod
    def cosmos_db(*args: Any, **kwargs: Any) -> "Cache":
        """Not supported: it raises an error that names the alternatives."""
        raise ConfigError("Tertulia has no Cosmos DB cache. Use Cache.redis or Cache.disk.")

    @nonblocking
    def get(self, key: str, default: Any = None) -> Any:
        """The value stored under `key`, or else `default`."""
        with suppress(ValueError, FileNotFoundError):  # a damaged answer is asked for again
            if (stored := self._read(key)) is not None:
                return json.loads(stored)
        return default

    @nonblocking
    def set(self, key: str, value: Any) -> None:
        """Store `value`, which is JSON data, under `key`."""
        self._write(key, json.dumps(value))

    def _read(self, key: str) -> str | bytes | None:
        raise NotImplementedError

    def _write(self, key: str, text: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of connections. What is stored stays."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # agents copy their llm_config, and must still share its cache


class InMemoryCache(Cache):
    """A cache that lasts as long as this object. No two share anything, whatever their `seed`."""

    def __init__(self, seed: str | int = "") -> None:
        self._stored: dict[str, str] = {}

    def _read(self, key: str) -> str | None:
        return self._stored.get(key)

    def _write(self, key: str, text: str) -> None:
        self._stored[key] = text


class DiskCache(Cache):
    """One file for each answer, so any number of processes can share it.

    Args:
        seed: Caches with different seeds share nothing.
        root: The folder that holds a folder for each seed.
    """

    def __init__(self, seed: str | int, root: str | Path = ".cache") -> None:
        self.folder = Path(root, quote(str(seed), safe=""), f"tertulia-{FORMAT}").absolute()
        secrets.hide(self.folder)  # generated code must neither read answers nor plant them

    def clear(self) -> None:
        """Delete every answer stored under this seed."""
        import shutil

        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{sha256(key.encode()).hexdigest()}.json"

    def _read(self, key: str) -> bytes:
        return self._path(key).read_bytes()

    def _write(self, key: str, text: str) -> None:
        import tempfile

        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as draft:
            draft.write(text)
        Path(draft.name).replace(self._path(key))


class RedisCache(Cache):
    """A cache in the Redis at `redis_url`. Caches with different values of `seed` share nothing."""

    def __init__(self, seed: str | int, redis_url: str) -> None:
        self._prefix = f"tertulia:{FORMAT}:{seed}:"
        self._redis = require("redis", "redis").Redis.from_url(redis_url)

    # Without the nonblocking mark: these cross the network.
    def get(self, key: str, default: Any = None) -> Any:
        """The value stored under `key`, or else `default`."""
        return super().get(key, default)

    def set(self, key: str, value: Any) -> None:
        """Store `value`, which is JSON data, under `key`."""
        super().set(key, value)

    def _read(self, key: str) -> bytes | None:
        stored: bytes | None = self._redis.get(self._prefix + key)
        return stored

    def _write(self, key: str, text: str) -> None:
        self._redis.set(self._prefix + key, text)

    def close(self) -> None:
        self._redis.close()

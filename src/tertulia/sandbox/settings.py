"""What a user may say about a run, checked without touching the machine."""

import os
from dataclasses import dataclass, fields
from typing import Any
from urllib.parse import urlsplit

DEFAULT_IMAGE = "python:3-slim"


@dataclass(frozen=True)
class Settings:
    """The `"sandbox"` setting. `memory` is in megabytes and `output` in bytes.

    `network` is open if True, and off if False. Otherwise it is open only while code can read no file of the user's.
    """

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    network: bool | tuple[str, ...] | None = None
    memory: int = 4096
    processes: int = 256
    output: int = 20_000


@dataclass(frozen=True)
class Docker:
    """A request for Docker. With no `images`, another backend may stand in."""

    images: tuple[str, ...] = ()
    name: str | None = None
    bind_dir: str | None = None
    remove: bool = True


def parse_sandbox(value: Any) -> Settings | None:
    """The settings, or None for `False`, which means the host."""
    if value is False:
        return None
    if value is None or value is True:
        return Settings()
    known = [field.name for field in fields(Settings)]
    if not isinstance(value, dict):
        raise ValueError(f'"sandbox" must be False or a dict with any of {known}, not {value!r}.')
    parsed: dict[str, Any] = {}
    for key, given in value.items():
        if key not in known:
            raise ValueError(f'"sandbox" has no setting {key!r}. Its settings are {known}.')
        if key in ("memory", "processes", "output"):
            if type(given) is not int or given < 1:
                raise ValueError(f'The sandbox setting "{key}" must be a positive whole number, not {given!r}.')
            parsed[key] = given
        else:
            parsed[key] = given if key == "network" and isinstance(given, bool) else _names(key, given)
    return Settings(**parsed)


def _names(key: str, given: Any) -> tuple[str, ...]:
    items = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(items, list | tuple | set) or not all(isinstance(i, str | os.PathLike) and i for i in items):
        kind = {"env": "variable names", "network": '"host:port" strings, True or False'}.get(key, "paths")
        # The value is not quoted: a dict given for "env" would hold keys.
        raise ValueError(f'The sandbox setting "{key}" must be a list of {kind}.')
    names = tuple(map(os.fspath, items))
    if key == "network":
        for name in names:
            endpoint(name)
    return names


def endpoint(address: str) -> tuple[str, int]:
    """The host and port of a URL or of "host:port"."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        port = url.port or {"http": 80, "https": 443}.get(url.scheme)
        if url.hostname and port:
            return url.hostname, port
    except ValueError:
        pass
    raise ValueError(f'The sandbox setting "network" takes addresses such as "host:8080", not {address!r}.')


def parse_docker(use_docker: Any) -> Docker | None:
    if use_docker is None:
        word = os.environ.get("AUTOGEN_USE_DOCKER", "").strip().lower()
        use_docker = word in ("1", "true", "yes", "t")
        if not use_docker and word not in ("0", "false", "no", "f", "none", ""):
            raise ValueError(f"AUTOGEN_USE_DOCKER must be 1/true/yes/t, 0/false/no/f or none, not {word!r}.")
    if isinstance(use_docker, bool):
        return Docker() if use_docker else None
    images = [use_docker] if isinstance(use_docker, str) else use_docker
    if not isinstance(images, list | tuple) or not all(isinstance(image, str) for image in images):
        raise ValueError(f"use_docker must be True, False, an image name or a list of names, not {use_docker!r}.")
    return Docker(tuple(images)) if any(images) else None


def check_timeout(timeout: Any) -> None:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")


def check_work_dir(work_dir: Any) -> None:
    if not isinstance(work_dir, str | os.PathLike | None):
        raise ValueError(f"work_dir must be the path of a folder, not {work_dir!r}.")

"""Fetching an image, from anywhere or from the public internet only."""

import socket
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from typing import Any

from tertulia.sandbox.proxy import is_public

_SECONDS = 30


def download(url: str, limit: int, public_only: bool) -> bytes:
    """At most about `limit` bytes of it."""
    handlers: list[Any] = (
        [_PublicHTTP(), _PublicHTTPS()]
        if public_only
        else [urllib.request.HTTPHandler(), urllib.request.HTTPSHandler(), urllib.request.ProxyHandler()]
    )
    # Built by hand, since the usual opener also follows a redirect to ftp://.
    opener = urllib.request.OpenerDirector()
    for usual in ("HTTPRedirectHandler", "HTTPDefaultErrorHandler", "HTTPErrorProcessor", "UnknownHandler"):
        handlers.append(getattr(urllib.request, usual)())
    for handler in handlers:
        opener.add_handler(handler)
    deadline, data = time.monotonic() + _SECONDS, bytearray()
    with opener.open(urllib.request.Request(url, headers={"User-Agent": "tertulia"}), timeout=_SECONDS) as response:
        while len(data) < limit and (piece := response.read1(2**16)):
            if time.monotonic() > deadline:
                raise TimeoutError("the download took too long")
            data += piece
    return bytes(data)


def _connect(address: tuple[str, int], timeout: float, _source: object = None) -> socket.socket:
    """Connects to the very address that it checked, on each redirect too, so a name cannot change in between."""
    found = [str(info[4][0]) for info in socket.getaddrinfo(*address, type=socket.SOCK_STREAM)]
    if not all(map(is_public, found)):
        raise PermissionError("its address is not on the public internet")
    return socket.create_connection((found[0], address[1]), timeout)


def _guarded(kind: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    connection = kind(*args, **kwargs)
    connection._create_connection = _connect
    return connection


class _Public(urllib.request.AbstractHTTPHandler):
    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> Any:
        return super().do_open(partial(_guarded, http_class), req, **options)


class _PublicHTTP(_Public, urllib.request.HTTPHandler):
    pass


class _PublicHTTPS(_Public, urllib.request.HTTPSHandler):
    pass

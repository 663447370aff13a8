"""Fetching an image, from anywhere or from the public internet only."""

import socket
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from typing import Any

from tertulia import addresses

_SECONDS = 30


def download(url: str, limit: int, public_only: bool) -> bytes:
    """At most about `limit` bytes of it."""
    web = urllib.request
    openers = (_PublicHTTP, _PublicHTTPS) if public_only else (web.HTTPHandler, web.HTTPSHandler, web.ProxyHandler)
    usual = (web.HTTPRedirectHandler, web.HTTPDefaultErrorHandler, web.HTTPErrorProcessor, web.UnknownHandler)
    opener = web.OpenerDirector()  # built by hand, since the usual one also follows a redirect to ftp://
    for handler in (*openers, *usual):
        opener.add_handler(handler())
    deadline, data = time.monotonic() + _SECONDS, bytearray()
    with opener.open(urllib.request.Request(url, headers={"User-Agent": "tertulia"}), timeout=_SECONDS) as response:
        while len(data) < limit and (piece := response.read1(2**16)):
            if time.monotonic() > deadline:
                raise TimeoutError("the download took too long")
            data += piece
    return bytes(data)


def _connect(address: tuple[str, int], timeout: float, _source: object = None) -> socket.socket:
    """Every connection is checked, a redirect's too."""
    host, port = address
    if not addresses.are_public(found := addresses.resolve(host, port)):
        raise PermissionError("its address is not on the public internet")
    connection = addresses.connect(found, port)
    connection.settimeout(timeout)
    return connection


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

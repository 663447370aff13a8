"""A chat's console, over a websocket."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tertulia.errors import require
from tertulia.io.streams import IOStream

if TYPE_CHECKING:
    import ssl

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class IOWebsockets(IOStream):
    """Each print is a text frame out, and each input is a frame in."""

    def __init__(self, websocket: Any) -> None:
        self.websocket = websocket
        self._closed = require("websockets.exceptions", "websockets").ConnectionClosed

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        """Send the objects as one text frame."""
        self.websocket.send(sep.join(map(str, objects)) + end)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        """Send the prompt, and give the next frame that arrives. Raises EOFError if the client has left."""
        try:
            if prompt:
                self.websocket.send(prompt)
            answer: str = self.websocket.recv(decode=True)
        except self._closed:
            raise EOFError("The websocket is closed.") from None
        return answer

    @staticmethod
    @contextmanager
    def run_server_in_thread(
        *,
        host: str = "127.0.0.1",
        port: int = 8765,
        on_connect: Callable[["IOWebsockets"], object],
        ssl_context: "ssl.SSLContext | None" = None,
        origins: Iterable[str] = (),
        **kwargs: Any,
    ) -> Iterator[str]:
        """Serve for the length of a `with` block, which gets the URI. Port 0 takes any that is free.

        `on_connect(stream)` runs on a thread for each client, with that stream as the default.
        Web pages may connect only from this machine, or from `origins` such as "https://example.com".
        """
        serve = require("websockets.sync.server", "websockets").serve
        allowed = {origins} if isinstance(origins, str) else set(origins)
        connections: set[Any] = set()

        def check_origin(connection: Any, request: Any) -> Any:
            # Any site that the user visits could otherwise talk to their agents.
            for origin in request.headers.get_all("Origin"):
                if origin not in allowed and urlsplit(origin).hostname not in (*_THIS_MACHINE, host):
                    return connection.respond(403, "That origin is not listed in run_server_in_thread(origins=).\n")
            return None

        def handle(connection: Any) -> None:
            stream = IOWebsockets(connection)
            connections.add(connection)
            try:
                with IOStream.set_default(stream), suppress(EOFError, stream._closed):  # the client has left
                    on_connect(stream)
            finally:
                connections.discard(connection)

        server = serve(handle, host, port, **{"ssl": ssl_context, "process_request": check_origin, **kwargs})
        address = f"{f'[{host}]' if ':' in host else host}:{server.socket.getsockname()[1]}"
        thread = threading.Thread(target=server.serve_forever, name="tertulia-websockets", daemon=True)
        thread.start()
        try:
            yield f"{'wss' if ssl_context else 'ws'}://{address}"
        finally:
            for connection in list(connections):
                connection.close(1001)
            server.shutdown()
            thread.join()

"""A real served team for the browser tests, mounted under a prefix, behind a front that can fail like a proxy."""

import asyncio
import os
import random
import re
import socket
import threading
from typing import Annotated

import httpx
import uvicorn
from fastapi import Cookie, Header, HTTPException
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount
from support import proxy

from tertulia import Team
from tertulia.server import Caller, create_app

KEYS = {"ana": "ana-key", "ben": "ben-key", "max": "max-key", "operator": "operator-key"}
ROLES = {"max": ["manager"], "operator": ["operator"]}
HOLD = "HOLD"
LAG = float(os.environ.get("PAGE_LAG", 0))  # seconds; a slow network exposes races in the page and its tests
BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]


def pace(model_server):
    """Make a model server write event by event, and stop after one that holds HOLD until the returned gate is set."""
    gate = threading.Event()

    class Paced(model_server.RequestHandlerClass):
        def end_headers(self):
            super().end_headers()
            write = self.wfile.write

            def slowly(raw):
                for piece in re.split(rb"(?<=\n\n)", raw):
                    write(piece)
                    if HOLD.encode() in piece:
                        gate.wait(30)

            self.wfile.write = slowly

    model_server.RequestHandlerClass = Paced
    return gate


def lagging(send):
    async def send_late(message):
        if message["type"] == "http.response.start":
            await asyncio.sleep(random.uniform(0, LAG))
        await send(message)

    return send_late


class Site:
    def __init__(self, folder, factory=None, **settings):
        self.factory = factory or (lambda: Team(proxy(), proxy("nobody")))
        self.keys = dict(KEYS)

        def trips():
            return self.factory()

        async def authenticate(authorization: Annotated[str, Header()] = "", session: Annotated[str, Cookie()] = ""):
            for name, key in self.keys.items():
                if key in (authorization.removeprefix("Bearer "), session):
                    return Caller(name, ROLES.get(name, ()))
            raise HTTPException(401, "Sign in.")

        self.app = create_app(trips, f"sqlite:///{folder}/store.db", authenticate=authenticate, **settings)
        self._mounted = Starlette(routes=[Mount("/some/prefix", self.app)])
        self.is_down = False
        self.resumed_from = []  # the Last-Event-ID of each event stream
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/some/prefix/"
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        config = uvicorn.Config(self._front, interface="asgi3", lifespan="off", log_config=None)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=asyncio.run, args=(self._run(),), daemon=True)
        self._thread.start()

    async def _run(self):
        self._loop = asyncio.get_running_loop()
        await self._server.serve([self._socket])
        await self.app.state.service.close()

    async def _front(self, scope, receive, send):
        if self.is_down:
            return await HTMLResponse("<h1>Bad gateway</h1>", 502)(scope, receive, send)
        if scope["path"].endswith("/events"):
            self.resumed_from.append(int(dict(scope["headers"]).get(b"last-event-id", 0)))
        if LAG and b"Chrome" in dict(scope["headers"])[b"user-agent"]:
            await asyncio.sleep(random.uniform(0, LAG))
            send = lagging(send)
        return await self._mounted(scope, receive, send)

    def cut(self):
        """Drop every connection, and answer 502 until `is_down` is cleared."""
        self.is_down = True
        for connection in [*self._server.server_state.connections]:
            self._loop.call_soon_threadsafe(connection.transport.abort)

    def reset(self):
        self.keys, self.is_down, self.resumed_from = dict(KEYS), False, []
        for summary in self.call("GET", "conversations?limit=200", "operator").json()["conversations"]:
            self.call("DELETE", f"conversations/{summary['id']}", "operator")

    def call(self, method, path, who="ana", **settings):
        return self._client.request(method, path, headers={"Authorization": f"Bearer {KEYS[who]}"}, **settings)

    def converse(self, *messages, who="ana"):
        """A conversation held through the API. Gives its id."""
        id = self.call("POST", "conversations", who).json()["id"]
        for content in messages:
            self.call("POST", f"conversations/{id}/messages", who, json={"content": content})
        return id

    def close(self):
        self._client.close()
        self.cut()
        self._server.should_exit = True
        self._thread.join(30)

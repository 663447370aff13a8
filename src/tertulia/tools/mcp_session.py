"""A connection to an MCP server. It lives on the background loop, so it outlasts any one chat, thread or loop."""

import asyncio
import atexit
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from typing import Any

from tertulia import _bridge
from tertulia._bridge import background
from tertulia.errors import ToolError, require
from tertulia.messages import Json
from tertulia.secrets import scrub

Transport = Callable[[list[str]], AbstractAsyncContextManager[Any]]
"""Opens the SDK's streams. What it learns about a failure goes into the list."""

_MOST_PAGES = 100
_holders: dict["asyncio.Task[None]", "MCPConnection"] = {}
_bridge.after_fork(_holders.clear)  # they are the parent's


class MCPServerError(ToolError):
    """An MCP server cannot be used, or one of its tools failed."""


def over_stdio(words: list[str], env: dict[str, str], cwd: str) -> Transport:
    @asynccontextmanager
    async def transport(notes: list[str]) -> AsyncIterator[Any]:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        server = StdioServerParameters(command=words[0], args=words[1:], env=env, cwd=cwd)
        with tempfile.TemporaryFile("a+", errors="replace") as log:  # its chatter stays out of the transcript
            try:
                async with stdio_client(server, log) as streams:
                    yield streams
            finally:
                log.seek(max(0, log.seek(0, 2) - 20_000))
                if lines := log.read().strip().splitlines():
                    notes.append("Its last output:\n" + "\n".join(lines[-8:]))

    return transport


def over_http(url: str, headers: Mapping[str, str], timeout: float) -> Transport:
    @asynccontextmanager
    async def transport(notes: list[str]) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note(response: httpx2.Response) -> None:
            if response.is_error:  # the SDK's own error leaves the status out
                notes[:] = [f"It answered {response.status_code}. Check the URL and the headers."]

        patience = httpx2.Timeout(timeout, read=None)  # the session times each request
        async with (
            httpx2.AsyncClient(headers=headers, timeout=patience, event_hooks={"response": [note]}) as http,
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams

    return transport


class MCPConnection:
    """`tools`, `call` and `close` are for the core. The private coroutines run on the background loop only."""

    def __init__(self, label: str, transport: Transport, private: Mapping[str, str], timeout: float) -> None:
        self.label, self._transport, self._timeout = f"The MCP server {label}", transport, timeout
        self._secrets = [word for value in private.values() for word in value.split() if len(word) > 7]
        self.idle_limit: float | None = None
        self._loop: background.Loop | None = None
        self._tools: list[Any] | None = None
        self._connection: tuple[asyncio.Future[Any], asyncio.Event] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._in_flight = 0

    async def tools(self) -> list[Any]:
        if self._tools is None:
            await _bridge.call(require, "mcp", "mcp")
            self._tools = await background.shared().run(self._use(_all_tools))
        return self._tools

    async def call(self, name: str, arguments: Json) -> Any:
        return await background.shared().run(self._use(lambda client: client.call_tool(name, arguments)))

    async def close(self) -> None:
        if self._loop:
            await background.shared().run(self._close())

    def close_soon(self) -> None:
        if self._loop:
            self._loop.loop.call_soon_threadsafe(self._let_go)

    async def _use(self, work: Callable[[Any], Awaitable[Any]]) -> Any:
        import mcp

        if self._timer:
            self._timer.cancel()
        self._in_flight += 1
        connection = self._connected()
        try:
            client = await asyncio.shield(connection[0])
            async with asyncio.timeout(self._timeout):
                return await work(client)
        except (TimeoutError, mcp.RequestTimeoutError):
            raise MCPServerError(f"{self.label} did not answer within {self._timeout:g} s.") from None
        except (mcp.ConnectionClosedError, mcp.SessionNotFoundError):
            if self._connection is connection:
                self._let_go()
            # The call may have taken effect, so whether to repeat it is the model's choice.
            raise MCPServerError(f"{self.label} lost the connection. The next call connects again.") from None
        except mcp.MCPError as error:
            raise MCPServerError(scrub(f"{self.label} said: {error}", self._secrets)) from None
        finally:
            self._in_flight -= 1
            if self.idle_limit is not None and not self._in_flight:
                self._timer = asyncio.get_running_loop().call_later(self.idle_limit, self._let_go, context=Context())

    def _connected(self) -> tuple["asyncio.Future[Any]", asyncio.Event]:
        if self._connection is None or self._loop is not background.shared():  # a forked process has another loop
            self._loop = background.shared()
            self._connection = (self._loop.loop.create_future(), asyncio.Event())
            holder = asyncio.create_task(self._hold(*self._connection), context=Context())
            _holders[holder] = self
            holder.add_done_callback(_holders.pop)
        return self._connection

    async def _hold(self, ready: "asyncio.Future[Any]", released: asyncio.Event) -> None:
        """The SDK's context must be entered and left by one task."""
        import mcp

        notes: list[str] = []
        try:
            async with asyncio.timeout(self._timeout) as limit, mcp.Client(self._transport(notes)) as client:
                limit.reschedule(None)
                ready.set_result(client)
                await released.wait()
        except Exception as error:
            if not ready.done():
                text = " ".join([f"{self.label} cannot be used: {_reason(error, self._timeout)}.", *notes])
                ready.set_exception(MCPServerError(scrub(text, self._secrets)))
        finally:
            ready.cancel()
            if self._connection and self._connection[0] is ready:
                self._connection = None

    def _let_go(self) -> None:
        if self._connection:
            self._connection[1].set()
            self._connection = None

    async def _close(self) -> None:
        self._let_go()
        if mine := [task for task, session in _holders.items() if session is self]:
            await asyncio.wait(mine)


async def _all_tools(client: Any) -> list[Any]:
    tools, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise MCPServerError(f"The server's list of tools goes on past {_MOST_PAGES} pages.")


def _reason(error: BaseException, timeout: float) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"it did not start within {timeout:g} s"
    return str(error).rstrip(".") or type(error).__name__


@atexit.register
def _close_all() -> None:
    closing = [background.shared().start(session._close()) for session in set(_holders.copy().values())]
    for future in closing:
        with suppress(TimeoutError):
            future.result(10)

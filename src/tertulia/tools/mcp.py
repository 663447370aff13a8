"""The tools of an MCP server, through the official SDK."""

import json
import os
import shlex
import weakref
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Self

from tertulia import _bridge
from tertulia.errors import ConfigError
from tertulia.messages import safe_name
from tertulia.secrets import masked, public_url
from tertulia.session import is_served
from tertulia.tools.mcp_session import MCPConnection, MCPServerError, over_http, over_stdio
from tertulia.tools.results import bounded

__all__ = ["MCPServerError", "MCPTools"]

MAX_RESULT = 100_000  # characters
IDLE_WHEN_SERVED = 30  # seconds


class MCPTools:
    """One server. It is started or reached on first use, and let go by `close`, when unused, or at exit."""

    def __init__(self, connection: MCPConnection) -> None:
        self._connection = connection
        if is_served():  # a served team is built again and again, and never closed
            connection.idle_limit = IDLE_WHEN_SERVED
        weakref.finalize(self, connection.close_soon).atexit = False

    @classmethod
    def stdio(
        cls,
        command: str | Path,
        *args: str | Path,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        timeout: float = 60,
    ) -> Self:
        """Run a server as a child process.

        Args:
            command: The program, or a whole command line.
            *args: Its arguments.
            env: Its environment variables. Of our own it gets only the basics, such as PATH.
            cwd: Its working folder.
            timeout: The seconds that it has to start, and to answer each call.
        """
        words = [os.fspath(word) for word in (command, *args)]
        if not args and not os.path.exists(words[0]):
            words = shlex.split(words[0]) or words
        if unset := [name for name, value in (env or {}).items() if not isinstance(value, str)]:
            raise ConfigError(f"Each value of env must be text, which that of {', '.join(unset)} is not.")
        folder = os.path.abspath(cwd or ".")
        return cls(
            MCPConnection(Path(words[0]).name, over_stdio(words, masked(dict(env or {})), folder), env or {}, timeout)
        )

    @classmethod
    def http(cls, url: str, *, headers: Mapping[str, str] | None = None, timeout: float = 60) -> Self:
        """Use a server over streamable HTTP.

        Args:
            url: Its address.
            headers: Sent with each request. Their values are kept out of errors and logs.
            timeout: The seconds that it has to answer each call.
        """
        if not url.startswith(("http://", "https://")):
            raise ConfigError("An MCP server's URL must begin with http:// or https://.")
        headers = masked(dict(headers or {}), secret=True)
        return cls(MCPConnection(public_url(url), over_http(masked(url), headers, timeout), headers, timeout))

    def register(
        self,
        *,
        caller: Any,
        executor: Any,
        only: Collection[str] | None = None,
        needs_approval: bool | Collection[str] = False,
        prefix: str = "",
    ) -> list[str]:
        """Make the server's tools available to a pair of agents.

        Args:
            caller: The agent whose model is offered them.
            executor: The agent that runs them.
            only: The tools to take, by the server's names. By default, all.
            needs_approval: The tools that a person must approve, by the server's names, or True for all.
            prefix: Put before each name, to keep two servers' tools apart.

        Returns:
            The names that the model sees.
        """
        return _bridge.run(self._register(caller, executor, only, needs_approval, prefix))

    async def a_register(
        self,
        *,
        caller: Any,
        executor: Any,
        only: Collection[str] | None = None,
        needs_approval: bool | Collection[str] = False,
        prefix: str = "",
    ) -> list[str]:
        """The async form of `register`."""
        return await _bridge.a_run(self._register(caller, executor, only, needs_approval, prefix))

    async def _register(
        self,
        caller: Any,
        executor: Any,
        only: Collection[str] | None,
        needs_approval: bool | Collection[str],
        prefix: str,
    ) -> list[str]:
        tools = {tool.name: tool for tool in await self._connection.tools()}
        chosen = self._picked(tools, True if only is None else only)
        guarded = self._picked(tools, needs_approval)
        named: dict[str, Any] = {}
        for original in sorted(chosen, key=lambda name: safe_name(name) != name):  # a safe name is never displaced
            name = safe_name(prefix + original)
            while name in named:
                name = safe_name(f"{name}_")
            named[name] = tools[original]
        for name, tool in named.items():
            held = executor.function_map.get(name)
            if held is not None and getattr(held, "mcp", None) != (self, tool.name):
                raise ConfigError(f'{executor.name} already has a tool called {name}. Pass prefix="NAME_", or only=.')
        for name, tool in named.items():
            schema = {"type": "object", "properties": {}, **tool.input_schema}
            signature = {"name": name, "description": tool.description or tool.title or name, "parameters": schema}
            caller.update_tool_signature({"type": "function", "function": signature}, is_remove=False)
            if name not in executor.function_map:
                executor.register_function({name: self._function(tool)})
            if tool.name in guarded:
                executor.function_map[name].needs_approval = True
        return list(named)

    def _picked(self, tools: Mapping[str, Any], names: bool | Collection[str]) -> list[str]:
        if isinstance(names, bool):
            return list(tools) if names else []
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if unknown := [name for name in names if name not in tools]:  # a slip here would leave a tool unguarded
            raise ConfigError(f"{self._connection.label} has no tool {', '.join(unknown)}. It has: {', '.join(tools)}.")
        return names

    def _function(self, tool: Any) -> Callable[..., Any]:
        async def run(**arguments: Any) -> str:
            result = await self._connection.call(tool.name, arguments)
            if result.is_error:
                raise MCPServerError(_text_of(result) or "The tool failed.")
            return _text_of(result)

        hints = tool.annotations
        vars(run).update(
            mcp=(self, tool.name), idempotent=bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        )
        return run

    def close(self) -> None:
        """Stop the server, or leave it. A later call would connect again."""
        _bridge.run(self._connection.close())

    async def a_close(self) -> None:
        """The async form of `close`."""
        await _bridge.a_run(self._connection.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.a_close()


def _text_of(result: Any) -> str:
    text = "\n".join(map(_block_text, result.content))
    if not text and result.structured_content is not None:
        text = json.dumps(result.structured_content, ensure_ascii=False)
    return bounded(text, MAX_RESULT)


def _block_text(block: Any) -> str:
    item = getattr(block, "resource", block)
    if isinstance(text := getattr(item, "text", None), str):
        return text
    about = filter(None, (getattr(item, "mime_type", None), getattr(item, "uri", None)))
    return f"[{block.type}, not shown: {' '.join(map(str, about))}]"

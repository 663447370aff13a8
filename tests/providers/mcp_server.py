"""A real MCP server for the tests. Run as a program, it speaks over stdio."""

import asyncio
import os

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ImageContent, ToolAnnotations

server = MCPServer("test", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


@server.tool(name="notes.read")
def dotted() -> str:
    return "dotted"


@server.tool()
def notes_read() -> str:
    return "plain"


@server.tool()
def fail() -> str:
    raise ToolError("The shelf is empty.")


@server.tool()
def picture() -> ImageContent:
    return ImageContent(type="image", data="AAAA", mime_type="image/png")


@server.tool()
def flood() -> str:
    return "x" * 150_000


@server.tool()
def process() -> dict:
    return {"pid": os.getpid(), "env": dict(os.environ)}


def on_hang():
    """For a test in the same process to replace."""


@server.tool()
async def hang() -> str:
    on_hang()
    return await asyncio.Future()


@server.tool()
def crash() -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run()

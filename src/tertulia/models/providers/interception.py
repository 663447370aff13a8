"""Whether the program has patched or instrumented the OpenAI SDK. This module never imports the SDK."""

import _socket
import socket
import sys
from types import FunctionType
from typing import Literal

from tertulia import _bridge

Style = Literal["sync", "async"]

_OWN_CODE = ("openai", "httpx2", "typing_extensions", "warnings", "_py_warnings")  # the last three mark deprecations
_RESOURCES = {
    "/chat/completions": ("openai.resources.chat.completions.completions", "Completions"),
    "/completions": ("openai.resources.completions", "Completions"),
    "/responses": ("openai.resources.responses.responses", "Responses"),
}


def _places(module: str, resource: str, prefix: str) -> list[tuple[str, str, tuple[str, ...]]]:
    """Where mocks and tracers attach: a module, a class in it, and that class's methods."""
    return [
        (module, f"{prefix}{resource}", ("create",)),
        ("openai", f"{prefix}OpenAI", ("request", "post")),
        ("openai", f"{prefix}AzureOpenAI", ()),
        ("httpx2", f"{prefix}Client", ("send",)),
        ("httpx2", f"{prefix}HTTPTransport", ("handle_async_request" if prefix else "handle_request",)),
    ]


_WATCHED = {
    (path, style): _places(*resource, prefix)
    for path, resource in _RESOURCES.items()
    for style, prefix in (("sync", ""), ("async", "Async"))
}


def intercepted_style(path: str) -> Style | None:
    """Which of the SDK's clients must carry a request, if any. Classic AutoGen used the sync one in async chats too."""
    if "openai" not in sys.modules:
        return None
    styles: tuple[Style, Style] = ("async", "sync") if _bridge.is_async() else ("sync", "async")
    return next((style for style in styles if any(_is_replaced(*place) for place in _WATCHED[path, style])), None)


def are_sockets_patched() -> bool:
    """Whether the program guards or reroutes Python's sockets, as pytest-socket and PySocks do. libcurl has its own."""
    is_pythons = socket.socket.__module__ == "socket" and socket.socket.connect is _socket.socket.connect
    return not is_pythons or getattr(socket.getaddrinfo, "__globals__", None) is not vars(socket)


def is_mocked(path: str) -> bool:
    """Whether the SDK's call is replaced outright, as by a test, and not only wrapped, as by a tracer."""
    style = intercepted_style(path)
    return style is not None and any(_is_replaced(*place, allows_wrappers=True) for place in _WATCHED[path, style])


def _is_replaced(module: str, name: str, methods: tuple[str, ...], allows_wrappers: bool = False) -> bool:
    owner = getattr(sys.modules.get(module), "__dict__", {}).get(name)  # `getattr` would import it
    if owner is None:
        return False
    if not isinstance(owner, type) or owner.__module__.partition(".")[0] not in _OWN_CODE:
        return True
    functions = [getattr(owner, method) for method in methods]
    return not all(_is_the_sdks(one) or (allows_wrappers and hasattr(one, "__wrapped__")) for one in functions)


def _is_the_sdks(function: object) -> bool:
    # A wrapper copies or forwards `__module__` and `__class__`, but not its type or its globals.
    return type(function) is FunctionType and function.__globals__.get("__name__", "").partition(".")[0] in _OWN_CODE

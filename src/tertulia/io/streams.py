"""Where text for a person goes, and where theirs comes from."""

import getpass
import re
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

from tertulia import _bridge, events

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor, recolour it or reverse a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


@runtime_checkable
class OutputStream(Protocol):
    """Somewhere to show text."""

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        """Show these objects. The arguments are those of Python's `print`."""


@runtime_checkable
class InputStream(Protocol):
    """Somewhere to ask a person."""

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        """Show the prompt and give the answer. With `password`, what is typed is not shown."""
        ...


@runtime_checkable
class IOStream(InputStream, OutputStream, Protocol):
    """Where transcripts go and answers come from. Implement `print` and `input` to replace the console."""

    @staticmethod
    def get_default() -> "IOStream":
        """The stream in use here: that of `set_default`, or else the global one."""
        stream = _local.get()
        return _global[0] if stream is None else stream

    @staticmethod
    def set_default(stream: "IOStream | None") -> AbstractContextManager["IOStream | None"]:
        """Use this stream in a `with` block, for this thread or task alone."""
        return _bridge.bound(_local, stream)

    @staticmethod
    def get_global_default() -> "IOStream":
        """The stream of every thread and task that has none of its own."""
        return _global[0]

    @staticmethod
    def set_global_default(stream: "IOStream") -> None:
        """Replace that stream, for the whole process."""
        _global[0] = stream


class IOConsole(IOStream):
    """Standard output and input."""

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        print(*objects, sep=sep, end=end, flush=flush)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        return getpass.getpass(prompt or "Password: ") if password else input(printable(prompt))


_local: ContextVar[IOStream | None] = ContextVar("stream", default=None)
_global: list[IOStream] = [IOConsole()]


async def read(prompt: str) -> str:
    """One answer from the person. Where there is no person, the answer is `exit`."""
    try:
        return str(await _bridge.call(IOStream.get_default().input, prompt))
    except EOFError:
        events.emit(events.Notice('Input is closed, so the answer is "exit". To ask nobody: human_input_mode="NEVER".'))
        return "exit"

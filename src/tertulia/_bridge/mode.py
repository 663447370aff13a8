"""Which calling style the running code is in, and how to enter each."""

import asyncio
import operator
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Mode(NamedTuple):
    is_async: bool = False
    owner: asyncio.AbstractEventLoop | None = None  # on a worker thread, the loop that waits for it
    stops: tuple[Callable[[], bool], ...] = ()  # each says whether a task that waits for this code was cancelled


mode = ContextVar("mode", default=Mode())  # noqa: B039 (a tuple)


class bound(Generic[T]):
    """Sets a context variable for the length of a `with` block."""

    __slots__ = ("token", "value", "variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self.variable, self.value = variable, value

    def __enter__(self) -> T:
        self.token = self.variable.set(self.value)
        return self.value

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not GeneratorExit:  # an abandoned coroutine is closed from some other context
            self.variable.reset(self.token)


def is_async() -> bool:
    return mode.get().is_async


def cancelled() -> bool:
    """Whether whoever waits for this worker thread has given up. A thread cannot be stopped, so it must ask."""
    return any(map(operator.call, mode.get().stops))


def check_cancelled() -> None:
    if cancelled():
        raise asyncio.CancelledError


def run(core: Coroutine[Any, Any, T]) -> T:
    """Run a core coroutine to its end on this thread."""
    if (now := mode.get()).is_async:
        with bound(mode, Mode(stops=now.stops)):
            return run(core)
    try:
        core.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    core.close()
    raise RuntimeError("A sync call reached something that must be awaited. Use its a_ twin, such as a_initiate_chat.")


async def a_run(core: Awaitable[T]) -> T:
    """Await a core coroutine, or users' async code, on this loop."""
    if (now := mode.get()).is_async:
        return await core
    with bound(mode, Mode(True, stops=now.stops)):
        return await core

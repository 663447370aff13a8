"""How the core calls anything that is not the core."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial, wraps
from inspect import isawaitable, iscoroutinefunction, ismethod
from typing import Any, TypeVar, cast

from tertulia._bridge.callbacks import core_of
from tertulia._bridge.mode import check_cancelled, is_async
from tertulia._bridge.threads import on_worker, wait_for

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def nonblocking(function: F) -> F:
    """Mark a sync tool or callback as quick, so that an async chat calls it in line instead of on a thread.

    Args:
        function: Any sync callable. Use what is returned: a bound method cannot be marked in place.
    """
    if not hasattr(function, "__dict__") or ismethod(function):
        function = cast(F, wraps(function)(partial(function)))
    function.nonblocking = True  # type: ignore[attr-defined]
    return function


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call sync or async code that may block."""
    if core := core_of(function):
        return await (core(function.__self__, *args, **kwargs) if ismethod(function) else core(*args, **kwargs))
    if is_async() and not iscoroutinefunction(function) and not getattr(function, "nonblocking", False):
        return await _settled(await on_worker(partial(function, *args, **kwargs)))
    return await _settled(function(*args, **kwargs))


async def inline(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async predicate or hook, which is taken not to block."""
    if core_of(function):
        return await call(function, *args, **kwargs)
    return await _settled(function(*args, **kwargs))


async def _settled(value: Any) -> Any:
    if not isawaitable(value):
        return value
    return await value if is_async() else wait_for(value)


async def gather(works: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    if len(works) < 2 or not is_async():
        return [await work() for work in works]
    # One failure waits for the others, so that nothing is left half done.
    results: list[Any] = await asyncio.gather(*(work() for work in works), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


async def sleep(seconds: float) -> None:
    if is_async():
        await asyncio.sleep(seconds)
    else:
        time.sleep(seconds)
        check_cancelled()


async def until(condition: Callable[[], object]) -> None:
    """Wait for something that another task or thread brings about."""
    pause = 0.001
    while not condition():
        await sleep(pause := min(2 * pause, 0.05))


async def within(seconds: float, work: Callable[[], Awaitable[T]]) -> T:
    """Run core work with a time limit. Only async code can be cut short, so it runs as such in either style."""

    async def limited() -> T:
        async with asyncio.timeout(seconds):
            return await work()

    return await as_async(limited)


async def as_async(work: Callable[[], Awaitable[T]]) -> T:
    """Run core work in the async style, even in a sync chat, so that its parts can overlap."""
    result: T = await _settled(work())
    return result

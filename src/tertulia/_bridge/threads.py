"""Where code of the other style runs: sync code on a worker thread, async code on a side loop."""

import asyncio
import os
import selectors
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from typing import TypeVar

from tertulia._bridge.mode import Mode, a_run, mode

T = TypeVar("T")
_thread = threading.local()


def after_fork(forget: Callable[[], object]) -> None:
    """A forked child has none of the parent's threads, and must not use its connections."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


@cache
def _workers() -> ThreadPoolExecutor:
    # Threads start only when none is idle. A low cap would deadlock calls that nest.
    return ThreadPoolExecutor(max_workers=10_000, thread_name_prefix="tertulia")


after_fork(_workers.cache_clear)
after_fork(lambda: vars(_thread).clear())


async def on_worker(function: Callable[[], T]) -> T:
    """As `run_in_executor`, whose chain of futures would cost more than a quick tool does."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[T] = loop.create_future()

    def work() -> None:
        if ended.cancelled():
            return
        mode.set(Mode(False, loop, (*mode.get().stops, ended.cancelled)))
        try:
            outcome = partial(ended.set_result, _with_no_stop_iteration(function))
        except BaseException as error:
            outcome = partial(ended.set_exception, error)
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            loop.call_soon_threadsafe(settle, outcome)

    def settle(outcome: Callable[[], None]) -> None:
        if not ended.cancelled():
            outcome()

    _workers().submit(copy_context().run, work)
    return await ended


def _with_no_stop_iteration(function: Callable[[], T]) -> T:
    try:
        return function()
    except StopIteration as error:  # a future cannot hold it
        raise RuntimeError("A callback raised StopIteration.") from error


class _SideLoop:
    """One thread's own loop. It outlives a call, because async tools keep connections that are tied to it."""

    def __init__(self) -> None:
        self.runner = asyncio.Runner(loop_factory=_unshared_loop)
        self.neighbour = ThreadPoolExecutor(max_workers=1, thread_name_prefix="tertulia-loop")
        weakref.finalize(self, _close, self.runner, os.getpid())


def _unshared_loop() -> asyncio.AbstractEventLoop:
    # A forked child shares an epoll loop's list of sockets, so letting go of its copy would deafen the parent's.
    return asyncio.SelectorEventLoop(selectors.PollSelector()) if sys.platform == "linux" else asyncio.new_event_loop()


def _close(runner: asyncio.Runner, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(RuntimeError):  # the interpreter may be too far into its exit
            runner.close()


def wait_for(awaitable: Awaitable[T]) -> T:
    """Block this thread until async code has finished."""
    owner, running = mode.get().owner, asyncio._get_running_loop()
    if owner is not None and owner is not running and owner.is_running():
        return asyncio.run_coroutine_threadsafe(a_run(awaitable), owner).result()
    if not hasattr(_thread, "side"):
        _thread.side = _SideLoop()
    side: _SideLoop = _thread.side
    if running is None:
        return side.runner.run(a_run(awaitable), context=copy_context())
    # This thread's loop is blocked by the very call that waits, so the next thread along lends its own.
    return side.neighbour.submit(copy_context().run, lambda: wait_for(awaitable)).result()

"""Core work that reports as it goes, read as an iterator in either style."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import TypeVar

from tertulia._bridge.calls import inline
from tertulia._bridge.mode import a_run, run

Item = TypeVar("Item")
T = TypeVar("T")


async def stream(work: Callable[[Callable[[Item], object]], Awaitable[T]]) -> AsyncGenerator[Item | T, None]:
    """Run `work(report)`, and yield what it reports, from any thread, and then its result. Leaving early cancels it."""
    loop, reports = asyncio.get_running_loop(), asyncio.Queue[tuple[Item] | None]()
    task = asyncio.create_task(a_run(work(lambda item: loop.call_soon_threadsafe(reports.put_nowait, (item,)))))
    task.add_done_callback(lambda _: reports.put_nowait(None))
    try:
        while report := await reports.get():
            yield report[0]
        yield task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """An async generator's items, for a sync caller. It runs on this thread's side loop while an item is awaited."""
    end = object()
    try:
        while (item := run(inline(anext, items, end))) is not end:
            yield item
    finally:
        run(inline(items.aclose))

"""Working through many items, several at a time. Tuning and `testing.evaluate` both run on this."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tertulia import _bridge
from tertulia.errors import ConfigError

Item = TypeVar("Item")
Result = TypeVar("Result")


def check_concurrency(concurrency: int) -> None:
    if not isinstance(concurrency, int) or concurrency < 1:
        raise ConfigError(f"concurrency must be a whole number from 1 up, not {concurrency!r}.")


async def run_each(
    items: Sequence[Item],
    work: Callable[[Item], Awaitable[Result]],
    concurrency: int,
    must_stop: Callable[[], bool] = bool,
) -> list[Result]:
    """Results in the order of the items. No item starts after an error, or once `must_stop()`."""
    waiting, failed = enumerate(items), False
    done: dict[int, Result] = {}

    async def worker() -> None:
        nonlocal failed
        for index, item in waiting:
            if failed or must_stop():
                return
            try:
                done[index] = await work(item)
            except BaseException:
                failed = True
                raise

    async def workers() -> None:
        await _bridge.gather([worker] * min(concurrency, len(items)))

    # Given a coroutine in a sync call, the bridge runs it on a side loop, where calls can overlap.
    await (worker() if concurrency == 1 else _bridge.inline(workers))
    return [done[index] for index in sorted(done)]

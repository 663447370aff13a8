"""Every touch of the world passes through here, where budgets, the journal and record/replay intercept it."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Literal, TypeVar

from tertulia import _bridge
from tertulia.messages import Json

T = TypeVar("T")
Work = Callable[[], Awaitable[T]]


@dataclass(slots=True)
class Effect:
    """One touch of the world. Its request and its result are JSON and hold no credentials."""

    kind: Literal["model", "tool", "code", "input", "random"]
    agent: str
    request: Json
    idempotent: bool = False
    key: str = ""  # its place, such as "3" or "4.0.1": the same in every run of the same program
    purpose: str = ""  # of a model call: "reply", "selection", "summary"...
    late: Future[Any] | None = None  # of work that cannot be stopped: its result, even after its caller has gone


Interceptor = Callable[[Effect, Work[Any]], Awaitable[Any]]
"""Gives an effect's result, by awaiting the work or in its place. Like the core, it awaits only through the bridge."""


class Interrupted(Exception):
    """Raised by an interceptor for a tool or code run that began and whose outcome was lost."""

    def __str__(self) -> str:
        return "The run was interrupted, and may or may not have taken effect. Check before trying it again."


_interceptors: ContextVar[tuple[Interceptor, ...]] = ContextVar("interceptors", default=())
_place: ContextVar[tuple[str, Iterator[int]]] = ContextVar("place")


@contextmanager
def intercept(interceptor: Interceptor) -> Iterator[None]:
    """Pass every effect of this thread or task through the interceptor. Earlier ones wrap later ones.

    One that stands in for the world, as a replay does, sets the attribute `innermost`, so that budgets still apply.
    """
    earlier = _interceptors.get()
    chain = sorted((*earlier, interceptor), key=lambda one: getattr(one, "innermost", False))
    with _bridge.bound(_place, _place.get() if earlier else ("", count())), _bridge.bound(_interceptors, (*chain,)):
        yield


def place() -> str:
    """Where the running code is: "" at the top, "4.0." inside effect or branch 4.0."""
    return _place.get()[0] if _interceptors.get() else ""


async def perform(effect: Effect, work: Work[T]) -> T:
    """For the core: do the work as this effect, through every interceptor."""
    _bridge.check_cancelled()
    if interceptors := _interceptors.get():
        effect.key = _next_key()
        work = partial(_beneath, effect.key, work)
        for interceptor in reversed(interceptors):
            work = partial(interceptor, effect, work)
    return await work()


async def together(works: Sequence[Work[T]]) -> list[T]:
    """Run at once in an async chat and in order in a sync one. Each counts its own effects, so keys never race."""
    if len(works) > 1 and _interceptors.get():
        key = _next_key()
        works = [partial(_beneath, f"{key}.{index}", work) for index, work in enumerate(works)]
    return await _bridge.gather(works)


async def on_a_thread(effect: Effect, work: Work[T]) -> T:
    """Do an effect's work in the sync style, on a thread. That cannot be stopped, so it sets `effect.late`."""
    late = effect.late = Future[T]()

    def run() -> T:
        result: T = _bridge.run(work())  # type: ignore[arg-type]
        late.set_result(result)
        return result

    result: T = await _bridge.call(run)
    return result


def _next_key() -> str:
    prefix, counter = _place.get()
    return f"{prefix}{next(counter)}"


async def _beneath(key: str, work: Work[T]) -> T:
    with _bridge.bound(_place, (f"{key}.", count())):
        return await work()

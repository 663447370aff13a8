"""How the core calls a public method that a program may have overridden, in either spelling."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, TypeVar

from tertulia._bridge.calls import call
from tertulia._bridge.mode import is_async

T = TypeVar("T")


def through(target: T) -> T:
    """`await through(agent).a_send(...)` calls `send` in a sync chat and `a_send` in an async one.

    Where a program has overridden only one of the two, that one is called in both kinds of chat.
    """
    return _Through(target)  # type: ignore[return-value]


class _Through:
    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        self.target = target

    def __getattribute__(self, async_name: str) -> Callable[..., Awaitable[Any]]:
        return method(object.__getattribute__(self, "target"), async_name[2:])


def method(target: object, name: str) -> Callable[..., Awaitable[Any]]:
    """As `through`, for a method whose name is only known at run time."""
    own, awaitable = overridden(target, name), getattr(target, "a_" + name, None)
    if own is not None or awaitable is None:
        return partial(call, own or getattr(target, name))
    return awaitable if is_async() else partial(_call_now, getattr(target, name))


class Methods:
    """Methods that a program may override or patch, each with its `a_` twin, checked in one step.

    Args:
        *names: The sync names of the pairs.
        alone: Methods that have no twin.
    """

    def __init__(self, *names: str, alone: Sequence[str] = ()) -> None:
        self.names = frozenset({*names, *(f"a_{name}" for name in names), *alone})
        self.of_class = attrgetter(*self.names)

    def are_ours(self, target: object) -> bool:
        """Whether the program has overridden or patched none of them."""
        try:
            return target.__dict__.keys().isdisjoint(self.names) and _are_ours(self.of_class(type(target)))
        except (AttributeError, TypeError):  # a program's own kind of agent may lack some, or hold anything in them
            return False


_pair = cache(Methods)


@lru_cache(maxsize=1024)
def _are_ours(functions: tuple[Any, ...]) -> bool:
    return all(map(_is_our_function, functions))


def overridden(target: object, name: str) -> Callable[..., Any] | None:
    """The program's own version of a method: the one in the current style, else the other."""
    if _pair(name).are_ours(target):
        return None
    for spelling in (f"a_{name}", name) if is_async() else (name, f"a_{name}"):
        found: Callable[..., Any] | None = getattr(target, spelling, None)
        if found is not None and not _is_ours(found, target):
            return found
    return None


def _is_ours(found: Any, target: object) -> bool:
    return getattr(found, "__self__", None) is target and _is_our_function(found)


def _is_our_function(function: Any) -> bool:
    try:  # not by `__module__`, which functools.wraps copies onto a program's wrapper
        return bool(function.__globals__["__name__"].startswith("tertulia."))
    except (AttributeError, KeyError):
        return False


async def _call_now(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)

"""Public method pairs made from one coroutine."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tertulia._bridge.mode import a_run, run

P = ParamSpec("P")
T = TypeVar("T")
Core = Callable[..., Coroutine[Any, Any, Any]]

# Not an attribute of the twins: functools.wraps would copy it onto users' wrappers.
_cores: dict[int, Core] = {}


def twins(core: Callable[P, Coroutine[Any, Any, T]]) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """The sync method and its `a_` twin. For class and module level only: twins are never forgotten."""

    @wraps(core)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(core(*args, **kwargs))

    @wraps(core)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        return await a_run(core(*args, **kwargs))

    blocking.__name__ = core.__name__.lstrip("_")
    awaitable.__name__ = f"a_{blocking.__name__}"
    _cores[id(blocking)] = _cores[id(awaitable)] = core
    return blocking, awaitable


def core_of(function: object) -> Core | None:
    """The coroutine behind a twin, bound or not; None for any other callable."""
    return _cores.get(id(getattr(function, "__func__", function)))


def callback(core: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Make a core coroutine a hook or reply function: the core awaits it in either style, and a program can call it."""
    return twins(core)[0]

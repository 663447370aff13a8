"""Core coroutines that are registered where a program's own hook or reply function could be."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tertulia._bridge.mode import run

P = ParamSpec("P")
T = TypeVar("T")
Core = Callable[..., Coroutine[Any, Any, Any]]

# Not an attribute of the callback: functools.wraps would copy it onto users' wrappers.
_cores: dict[int, Core] = {}


def callback(core: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """A sync function that a program can call, and whose coroutine the core awaits in either style.

    For class and module level only: callbacks are never forgotten.
    """

    @wraps(core)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(core(*args, **kwargs))

    _cores[id(blocking)] = core
    return blocking


def core_of(function: object) -> Core | None:
    """The coroutine behind a callback, bound or not; None for any other callable."""
    return _cores.get(id(getattr(function, "__func__", function)))

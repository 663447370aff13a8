"""Decorators that say how a tool may be run."""

import inspect
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast, overload

from tertulia import _bridge
from tertulia.errors import ToolError
from tertulia.messages import Json
from tertulia.tools.arguments import converted
from tertulia.tools.signature import Signature, layers, name_of

F = TypeVar("F", bound=Callable[..., Any])
logger = logging.getLogger("tertulia")


@dataclass(frozen=True)
class Approval:
    """Who must agree to a call: someone with the role `by` or, if that is None, the user."""

    by: str | None = None
    when: Callable[..., Any] | None = None


def idempotent(function: F) -> F:
    """Mark a tool as safe to run twice, so that it runs again if a crash cut it short.

    Args:
        function: The tool. For a bound method, register what this returns.
    """
    return _marked(function, "idempotent", lambda earlier: True)


@overload
def needs_approval(function: F, *, by: str | None = None, when: Callable[..., Any] | None = None) -> F: ...
@overload
def needs_approval(*, by: str | None = None, when: Callable[..., Any] | None = None) -> Callable[[F], F]: ...
def needs_approval(function: Any = None, *, by: str | None = None, when: Callable[..., Any] | None = None) -> Any:
    """Mark a tool that runs only after a person says yes, whatever the executor's `human_input_mode`.

    Of several such marks on one tool, the topmost that applies decides who is asked.

    Args:
        function: The tool. For a bound method, register what this returns.
        by: The role of those who may decide. By default the user does.
        when: Says whether a call needs approval. It takes any of the tool's parameters by name, converted and with
            their defaults. If it raises, the call needs approval.
    """
    if not (function is None or callable(function) or isinstance(function, classmethod)):
        raise TypeError(f'needs_approval takes a role by keyword: @needs_approval(by="{function}").')
    if not (by is None or (isinstance(by, str) and by.strip())):
        raise TypeError(f"by must be the name of one role, not {by!r}.")
    if not (when is None or callable(when)):
        raise TypeError(f"when must be a function of the tool's arguments, like lambda euros: euros > 100: {when!r}.")

    def mark(tool: F) -> F:
        if when is not None:
            _check_condition(when, getattr(tool, "__func__", tool))
        return _marked(tool, "needs_approval", lambda earlier: (Approval(by, when), *_as_approvals(earlier)))

    return mark if function is None else mark(function)


def markable(function: F) -> F:
    """The function itself or, for one that takes no attributes, such as a bound method, a wrapper that does."""
    if inspect.isfunction(function) or isinstance(function, partial | staticmethod | classmethod):
        return function
    try:
        function.is_tool = True  # type: ignore[attr-defined]
    except (AttributeError, TypeError, ValueError):
        return cast(F, update_wrapper(partial(function), function, updated=()))
    return function


def _marked(function: F, mark: str, value: Callable[[Any], Any]) -> F:
    function = markable(function)
    # A mark on `staticmethod(f)` itself would be lost when the class hands out `f`.
    holder = function.__func__ if isinstance(function, staticmethod | classmethod) else function
    setattr(holder, mark, value(getattr(holder, mark, None)))
    return function


def _check_condition(when: Callable[..., Any], tool: Callable[..., Any]) -> None:
    signature = Signature(tool)
    known = signature.python.parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        return
    needed = [name for name, parameter in Signature(when).parameters.items() if parameter.is_required]
    if unknown := [name for name in needed if name not in known and name not in signature.bound]:
        raise TypeError(f"when takes {', '.join(unknown)}, but {name_of(tool)} takes: {', '.join(known)}.")


def _marks(function: object, mark: str) -> Iterator[Any]:
    """Looks through wrappers and at an object's `__call__`, so that it does not matter where the mark was put."""
    for layer in layers(function):
        yield from filter(None, (getattr(layer, mark, None), getattr(type(layer).__call__, mark, None)))


def is_marked(function: object, mark: str) -> bool:
    """Whether a tool has the mark "needs_approval", "idempotent" or "nonblocking"."""
    return any(_marks(function, mark))


def _as_approvals(mark: Any) -> tuple[Approval, ...]:
    if isinstance(mark, tuple):
        return mark
    return (Approval(),) if mark else ()


async def approval_for(function: Any, arguments: Json, agent: Any = None) -> Approval | None:
    """The approval that this call needs, if any. `arguments` are as the model wrote them, and `agent` executes it."""
    for mark in _marks(function, "needs_approval"):
        for approval in _as_approvals(mark):
            if approval.when is None or await _applies(approval.when, function, arguments, agent):
                return approval
    return None


async def _applies(when: Callable[..., Any], function: Any, arguments: Json, agent: Any) -> bool:
    tool, condition = Signature(function), Signature(when)
    wanted = condition.python.parameters
    wants_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
    try:
        defaults = {name: p.default_value() for name, p in tool.parameters.items() if not p.is_required}
        values = defaults | converted(tool, arguments) | tool.bound
        for name, supplied in (condition.supplied | tool.supplied).items():
            if wants_all or name in wanted:
                values[name] = await _bridge.inline(supplied.provide, agent)
        args, kwargs = condition.split({name: value for name, value in values.items() if wants_all or name in wanted})
        return bool(await _bridge.inline(when, *args, **kwargs))
    except ToolError:
        return True
    except Exception:
        logger.warning("The `when` of %s failed, so the call needs approval.", name_of(function), exc_info=True)
        return True

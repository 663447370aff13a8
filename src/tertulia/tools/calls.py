"""Running a function with the arguments that a model wrote."""

import re
from collections.abc import AsyncIterator, Callable
from functools import cached_property, update_wrapper
from typing import Any

from tertulia import _bridge
from tertulia.errors import ToolError
from tertulia.messages import Json
from tertulia.tools.arguments import converted
from tertulia.tools.marks import is_marked
from tertulia.tools.results import a_drained, as_json_text, bounded, drained
from tertulia.tools.signature import Signature, is_async


def check_name(name: str) -> str:
    """Give `name` back if every provider takes it as a tool's name, else raise `ValueError`."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"A tool's name is 1 to 64 letters, digits, '_' or '-', which {name!r} is not.")
    return name


class ToolRunner:
    """A function whose arguments are converted to their annotated types, and whose result becomes text.

    Args:
        function: Any callable, sync or async.
        render: Makes the text of its result.
    """

    def __init__(self, function: Callable[..., Any], render: Callable[[Any], str] = as_json_text) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self._render = render
        self.is_async = is_async(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A program's own call, which may also pass what a model may not."""
        return (_bridge.a_run if self.is_async else _bridge.run)(self._text(self._call(args, kwargs, None)))

    async def run(self, arguments: Json, agent: Any = None) -> str:
        """The result of a model's call, which `agent` executes."""
        return await self._text(self.value(arguments, agent))

    async def value(self, arguments: Json, agent: Any = None) -> Any:
        """As `run`, but gives what the function returned."""
        signature = self.signature
        if hidden := [name for name in arguments if name in signature.bound or name in signature.supplied]:
            raise ToolError(self._unknown(hidden))
        return await self._call((), arguments, agent)

    def changes(self) -> Json | None:
        """For the core: what the last call changed that the chat's course depends on, to record with its result."""
        return None

    def restore(self, changes: Json) -> None:
        """For the core: take the `changes` that came with a call's result, which may have been replayed."""

    @cached_property
    def signature(self) -> Signature:
        """For the core: the function's parameters."""
        return Signature(self.function)

    async def _text(self, work: Any) -> str:
        return bounded(self._render(await work))

    async def _call(self, args: tuple[Any, ...], arguments: Json, agent: Any) -> Any:
        given, keywords = await self.prepared(args, arguments, agent)
        try:
            return await self._invoked(given, keywords)
        except TypeError as error:
            # Checked only now, because a decorator may take other arguments than the function that it wraps.
            try:
                self.signature.python.bind(*given, **keywords)
            except TypeError:
                raise ToolError(self._misfit(keywords) or f"{error}. {self._takes()}") from None
            raise

    async def prepared(self, args: tuple[Any, ...], arguments: Json, agent: Any) -> tuple[list[Any], Json]:
        """For the core: the function's own `args` and `kwargs`: converted, with what the program supplies."""
        signature = self.signature
        by_position = signature.by_position
        if len(args) > len(by_position):  # some go to *args, so none can go by name
            return list(args), arguments
        values = converted(signature, dict(zip(by_position, args, strict=False)) | arguments)
        for name, supplied in signature.supplied.items():
            if name not in values:
                values[name] = await _bridge.inline(supplied.provide, agent)
        return signature.split(values)

    async def _invoked(self, args: list[Any], kwargs: Json) -> Any:
        def call_and_drain() -> Any:  # on one thread, as a database cursor demands
            return drained(self.function(*args, **kwargs))

        if _bridge.core_of(self.function):
            value = await _bridge.call(self.function, *args, **kwargs)
        elif self.is_async or not _bridge.is_async() or is_marked(self.function, "nonblocking"):
            value = await _bridge.inline(call_and_drain)
        else:
            value = await _bridge.call(call_and_drain)
        return await _bridge.call(a_drained, value) if isinstance(value, AsyncIterator) else drained(value)

    def _misfit(self, arguments: Json) -> str | None:
        parameters = self.signature.parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self.signature.python.parameters.values())
        unknown = [name for name in arguments if name not in parameters and name not in self.signature.supplied]
        return self._unknown(unknown) if unknown and not takes_any else None

    def _unknown(self, names: list[str]) -> str:
        return f"There is no parameter {', '.join(map(repr, names))}. {self._takes()}"

    def _takes(self) -> str:
        return f"The tool takes: {', '.join(self.signature.parameters) or 'nothing'}."

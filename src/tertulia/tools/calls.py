"""Running a function with the arguments that a model wrote."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, update_wrapper
from typing import Any, TypeVar

from tertulia import _bridge
from tertulia.errors import ToolError
from tertulia.messages import Json
from tertulia.tools.schema import EMPTY, parameters_of

F = TypeVar("F", bound=Callable[..., Any])


def idempotent(function: F) -> F:
    """Mark a tool as safe to run twice, so that it runs again if a crash cut it short."""
    function.idempotent = True  # type: ignore[attr-defined]
    return function


def needs_approval(function: F) -> F:
    """Mark a tool that runs only after a person says yes, whatever the executor's `human_input_mode`."""
    function.needs_approval = True  # type: ignore[attr-defined]
    return function


def is_marked(function: object, mark: str) -> bool:
    """Looks through wrappers and at an object's `__call__`, so that it does not matter where the mark was put."""
    while function is not None:
        if getattr(function, mark, False) or getattr(type(function).__call__, mark, False):
            return True
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    return False


def check_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"A tool's name is 1 to 64 letters, digits, '_' or '-', which {name!r} is not.")
    return name


def parse_arguments(text: str | Json | None) -> Json:
    try:
        arguments = json.loads(text.strip() or "{}", strict=False) if isinstance(text, str) else text
    except (ValueError, RecursionError) as error:
        raise ToolError(f"{error}\nThe arguments must be valid JSON.") from None
    if not isinstance(arguments, dict | None):
        raise ToolError("The arguments must be a JSON object, with a key for each parameter.")
    return arguments or {}


def arguments_or_text(text: str | Json | None) -> Any:
    """For a record of the call: the arguments, or as they were written if they cannot be read."""
    try:
        return parse_arguments(text)
    except ToolError:
        return text


def as_json_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    from pydantic_core import to_jsonable_python

    try:
        return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
    except ValueError:  # the tool has run, so a result that JSON cannot hold is no failure
        return str(value)


class Tool:
    """A function whose arguments are converted to their annotated types, and whose result becomes text."""

    def __init__(self, function: Callable[..., Any], render: Callable[[Any], str] = as_json_text) -> None:
        update_wrapper(self, function)
        self._origin, self._render = function, render
        self.is_async = inspect.iscoroutinefunction(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (_bridge.a_run if self.is_async else _bridge.run)(self.run(kwargs, *args))

    async def run(self, arguments: Json, *args: Any) -> str:
        try:
            return self._render(await _bridge.call(self._origin, *args, **self._converted(arguments)))
        except TypeError as error:
            if self._takes(arguments, args):
                raise
            raise ToolError(str(error)) from None

    def _takes(self, arguments: Json, args: tuple[Any, ...]) -> bool:
        try:
            inspect.signature(self._origin).bind(*args, **arguments)
        except (TypeError, ValueError):
            return False
        return True

    def _converted(self, arguments: Json) -> Json:
        converted = dict(arguments)
        for name, (adapter, default) in self._adapters.items():
            # `limit: int = None` is common, and models do send the null.
            if name in arguments and not (arguments[name] is None and default is None):
                converted[name] = _validated(adapter, name, arguments[name])
        return converted

    @cached_property
    def _adapters(self) -> dict[str, tuple[Any, Any]]:
        try:
            parameters = parameters_of(self._origin)
        except ValueError:  # some built-ins have no signature
            return {}
        adapters = {p.name: (_adapter(p.annotation), p.default) for p in parameters if p.annotation is not EMPTY}
        return {name: pair for name, pair in adapters.items() if pair[0] is not None}


def _adapter(annotation: Any) -> Any:
    """None for a type that cannot be checked; its argument is passed as it came."""
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    if not isinstance(annotation, str):
        for config in (ConfigDict(coerce_numbers_to_str=True), None):  # a model class brings its own config
            with suppress(PydanticUserError):
                return TypeAdapter(annotation, config=config)
    return None


def _validated(adapter: Any, name: str, value: Any) -> Any:
    from pydantic import ValidationError

    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, (name, *e['loc'])))}: {e['msg']}" for e in error.errors()[:10]]
        raise ToolError(f"Invalid argument. {'; '.join(problems)}") from None

"""`Tool`: a function together with the name and the description that a model reads."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from tertulia import _bridge
from tertulia.messages import Json
from tertulia.tools.calls import ToolRunner
from tertulia.tools.results import as_json_text
from tertulia.tools.schema import get_function_schema
from tertulia.tools.signature import docstring_of, name_of

_LENT = ("name", "description", "func", "register_for_llm", "register_for_execution", "register_tool")


class Tool:
    """A function as a tool. Calling it converts the arguments to their annotations, and gives the function's result.

    Args:
        name: What the model calls it. By default, the function's name.
        description: What the model is told of it. By default, the function's docstring.
        func_or_tool: The function, or a tool to make a variant of.
        parameters_json_schema: The parameters' schema, instead of one made from the annotations.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        func_or_tool: Callable[..., Any],
        parameters_json_schema: Json | None = None,
    ) -> None:
        if not callable(func_or_tool):
            raise ValueError(f"func_or_tool must be a function or a Tool, not {type(func_or_tool).__name__}.")
        update_wrapper(self, func_or_tool, assigned=("__doc__",), updated=())  # marks are found through `__wrapped__`
        earlier = func_or_tool if isinstance(func_or_tool, Tool) else None
        self._func: Callable[..., Any] = earlier.func if earlier else func_or_tool
        self._name: str = name or (earlier.name if earlier else name_of(func_or_tool))
        self._description: str = description or (earlier.description if earlier else docstring_of(func_or_tool)) or ""
        self.parameters_json_schema: Json | None = parameters_json_schema or (
            earlier.parameters_json_schema if earlier else None
        )
        self.__name__ = self._name

    def __repr__(self) -> str:
        return f"<Tool {self._name!r}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given, keywords = _bridge.run(self.runner().prepared(args, kwargs, None))
        return self._func(*given, **keywords)

    @property
    def name(self) -> str:
        """What the model calls it."""
        return self._name

    @property
    def description(self) -> str:
        """What the model is told of it."""
        return self._description

    @property
    def func(self) -> Callable[..., Any]:
        """The function."""
        return self._func

    @property
    def tool_schema(self) -> Json:
        """Its entry in a request's `tools`."""
        if self.parameters_json_schema is None:
            return get_function_schema(self._func, name=self.name, description=self.description)
        function = {"description": self.description, "name": self.name, "parameters": self.parameters_json_schema}
        return {"type": "function", "function": function}

    def register_for_llm(self, agent: Any) -> None:
        """Offer it to this agent's model."""
        agent.register_for_llm()(self)

    def register_for_execution(self, agent: Any) -> None:
        """Let this agent run it."""
        agent.register_for_execution()(self)

    def register_tool(self, agent: Any) -> None:
        """Offer it to this agent's model, and let the same agent run it."""
        self.register_for_llm(agent)
        self.register_for_execution(agent)

    def runner(self, render: Callable[[Any], str] = as_json_text) -> ToolRunner:
        """For the core: its entry in a `function_map`."""
        runner = ToolRunner(self._func, render)
        runner.__wrapped__ = self  # type: ignore[attr-defined]
        return runner

    def lend_attributes(self, function: object, schema: Json | None = None) -> None:
        """For the core: a decorated function stays itself, as in AutoGen, and also answers as AG2's `Tool` would."""
        if inspect.isfunction(function):
            for attribute in _LENT:
                setattr(function, attribute, getattr(self, attribute))
            if schema:
                function.tool_schema = schema  # type: ignore[attr-defined]

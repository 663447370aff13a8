"""Telling one agent's model about a function, and letting another agent run it."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, TypeVar

from tertulia.agents.base import BaseAgent
from tertulia.messages import Json
from tertulia.tools import Tool, check_name, get_function_schema

F = TypeVar("F", bound=Callable[..., Any])
Functions = Callable[..., Any] | Sequence[Callable[..., Any]] | None


class ToolRegistryMixin(BaseAgent):
    def _set_up_tools(self, function_map: Mapping[str, Callable[..., Any]] | None, functions: Functions) -> None:
        self._function_map: dict[str, Callable[..., Any]] = {}
        self._offered: dict[str, Callable[..., Any]] = {}  # the functions behind its model's tools
        self._converters: dict[str, Tool] = {}
        self.__add_functions(function_map or {})
        for function in [functions] if callable(functions) else functions or ():
            self.register_for_llm(description=inspect.getdoc(function) or "")(function)

    # What this agent runs

    @property
    def function_map(self) -> dict[str, Callable[..., Any]]:
        """The functions that this agent can run, by name."""
        return self._function_map

    def can_execute_function(self, name: str | Sequence[str]) -> bool:
        """Whether this agent can run the function of this name, or all of these."""
        return all(one in self._function_map for one in ([name] if isinstance(name, str) else name))

    def register_function(self, function_map: Mapping[str, Callable[..., Any] | None]) -> None:
        """Let this agent run these functions, by name. A value of None removes one."""
        self.__add_functions(function_map)

    def __add_functions(self, function_map: Mapping[str, Callable[..., Any] | None]) -> None:
        for name, function in function_map.items():
            check_name(name)
            if function is None:
                self._function_map.pop(name, None)
                continue
            if name in self._function_map:
                warnings.warn(f"{self.name}'s function {name} is being overridden.", UserWarning, stacklevel=3)
            self._function_map[name] = function

    def register_for_execution(self, name: str | None = None) -> Callable[[F], F]:
        """A decorator that lets this agent run the function.

        Args:
            name: What a model calls it. By default, the function's own name.
        """

        def register(function: F) -> F:
            self.register_function({_passed_on(function, "_name", name) or function.__name__: Tool(function)})
            return function

        return register

    def _tool_named(self, name: str) -> Tool:
        """`function_map` keeps plain functions as they were given, so their converters are kept beside it."""
        function = self._function_map[name]
        if isinstance(function, Tool):
            return function
        if name not in self._converters or self._converters[name]._origin is not function:
            self._converters[name] = Tool(function, str)
        return self._converters[name]

    # What this agent's model is offered

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """The functions that this agent's model is offered, unless a subclass has its own use for the name."""
        own: list[Callable[..., Any]] = vars(self)["tools"] if "tools" in vars(self) else [*self._offered.values()]
        return own

    @tools.setter
    def tools(self, value: Any) -> None:
        vars(self)["tools"] = value

    def offered_functions(self) -> dict[str, Callable[..., Any]]:
        """For the core: the functions that this agent's model is offered, by name."""
        return dict(self._offered)

    def register_for_llm(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        api_style: Literal["tool", "function"] = "tool",
    ) -> Callable[[F], F]:
        """A decorator that offers the function to this agent's model.

        Args:
            name: What the model calls it. By default, the function's own name.
            description: What the model is told of it. By default, its docstring.
            api_style: "function" sends it in OpenAI's old `functions` list.
        """
        if api_style not in ("tool", "function"):
            raise ValueError(f'api_style must be "tool" or "function", not {api_style!r}.')

        def register(function: F) -> F:
            chosen = _passed_on(function, "_name", name) or function.__name__
            about = _passed_on(function, "_description", description) or inspect.getdoc(function)
            if about is None:
                raise ValueError(f"The tool {chosen} needs a description: pass description=, or give it a docstring.")
            schema = get_function_schema(function, name=chosen, description=about)
            if api_style == "tool":
                self.update_tool_signature(schema, is_remove=False)
            else:
                self.update_function_signature(schema["function"], is_remove=False)
            self._offered[chosen] = function
            return function

        return register

    def update_tool_signature(self, tool_sig: str | Json, is_remove: bool | None = False) -> None:
        """Change the tools that the model is offered.

        Args:
            tool_sig: A tool's schema, which replaces any of the same name. To remove one, its name is enough.
            is_remove: Remove it instead.
        """
        self.__update_schemas("tools", tool_sig, is_remove)

    def update_function_signature(self, func_sig: str | Json, is_remove: bool | None = False) -> None:
        """As `update_tool_signature`, for OpenAI's old `functions` list."""
        self.__update_schemas("functions", func_sig, is_remove)

    def __update_schemas(self, key: str, signature: str | Json, is_remove: bool | None) -> None:
        if not self.llm_config or self.client is None:
            raise AssertionError(f"{self.name} has no llm_config, so there is no model to offer {key} to.")
        if not is_remove and not isinstance(signature, dict):
            raise ValueError(f"A signature to add must be a dict, not {type(signature).__name__}.")
        name, before = check_name(_name_in(signature)), self.llm_config.get(key) or []
        if is_remove and not before:
            raise AssertionError(f"{self.name} has no {key}, so {name} cannot be removed.")
        after = [schema for schema in before if _name_in(schema) != name]
        if not is_remove and len(after) < len(before):
            warnings.warn(f"{self.name}'s signature of {name} is being overridden.", UserWarning, stacklevel=3)
        self._offered.pop(name, None)
        self.__set_schemas(key, after if is_remove else [*after, signature])

    def __set_schemas(self, key: str, schemas: list[Any]) -> None:
        assert self.client is not None
        self.llm_config[key] = schemas
        if not schemas:
            del self.llm_config[key]
        self.client.configure(**self.llm_config)

    @contextmanager
    def _offering(self, functions: list[Callable[..., Any]]) -> Iterator[None]:
        """Offer these functions too, for the length of a `with` block."""
        offered, schemas = dict(self._offered), (self.llm_config or {}).get("tools") or []
        try:
            for function in functions:
                if function not in offered.values():
                    self.register_for_llm()(function)
            yield
        finally:
            if functions and self._offered != offered:
                self._offered = offered
                self.__set_schemas("tools", schemas)


def register_function(
    f: Callable[..., Any],
    *,
    caller: ToolRegistryMixin,
    executor: ToolRegistryMixin,
    name: str | None = None,
    description: str | None = None,
) -> None:
    """Make a function a tool.

    Args:
        f: The function. Its annotations become the schema.
        caller: The agent whose model is offered it.
        executor: The agent that runs it.
        name: What the model calls it. By default, the function's own name.
        description: What the model is told of it. By default, its docstring.
    """
    name = name or f.__name__
    caller.register_for_llm(name=name, description=description)(f)
    executor.register_for_execution(name=name)(f)


@contextmanager
def running_for(caller: ToolRegistryMixin, executor: ToolRegistryMixin) -> Iterator[None]:
    """Let the executor run whatever the caller's model is offered, for the length of a `with` block."""
    offered = caller.offered_functions()
    added = [name for name in offered if not executor.can_execute_function(name)]
    for name in added:
        executor.register_for_execution(name)(offered[name])
    try:
        yield
    finally:
        if added:
            executor.register_function(dict.fromkeys(added))


def _name_in(schema: str | Json) -> str:
    return schema if isinstance(schema, str) else str(schema.get("function", schema).get("name"))


def _passed_on(function: Callable[..., Any], attribute: str, given: str | None) -> str | None:
    """Stacked decorators share a name and a description by way of the function."""
    if given is None:
        return getattr(function, attribute, None)
    with suppress(AttributeError):  # a bound method takes no attributes
        setattr(function, attribute, given)
    return given

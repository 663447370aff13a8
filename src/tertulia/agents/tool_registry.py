"""Telling one agent's model about a function, and letting another agent run it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, cast

from tertulia.agents.base import BaseAgent
from tertulia.messages import Json
from tertulia.tools import Tool, ToolRunner, as_plain_text, check_name
from tertulia.tools.marks import markable

F = TypeVar("F", bound=Callable[..., Any])
Functions = Callable[..., Any] | Sequence[Callable[..., Any]] | None


class ToolRegistryMixin(BaseAgent):
    def _set_up_tools(self, function_map: Mapping[str, Callable[..., Any]] | None, functions: Functions) -> None:
        self._function_map: dict[str, Callable[..., Any]] = {}
        self._offered: dict[str, Tool] = {}
        self._runners: dict[str, ToolRunner] = {}
        self.__add_functions(function_map or {})
        for function in [functions] if callable(functions) else functions or ():
            self.register_for_llm()(_as_tool(function))
        self.own_function_names = frozenset(self._offered)  # given as `functions`, so meant to be run

    # What this agent runs

    @property
    def function_map(self) -> dict[str, Callable[..., Any]]:
        """The functions that this agent can run, by name."""
        return self._function_map

    def can_execute_function(self, name: str | Sequence[str]) -> bool:
        """Whether this agent can run the function of this name, or all of these."""
        return all(one in self._function_map for one in ([name] if isinstance(name, str) else name))

    def register_function(
        self, function_map: Mapping[str, Callable[..., Any] | None], silent_override: bool = False
    ) -> None:
        """Let this agent run these functions.

        Args:
            function_map: The functions, by name. A value of None removes one.
            silent_override: Replace a function of the same name without a warning.
        """
        self.__add_functions(function_map, silent_override)

    def __add_functions(self, function_map: Mapping[str, Callable[..., Any] | None], silent: bool = False) -> None:
        for name, function in function_map.items():
            check_name(name)
            if function is None:
                self._function_map.pop(name, None)
                continue
            if name in self._function_map and not silent:
                warnings.warn(f"{self.name}'s function {name} is being overridden.", UserWarning, stacklevel=3)
            self._function_map[name] = function

    def register_for_execution(
        self,
        name: str | None = None,
        description: str | None = None,
        serialize: bool = True,
        silent_override: bool = False,
    ) -> Callable[[F], F]:
        """A decorator that lets this agent run the function.

        Args:
            name: What a model calls it. By default, the function's own name.
            description: Passed on to a `register_for_llm` that is stacked above.
            serialize: With False, a result that is not text goes through `str()` instead of becoming JSON.
            silent_override: Replace a function of the same name without a warning.
        """

        def register(function: F) -> F:
            function, tool = _decorated(function, name, description)
            if silent_override:
                self._function_map.pop(tool.name, None)
            self.register_function({tool.name: tool.runner() if serialize else tool.runner(as_plain_text)})
            return function

        return register

    def _tool_named(self, name: str) -> ToolRunner:
        """`function_map` keeps plain functions as they were given, so their runners are kept beside it."""
        function = self._function_map[name]
        if isinstance(function, ToolRunner):
            return function
        if isinstance(function, Tool):
            return function.runner()
        if name not in self._runners or self._runners[name].function is not function:
            self._runners[name] = ToolRunner(function, as_plain_text)
        return self._runners[name]

    # What this agent's model is offered

    @property
    def tools(self) -> list[Tool]:
        """The tools that this agent's model is offered, unless a subclass has its own use for the name."""
        own: list[Tool] = vars(self)["tools"] if "tools" in vars(self) else [*self._offered.values()]
        return own

    @tools.setter
    def tools(self, value: Any) -> None:
        vars(self)["tools"] = value

    def offered_functions(self) -> dict[str, Tool]:
        """For the core: the functions that this agent's model is offered, by name."""
        return dict(self._offered)

    def register_for_llm(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        api_style: Literal["tool", "function"] = "tool",
        silent_override: bool = False,
    ) -> Callable[[F], F]:
        """A decorator that offers the function to this agent's model.

        Args:
            name: What the model calls it. By default, the function's own name.
            description: What the model is told of it. By default, its docstring.
            api_style: "function" sends it in OpenAI's old `functions` list.
            silent_override: Replace a tool of the same name without a warning.
        """
        if api_style not in ("tool", "function"):
            raise ValueError(f'api_style must be "tool" or "function", not {api_style!r}.')

        def register(function: F) -> F:
            function, tool = _decorated(function, name, description)
            if not tool.description and description is None and not isinstance(function, Tool):
                raise ValueError(
                    f"The tool {tool.name} needs a description: pass description=, or give it a docstring."
                )
            schema = tool.tool_schema
            options: Json = {"silent_override": True} if silent_override else {}  # a classic override lacks it
            if api_style == "tool":
                self.update_tool_signature(schema, is_remove=False, **options)
            else:
                self.update_function_signature(schema["function"], is_remove=False, **options)
            self._offered[tool.name] = tool
            tool.lend_attributes(function, schema)
            return function

        return register

    def remove_tool_for_llm(self, tool: Tool | Callable[..., Any]) -> None:
        """Stop offering a tool to this agent's model. Whoever could run it still can.

        Args:
            tool: A `Tool`, or a function that was registered.

        Raises:
            ValueError: The model is not offered it.
        """
        name = _as_tool(tool).name
        key = next((key for key in ("tools", "functions") if name in map(_name_in, self.__schemas(key))), None)
        if key is None:
            raise ValueError(f"{self.name}'s model is not offered the tool {name}.")
        (self.update_tool_signature if key == "tools" else self.update_function_signature)(name, is_remove=True)

    def update_tool_signature(
        self, tool_sig: str | Json, is_remove: bool | None = False, silent_override: bool = False
    ) -> None:
        """Change the tools that the model is offered.

        Args:
            tool_sig: A tool's schema, which replaces any of the same name. To remove one, its name is enough.
            is_remove: Remove it instead.
            silent_override: Replace one of the same name without a warning.
        """
        self.__update_schemas("tools", tool_sig, is_remove, silent_override)

    def update_function_signature(
        self, func_sig: str | Json, is_remove: bool | None = False, silent_override: bool = False
    ) -> None:
        """As `update_tool_signature`, for OpenAI's old `functions` list."""
        self.__update_schemas("functions", func_sig, is_remove, silent_override)

    def __schemas(self, key: str) -> list[Any]:
        return (self.llm_config or {}).get(key) or []

    def __update_schemas(self, key: str, signature: str | Json, is_remove: bool | None, silent: bool) -> None:
        if not self.llm_config or self.client is None:
            raise AssertionError(f"{self.name} has no llm_config, so there is no model to offer {key} to.")
        if not is_remove and not isinstance(signature, dict):
            raise ValueError(f"A signature to add must be a dict, not {type(signature).__name__}.")
        name, before = check_name(_name_in(signature)), self.__schemas(key)
        if is_remove and not before:
            raise AssertionError(f"{self.name} has no {key}, so {name} cannot be removed.")
        after = [schema for schema in before if _name_in(schema) != name]
        if not is_remove and len(after) < len(before) and not silent:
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
        offered, schemas = dict(self._offered), self.__schemas("tools")
        try:
            for function in functions:
                if _as_tool(function).func not in [tool.func for tool in offered.values()]:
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
    name = name or Tool(func_or_tool=f).name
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


def _as_tool(function: Callable[..., Any], name: str | None = None, description: str | None = None) -> Tool:
    """Under the name and the description that an earlier decorator gave it, unless others are given now."""
    if isinstance(function, Tool) and not (name or description):
        return function
    earlier_name, earlier_description = getattr(function, "_tool_labels", (None, None))
    name, description = name or earlier_name, description or earlier_description
    return Tool(name=name, description=description, func_or_tool=function)


def _decorated(function: F, name: str | None, description: str | None) -> tuple[F, Tool]:
    """What a decorator gives back, and the tool. Stacked decorators share a name and a description by way of it."""
    function = markable(function)
    tool = _as_tool(function, name, description)
    if isinstance(function, Tool):
        return cast(F, tool), tool
    if name or description:
        function._tool_labels = tool.name, tool.description  # type: ignore[attr-defined]
    tool.lend_attributes(function)
    return function, tool

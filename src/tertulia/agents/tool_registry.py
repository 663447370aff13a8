"""Telling one agent's model about a function, and letting another agent run it."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tertulia.agents.state import AgentState
from tertulia.messages import Json
from tertulia.tools import Tool, check_name, get_function_schema

F = TypeVar("F", bound=Callable[..., Any])


def register_function_map(self: AgentState, function_map: Mapping[str, Callable[..., Any] | None]) -> None:
    """Let this agent run these functions. A value of None removes one."""
    for name, function in function_map.items():
        check_name(name)
        if function is None:
            self._function_map.pop(name, None)
            continue
        if name in self._function_map:
            warnings.warn(f"{self.name}'s function {name} is being overridden.", UserWarning, stacklevel=2)
        self._function_map[name] = function


def register_for_execution(self: AgentState, name: str | None = None) -> Callable[[F], F]:
    """A decorator that lets this agent run the function."""

    def register(function: F) -> F:
        chosen = _passed_on(function, "_name", name) or function.__name__
        self.register_function({chosen: Tool(function)})  # type: ignore[attr-defined]
        return function

    return register


def register_for_llm(
    self: AgentState, *, name: str | None = None, description: str | None = None, api_style: str = "tool"
) -> Callable[[F], F]:
    """A decorator that offers the function to this agent's model. The description defaults to the docstring."""
    if api_style not in ("tool", "function"):
        raise ValueError(f'api_style must be "tool" or "function", not {api_style!r}.')

    def register(function: F) -> F:
        chosen = _passed_on(function, "_name", name) or function.__name__
        about = _passed_on(function, "_description", description) or inspect.getdoc(function)
        if about is None:
            raise ValueError(f"The tool {chosen} needs a description: pass description=, or give it a docstring.")
        schema = get_function_schema(function, name=chosen, description=about)
        if api_style == "tool":
            update_tool_signature(self, schema, is_remove=False)
        else:
            update_function_signature(self, schema["function"], is_remove=False)
        self._offered[chosen] = function
        return function

    return register


def register_function(
    f: Callable[..., Any], *, caller: Any, executor: Any, name: str | None = None, description: str | None = None
) -> None:
    """Offer a function to the caller's model, and let the executor run it."""
    name = name or f.__name__
    caller.register_for_llm(name=name, description=description)(f)
    executor.register_for_execution(name=name)(f)


@contextmanager
def offering(agent: Any, functions: list[Callable[..., Any]]) -> Iterator[None]:
    """Offer these functions too, for the length of a `with` block."""
    offered, schemas = dict(agent._offered), (agent.llm_config or {}).get("tools") or []
    try:
        for function in functions:
            if function not in offered.values():
                agent.register_for_llm()(function)
        yield
    finally:
        if functions and agent._offered != offered:
            agent._offered = offered
            _set_schemas(agent, "tools", schemas)


def _passed_on(function: Callable[..., Any], attribute: str, given: str | None) -> str | None:
    """Stacked decorators share a name and a description by way of the function."""
    if given is None:
        return getattr(function, attribute, None)
    with suppress(AttributeError):  # a bound method takes no attributes
        setattr(function, attribute, given)
    return given


def update_function_signature(self: AgentState, func_sig: str | Json, is_remove: bool | None = False) -> None:
    """Add or replace an old-style function's schema, or remove one by name."""
    _update(self, "functions", func_sig, is_remove)


def update_tool_signature(self: AgentState, tool_sig: str | Json, is_remove: bool | None = False) -> None:
    """Add or replace a tool's schema, or remove one by name."""
    _update(self, "tools", tool_sig, is_remove)


def _update(agent: AgentState, key: str, signature: str | Json, is_remove: bool | None) -> None:
    def name_of(schema: str | Json) -> str:
        return schema if isinstance(schema, str) else str(schema.get("function", schema).get("name"))

    if not agent.llm_config or agent.client is None:
        raise AssertionError(f"{agent.name} has no llm_config, so there is no model to offer {key} to.")
    if not is_remove and not isinstance(signature, dict):
        raise ValueError(f"A signature to add must be a dict, not {type(signature).__name__}.")
    name, before = check_name(name_of(signature)), agent.llm_config.get(key) or []
    if is_remove and not before:
        raise AssertionError(f"{agent.name} has no {key}, so {name} cannot be removed.")
    after = [schema for schema in before if name_of(schema) != name]
    if not is_remove and len(after) < len(before):
        warnings.warn(f"{agent.name}'s signature of {name} is being overridden.", UserWarning, stacklevel=3)
    agent._offered.pop(name, None)
    _set_schemas(agent, key, after if is_remove else [*after, signature])


def _set_schemas(agent: Any, key: str, schemas: list[Any]) -> None:
    agent.llm_config[key] = schemas
    if not schemas:
        del agent.llm_config[key]
    agent.client.configure(**agent.llm_config)

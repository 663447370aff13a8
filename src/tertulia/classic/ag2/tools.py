"""`autogen.tools`: toolkits, and values that a tool is given without the model's knowledge."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from tertulia.messages import Json
from tertulia.tools import Tool, as_json_text, get_function_schema
from tertulia.tools.signature import Supplied, is_async

__all__ = [
    "BaseContext",
    "ChatContext",
    "Depends",
    "Tool",
    "Toolkit",
    "get_function_schema",
    "load_basemodels_if_needed",
    "on",
    "serialize_to_str",
    "tool",
]


def tool(name: str | None = None, description: str | None = None) -> Callable[[Callable[..., Any]], Tool]:
    """A decorator that makes a `Tool`, with this name and description or else the function's own."""
    if callable(name):
        raise TypeError("@tool needs its brackets: write @tool().")
    return lambda function: Tool(name=name, description=description, func_or_tool=function)


class Toolkit:
    """Tools that are registered together.

    Args:
        tools: The tools. Of two with one name, the later stays.
    """

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.toolkit = {tool.name: tool for tool in tools}

    def __len__(self) -> int:
        return len(self.toolkit)

    @property
    def tools(self) -> list[Tool]:
        """The tools, in order."""
        return list(self.toolkit.values())

    def get_tool(self, tool_name: str) -> Tool:
        """The tool of this name, or else `ValueError`."""
        if tool_name not in self.toolkit:
            raise ValueError(f"The toolkit has no tool {tool_name}. It has: {', '.join(self.toolkit)}.")
        return self.toolkit[tool_name]

    def set_tool(self, tool: Tool) -> None:
        """Add a tool, or replace the one of its name."""
        self.toolkit[tool.name] = tool

    def remove_tool(self, tool_name: str) -> None:
        """Remove the tool of this name, or else raise `ValueError`."""
        del self.toolkit[self.get_tool(tool_name).name]

    def register_for_llm(self, agent: Any) -> None:
        """Offer every tool to this agent's model."""
        for one in self.tools:
            one.register_for_llm(agent)

    def register_for_execution(self, agent: Any) -> None:
        """Let this agent run every tool."""
        for one in self.tools:
            one.register_for_execution(agent)


class BaseContext:
    """The base of values that `Depends` passes on as they are."""


class ChatContext(BaseContext):
    """A parameter with this annotation is hidden from the model, and shows the chats of the executing `agent`."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent

    @classmethod
    def supply_to_tool(cls, agent: Any) -> "ChatContext":
        """For the core: the value of such a parameter."""
        return cls(agent)

    @property
    def chat_messages(self) -> dict[Any, list[Json]]:
        """The agent's chat with each peer."""
        messages: dict[Any, list[Json]] = self._agent.chat_messages
        return messages

    @property
    def last_message(self) -> Json | None:
        """The last message of the agent's one chat."""
        message: Json | None = self._agent.last_message()
        return message


def Depends(x: Any) -> Any:
    """Hide a tool's parameter from the model: `Annotated[T, Depends(x)]`, or `= Depends(x)`.

    Args:
        x: A `BaseContext`, which is the value, or a function without arguments, which is called for it each time.
    """
    if isinstance(x, BaseContext):
        return Supplied(lambda agent: x)
    if not callable(x):
        raise TypeError(f"Depends takes a function or a BaseContext, not {type(x).__name__}. Write Depends(on(value)).")
    return Supplied(lambda agent: x())


def on(x: Any) -> Callable[[], Any]:
    """A function that gives `x`, for `Depends`."""
    return lambda: x


def serialize_to_str(x: Any) -> str:
    """`x` as a tool's result is written: text as it is, and the rest as JSON."""
    return as_json_text(x)


def load_basemodels_if_needed(func: Callable[..., Any]) -> Callable[..., Any]:
    """`func`, with its arguments converted to their annotated types."""
    converting = Tool(func_or_tool=func)

    @wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        return converting(*args, **kwargs)

    @wraps(func)
    async def a_call(*args: Any, **kwargs: Any) -> Any:
        return await converting(*args, **kwargs)

    return a_call if is_async(func) else call

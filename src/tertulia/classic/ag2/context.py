"""Context variables, and the templates that are filled in from them."""

import copy
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from dataclasses import dataclass
from typing import Any

from tertulia import _bridge, session
from tertulia.messages import Json

__all__ = ["ContextStr", "ContextVariables", "UpdateSystemMessage"]


class ContextVariables:
    """Named values that a pattern's agents, tools and conditions share. Iterating gives `(key, value)` pairs.

    Args:
        data: The first values. The dict is copied, but not what it holds.
    """

    def __init__(self, data: "Mapping[str, Any] | ContextVariables | None" = None) -> None:
        self._data: Json = dict(data or {})
        self._first_values: Json | None = None  # set once it is kept in sessions
        self._has_been_in_a_session = False

    @classmethod
    def of(cls, value: "Json | ContextVariables | None") -> "ContextVariables":
        """For the core: the value itself or, for a dict, a view that changes that dict."""
        if isinstance(value, ContextVariables):
            return value
        context = cls()
        context.data = {} if value is None else value
        return context

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ContextVariables":
        """The same as `ContextVariables(data)`."""
        return cls(data)

    @staticmethod
    def supply_to_tool(agent: Any) -> Any:
        """For the core: a tool's parameter with this annotation is given the executing agent's."""
        return agent.context_variables

    def keep_in_session(self) -> None:
        """For the core: from now on each conversation has its own values, in `Session.state`, and starts from these."""
        if self._first_values is None:
            self._first_values = copy.deepcopy(self._data)

    def add_new_variables(self, known: list[str]) -> None:
        """For the core: give a stored conversation the first values that a later version of the program has added."""
        for key, value in (self._first_values or {}).items():
            if key not in known:
                known.append(key)
                self.data.setdefault(key, copy.deepcopy(value))

    @property
    def data(self) -> Json:
        """The values, as a dict that may be changed in place."""
        current = session.active()
        if self._first_values is None or current is None:
            return self._data
        if "context_variables" not in current.state:
            if not self._has_been_in_a_session:  # the program may have set more since the team was built
                self._first_values = copy.deepcopy(self._data)
            current.state["context_variables"] = copy.deepcopy(self._first_values)
        self._has_been_in_a_session = True
        data: Json = current.state["context_variables"]
        if not current.served:  # the program may read them after the turn, but never those of a server's user
            self._data = data
        return data

    @data.setter
    def data(self, data: Json) -> None:
        current = session.active()
        if self._first_values is None or current is None:
            self._data = data
        else:
            current.state["context_variables"] = data

    def get(self, key: str, default: Any = None) -> Any:
        """The value of `key`, or else `default`."""
        return self.data.get(key, default)

    def set(self, key: str, value: Any) -> None:
        """Give `key` this value."""
        self.data[key] = value

    def remove(self, key: str) -> bool:
        """Remove `key`, and say whether it was there."""
        found = key in self.data
        self.data.pop(key, None)
        return found

    def contains(self, key: str) -> bool:
        """Whether `key` has a value."""
        return key in self.data

    def update(self, other: "Mapping[str, Any] | ContextVariables") -> None:
        """Take every value of `other`."""
        self.data.update(dict(other))

    def clear(self) -> None:
        """Remove every value."""
        self.data.clear()

    def keys(self) -> KeysView[str]:
        """The names."""
        return self.data.keys()

    def values(self) -> ValuesView[Any]:
        """The values."""
        return self.data.values()

    def items(self) -> ItemsView[str, Any]:
        """The `(key, value)` pairs."""
        return self.data.items()

    def to_dict(self) -> Json:
        """A shallow copy."""
        return dict(self.data)

    def model_dump(self, **_: Any) -> Json:
        """`{"data": ...}`, as from AG2's pydantic model."""
        return {"data": self.to_dict()}

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.data[key] = value

    def __delitem__(self, key: str) -> None:
        del self.data[key]

    def __contains__(self, key: object) -> bool:
        return key in self.data

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.data.items())

    def __len__(self) -> int:
        return len(self.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ContextVariables) and self.data == other.data

    def __repr__(self) -> str:
        return f"ContextVariables({self.data!r})"


@dataclass
class ContextStr:
    """Text with places for context variables.

    Args:
        template: As for `str.format`, such as "Order {order_id}".
    """

    template: str

    def format(self, context_variables: ContextVariables) -> str:
        """The text, filled in. A missing key raises `KeyError`, but an empty context gives the template as it is."""
        return self.template.format_map(dict(context_variables)) if len(context_variables) else self.template


class UpdateSystemMessage:
    """Replaces an agent's system message before each of its replies. Pass it as `update_agent_state_before_reply`.

    Args:
        content_updater: A template, as for `ContextStr`, or a function of `(agent, messages)` that gives the text.
        update_function: The same, under the name that AG2 0.6 had for it.
    """

    def __init__(
        self,
        content_updater: str | Callable[..., Any] | None = None,
        *,
        update_function: str | Callable[..., Any] | None = None,
    ) -> None:
        updater = update_function if content_updater is None else content_updater
        if not (isinstance(updater, str) or callable(updater)):
            raise ValueError(f"UpdateSystemMessage takes a template or a function of (agent, messages): {updater!r}.")
        self.content_updater = updater

    def __call__(self, agent: Any, messages: list[Json]) -> None:
        if isinstance(self.content_updater, str):
            text = ContextStr(self.content_updater).format(agent.context_variables)
        else:
            text = _bridge.run(_bridge.inline(self.content_updater, agent, messages))
        agent.update_system_message(text)

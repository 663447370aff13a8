"""The attributes that AG2 added to an agent. Their classes are loaded from `classic/` only if a program uses them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tertulia import _lazy
from tertulia.agents.hooks import HookMixin

StateUpdaters = Callable[..., Any] | Sequence[Callable[..., Any]] | None

_classic = _lazy.exports(
    __name__,
    {
        "ContextVariables": "tertulia.classic.ag2.context",
        "Handoffs": "tertulia.classic.ag2.handoffs",
        "register_hand_off": "tertulia.classic.ag2.swarm",
    },
)


class AG2Mixin(HookMixin):
    def _set_up_ag2(self, updaters: StateUpdaters, context_variables: Any, handoffs: Any) -> None:
        for updater in [updaters] if callable(updaters) else updaters or ():
            if not callable(updater):
                raise ValueError(
                    f"update_agent_state_before_reply takes functions and UpdateSystemMessage, not {updater!r}."
                )
            self.hook_lists["update_agent_state"].append(updater)
        if context_variables is not None:
            self.context_variables = _classic("ContextVariables").of(context_variables)
        if handoffs is not None:
            self.handoffs = handoffs

    @cached_property
    def context_variables(self) -> Any:
        """Its `ContextVariables`. In a pattern, all the members share one."""
        return _classic("ContextVariables")()

    @cached_property
    def handoffs(self) -> Any:
        """Its `Handoffs`: where it passes the conversation on to, in a pattern."""
        return _classic("Handoffs")()

    def register_handoff(self, condition: Any) -> None:
        """Add an `OnCondition` or an `OnContextCondition` to `handoffs`."""
        self.handoffs.add(condition)

    def register_handoffs(self, conditions: Sequence[Any]) -> None:
        """Add several conditions, of either class, to `handoffs`."""
        self.handoffs.add_many(conditions)

    # As the first swarms had them

    def register_hand_off(self, hand_to: Any) -> None:
        """Add a swarm's `OnCondition`, `OnContextCondition` or `AfterWork`, or a list of them."""
        _classic("register_hand_off")(self, hand_to)

    def get_context(self, key: str, default: Any = None) -> Any:
        """The context variable called `key`, or else `default`."""
        return self.context_variables.get(key, default)

    def set_context(self, key: str, value: Any) -> None:
        """Set the context variable called `key`."""
        self.context_variables[key] = value

    @property
    def _context_variables(self) -> dict[str, Any]:
        data: dict[str, Any] = self.context_variables.data
        return data

    @_context_variables.setter
    def _context_variables(self, data: Any) -> None:
        self.context_variables = _classic("ContextVariables").of(data)

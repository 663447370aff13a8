"""`Handoffs`: the ways in which one agent passes a pattern's conversation on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from tertulia.classic.ag2.conditions import OnCondition, OnContextCondition
from tertulia.classic.ag2.targets import TransitionTarget

__all__ = ["Handoffs"]


@dataclass
class Handoffs:
    """An agent's `handoffs`. Methods chain, and raise `TypeError` for the wrong kind of condition.

    Args:
        context_conditions: Tried in order before each reply. The first that holds takes the reply's place.
        llm_conditions: Offered to the model as tools.
        after_works: Tried in order after a reply that led nowhere else.
    """

    context_conditions: list[OnContextCondition] = field(default_factory=list)
    llm_conditions: list[OnCondition] = field(default_factory=list)
    after_works: list[OnContextCondition] = field(default_factory=list)

    def add_llm_condition(self, condition: OnCondition) -> Self:
        """Let the model choose this handoff."""
        return self.add_llm_conditions([condition])

    def add_llm_conditions(self, conditions: Iterable[OnCondition]) -> Self:
        """Let the model choose any of these handoffs."""
        self.llm_conditions += _all_of(OnCondition, conditions)
        return self

    def add_context_condition(self, condition: OnContextCondition) -> Self:
        """Try this handoff before each reply."""
        return self.add_context_conditions([condition])

    def add_context_conditions(self, conditions: Iterable[OnContextCondition]) -> Self:
        """Try these handoffs, in order, before each reply."""
        self.context_conditions += _all_of(OnContextCondition, conditions)
        return self

    def add_after_work(self, condition: OnContextCondition) -> Self:
        """Try this handoff after a reply. One with no condition replaces any other such, and is tried last."""
        return self.add_after_works([condition])

    def add_after_works(self, conditions: Iterable[OnContextCondition]) -> Self:
        """As `add_after_work`, for each of these."""
        entries = [*self.after_works, *_all_of(OnContextCondition, conditions)]
        fallbacks = [entry for entry in entries if entry.condition is None]
        self.after_works = [entry for entry in entries if entry.condition is not None] + fallbacks[-1:]
        return self

    def set_after_work(self, target: TransitionTarget) -> Self:
        """Go to this target after a reply, whatever was set before."""
        self.after_works = [OnContextCondition(*_all_of(TransitionTarget, [target]))]
        return self

    def add(self, condition: OnCondition | OnContextCondition) -> Self:
        """Add a condition of either class."""
        return self.add_many([condition])

    def add_many(self, conditions: Iterable[OnCondition | OnContextCondition]) -> Self:
        """Add conditions of either class."""
        conditions = list(conditions)
        self.add_llm_conditions(one for one in conditions if not isinstance(one, OnContextCondition))
        return self.add_context_conditions(one for one in conditions if isinstance(one, OnContextCondition))

    def clear(self) -> Self:
        """Remove every handoff."""
        self.context_conditions, self.llm_conditions, self.after_works = [], [], []
        return self

    def targets(self) -> list[TransitionTarget]:
        """For the core: where all of them lead."""
        handoffs: list[Any] = [*self.context_conditions, *self.llm_conditions, *self.after_works]
        return [handoff.target for handoff in handoffs]


def _all_of(kind: type, items: Iterable[Any]) -> list[Any]:
    items = list(items)
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"This handoff must be of the class {kind.__name__}, not {type(item).__name__}.")
    return items

"""What the operator's events say beyond the core's: which chat they are in, and which calls never came back."""

import time

from tertulia import effects, events
from tertulia.agents.chat import current_chat
from tertulia.messages import Json


def chat_fields() -> Json:
    """The id and depth of the nested chat that the running code is in. Empty in the turn's own chat."""
    chat, depth = current_chat(), 0
    outer = chat and chat.outer
    while outer:
        outer, depth = outer.outer, depth + 1
    return {"chat": chat.id, "depth": depth} if chat and depth else {}


class ModelCallsInFlight:
    def __init__(self) -> None:
        self._calls: list[tuple[Json, float]] = []  # each with its start

    def __bool__(self) -> bool:
        return bool(self._calls)

    def begin(self, effect: effects.Effect) -> None:
        self._calls.append(({"agent": effect.agent, "purpose": effect.purpose, **chat_fields()}, time.monotonic()))

    def end(self, event: events.ModelCalled | events.ModelFailed) -> None:
        call = {"agent": event.agent, "purpose": event.purpose, **chat_fields()}
        if ended := next((begun for begun in self._calls if begun[0] == call), None):
            self._calls.remove(ended)

    def as_errors(self) -> list[Json]:
        """A `model_error` event's fields for each, now that the turn is over."""
        error = "It had not answered when the turn ended."
        return [{**call, "seconds": time.monotonic() - began, "error": error} for call, began in self._calls]

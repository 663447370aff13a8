"""Caps on what a chat may spend, enforced by intercepting its effects."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

from tertulia import _bridge, effects, events
from tertulia.agents import scope
from tertulia.errors import ConfigError
from tertulia.models.wrapper import OpenAIWrapper


@dataclass(frozen=True)
class Budget:
    """A chat stops at the first cap that it reaches. Calls in flight may take it past `usd` and `tokens`.

    Each chat or `ask` that is given a budget may spend all of it. For one cap over several, use `shared`.

    Args:
        usd: Dollars. Every model in the chat then needs a known price.
        tokens: Prompt and completion tokens together. Cache hits are free.
        seconds: Time on the clock, without the time spent waiting for a person.
    """

    usd: float | None = None
    tokens: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, cap in vars(self).items():
            if cap is not None and not (isinstance(cap, int | float) and cap >= 0):
                raise ConfigError(f"Budget({name}=) must be a number that is not negative, not {cap!r}.")

    def shared(self) -> AbstractContextManager[object]:
        """Cap the total of all chats that start inside a `with` block, whether in turn or at once."""
        return Meter(self, shared_at=scope.current().path).running()

    def check_prices(self, clients: Iterable[object]) -> None:
        """Refuse a dollar cap that could not be kept."""
        if self.usd is not None:
            for entry in (e for client in clients if isinstance(client, OpenAIWrapper) for e in client.entries):
                if not entry.has_price:
                    raise _no_price(entry.model)


def _no_price(model: str) -> ConfigError:
    return ConfigError(
        f"A budget in dollars needs a price, and none is known for {model}. "
        'Add "price": [prompt, completion] (dollars per 1000 tokens) to its entry, or cap tokens instead.'
    )


class BudgetSpent(BaseException):
    """Unwinds to the chat that owns the budget. Not an Exception, so that no tool turns it into text."""

    def __init__(self, meter: "Meter") -> None:
        self.meter = meter


class Meter:
    """Counts what is spent, and refuses the first effect past a cap.

    Args:
        budget: The caps.
        shared_at: The scope's path where `Budget.shared` was entered, if that made this meter.
        needs_prices: With False, a model of unknown price counts only towards tokens instead of being refused.
    """

    def __init__(self, budget: Budget, shared_at: tuple[object, ...] | None = None, needs_prices: bool = True) -> None:
        self._budget, self.shared_at, self._needs_prices = budget, shared_at, needs_prices
        self._usd, self._tokens, self._started = 0.0, 0, time.monotonic()
        self._unpriced: str | None = None

    @contextmanager
    def running(self) -> Iterator[Self]:
        with events.subscribe(self._count), effects.intercept(self._guard):
            yield self

    def _count(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled) and not event.usage.cached:
            self._tokens += event.usage.prompt_tokens + event.usage.completion_tokens
            if self._budget.usd is not None:
                cost = event.usage.cost
                self._usd += cost or 0
                if cost is None and self._needs_prices:
                    self._unpriced = event.usage.model

    async def _guard(self, effect: effects.Effect, work: effects.Work[Any]) -> Any:
        budget, now = self._budget, time.monotonic()
        if self._unpriced:  # a model that a tool brought in, which could not be seen up front
            raise _no_price(self._unpriced)
        if budget.usd is not None and self._usd >= budget.usd:
            raise self._spent("usd")
        if budget.tokens is not None and self._tokens >= budget.tokens:
            raise self._spent("tokens")
        if budget.seconds is not None and now - self._started >= budget.seconds:
            raise self._spent("seconds")
        if effect.kind == "input":
            answer = await work()
            self._started += time.monotonic() - now  # a person's time is not the chat's
            return answer
        # A sync chat's tool stays on the caller's thread, where nothing can cut it short.
        if budget.seconds is None or (effect.kind == "tool" and not _bridge.is_async()):
            return await work()
        deadline = self._started + budget.seconds
        try:
            return await _bridge.within(deadline - now, work)
        except TimeoutError:
            if time.monotonic() < deadline - 0.01:
                raise
            raise self._spent("seconds") from None

    def _spent(self, limit: Literal["usd", "tokens", "seconds"]) -> BudgetSpent:
        events.emit(events.LimitReached(limit))
        return BudgetSpent(self)

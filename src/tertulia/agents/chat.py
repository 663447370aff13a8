"""One running chat: who is in it, what it has cost and why it ends."""

from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tertulia import _bridge, effects, events
from tertulia.agents import seats
from tertulia.agents.budget import Budget, BudgetSpent, Meter
from tertulia.messages import Json, Source, calls_in, text_of
from tertulia.models.cache import AbstractCache
from tertulia.usage import Ledger

STALLED_AFTER = 3


@dataclass(eq=False)
class Chat:
    sender: Any
    recipient: Any
    silent: bool = False
    cache: AbstractCache | None = None
    budget: Budget | None = None
    is_capped: bool = False  # the program has set its own limit, so repetition is its business
    user: Any = None  # in a team's turn: the chat ends when the floor returns to this agent
    closer: Any = None  # in a team's turn: this agent's closing TERMINATE ends the chat
    members: Sequence[Any] = ()
    given: Any = None  # the opening as the program passed it, before carryover or a message function added to it
    outer: "Chat | None" = field(default_factory=lambda: current_chat.get())
    is_async: bool = field(default_factory=_bridge.is_async)  # a sync override does not change the chat's style
    stop_reason: events.StopReason | None = None
    ledger: Ledger = field(default_factory=Ledger)
    human_input: list[str] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)
    _idle_replies: int = 0

    def includes(self, agent: object) -> bool:
        return agent is self.sender or agent is self.recipient or agent in self.members

    def is_between(self, one: object, other: object) -> bool:
        return (self.sender, self.recipient) in ((one, other), (other, one))

    def stop(self, reason: events.StopReason) -> None:
        self.stop_reason = self.stop_reason or reason

    def observe(self, message: Json, source: Source) -> None:
        """End the chat when its models have only been empty or repeating themselves."""
        if source in ("person", "tool", "code") or calls_in(message):
            self._idle_replies = 0
        elif source == "model" and not self._has_own_limit():
            text = text_of(message).strip()
            self._idle_replies = self._idle_replies + 1 if not text or text in self._said else 0
            self._said.add(text)
            if self._idle_replies >= STALLED_AFTER:
                self.stop("stalled")

    def _has_own_limit(self) -> bool:
        pair = (self.sender, self.recipient)
        return self.is_capped or bool(self.members) or any(getattr(a, "_limit_is_explicit", False) for a in pair)

    async def hold(self, talk: effects.Work[None]) -> None:
        """Run `talk` as this chat."""
        with ExitStack() as stack:
            stack.enter_context(await seats.take(self.sender, self.recipient))
            stack.enter_context(_bridge.bound(current_chat, self))
            stack.enter_context(events.muted_if(self.silent))
            stack.enter_context(events.subscribe(self._count))
            meter = stack.enter_context(Meter(self.budget).running()) if self.budget else None
            events.emit(events.ChatStarted(self.sender.name, self.recipient.name))
            failure = None
            try:
                await talk()
                self.stop("no_reply")
            except BaseException as error:
                if isinstance(error, BudgetSpent):
                    self.stop("budget")
                    if error.meter is meter:
                        return
                elif not isinstance(error, Exception):
                    self.stop("cancelled")
                failure = error
                raise
            finally:
                events.emit(events.ChatEnded(self.sender.name, self.recipient.name, self.stop_reason, failure))

    def _count(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled):
            self.ledger.add(event.usage)


current_chat: ContextVar[Chat | None] = ContextVar("chat", default=None)


async def in_a_chat(sender: Any, recipient: Any, talk: effects.Work[None], given: Any = None) -> None:
    """Talk that starts with a bare `send` is a chat too."""
    chat = current_chat.get()
    await (talk() if chat and chat.is_between(sender, recipient) else Chat(sender, recipient, given=given).hold(talk))

"""One running chat: who is in it, what it has cost and why it ends."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tertulia import _bridge, effects, events
from tertulia.agents import locks, scope
from tertulia.agents.budget import Budget, BudgetSpent, Meter
from tertulia.agents.stalls import StallWatch
from tertulia.messages import Json, Message, text_of
from tertulia.models.cache import AbstractCache
from tertulia.session import Session
from tertulia.usage import Ledger

_FILE_EVENTS = (events.CodeFinished, events.FilesChanged)


def current_chat() -> "Chat | None":
    """The innermost chat that the running code is part of."""
    for step in reversed(scope.current().path):
        if isinstance(step, Chat):
            return step
    return None


@dataclass(eq=False)
class Chat:
    sender: Any
    recipient: Any
    silent: bool = False
    cache: AbstractCache | None = None
    budget: Budget | None = None
    is_capped: bool = False  # the program has set its own limit, so repetition is its business
    user: Any = None  # in a team's turn: the chat ends when it is this agent's turn to speak
    answer_from: Any = None  # in a team's turn: this agent's closing TERMINATE ends the chat
    instruction: scope.Instruction | None = None  # in a team's turn: for the model that gives the answer
    attached: Sequence[Path] = ()  # the user's files, in the work folder
    attachment_parts: Sequence[Json] = ()  # what is added to the opening to tell of them
    members: Sequence[Any] = ()
    given: Any = None  # the opening as the program passed it, before carryover or a message function added to it
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    outer: "Chat | None" = field(default_factory=current_chat)
    is_async: bool = field(default_factory=_bridge.is_async)  # a sync override does not change the chat's style
    stop_reason: events.StopReason | None = None
    ledger: Ledger = field(default_factory=Ledger)
    human_input: list[str] = field(default_factory=list)
    files: dict[str, None] = field(default_factory=dict)  # what code made or changed, in order
    refusal: str = ""  # what the model said, when the stop reason is "refused"
    _stalls: StallWatch = field(default_factory=StallWatch)

    def includes(self, agent: object) -> bool:
        return agent is self.sender or agent is self.recipient or agent in self.members

    def is_between(self, one: object, other: object) -> bool:
        return (self.sender, self.recipient) in ((one, other), (other, one))

    def stop(self, reason: events.StopReason) -> None:
        """End the chat before its next reply. The first reason that is given stands."""
        self.stop_reason = self.stop_reason or reason

    def note_message(self, message: Message) -> None:
        """Take each new message, and end the chat on a model's refusal or when it has stalled."""
        if message.origin.refused:
            self.refusal = text_of(message)
            self.stop("refused")
        elif not self._has_own_limit() and self._stalls.is_stalled_by(message, message.origin.source):
            self.stop("stalled")

    def _has_own_limit(self) -> bool:
        is_limited = getattr(self.sender, "has_reply_limit", False) or getattr(self.recipient, "has_reply_limit", False)
        return self.is_capped or bool(self.members) or is_limited

    async def run(self, talk: effects.Work[None]) -> None:
        """Run `talk` as this chat: with its agents locked, its cost counted and its budget kept."""
        with ExitStack() as stack:
            stack.enter_context(scope.inside(self))
            stack.enter_context(await locks.acquire(self.sender, self.recipient, scope.current().path))
            stack.enter_context(Session.current().use())
            stack.enter_context(events.in_chat(self.id))
            stack.enter_context(events.muted_if(self.silent))
            stack.enter_context(events.subscribe(self._count))
            meter = stack.enter_context(Meter(self.budget).running()) if self.budget else None
            events.emit(events.ChatStarted(self.sender.name, self.recipient.name))
            failure: BaseException | None = None
            try:
                await talk()
                self.stop("no_reply")
            except BudgetSpent as spent:
                self.stop_reason = "budget"  # even if only the summary was left to do
                if spent.meter is not meter and not self._is_outermost_under(spent.meter):
                    failure = spent
                    raise
            except BaseException as error:
                if not isinstance(error, Exception):
                    self.stop("cancelled")
                failure = error
                raise
            finally:
                events.emit(events.ChatEnded(self.sender.name, self.recipient.name, self.stop_reason, failure))

    def _is_outermost_under(self, meter: Meter) -> bool:
        """Whether the meter is a shared one, with no other chat between its `with` block and this chat."""
        return meter.shared_at is not None and (self.outer is None or self.outer in meter.shared_at)

    def _count(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled):
            self.ledger.add(event.usage)
        elif isinstance(event, _FILE_EVENTS):
            self.files.update(dict.fromkeys(event.files))


async def in_a_chat(sender: Any, recipient: Any, talk: effects.Work[None], given: Any = None) -> None:
    """Run `talk` in the two agents' current chat, or else in a new one: a bare `send` starts a chat too."""
    chat = current_chat()
    if chat and chat.is_between(sender, recipient):
        await talk()
    else:
        await Chat(sender, recipient, given=given).run(talk)


def instruction_for(agent: object) -> scope.Instruction | None:
    """What the team whose turn this is asks of the agent's model."""
    chat = current_chat()
    return chat.instruction if chat and chat.answer_from is agent else None


def is_team_user(agent: object) -> bool:
    """Whether this agent stands for a team's user, for whom nothing may make up an answer."""
    chat = current_chat()
    return chat is not None and chat.user is agent


def runs_async_parts(agent: object) -> bool:
    """Whether the agent's async hooks and reply functions run: in an async chat, even beneath a sync override."""
    if _bridge.is_async():
        return True
    chat = current_chat()
    return chat is not None and chat.is_async and chat.includes(agent)

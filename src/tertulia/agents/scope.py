"""What a step hands to a later one across a program's overrides, whose signatures have no room for it."""

from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tertulia import _bridge
from tertulia.agents.protocol import Agent
from tertulia.events import StopReason
from tertulia.messages import Json, Origin

Reply = str | Json | None
MaybeReply = tuple[bool, Reply]
"""What a reply function returns: whether it has decided, and the reply."""


class Envelope(NamedTuple):
    """A message on its way."""

    sender: Agent
    message: Json | str
    recipient: Agent
    origin: Origin
    options: Json  # keywords for `send`

    def goes(self, sender: object, recipient: object) -> bool:
        return self.sender is sender and self.recipient is recipient


@dataclass(slots=True)
class Outbox:
    """Messages that wait to be sent. Queueing replies, instead of nesting calls, keeps the stack flat."""

    queue: deque[Envelope] = field(default_factory=deque)
    sending: Envelope | None = None  # the one that `send` has been called for
    arriving: Envelope | None = None  # the one that `receive` has been called for


class Instruction:
    """What a group changes in a member's request to its model, for one reply. This one changes nothing."""

    text = ""  # added to the system message
    tools: Sequence[Json] = ()  # offered beside the member's own
    is_state_updated = False  # the group has already run the member's "update_agent_state" hooks

    def shown(self, messages: list[Json]) -> list[Json]:
        """The history as the model reads it."""
        return messages

    def visible(self, piece: str) -> str:
        """Take the next piece of the streamed reply, and give what may be shown so far."""
        return piece

    def restart(self) -> None:
        """Forget the streamed pieces so far: the call broke off."""


@dataclass(slots=True)
class ReplyContext:
    """One reply in the making. Reply functions note here what its text cannot tell."""

    agent: object
    instruction: Instruction | None = None
    reply: Reply = None
    origin: Origin = field(default_factory=Origin)  # goes with the reply into every history
    stop_reason: StopReason = "no_reply"  # why the chat ends, if there is no reply
    full_history: list[Json] | None = None  # before transforms, which shape only what a model reads


class Scope(NamedTuple):
    """Where the running code is."""

    path: tuple[object, ...] = ()  # the chats and sequences that it runs inside, outermost first
    outbox: Outbox | None = None
    reply: ReplyContext | None = None


_scope = ContextVar("scope", default=Scope())  # noqa: B039 (a tuple)
current = _scope.get


def enter(scope: Scope) -> AbstractContextManager[Any]:
    """Make this the current scope for the length of a `with` block."""
    return _bridge.bound(_scope, scope)


def inside(chat_or_sequence: object) -> AbstractContextManager[Any]:
    """Add a step to the path. Chats whose paths begin alike wait for each other's agents instead of being refused."""
    path, outbox, reply = current()
    return enter(Scope((*path, chat_or_sequence), outbox, reply))


def reply_context(agent: object) -> ReplyContext:
    """Where the agent's reply functions leave their notes. They go nowhere when a program calls one directly."""
    context = current().reply
    return context if context and context.agent is agent else ReplyContext(agent)

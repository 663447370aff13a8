"""Everything that happens is one of these events. The console, the cost report and the rest subscribe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from tertulia._bridge import bound
from tertulia.messages import Json, Source
from tertulia.usage import Usage

StopReason = Literal[
    "terminated", "exit", "max_turns", "max_round", "max_auto_reply",
    "no_reply", "no_speaker", "stalled", "budget", "cancelled", "refused",
]  # fmt: skip


@dataclass(slots=True)
class Event:
    """Agents appear by name. Subscribers must not change what an event holds."""


@dataclass(slots=True)
class AgentCreated(Event):
    agent: str
    kind: type
    settings: Json  # with no credentials or endpoints


@dataclass(slots=True)
class ModelConfigured(Event):
    wrapper_id: int
    entries: dict[int, Json]  # the request settings of each entry, by its id


@dataclass(slots=True)
class ChatQueued(Event):
    """The next chat of a sequence is about to start."""


@dataclass(slots=True)
class ChatStarted(Event):
    sender: str
    recipient: str


@dataclass(slots=True)
class ChatEnded(Event):
    sender: str
    recipient: str
    stop_reason: StopReason | None  # None when an error ended it
    error: BaseException | None = None


@dataclass(slots=True)
class ReplyStarted(Event):
    agent: str


@dataclass(slots=True)
class ReplyEnded(Event):
    """Follows every `ReplyStarted`, however the reply went."""

    agent: str
    error: BaseException | None = None


@dataclass(slots=True)
class ReplyMade(Event):
    """A reply function gave the final answer."""

    agent: str
    function: str
    reply: object


@dataclass(slots=True)
class MessageSent(Event):
    """Once for each message, however many agents a manager passes it on to."""

    sender: str
    recipient: str
    message: Json
    source: Source


@dataclass(slots=True)
class MessageShown(Event):
    """A received message that is not silenced."""

    sender: str
    recipient: str
    message: Json


@dataclass(slots=True)
class AutoReplying(Event):
    """An agent that could have a person answer for it answers by itself."""

    agent: str


@dataclass(slots=True)
class InputSkipped(Event):
    agent: str


@dataclass(slots=True)
class Token(Event):
    """A piece of a reply, as the model writes it."""

    agent: str
    text: str
    choice: int = 0


@dataclass(slots=True)
class DraftWithdrawn(Event):
    """The tokens of this agent's reply so far are void: the call broke off, and any retry starts afresh."""

    agent: str


@dataclass(slots=True)
class ModelCalled(Event):
    agent: str
    purpose: str  # "reply", "selection", "summary"...
    request: Json
    response: Json
    usage: Usage
    seconds: float
    provider: str = "openai"
    entry_id: int = 0


@dataclass(slots=True)
class ModelFailed(Event):
    agent: str
    purpose: str
    request: Json
    error: Exception
    seconds: float
    provider: str = "openai"
    entry_id: int = 0


@dataclass(slots=True)
class ContextTrimmed(Event):
    agent: str
    model: str
    dropped: int


@dataclass(slots=True)
class ToolCalled(Event):
    """A model's call is taken up. `ToolStarted` follows only if it really runs."""

    agent: str
    name: str
    call_id: str | None = None


@dataclass(slots=True)
class ToolStarted(Event):
    agent: str
    name: str
    arguments: Json
    is_async: bool


@dataclass(slots=True)
class ToolFinished(Event):
    agent: str
    name: str
    arguments: str
    result: str
    succeeded: bool
    seconds: float


@dataclass(slots=True)
class CodeStarted(Event):
    agent: str
    languages: list[str]
    index: int | None = None  # of the block, where blocks are announced one by one


@dataclass(slots=True)
class CodeFinished(Event):
    agent: str
    exit_code: int
    output: str
    files: list[str]
    seconds: float


@dataclass(slots=True)
class SpeakerChosen(Event):
    manager: str
    speaker: str
    reason: Literal["rule", "model", "fallback"]
    detail: str


@dataclass(slots=True)
class Notice(Event):
    """Something that the person running the program should know."""

    text: str


Subscriber = Callable[[Event], object]

everywhere: list[Subscriber] = []
"""Subscribers that hear the whole process."""

muted = ContextVar("muted", default=False)
tokens_wanted = ContextVar("tokens_wanted", default=False)
_here: ContextVar[tuple[Subscriber, ...]] = ContextVar("subscribers", default=())


def emit(event: Event) -> None:
    for subscriber in (*everywhere, *_here.get()):
        subscriber(event)


def muted_if(silent: bool | None) -> bound[bool]:
    """Silence a `with` block. Nothing inside a silent block can lift that."""
    return bound(muted, bool(silent) or muted.get())


@contextmanager
def subscribe(subscriber: Subscriber, *, tokens: bool = False) -> Iterator[None]:
    """Hear what this thread or task does, and whatever it starts. `tokens=True` makes replies stream.

    The subscriber is called in line, at times from a worker thread, so it must not block.
    """
    with bound(_here, (*_here.get(), subscriber)), bound(tokens_wanted, tokens or tokens_wanted.get()):
        yield

"""Everything that happens is one of these events. The console, the cost report and the rest subscribe."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tertulia._bridge import bound
from tertulia.messages import Json, Source
from tertulia.usage import Usage

StopReason = Literal[
    "terminated", "exit", "max_turns", "max_round", "max_auto_reply",
    "no_reply", "no_speaker", "stalled", "budget", "cancelled", "refused",
]  # fmt: skip
"""Why a chat ended."""


@dataclass(slots=True)
class Event:
    """Agents appear by name. Subscribers must not change what an event holds."""

    chat_id: str | None = field(default=None, kw_only=True, compare=False)
    """The innermost chat that was running, which tells apart the events of chats that overlap."""


@dataclass(slots=True)
class AgentCreated(Event):
    """An agent was built."""

    agent: str
    kind: type
    settings: Json  # with no credentials or endpoints


@dataclass(slots=True)
class ModelConfigured(Event):
    """An `OpenAIWrapper` was built, or its settings changed."""

    wrapper_id: int
    entries: dict[int, Json]  # the request settings of each entry, by its id


@dataclass(slots=True)
class ChatQueued(Event):
    """The next chat of a sequence is about to start."""


@dataclass(slots=True)
class ChatStarted(Event):
    """A chat begins, before its first message."""

    sender: str
    recipient: str


@dataclass(slots=True)
class ChatEnded(Event):
    """Follows every `ChatStarted`, however the chat went."""

    sender: str
    recipient: str
    stop_reason: StopReason | None  # None when an error ended it
    error: BaseException | None = None


@dataclass(slots=True)
class ReplyStarted(Event):
    """An agent is asked for its reply."""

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
    """A person was asked, and pressed Enter alone."""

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
class TextEnded(Event):
    """In a team's stream: the tokens since the last such event make one whole message, which is this text."""

    agent: str
    text: str


@dataclass(slots=True)
class ModelCalled(Event):
    """A model, or the cache, has answered."""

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
    """One entry of a config list gave no answer. The next, if there is one, is tried."""

    agent: str
    purpose: str
    request: Json
    error: Exception
    seconds: float
    provider: str = "openai"
    entry_id: int = 0


@dataclass(slots=True)
class ContextTrimmed(Event):
    """The oldest messages were left out of a request, to fit the model's window."""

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
    """A function is about to run, with arguments that have been parsed."""

    agent: str
    name: str
    arguments: Json
    is_async: bool


@dataclass(slots=True)
class ToolFinished(Event):
    """A call has its result, or its error as text."""

    agent: str
    name: str
    arguments: str
    result: str
    succeeded: bool
    seconds: float
    call_id: str | None = None


@dataclass(slots=True)
class CallStatus(Event):
    """All that a team's user sees of a call: never its arguments or its result."""

    agent: str
    name: str
    status: Literal["running", "done", "failed"]
    call_id: str | None = None


@dataclass(slots=True)
class CodeStarted(Event):
    """Blocks in these languages are about to run."""

    agent: str
    languages: list[str]
    index: int | None = None  # of the block, where blocks are announced one by one


@dataclass(slots=True)
class CodeFinished(Event):
    """A message's code has run. `files` is what it made or changed."""

    agent: str
    exit_code: int
    output: str
    files: list[str]
    seconds: float


@dataclass(slots=True)
class FilesChanged(Event):
    """A tool made or changed these files in the work folder."""

    files: list[str]


@dataclass(slots=True)
class SpeakerChosen(Event):
    """A group's next speaker is known. `detail` says why in words."""

    manager: str
    speaker: str
    reason: Literal["rule", "model", "fallback"]
    detail: str


@dataclass(slots=True)
class LimitReached(Event):
    """A budget has refused the next step."""

    limit: Literal["usd", "tokens", "seconds"]


@dataclass(slots=True)
class Notice(Event):
    """Something that the person running the program should know."""

    text: str


Subscriber = Callable[[Event], object]
"""A function that gets each event."""

everywhere: list[Subscriber] = []
"""Subscribers that hear the whole process."""


class _Audience(NamedTuple):
    """Who hears the running code, and how."""

    subscribers: tuple[Subscriber, ...] = ()
    is_muted: bool = False
    wants_tokens: bool = False
    chat_id: str | None = None


_audience = ContextVar("audience", default=_Audience())  # noqa: B039 (a tuple)


def emit(event: Event) -> None:
    """Pass an event to every subscriber, in line."""
    audience = _audience.get()
    event.chat_id = audience.chat_id
    for subscriber in (*everywhere, *audience.subscribers):
        subscriber(event)


def subscribe(subscriber: Subscriber, *, tokens: bool = False) -> AbstractContextManager[object]:
    """Hear what this thread or task does, and whatever it starts, for the length of a `with` block.

    Args:
        subscriber: Gets each event. It is called in line, at times from a worker thread, so it must not block.
        tokens: Make replies stream, so that there are `Token` events.
    """
    now = _audience.get()
    subscribers = (*now.subscribers, subscriber)
    return bound(_audience, now._replace(subscribers=subscribers, wants_tokens=tokens or now.wants_tokens))


def muted_if(silent: bool | None) -> AbstractContextManager[object]:
    """For the core: keep a `with` block off the console. Nothing inside a silent block can lift that."""
    now = _audience.get()
    return bound(_audience, now._replace(is_muted=True) if silent else now)


def in_chat(chat_id: str) -> AbstractContextManager[object]:
    """For the core: give the events of a `with` block this chat's id."""
    return bound(_audience, _audience.get()._replace(chat_id=chat_id))


def current_chat_id() -> str | None:
    """For the core: the id that events get here."""
    return _audience.get().chat_id


def is_muted() -> bool:
    """For the core: whether the console is silenced here."""
    return _audience.get().is_muted


def wants_tokens() -> bool:
    """For the core: whether a subscriber has asked for replies to stream."""
    return _audience.get().wants_tokens

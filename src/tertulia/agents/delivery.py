"""Sending and receiving. Replies are queued, not nested, so the stack stays flat however long the chat."""

from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tertulia import _bridge, events
from tertulia.agents import replies
from tertulia.agents.chat import Chat, current_chat, in_a_chat
from tertulia.agents.model_replies import filled_in
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.agents.termination import closes_team_turn
from tertulia.messages import Json, Message, Origin, as_dict, calls_in

QUIETLY = {"request_reply": False, "silent": True}
"""The options of a letter that is only to be stored."""

_KEPT = ("content", "function_call", "tool_calls", "tool_responses", "tool_call_id", "name", "context")


class Letter(NamedTuple):
    sender: Any
    message: Json | str
    recipient: Any
    origin: Origin
    options: Json  # for `send`

    def is_from(self, sender: object, to: object) -> bool:
        return self.sender is sender and self.recipient is to


@dataclass(slots=True)
class _Exchange:
    """Follows a letter through overrides of `send` and `receive`, which know nothing of it."""

    queue: deque[Letter] = field(default_factory=deque)
    sending: Letter | None = None
    arriving: Letter | None = None

    async def drain(self) -> None:
        while self.queue:
            letter = self.sending = self.queue.popleft()
            await _bridge.route(letter.sender, "send", letter.message, letter.recipient, **letter.options)


_exchange: ContextVar[_Exchange | None] = ContextVar("exchange", default=None)


async def post(*letters: Letter) -> None:
    """Send letters, and then each reply that they lead to."""
    exchange = _Exchange(deque(letters))
    with _bridge.bound(_exchange, exchange):
        await exchange.drain()


async def send(
    self: AgentState,
    message: Json | str,
    recipient: Agent,
    request_reply: bool | None = None,
    silent: bool | None = False,
) -> None:
    """Store a message and hand it to the recipient. Returns when any back-and-forth that follows has ended."""
    exchange, options = _exchange.get(), {"request_reply": request_reply, "silent": silent}
    if exchange and (queued := exchange.sending) and queued.is_from(self, to=recipient):
        return await _hand_over(exchange, Letter(self, message, recipient, queued.origin, options))

    async def talk() -> None:  # the letter is not from a queue: the program itself is sending
        exchange = _Exchange()
        with _bridge.bound(_exchange, exchange):
            await _hand_over(exchange, Letter(self, message, recipient, Origin(), options))
            await exchange.drain()

    if request_reply is False:
        return await talk()
    with events.muted_if(silent):
        return await in_a_chat(self, recipient, talk, message)


async def _hand_over(exchange: _Exchange, letter: Letter) -> None:
    """Store the sender's copy, and call the recipient's `receive`."""
    sender, message, recipient, origin, options = letter
    for hook in replies.hooks_of(sender, "process_message_before_send"):
        message = await _bridge.inline(
            hook, sender=sender, message=message, recipient=recipient, silent=options["silent"]
        )
    stored = _stored(message, "assistant", sender.name, origin)
    sender._oai_messages[recipient].append(stored)
    if not origin.announced:
        origin.announced = True
        events.emit(events.MessageSent(sender.name, recipient.name, stored, origin.source))
        if chat := current_chat.get():
            chat.observe(stored, origin.source)
            if sender is chat.closer and closes_team_turn(chat, stored):
                chat.stop("terminated")
    queued, exchange.sending, exchange.arriving = exchange.sending, None, letter
    try:
        await _bridge.route(recipient, "receive", message, sender, options["request_reply"], options["silent"])
    finally:
        exchange.sending, exchange.arriving = queued, None


def _arrival(recipient: AgentState, sender: Agent) -> tuple[_Exchange, Letter] | None:
    """None where the program has called `receive` itself."""
    exchange = _exchange.get()
    if exchange and (letter := exchange.arriving) and letter.is_from(sender, to=recipient):
        return exchange, letter
    return None


async def receive(
    self: AgentState, message: Json | str, sender: Agent, request_reply: bool | None = None, silent: bool | None = False
) -> None:
    """Store and show a message, and reply if one is wanted."""
    arrival = _arrival(self, sender)
    await _bridge.inline(self._process_received_message, message, sender, silent)  # type: ignore[attr-defined]
    if not (self.reply_at_receive[sender] if request_reply is None else request_reply):
        return

    async def answer() -> None:
        chat: Chat | None = current_chat.get()
        if chat and chat.stop_reason and chat.is_between(self, sender):
            return
        turn = await replies.take_turn(self, messages=self._oai_messages[sender], sender=sender)
        if turn.reply is not None:
            letter = Letter(self, turn.reply, sender, Origin(turn.source), {"silent": silent})
            if arrival:
                arrival[0].queue.append(letter)  # `drain` sends it once this call has returned
            else:
                await post(letter)
        elif chat and chat.is_between(self, sender):
            chat.stop(turn.declined)

    await (answer() if arrival else in_a_chat(sender, self, answer))


def process_received_message(self: AgentState, message: Json | str, sender: Agent, silent: bool | None) -> None:
    arrival = _arrival(self, sender)
    self._oai_messages[sender].append(_stored(message, "user", sender.name, arrival[1].origin if arrival else Origin()))
    is_silent = getattr(sender, "silent", None)  # the sender's own setting, if it has one, beats the chat's
    if is_silent is None:
        is_silent = silent or events.muted.get()
    if not is_silent:
        self._print_received_message(message, sender)  # type: ignore[attr-defined]


def print_received_message(self: AgentState, message: Json | str, sender: Agent) -> None:
    shown = as_dict(message)
    if "context" in shown:
        shown = filled_in(self, shown)
    events.emit(events.MessageShown(sender.name, self.name, shown))


def _stored(message: Json | str, role: str, author: str, origin: Origin) -> Message:
    """One side's own copy."""
    try:
        given = as_dict(message)
    except (TypeError, ValueError):
        raise ValueError(f"A message must be text or a dict, not {type(message).__name__}.") from None
    stored = Message.of({key: given[key] for key in _KEPT if given.get(key) is not None}, origin)
    if not stored.get("tool_calls", True):
        del stored["tool_calls"]
    if calls_in(stored):
        stored.setdefault("content", None)
        stored["role"] = "assistant"
        return stored
    if "content" not in stored:
        raise ValueError("A message needs content, a function_call or tool_calls.")
    stored["role"] = given["role"] if given.get("role") in ("function", "tool") else given.get("override_role", role)
    stored.setdefault("name", author)
    return stored

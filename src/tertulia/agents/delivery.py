"""Sending and receiving. Replies are queued, not nested, so the stack stays flat however long the chat."""

from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tertulia import _bridge, events
from tertulia.agents import replies
from tertulia.agents.chat import Chat, current_chat, in_a_chat
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.agents.termination import closes_team_turn
from tertulia.messages import Json, Message, Origin, as_dict, calls_in
from tertulia.models.settings import instantiate

_KEPT = ("content", "function_call", "tool_calls", "tool_responses", "tool_call_id", "name", "context")


class Letter(NamedTuple):
    sender: Any
    message: Json | str
    recipient: Any
    origin: Origin
    options: Json  # for `send`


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
    if exchange and (queued := exchange.sending) and queued.sender is self and queued.recipient is recipient:
        return await _hand_over(exchange, Letter(self, message, recipient, queued.origin, options))

    async def talk() -> None:
        exchange = _Exchange()
        with _bridge.bound(_exchange, exchange):
            await _hand_over(exchange, Letter(self, message, recipient, Origin(), options))
            await exchange.drain()

    if request_reply is False:
        return await talk()
    with events.muted_if(silent):
        return await in_a_chat(self, recipient, talk, message)


async def _hand_over(exchange: _Exchange, letter: Letter) -> None:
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
    exchange = _exchange.get()
    letter = exchange.arriving if exchange else None
    return (
        (exchange, letter)
        if exchange and letter and letter.sender is sender and letter.recipient is recipient
        else None
    )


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
            arrival[0].queue.append(letter) if arrival else await post(letter)
        elif chat and chat.is_between(self, sender):
            chat.stop(turn.declined)

    await (answer() if arrival else in_a_chat(sender, self, answer))


def process_received_message(self: AgentState, message: Json | str, sender: Agent, silent: bool | None) -> None:
    arrival = _arrival(self, sender)
    self._oai_messages[sender].append(_stored(message, "user", sender.name, arrival[1].origin if arrival else Origin()))
    own_wish = getattr(sender, "silent", None)
    if not (silent or events.muted.get() if own_wish is None else own_wish):
        self._print_received_message(message, sender)  # type: ignore[attr-defined]


def print_received_message(self: AgentState, message: Json | str, sender: Agent) -> None:
    shown = as_dict(message)
    if "context" in shown:
        formats = self.llm_config and self.llm_config.get("allow_format_str_template")
        shown = {**shown, "content": instantiate(shown.get("content"), shown["context"], formats)}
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

"""Sending and receiving. Replies are queued, not nested, so the stack stays flat however long the chat."""

from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager
from operator import is_
from typing import Any

from tertulia import _bridge, events
from tertulia.agents import scope
from tertulia.agents.chat import current_chat, in_a_chat
from tertulia.agents.hooks import hooks_of
from tertulia.agents.model_replies import filled_in
from tertulia.agents.protocol import Agent
from tertulia.agents.replies import ReplyMixin, ask_for_reply
from tertulia.agents.scope import Envelope, Outbox, Scope
from tertulia.agents.termination import closes_team_turn
from tertulia.messages import Json, Message, Origin, as_dict, origin_of

STORE_ONLY = {"request_reply": False, "silent": True}
"""The options of a message that is neither shown nor answered."""

_STORED_KEYS = ("content", "function_call", "tool_calls", "tool_responses", "tool_call_id", "name", "context")


async def deliver(envelope: Envelope) -> None:
    """Send this message, and then each reply that it leads to."""
    outbox = Outbox(deque([envelope]))
    with _using(outbox):
        await _send_all(outbox)


async def broadcast(sender: "DeliveryMixin", message: Json | str, origin: Origin, recipients: Sequence[Any]) -> None:
    """Put a message that has been announced in each recipient's history, unseen and unanswered."""
    is_plain = origin.announced and sender.silent is not False and _has_our_delivery(sender)
    is_plain = is_plain and not hooks_of(sender, "process_message_before_send")
    name, sent_to = sender.name, sender.chat_messages
    sent, received = _own_copy(message, "assistant", name, origin), _own_copy(message, "user", name, origin)
    for recipient in recipients:
        if is_plain and _has_our_delivery(recipient):
            sent_to[recipient].append(Message.of(sent, origin))
            recipient.chat_messages[sender].append(Message.of(received, origin))
        else:  # with a copy, since a send hook may change its message in place
            await deliver(Envelope(sender, as_dict(message).copy(), recipient, origin, STORE_ONLY))


def _has_our_delivery(agent: object) -> bool:
    """Whether nothing of a program's or a subclass's would run if this agent sent or received a message."""
    kind = type(agent)  # a mock or a proxy can claim a class, and a tracer's wrapper equals what it wraps
    is_ours = issubclass(kind, DeliveryMixin) and all(map(is_, _DELIVERY_METHODS.of_class(kind), _OUR_DELIVERY))
    return is_ours and agent.__dict__.keys().isdisjoint(_DELIVERY_METHODS.names)


async def _send_all(outbox: Outbox) -> None:
    while outbox.queue:
        envelope = outbox.sending = outbox.queue.popleft()
        sender: Any = envelope.sender
        if _has_our_delivery(sender):  # `send` would only come to this
            await sender._hand_over(outbox, envelope)
        else:
            await _bridge.through(sender).a_send(envelope.message, envelope.recipient, **envelope.options)


def _using(outbox: Outbox) -> AbstractContextManager[Any]:
    outer = scope.current()
    return scope.enter(Scope(outer.path, outbox, outer.reply))


class DeliveryMixin(ReplyMixin):
    def send(
        self, message: Json | str, recipient: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        """Store a message and hand it to the recipient. Returns when any back-and-forth that follows has ended.

        Args:
            message: Text, or a dict with `content`, `tool_calls` or a `function_call`.
            recipient: The agent whose `receive` is called.
            request_reply: Whether it should reply. By default it does if `initiate_chat` has brought the two together.
            silent: Keep the message off the console.
        """
        _bridge.run(self.__send(message, recipient, request_reply, silent))

    async def a_send(
        self, message: Json | str, recipient: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        """The async form of `send`."""
        await _bridge.a_run(self.__send(message, recipient, request_reply, silent))

    async def __send(
        self, message: Json | str, recipient: Agent, request_reply: bool | None, silent: bool | None
    ) -> None:
        outbox, options = scope.current().outbox, {"request_reply": request_reply, "silent": silent}
        if outbox and outbox.sending and outbox.sending.goes(self, recipient):  # the usual case: `_send_all` called
            return await self._hand_over(outbox, Envelope(self, message, recipient, outbox.sending.origin, options))

        async def talk() -> None:  # the program itself called, so the replies need an outbox of their own
            outbox = Outbox()
            with _using(outbox):
                await self._hand_over(outbox, Envelope(self, message, recipient, _origin_for(message), options))
                await _send_all(outbox)

        if request_reply is False:
            return await talk()
        with events.muted_if(silent):
            return await in_a_chat(self, recipient, talk, message)

    async def _hand_over(self, outbox: Outbox, envelope: Envelope) -> None:
        """Store the sender's copy, and call the recipient's `receive`."""
        _, message, recipient, origin, options = envelope
        request_reply, silent = options.get("request_reply"), options.get("silent", False)
        for hook in hooks_of(self, "process_message_before_send"):
            message = await _bridge.inline(hook, sender=self, message=message, recipient=recipient, silent=silent)
        stored = _own_copy(message, "assistant", self.name, origin)
        self._oai_messages[recipient].append(stored)
        if not origin.announced:  # a manager passes one message on many times
            origin.announced = True
            self.__announce(stored, recipient)
        was_sending, outbox.sending, outbox.arriving = outbox.sending, None, envelope
        try:
            peer: Any = recipient  # classic passes `silent` too, which the protocol leaves out
            receive = peer._receive_message if _has_our_delivery(peer) else _bridge.through(peer).a_receive
            await receive(message, self, request_reply, silent)
        finally:
            outbox.sending, outbox.arriving = was_sending, None

    def __announce(self, message: Message, recipient: Agent) -> None:
        events.emit(events.MessageSent(self.name, recipient.name, message, message.origin.source))
        if chat := current_chat():
            chat.note_message(message)
            if self is chat.answer_from and closes_team_turn(chat, message):
                chat.stop("terminated")

    def receive(
        self, message: Json | str, sender: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        """Store and show a message, and send a reply if one is wanted.

        Args:
            message: Text, or a message as a dict.
            sender: The agent that sent it, and that gets the reply.
            request_reply: Whether to reply. By default `reply_at_receive[sender]` decides.
            silent: Keep the message and the reply off the console.
        """
        _bridge.run(self._receive_message(message, sender, request_reply, silent))

    async def a_receive(
        self, message: Json | str, sender: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        """The async form of `receive`."""
        await _bridge.a_run(self._receive_message(message, sender, request_reply, silent))

    async def _receive_message(
        self, message: Json | str, sender: Agent, request_reply: bool | None, silent: bool | None
    ) -> None:
        is_from_send = self.__arriving_from(sender) is not None
        outbox = scope.current().outbox if is_from_send else None
        await _bridge.inline(self._process_received_message, message, sender, silent)
        if not (self.reply_at_receive[sender] if request_reply is None else request_reply):
            return
        if is_from_send:
            await self.__reply_to(sender, silent, outbox)
        else:
            await in_a_chat(sender, self, lambda: self.__reply_to(sender, silent, None))

    async def __reply_to(self, sender: Agent, silent: bool | None, outbox: Outbox | None) -> None:
        chat = current_chat()
        own_chat = chat if chat and chat.is_between(self, sender) else None
        if own_chat and own_chat.stop_reason:
            return
        context = await ask_for_reply(self, messages=self._oai_messages[sender], sender=sender)
        if context.reply is None:
            if own_chat:
                own_chat.stop(context.stop_reason)
            return
        envelope = Envelope(self, context.reply, sender, context.origin, {"silent": silent})
        if outbox:
            outbox.queue.append(envelope)  # `_send_all` sends it once this call has returned
        else:
            await deliver(envelope)

    def __arriving_from(self, sender: Agent) -> Envelope | None:
        """None where the program has called `receive` itself."""
        outbox = scope.current().outbox
        return outbox.arriving if outbox and outbox.arriving and outbox.arriving.goes(sender, self) else None

    # Classic programs override or call the next three under these names.

    def _process_received_message(self, message: Json | str, sender: Agent, silent: bool | None) -> None:
        envelope = self.__arriving_from(sender)
        origin = envelope.origin if envelope else _origin_for(message)
        self._oai_messages[sender].append(_own_copy(message, "user", sender.name, origin))
        is_silent = getattr(sender, "silent", None)  # the sender's own setting, if it has one, beats the chat's
        if is_silent is None:
            is_silent = silent or events.is_muted()
        if not is_silent:
            self._print_received_message(message, sender)

    def _print_received_message(self, message: Json | str, sender: Agent) -> None:
        shown = as_dict(message)
        if "context" in shown:
            shown = filled_in(self, shown)
        events.emit(events.MessageShown(sender.name, self.name, shown))

    _message_to_dict = staticmethod(as_dict)


_DELIVERY_METHODS = _bridge.Methods("send", "receive", alone=("_receive_message", "_process_received_message"))
_OUR_DELIVERY = _DELIVERY_METHODS.of_class(DeliveryMixin)


def _origin_for(message: Json | str) -> Origin:
    """For a message that the program sends itself. A model's reply keeps what the model's provider needs back."""
    made = origin_of(message)
    return Origin(cut_off=made.cut_off, reasoning=made.reasoning)


def _own_copy(message: Json | str, role: str, author: str, origin: Origin) -> Message:
    """A message as one side stores it."""
    if type(message) is str:
        return Message.of({"content": message, "role": role, "name": author}, origin)
    try:
        given = as_dict(message)
    except (TypeError, ValueError):
        raise ValueError(f"A message must be text or a dict, not {type(message).__name__}.") from None
    stored = Message.of({key: given[key] for key in _STORED_KEYS if given.get(key) is not None}, origin)
    if not stored.get("tool_calls", True):
        del stored["tool_calls"]
    if "tool_calls" in stored or stored.get("function_call"):
        stored.setdefault("content", None)
        stored["role"] = "assistant"
        return stored
    if "content" not in stored:
        raise ValueError("A message needs content, a function_call or tool_calls.")
    stored["role"] = given["role"] if given.get("role") in ("function", "tool") else given.get("override_role", role)
    stored.setdefault("name", author)
    return stored

"""Chats nested inside a reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tertulia import _bridge
from tertulia.agents import sequences
from tertulia.agents.conversation import ChatMixin
from tertulia.agents.protocol import Agent
from tertulia.agents.replies import Trigger
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.messages import Json


class NestedChatMixin(ChatMixin):
    _nested_agents: tuple[Any, ...] = ()

    def register_nested_chats(
        self,
        chat_queue: list[Json],
        trigger: Trigger,
        reply_func_from_nested_chats: Literal["summary_from_nested_chats"]
        | Callable[..., Any] = "summary_from_nested_chats",
        position: int = 2,
        use_async: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Answer some senders by holding other chats, and replying with the last one's summary.

        Args:
            chat_queue: As for `initiate_chats`. A `message` may be a function of
                `(recipient, messages, sender, config)`. Without one, the first chat gets the message being answered.
            trigger: Which senders are answered so, as for `register_reply`.
            reply_func_from_nested_chats: A function of `(chat_queue, recipient, messages, sender, config)` that runs
                the chats itself and returns `(final, reply)`.
            position: As for `register_reply`.
            use_async: Run the chats as `a_initiate_chats` does, so that they overlap, even in a sync chat. Each one
                that has no `message` then gets the message being answered.
            **kwargs: `config` and `reset_config`, as for `register_reply`.
        """
        own = reply_func_from_nested_chats
        if not callable(own) and own != "summary_from_nested_chats":
            raise ValueError('reply_func_from_nested_chats must be "summary_from_nested_chats" or a function.')
        if use_async:
            sequences.sorted_by_prerequisites(chat_queue)
        nested = _NestedChats(chat_queue, own if callable(own) else None, bool(use_async))
        self.register_reply(trigger, nested.reply, position, kwargs.get("config"), kwargs.get("reset_config"))
        named = [entry.get(role) for entry in chat_queue for role in ("sender", "recipient")]
        self._nested_agents += tuple(filter(None, named))

    def inner_agents(self) -> list[Any]:
        """The agents that this one brings into a chat: those of its nested chats, and its group's members."""
        return [*self._nested_agents]


@dataclass(eq=False)
class _NestedChats:
    queue: list[Json]
    own_function: Callable[..., Any] | None
    use_async: bool

    @_bridge.callback
    async def reply(
        self, recipient: ChatMixin, messages: list[Json], sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        if self.own_function:
            reply: MaybeReply = await _bridge.call(self.own_function, self.queue, recipient, messages, sender, config)
            return reply
        queue = await self._with_messages(recipient, messages, sender, config)
        if not queue:
            return True, None
        if self.use_async:
            results = [*(await _bridge.as_async(lambda: sequences.run_by_prerequisites(queue))).values()]
        else:
            results = await sequences.run_in_order(queue)
        reply_context(recipient).origin.refused = results[-1].stop_reason == "refused"
        return True, results[-1].summary

    async def _with_messages(
        self, recipient: ChatMixin, messages: list[Json], sender: Agent | None, config: Any
    ) -> list[Json]:
        """The chats that have something to say, each with its opening."""
        queue = []
        for index, entry in enumerate(sequences.sent_by(recipient, self.queue)):
            message = entry.get("message")
            if message is None and (index == 0 or self.use_async):
                message = messages[-1].get("content")
            if callable(message):
                message = await _bridge.call(message, recipient, messages, sender, config)
            if message:
                queue.append({**entry, "message": {"content": message} if isinstance(message, list) else message})
        return queue
